"""albumentations on OpenCV, in PyTorch's DataLoader. It resizes without antialiasing, which favours the peer."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import albumentations
import cv2

from benchmarks.peers.inputs import images_and_masks
from benchmarks.peers.torch_loader import Mapped, sizes_from
from benchmarks.workloads import MEAN, SEGMENT_SIDES, STD, WORKLOADS


def _segment(root: Path) -> Mapped:
    side = WORKLOADS["segment"].side
    transform = albumentations.Compose(
        [
            albumentations.SmallestMaxSize(list(range(*SEGMENT_SIDES))),
            albumentations.RandomCrop(side, side, pad_if_needed=True, fill_mask=255),
            albumentations.HorizontalFlip(),
            albumentations.Normalize(MEAN, STD),
        ]
    )

    def load(image: str, mask: str) -> Any:
        made = transform(image=cv2.imread(image, cv2.IMREAD_COLOR_RGB), mask=cv2.imread(mask, cv2.IMREAD_UNCHANGED))
        return made["image"], made["mask"]

    return Mapped(load, images_and_masks(root))


def batch_sizes(workload: str, root: Path, variant: str) -> Iterator[int]:
    cv2.setNumThreads(0)
    return sizes_from({"segment": _segment}[workload](root), workload)
