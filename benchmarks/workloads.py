"""The jobs that every loader is given. Peers import this, so it needs no packages."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

CORES = len(os.sched_getaffinity(0))
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
ERASING_P = 0.5
SEGMENT_SIDES = 260, 1040
DINO_VIEWS = [(224, (0.4, 1.0), 1.0, 0.0), (224, (0.4, 1.0), 0.1, 0.2), *[(96, (0.05, 0.4), 0.5, 0.0)] * 8]
"""For each view: its side, its share of the area, and the chances of a blur and of solarising."""

_AUGMENTED = [
    {"op": "random_resized_crop", "size": 224},
    {"op": "random_flip"},
    {"op": "trivial_augment"},
    {"op": "random_erasing", "p": ERASING_P},
    {"op": "normalize", "mean": MEAN, "std": STD},
]
# The `ssd` preset without its zooming out, which the peers are spared too.
_SSD = [
    {"op": "random_iou_crop"},
    {"op": "resize", "size": [300, 300]},
    {"op": "random_flip"},
    {"op": "photometric_distort"},
    {"op": "normalize", "mean": MEAN, "std": STD},
]
# FaceNet's control flags.
_ROTATE, _CROP_FLIP_STANDARDIZE = 1, 2 | 4 | 8


@dataclass(frozen=True)
class Workload:
    description: str
    folder: str
    batch_size: int
    side: int
    preset: str
    """The recipe that queuesvc's daemon starts with."""
    stream: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments of `client.stream`."""
    dtype: str = "float32"
    view_sides: tuple[int, ...] = ()

    @property
    def over_tcp(self) -> bool:
        """Whether the trainer takes its rows through TCP, as from another host, and not from shared memory."""
        return self.preset in ("ssd", "segment", "yolo", "dino", "clip")


WORKLOADS = {
    "imagenet": Workload(
        "ImageNet JPEGs: antialiased random resized crop, flip, mean and std", "imagenet", 64, 224, "imagenet"
    ),
    "augment": Workload(
        "ImageNet JPEGs: random resized crop, flip, TrivialAugment, random erasing, mean and std",
        "imagenet",
        64,
        224,
        "imagenet",
        {"recipe": _AUGMENTED},
    ),
    "facenet": Workload(
        "182 x 182 JPEGs: random crop, flip, fixed standardisation",
        "faces-jpg",
        90,
        160,
        "facenet",
        {"control": _CROP_FLIP_STANDARDIZE},
    ),
    "facenet-rotate": Workload(
        "182 x 182 PNGs: the same after a rotation of up to 10 degrees (bicubic; bilinear in DALI and torch-v2)",
        "faces-png",
        90,
        160,
        "facenet",
        {"control": _ROTATE | _CROP_FLIP_STANDARDIZE},
    ),
    "cifar": Workload(
        "CIFAR-10 binary files: random crop, flip, brightness, contrast, standardisation", "cifar", 128, 24, "cifar"
    ),
    "ssd": Workload(
        "COCO with boxes: IoU crop, resize, flip, photometric distortion, mean and std",
        "coco",
        32,
        300,
        "ssd",
        {"recipe": _SSD, "targets": ["boxes"]},
    ),
    "segment": Workload(
        "COCO beside PNG masks: shorter side of 260 to 1040, pad, crop, flip, mean and std",
        "segment",
        16,
        480,
        "segment",
    ),
    "yolo": Workload(
        "COCO with YOLO labels: mosaic of four, scale and shift, flip, HSV", "yolo", 16, 640, "yolo", dtype="uint8"
    ),
    "dino": Workload(
        "ImageNet JPEGs: two views of 224 and eight of 96, each with a bicubic crop, flip, jitter, gray and blur",
        "imagenet",
        16,
        224,
        "dino",
        view_sides=tuple(view[0] for view in DINO_VIEWS),
    ),
    "clip": Workload(
        "COCO in tar shards with captions: bicubic crop of 90 to 100%, mean and std", "clip", 64, 224, "clip"
    ),
}
