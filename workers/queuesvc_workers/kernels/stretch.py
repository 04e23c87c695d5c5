"""Bilinear resampling by any scale and shift along each axis, where `resize` maps whole boxes to whole sizes."""

from typing import NamedTuple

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

    def taps(self, first: int, count: int) -> Taps:
        """For `count` outputs from `first` on, in the form of `taps.taps`."""
        return _taps(float(self.shift), float(self.step), float(self.radius), self.start, self.stop, first, count)


def span(taps: Taps) -> tuple[int, int]:
    """The first source pixel that the taps read, and how many."""
    starts, weights, _ = taps
    return starts.item(0), starts.item(-1) + weights.shape[1] - starts.item(0)


def stretch(src: Array, top: int, left: int, down: Taps, across: Taps, flip: bool, out: Array) -> None:
    """`src[top, left]` is the first pixel that the taps read."""
    check_images(src, out)
    fits = min(top, left) >= 0 and top + span(down)[1] <= src.shape[0] and left + span(across)[1] <= src.shape[1]
    if not fits or out.shape[:2] != (len(down[0]), len(across[0])):
        raise ValueError(f"the taps at ({top}, {left}) do not lead from shape {src.shape} to shape {out.shape}")
    if src.dtype == np.uint8:
        resize_bytes(read_only(src), top, left, *_table(across), *_table(down), bool(flip), out)
    else:
        _resize_floats(read_only(src), top, left, across, down, bool(flip), out)


def prepare() -> None:
    """Compile or load the kernels for uint8."""
    pixel, taps = np.zeros((1, 1, 3), np.uint8), Axis(0, 1, 1, 0, 1).taps(0, 1)
    stretch(pixel, 0, 0, taps, taps, False, pixel.copy())


def _table(taps: Taps) -> tuple[Array, bool]:
    starts, weights, radius = taps
    return tabulate(starts, weights, radius > NARROW_RADIUS), radius > NARROW_RADIUS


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
