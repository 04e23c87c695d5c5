"""Collates a part that holds pixels: applies scale and offset, and gives the trainer's type and layout."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import format_bytes
from queuesvc._base.types import Array
from queuesvc._client.buffer_pool import BufferPool
from queuesvc._sample.parts import Arrays
from queuesvc._sample.scaling import assignable, finish


class Images(NamedTuple):
    """`scale`, `offset` and `sizes` are those of `Batch`."""

    values: Array
    scale: Array | None
    offset: Array | None
    sizes: Array | None
    missing: list[int]
    """The rows that have no sample, and hold zeros."""
    shape: tuple[int, ...]
    """Of one sample, with channels last."""


@dataclass
class ImageCollator:
    dtype: np.dtype[Any]
    channels_first: bool
    dynamic_pad: bool
    max_bytes: int = 0
    shape: tuple[int, ...] | None = None
    """Of a sample, for a batch in which no row has one: the recipe's, or the last that was seen."""
    allocate: Callable[[tuple[int, ...], np.dtype[Any]], Array] = field(default_factory=lambda: BufferPool(2).empty)
    """Gives the memory of a batch's images."""

    def check_size(self, rows: int, values_per_row: float) -> None:
        if (size := rows * values_per_row * self.dtype.itemsize) > self.max_bytes:
            raise ConfigError(
                f"a batch of {rows} would take {format_bytes(size)}, over the daemon's max_batch_bytes "
                f"({format_bytes(self.max_bytes)}); use a smaller batch_size or size"
            )

    def collate(self, parts: Sequence[Arrays], indices: Array, expected: tuple[int, ...] | None = None) -> Images:
        """`parts` has the image part of each chunk. `indices` names each row's record, for errors.

        `expected` is the shape to give if no row has one. Two threads may be here at once, with different batches.
        """
        groups: Sequence[Arrays | None] = parts
        if all(part.shapes is None for part in parts) and len({part.values.shape[1:] for part in parts}) == 1:
            shape = parts[0].values.shape[1:]
        else:
            groups = [row for part in parts for row in _single_rows(part)]
            shape = self._common_shape(groups, indices) or expected or self.shape or (0, 0, 3)
        self.shape = shape
        self.check_size(len(indices), math.prod(shape))
        missing = [row for row, group in enumerate(groups) if group is None]
        sizes = _sizes(groups) if self.dynamic_pad else None
        return Images(*self._filled(groups, len(indices), shape), sizes, missing, shape)

    def _common_shape(self, rows: Sequence[Arrays | None], indices: Array) -> tuple[int, ...]:
        records: dict[tuple[int, ...], int] = {}
        for row, record in zip(rows, indices.tolist(), strict=True):
            if row is not None:
                records.setdefault(row.values.shape[1:], record)
        if len(records) > 1 and not (self.dynamic_pad and len(set(map(len, records))) == 1):
            (one, first), (other, second) = list(records.items())[:2]
            raise ConfigError(
                f"samples of one batch differ in shape: record {first} gives {one} and record {second} gives {other}; "
                "use a recipe that resizes or crops, or pass dynamic_pad=True"
            )
        return tuple(map(max, zip(*records, strict=True)))

    def _filled(
        self, groups: Sequence[Arrays | None], rows: int, shape: tuple[int, ...]
    ) -> tuple[Array, Array | None, Array | None]:
        """The images, scales and offsets. A group is rows of one shape, or None for one row that has no sample."""
        transposed = self.channels_first and len(shape) == 3
        images = self.allocate((rows, shape[2], *shape[:2]) if transposed else (rows, *shape), self.dtype)
        channels_last = images.transpose(0, 2, 3, 1) if transposed else images
        as_bytes = self.dtype == np.uint8
        channels = shape[-1] if len(shape) == 3 or not as_bytes else max(map(_scale_count, groups), default=1)
        numbers = np.zeros((2, rows, channels), np.float32) if as_bytes else None
        start = 0
        for group in groups:
            if group is None:
                images[start], start = 0, start + 1
                continue
            pixels, scale, offset = group.values, group.scale, group.offset
            some, start = slice(start, start + len(pixels)), start + len(pixels)
            padded = pixels.shape[1:] != shape
            if scale is None or offset is None:
                if as_bytes:
                    raise floats_only()
            else:
                if numbers is not None:
                    numbers[0, some], numbers[1, some] = scale, offset
                if not padded:
                    finish(pixels, scale, offset, images[some], transposed)
                    continue
                if not as_bytes:
                    pixels = np.empty(pixels.shape, np.float32)
                    finish(group.values, scale, offset, pixels)
                elif offset.any():
                    raise ConfigError(
                        "dtype='uint8' cannot be used with dynamic_pad here: this recipe would not leave padding 0"
                    )
            if padded:
                images[some] = 0
            channels_last[(some, *map(slice, pixels.shape[1:]))] = assignable(pixels, self.dtype)
        if numbers is None:
            return images, None, None
        broadcastable = (rows, channels, 1, 1) if transposed else (rows, *[1] * (len(shape) - 1), channels)
        return images, numbers[0].reshape(broadcastable), numbers[1].reshape(broadcastable)


def floats_only() -> ConfigError:
    return ConfigError("dtype='uint8' is not possible, because this recipe ends in floats; use float32 or float16")


def _single_rows(part: Arrays) -> list[Arrays | None]:
    def single(row: int, pixels: Array) -> Arrays:
        scale, offset = (None if numbers is None else numbers[row : row + 1] for numbers in (part.scale, part.offset))
        return Arrays(pixels[None], scale, offset)

    return [None if pixels is None else single(row, pixels) for row, pixels in enumerate(part.rows())]


def _scale_count(group: Arrays | None) -> int:
    return 1 if group is None or group.scale is None else group.scale.shape[1]


def _sizes(groups: Sequence[Arrays | None]) -> Array:
    """Each row's height and width. A flat sample counts as one column."""
    sizes: list[tuple[int, ...]] = []
    for group in groups:
        sizes += [(0, 0)] if group is None else [(*group.values.shape[1:], 1)[:2]] * len(group.values)
    return np.array(sizes, np.int32).reshape(-1, 2)
