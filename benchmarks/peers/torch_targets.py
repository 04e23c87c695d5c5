"""PyTorch's DataLoader with torchvision v2 on boxes and masks, with uint8 tensors until the last step."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torchvision import io, tv_tensors
from torchvision.transforms import v2

from benchmarks.peers.inputs import coco_records, images_and_masks
from benchmarks.peers.torch_loader import Mapped, sizes_from
from benchmarks.workloads import MEAN, SEGMENT_SIDES, STD, WORKLOADS

_ENDING = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]


def _ssd(root: Path) -> Iterator[int]:
    side = WORKLOADS["ssd"].side
    geometry = [v2.RandomIoUCrop(), v2.Resize((side, side))]
    transform = v2.Compose(
        [*geometry, v2.RandomPhotometricDistort(), v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes(), *_ENDING]
    )

    def load(path: str, boxes: list[list[float]], labels: list[int]) -> Any:
        image = io.decode_image(path, mode="RGB")
        corners = tv_tensors.BoundingBoxes(torch.tensor(boxes), format="XYXY", canvas_size=image.shape[1:])
        return transform(image, {"boxes": corners, "labels": torch.tensor(labels)})

    def collate(rows: list[Any]) -> Any:
        images, targets = zip(*rows, strict=True)
        return torch.stack(images), targets

    return sizes_from(Mapped(load, coco_records(root)), "ssd", collate)


def _segment(root: Path) -> Iterator[int]:
    crop = v2.RandomCrop(WORKLOADS["segment"].side, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0})
    transform = v2.Compose([v2.RandomResize(*SEGMENT_SIDES), crop, v2.RandomHorizontalFlip(), *_ENDING])

    def load(image: str, mask: str) -> Any:
        return transform(tv_tensors.Image(io.decode_image(image, mode="RGB")), tv_tensors.Mask(io.decode_image(mask)))

    return sizes_from(Mapped(load, images_and_masks(root)), "segment")


def batch_sizes(workload: str, root: Path, variant: str) -> Iterator[int]:
    return {"ssd": _ssd, "segment": _segment}[workload](root)
