"""The colour and auto-augment steps."""

from queuesvc_workers.transforms.colour import auto_augment, blur, distort, erasing, jitter

__all__ = ["auto_augment", "blur", "distort", "erasing", "jitter"]
