"""Consecutive samples as they travel: from a worker, through the collector, to the client."""

import functools
import math
from dataclasses import dataclass, field

import numpy as np

from queuesvc._base.types import Array

MASKED_LABEL = -100
_FINISH_VALUES = 240_000  # A block of float32 this long stays in the CPU's cache between the three passes.
_LONG_AXIS = 8192  # NumPy copies a broadcast operand through a buffer unless the last axis is this long.


@dataclass(frozen=True)
class Fault:
    """A record that gave no sample. Under `substitute` its row may hold another record's."""

    row: int
    key: str
    reason: str
    kind: str
    """`record`: a bad record. `code`: the user's Python raised. `storage`: the record could not be reached."""


@dataclass(frozen=True)
class Samples:
    indices: Array
    labels: Array
    pixels: Array
    """(rows, ...), or, with `shapes`, every row's values end to end. uint8 with `scale` and `offset`, or float32."""
    scale: Array | None = None
    offset: Array | None = None
    shapes: list[list[int]] | None = None
    """Each row's shape, where they are not all the same. A row that has no sample has an empty one."""
    faults: list[Fault] = field(default_factory=list)
    fields: dict[str, Array | list[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.indices)

    def cut(self, start: int, stop: int) -> "Samples":
        """Rows `start` to `stop`, as views."""
        if start == 0 and stop == len(self):
            return self
        rows = values = slice(start, stop)
        if self.shapes is not None:
            sizes = [math.prod(shape) if shape else 0 for shape in self.shapes[:stop]]
            values = slice(sum(sizes[:start]), sum(sizes))
        return Samples(
            self.indices[rows],
            self.labels[rows],
            self.pixels[values],
            None if self.scale is None else self.scale[rows],
            None if self.offset is None else self.offset[rows],
            None if self.shapes is None else self.shapes[rows],
            [Fault(f.row - start, f.key, f.reason, f.kind) for f in self.faults if start <= f.row < stop],
            {name: column[rows] for name, column in self.fields.items()},
        )

    def images(self) -> list[Array | None]:
        """Each row's pixels, or None where it has no sample."""
        if self.shapes is None:
            return list(self.pixels)
        images: list[Array | None] = []
        start = 0
        for shape in self.shapes:
            size = math.prod(shape) if shape else 0
            images.append(self.pixels[start : start + size].reshape(shape) if shape else None)
            start += size
        return images


def finish(pixels: Array, scale: Array, offset: Array, out: Array, channels_first: bool = False) -> None:
    """Write `pixels * scale + offset` to `out`: a float32 multiply, then an add, never fused.

    `pixels` is uint8 (rows, ..., channels), and `scale` and `offset` are (rows, channels) or (rows, 1). `out` is
    C-contiguous, and with `channels_first` it is (rows, channels, height, width).
    """
    rows, channels = scale.shape
    if not out.size:
        return
    if channels_first:
        source = pixels.reshape(rows, -1, pixels.shape[-1]).transpose(0, 2, 1)
        scale, offset = scale[:, :, None], offset[:, :, None]
    elif channels == 1:
        source, scale, offset = pixels.reshape(rows, 1, -1), scale[:, None], offset[:, None]
    else:
        scale, offset = _spread(np.stack([scale, offset]), pixels.shape[1:])
        source = pixels.reshape(rows, -1, scale.shape[-1])
    target = out.reshape(source.shape)
    at_once = max(1, _FINISH_VALUES // source[0].size)
    scratch = None if out.dtype == np.float32 else np.empty((at_once, *source.shape[1:]), np.float32)
    for start in range(0, rows, at_once):
        some = slice(start, start + at_once)
        block = target[some] if scratch is None else scratch[: len(target[some])]
        np.copyto(block, source[some])
        block *= scale[some]
        block += offset[some]
        if scratch is not None:
            target[some] = block


def _spread(numbers: Array, shape: tuple[int, ...]) -> Array:
    """(2, rows, channels) repeated over some lines of an image, for NumPy is fast only along a long last axis."""
    rows = numbers.shape[1]
    height, width, channels = (1, 1, *shape)[-3:]
    lines = _lines_at_once(height, width * channels)
    if (numbers.view(np.uint32) == numbers[:, :1].view(np.uint32)).all():
        numbers = numbers[:, :1]
    elif lines > height // 8:
        lines = 1  # Repeating each row's own numbers that far would cost more than it saves.
    line = np.repeat(numbers[:, :, None], width, axis=2).reshape(2, -1, 1, width * channels)
    spread = line if lines == 1 else np.repeat(line, lines, axis=2).reshape(2, -1, 1, lines * width * channels)
    return spread if spread.shape[1] == rows else np.broadcast_to(spread, (2, rows, *spread.shape[2:]))


@functools.lru_cache(maxsize=64)
def _lines_at_once(height: int, line_values: int) -> int:
    return next((n for n in range(1, height) if height % n == 0 and n * line_values >= _LONG_AXIS), height)
