"""Bilinear resampling by any scale and shift along each axis, where `resize` maps whole boxes to whole sizes."""

from typing import Any, NamedTuple

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.arguments import check_images, read_only
from queuesvc_workers.kernels.jit import kernel
from queuesvc_workers.kernels.resize import _resize_floats
from queuesvc_workers.kernels.resize_bytes import NARROW_RADIUS, resize_bytes, tabulate
from queuesvc_workers.kernels.taps import Taps


class Axis(NamedTuple):
    """The result's coordinate t shows the source at `shift + step * t`."""

    shift: float
    step: float
    radius: float
    """Of the triangle filter, in source pixels. It is at least 1."""
    start: int
    stop: int
    """The source's pixels outside [start, stop) are not read."""

    def window(self, first: int, count: int) -> "Window":
        """`count` outputs from `first` on."""
        arguments = *self, first, count
        return Window(*_table(*arguments), arguments)


class Window(NamedTuple):
    start: int
    length: int
    """The source's pixels that are read."""
    table: Array
    wide: bool
    """As `resize_bytes` takes them."""
    arguments: tuple[Any, ...]


def stretch(src: Array, top: int, left: int, down: Window, across: Window, flip: bool, out: Array) -> None:
    """`src[top, left]` is the first pixel that is read."""
    check_images(src, out)
    fits = min(top, left) >= 0 and top + down.length <= src.shape[0] and left + across.length <= src.shape[1]
    if not fits or out.shape[:2] != (len(down.table), len(across.table)):
        raise ValueError(f"the taps at ({top}, {left}) do not lead from shape {src.shape} to shape {out.shape}")
    if src.dtype == np.uint8:
        resize_bytes(read_only(src), top, left, across.table, across.wide, down.table, down.wide, bool(flip), out)
    else:
        _resize_floats(read_only(src), top, left, _taps(*across.arguments), _taps(*down.arguments), bool(flip), out)


def prepare() -> None:
    """Compile or load the kernels for uint8."""
    pixel, window = np.zeros((1, 1, 3), np.uint8), Axis(0.0, 1.0, 1.0, 0, 1).window(0, 1)
    stretch(pixel, 0, 0, window, window, False, pixel.copy())


@kernel
def _table(
    shift: float, step: float, radius: float, start: int, stop: int, first: int, count: int
) -> tuple[int, int, Array, bool]:
    starts, weights, _ = _taps(shift, step, radius, start, stop, first, count)
    wide = radius > NARROW_RADIUS
    return starts[0], starts[-1] + weights.shape[1] - starts[0], tabulate(starts, weights, wide), wide


@kernel
def _taps(shift: float, step: float, radius: float, start: int, stop: int, first: int, count: int) -> Taps:
    width = min(int(np.ceil(2 * radius)), stop - start)
    starts, weights = np.empty(count, np.int64), np.empty((count, width))
    for i in range(count):
        centre = min(max(shift + step * (first + i + 0.5), start), stop)
        starts[i] = min(max(int(centre - radius + 0.5), start), stop - width)
        total = 0.0
        for k in range(width):
            weights[i, k] = max(radius - abs(starts[i] + k + 0.5 - centre), 0.0)
            total += weights[i, k]
        for k in range(width):
            weights[i, k] /= total
    return starts, weights, radius
