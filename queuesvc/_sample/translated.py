"""A translated torch dataset as workers get it: plain arrays and steps, which load without torch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from queuesvc._base.types import Array, JsonDict


class ImageForm(NamedTuple):
    """The type that the translated transforms would have given an image."""

    is_tensor: bool
    is_float: bool
    is_tv_image: bool

    def wrap(self, pixels: Array) -> Any:
        """`pixels` are (channels, height, width), and shared, for a tensor; otherwise (height, width, channels)."""
        if not self.is_tensor:
            from PIL import Image

            return Image.fromarray(pixels[..., 0].copy() if pixels.shape[2] == 1 else pixels)
        import torch

        if not self.is_tv_image:
            return torch.from_numpy(pixels)
        from torchvision import tv_tensors

        return tv_tensors.Image(torch.from_numpy(pixels))


@dataclass(frozen=True)
class Files:
    """Image files, which the dataset would open with Pillow and convert to RGB."""

    paths: Array
    """uint8: each path, and a zero after it."""
    ends: Array

    @classmethod
    def at(cls, paths: Sequence[str]) -> "Files":
        joined = np.frombuffer(os.fsencode("\0".join([*paths, ""])), np.uint8)
        return cls(joined, np.flatnonzero(joined == 0))

    def __len__(self) -> int:
        return len(self.ends)

    def path(self, record: int) -> bytes:
        return self.paths[self.ends[record - 1] + 1 if record else 0 : self.ends[record]].tobytes()


@dataclass(frozen=True)
class NativeDataset:
    images: Files | Array
    """Or uint8 (records, height, width, channels)."""
    labels: Array
    steps: list[JsonDict]
    form: ImageForm
    table: Array | None
    """For a float tensor, (3, 256): what `ToTensor` and `Normalize` make of each level, to the last bit."""
    ends_in_python: bool
    """Whether transforms, or the making of the target, are left to run after the steps."""


@dataclass(frozen=True)
class NativePlan:
    """Where each index of the user's dataset leads, through any `Subset` and `ConcatDataset`."""

    datasets: list[NativeDataset]
    dataset_of: Array
    """For each index, a place in `datasets`, or -1 if the item is made in Python."""
    record_of: Array

    @cached_property
    def is_whole(self) -> bool:
        """Whether every item is a tensor and a label that no Python of the user's has touched."""
        ends_natively = all(each.form.is_tensor and not each.ends_in_python for each in self.datasets)
        return ends_natively and bool((self.dataset_of >= 0).all())


class Tabulated(NamedTuple):
    """`ToTensor` and `Normalize` behind a Python transform. For an RGB Pillow image, the table gives the same bits."""

    transforms: list[Any]
    table: Array
    form: ImageForm
