"""Crop, resize and mirror in one pass, as Pillow's crop followed by its resize."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.arguments import check_images, filter_number, read_only
from queuesvc_workers.kernels.jit import kernel
from queuesvc_workers.kernels.resize_bytes import NARROW_RADIUS, resize_bytes, tabulate
from queuesvc_workers.kernels.taps import FILTERS, Taps, taps


class _Axis(NamedTuple):
    start: int
    stop: int
    table: Array
    wide: bool


def resize(
    src: Array,
    top: int,
    left: int,
    height: int,
    width: int,
    out: Array,
    flip: bool = False,
    interpolation: str = "bilinear",
    antialias: bool = True,
    full_size: tuple[int, int] | None = None,
    origin: tuple[int, int] = (0, 0),
) -> None:
    """Resize a box of `src` to `full_size`, and write the window of that at `origin` to `out`, mirrored if `flip`.

    Sizes are (height, width), and `full_size` is `out`'s by default. A window has the same pixels as that part of the
    whole. Only what `source_span` names is read, so the rest of the box may lie outside `src`.
    """
    check_images(src, out)
    rows, columns, _ = out.shape
    full_height, full_width = full_size or (rows, columns)
    vertical = height, full_height, origin[0], rows, interpolation, antialias
    horizontal = width, full_width, origin[1], columns, interpolation, antialias
    down, across = _axis(*vertical), _axis(*horizontal)
    y, x = int(top) + down.start, int(left) + across.start
    if y < 0 or x < 0 or top + down.stop > src.shape[0] or left + across.stop > src.shape[1]:
        raise ValueError(f"the {height} x {width} box at ({top}, {left}) reaches outside a source of shape {src.shape}")
    if src.dtype == np.uint8:
        resize_bytes(read_only(src), y, x, across.table, across.wide, down.table, down.wide, bool(flip), out)
    else:
        _resize_floats(read_only(src), y, x, _taps(*horizontal), _taps(*vertical), bool(flip), out)


def source_span(
    in_size: int, out_size: int, first: int, count: int, interpolation: str = "bilinear", antialias: bool = True
) -> tuple[int, int]:
    """The range of a box's rows or columns that `count` outputs from `first` on are made of."""
    axis = _axis(in_size, out_size, first, count, interpolation, antialias)
    return axis.start, axis.stop


def prepare() -> None:
    """Compile or load the kernels for uint8."""
    pixel = np.zeros((1, 1, 3), np.uint8)
    resize(pixel, 0, 0, 1, 1, pixel.copy())


def _taps(in_size: int, out_size: int, first: int, count: int, interpolation: str, antialias: bool) -> Taps:
    if in_size < 1 or count < 1 or first < 0 or first + count > out_size:
        raise ValueError(f"cannot resize {in_size} pixels to {out_size} and keep {count} from {first} on")
    kind = filter_number(interpolation, FILTERS)
    return taps(int(in_size), int(out_size), int(first), int(count), kind, bool(antialias))


def _new_axis(in_size: int, out_size: int, first: int, count: int, interpolation: str, antialias: bool) -> _Axis:
    starts, weights, radius = _taps(in_size, out_size, first, count, interpolation, antialias)
    wide = radius > NARROW_RADIUS
    return _Axis(starts.item(0), starts.item(-1) + weights.shape[1], tabulate(starts, weights, wide), wide)


_remembered_axis = lru_cache(maxsize=1024)(_new_axis)


def _axis(in_size: int, out_size: int, first: int, count: int, interpolation: str, antialias: bool) -> _Axis:
    # Crops of ordinary pictures have a few hundred sizes in all, and a table of a few kilobytes each.
    make = _remembered_axis if in_size <= 1024 and count <= 1024 else _new_axis
    return make(in_size, out_size, first, count, interpolation, antialias)


@kernel
def _resize_floats(src: Array, top: int, left: int, across: Taps, down: Taps, flip: bool, out: Array) -> None:
    x_starts, x_weights, _ = across
    y_starts, y_weights, _ = down
    height, width, channels = out.shape
    between = np.empty((y_starts[-1] + y_weights.shape[1] - y_starts[0], width, channels), np.float32)
    # Taps of weight zero are skipped, or padding would spread a NaN differently in each window.
    for y in range(len(between)):
        for x in range(width):
            for c in range(channels):
                total = 0.0
                for k in range(x_weights.shape[1]):
                    if x_weights[x, k] != 0.0:
                        total += x_weights[x, k] * src[top + y, left + x_starts[x] - x_starts[0] + k, c]
                between[y, width - 1 - x if flip else x, c] = total
    for y in range(height):
        for x in range(width):
            for c in range(channels):
                total = 0.0
                for k in range(y_weights.shape[1]):
                    if y_weights[y, k] != 0.0:
                        total += y_weights[y, k] * between[y_starts[y] - y_starts[0] + k, x, c]
                out[y, x, c] = total
