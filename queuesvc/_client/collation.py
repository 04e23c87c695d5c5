"""Turns the rows that came over the wire into a batch of the trainer's type and layout."""

import math
import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError
from queuesvc._base.text import format_bytes
from queuesvc._base.types import Array
from queuesvc._client.batch import Batch
from queuesvc._sample.samples import Samples, finish

_WORTH_RECYCLING = 1 << 18


class _Buffers:
    """Recycles the memory of batches that the trainer has let go of: fresh pages cost as much as filling them."""

    def __init__(self) -> None:
        self._free: deque[Array] = deque(maxlen=2)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < _WORTH_RECYCLING:
            return np.empty(shape, dtype)
        try:
            memory = self._free.pop()
        except IndexError:
            memory = np.empty(0, np.uint8)
        if not size + 64 <= len(memory) <= 2 * size:
            memory = np.empty(size + 64, np.uint8)
        # Every view of `root`, and every tensor made from one, keeps `root` alive.
        root = np.frombuffer(memory.data, dtype, math.prod(shape), -memory.ctypes.data % 64)
        weakref.finalize(root, self._free.append, memory).atexit = False
        return root.reshape(shape)


@dataclass
class Collator:
    dtype: np.dtype[Any]
    channels_first: bool
    dynamic_pad: bool
    most_bytes: int = 0
    shape: tuple[int, ...] | None = None
    """Of a sample, for a batch in which no row has one: the recipe's, or the last that was seen."""
    _buffers: _Buffers = field(default_factory=_Buffers)

    @classmethod
    def checked(cls, dtype: Any, layout: object, dynamic_pad: object) -> "Collator":
        name = getattr(dtype, "__name__", str(dtype).removeprefix("torch."))
        return cls(
            np.dtype(validation.choice("dtype", name, ("float32", "float16", "uint8"))),
            validation.choice("layout", layout, ("NHWC", "NCHW")) == "NCHW",
            validation.boolean("dynamic_pad", dynamic_pad),
        )

    def check_size(self, rows: int, values_a_row: float) -> None:
        if (size := rows * values_a_row * self.dtype.itemsize) > self.most_bytes:
            raise ConfigError(
                f"a batch of {rows} would take {format_bytes(size)}, over the daemon's max_batch_bytes "
                f"({format_bytes(self.most_bytes)}); use a smaller batch_size or size"
            )

    def batch(self, parts: Sequence[Samples], positions: Array, next_position: int) -> Batch:
        """Rows at position -1 are padding."""
        valid = positions >= 0
        indices = _joined([part.indices for part in parts], np.int64)
        if all(part.shapes is None for part in parts) and len({part.pixels.shape[1:] for part in parts}) == 1:
            groups = [(part.pixels, part.scale, part.offset) for part in parts]
            shape = self.shape = parts[0].pixels.shape[1:]
            sizes = np.tile(np.array(_height_and_width(shape), np.int32), (len(valid), 1)) if self.dynamic_pad else None
        else:
            groups, shape, sizes = self._row_by_row(parts, indices, valid)
        self.check_size(len(valid), math.prod(shape))
        images, scale, offset = self._images(groups, len(valid), shape)
        return Batch(
            images,
            _joined([part.labels for part in parts], np.int32),
            indices=indices,
            positions=positions,
            valid=valid,
            fields={name: _column([part.fields[name] for part in parts]) for part in parts[:1] for name in part.fields},
            sizes=sizes,
            scale=scale,
            offset=offset,
            next_position=next_position,
        )

    def _row_by_row(
        self, parts: Sequence[Samples], indices: Array, valid: Array
    ) -> tuple[list[Any], tuple[int, ...], Array | None]:
        """For rows that differ in shape, or lack a sample. Those are cleared in `valid`."""
        groups: list[Any] = []
        shapes: dict[tuple[int, ...], int] = {}
        for part in parts:
            for row, image in enumerate(part.images()):
                if image is None:
                    valid[len(groups)] = False
                    groups.append(None)
                    continue
                shapes.setdefault(image.shape, int(indices[len(groups)]))
                numbers = (None if column is None else column[row : row + 1] for column in (part.scale, part.offset))
                groups.append((image[None], *numbers))
        if len(shapes) > 1 and not (self.dynamic_pad and len(set(map(len, shapes))) == 1):
            (one, first), (other, second) = list(shapes.items())[:2]
            raise ConfigError(
                f"samples of one batch differ in shape: record {first} gives {one} and record {second} gives {other}; "
                "use a recipe that resizes or crops, or pass dynamic_pad=True"
            )
        shape = self.shape = tuple(map(max, zip(*shapes, strict=True))) or self.shape or (0, 0, 3)
        sizes = [(0, 0) if group is None else _height_and_width(group[0].shape[1:]) for group in groups]
        return groups, shape, np.array(sizes, np.int32).reshape(-1, 2) if self.dynamic_pad else None

    def _images(self, groups: list[Any], rows: int, shape: tuple[int, ...]) -> tuple[Array, Array | None, Array | None]:
        turned = self.channels_first and len(shape) == 3
        images = self._buffers.empty((rows, shape[2], *shape[:2]) if turned else (rows, *shape), self.dtype)
        # Written through a channels-last view, whatever the layout.
        targets = images.transpose(0, 2, 3, 1) if turned else images
        as_bytes = self.dtype == np.uint8
        channels = shape[-1] if len(shape) == 3 or not as_bytes else max((_scales(g) for g in groups), default=1)
        numbers = np.zeros((2, rows, channels), np.float32) if as_bytes else None
        start = 0
        for group in groups:
            if group is None:
                images[start], start = 0, start + 1
                continue
            pixels, scale, offset = group
            some, start = slice(start, start + len(pixels)), start + len(pixels)
            whole = pixels.shape[1:] == shape
            if numbers is not None:
                _check_ends_in_bytes(scale, offset, whole)
                numbers[0, some], numbers[1, some] = scale, offset
            elif scale is not None and whole:
                finish(pixels, scale, offset, images[some], turned)
                continue
            elif scale is not None:
                source, pixels = pixels, np.empty(pixels.shape, np.float32)
                finish(source, scale, offset, pixels)
            if not whole:
                images[some] = 0
            targets[(some, *map(slice, pixels.shape[1:]))] = pixels
        if numbers is None:
            return images, None, None
        spread = (rows, channels, 1, 1) if turned else (rows, *[1] * (len(shape) - 1), channels)
        return images, numbers[0].reshape(spread), numbers[1].reshape(spread)


def floats_only() -> ConfigError:
    return ConfigError("dtype='uint8' is not possible, because this recipe ends in floats; use float32 or float16")


def _check_ends_in_bytes(scale: Array | None, offset: Array, whole: bool) -> None:
    if scale is None:
        raise floats_only()
    if not whole and offset.any():
        raise ConfigError("dtype='uint8' cannot be used with dynamic_pad here: this recipe would not leave padding 0")


def _scales(group: Any) -> int:
    return 1 if group is None or group[1] is None else group[1].shape[1]


def _height_and_width(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape, 1)[:2]


def _joined(arrays: list[Array], dtype_if_none: type) -> Array:
    if len(arrays) <= 1:
        return arrays[0].copy() if arrays else np.empty(0, dtype_if_none)
    model = max(arrays, key=lambda array: (array.ndim, array.dtype.kind == "f"))
    if any(array.ndim < model.ndim for array in arrays):
        # A Python source's labels have no known shape in a chunk whose every row is bad.
        arrays = [a if a.ndim == model.ndim else np.repeat(a[:, None], model.shape[1], 1) for a in arrays]
    return np.concatenate(arrays, dtype=model.dtype)


def _column(pieces: list[Any]) -> Array:
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    return np.array([text for piece in pieces for text in piece], object)
