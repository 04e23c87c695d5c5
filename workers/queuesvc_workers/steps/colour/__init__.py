"""The colour and auto-augment steps."""

from queuesvc_workers.steps.base import Step

STEPS: dict[str, type[Step]] = {}
