"""albumentations on OpenCV, in PyTorch's DataLoader. It resizes without antialiasing, which favours the peer."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import albumentations
import cv2

from benchmarks.peers.inputs import files_and_labels, images_and_masks
from benchmarks.peers.torch_loader import Mapped, sizes_from
from benchmarks.workloads import DINO_VIEWS, MEAN, SEGMENT_SIDES, STD, WORKLOADS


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


def _dino(root: Path) -> Mapped:
    """Its blur has 9 taps where the preset has 13, which favours the peer."""
    transforms = [
        albumentations.Compose(
            [
                albumentations.RandomResizedCrop((side, side), area, interpolation=cv2.INTER_CUBIC),
                albumentations.HorizontalFlip(),
                albumentations.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8),
                albumentations.ToGray(p=0.2),
                albumentations.GaussianBlur((9, 9), (0.1, 2.0), p=blur_p),
                albumentations.Solarize(p=solarize_p),
                albumentations.Normalize(MEAN, STD),
            ]
        )
        for side, area, blur_p, solarize_p in DINO_VIEWS
    ]

    def load(path: str) -> Any:
        image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
        first, *others = (transform(image=image)["image"] for transform in transforms)
        return first, others  # A batch is counted by the rows of its first element.

    return Mapped(load, [(path,) for path in files_and_labels(root)[0]])


def batch_sizes(workload: str, root: Path, variant: str) -> Iterator[int]:
    cv2.setNumThreads(0)
    return sizes_from({"segment": _segment, "dino": _dino}[workload](root), workload)
