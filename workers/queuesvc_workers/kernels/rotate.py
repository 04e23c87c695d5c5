"""Rotation and other affine maps, as Pillow's `rotate` and `transform`, for just the pixels that are kept."""

import math
from collections.abc import Sequence

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.arguments import check_images, filter_number, read_only
from queuesvc_workers.kernels.jit import inline, kernel
from queuesvc_workers.kernels.warp_rgb import MAX_BYTES, MAX_SIDE, Matrix, warp_rgb

_NEAREST, _BILINEAR, _BICUBIC = range(3)
_FILTERS = {"nearest": _NEAREST, "bilinear": _BILINEAR, "bicubic": _BICUBIC}

Fill = float | Sequence[float]


def rotation(
    size: tuple[int, int],
    cos: float,
    sin: float,
    center: Sequence[float] | None = None,
    full_size: tuple[int, int] | None = None,
) -> Matrix:
    """The matrix with which `affine` turns an image of `size` counter-clockwise, onto an expanded one of `full_size`.

    Sizes are (height, width). `center` is (x, y) from the upper left corner, as in Pillow and torchvision.
    """
    height, width = size
    # Pillow rounds too: it makes the quarter turns exact.
    cos, sin = round(float(cos), 15), round(float(sin), 15)
    x, y = (width / 2, height / 2) if center is None else center
    shift_x, shift_y = cos * -x - sin * -y + x, sin * -x + cos * -y + y
    if full_size is not None:
        x, y = (width - full_size[1]) / 2, (height - full_size[0]) / 2
        shift_x, shift_y = cos * x - sin * y + shift_x, sin * x + cos * y + shift_y
    return cos, -sin, shift_x, sin, cos, shift_y


def affine(
    src: Array,
    matrix: Sequence[float],
    out: Array,
    origin: tuple[int, int] = (0, 0),
    flip: bool = False,
    interpolation: str = "bicubic",
    fill: Fill = 0,
) -> None:
    """With `matrix` (a, b, c, d, e, f), the point (x, y) of the result shows (ax + by + c, dx + ey + f) of `src`.

    `out` gets the window of the result at `origin`, which is (row, column), mirrored if `flip`.
    A pixel whose centre falls outside `src` gets `fill`: a number, or one for each channel.
    """
    check_images(src, out)
    kind = filter_number(interpolation, _FILTERS)
    height, width, channels = src.shape
    colour = np.empty(channels, src.dtype)
    colour[:] = fill
    a, b, c, d, e, f = map(float, matrix)
    arguments = read_only(src), (a, b, c, d, e, f), int(origin[0]), int(origin[1]), bool(flip), colour, out
    if not (src.size and out.size and math.isfinite(sum(matrix))):
        out[:] = colour
    elif kind == _NEAREST:
        _warp_nearest(*arguments)
    elif src.dtype == np.uint8 and channels == 3 and max(height, width) <= MAX_SIDE and src.size <= MAX_BYTES:
        warp_rgb(*arguments, kind == _BICUBIC)
    else:
        _warp_plain(*arguments, kind == _BICUBIC, src.dtype == np.uint8)


def prepare(interpolation: str | None = None) -> None:
    """Compile or load the kernels for uint8 RGB: all, or the one for `interpolation`."""
    pixel = np.zeros((1, 1, 3), np.uint8)
    for name in [interpolation] if interpolation else _FILTERS:
        affine(pixel, (1, 0, 0, 0, 1, 0), pixel.copy(), interpolation=name)


@kernel
def _warp_nearest(src: Array, matrix: Matrix, top: int, left: int, flip: bool, fill: Array, out: Array) -> None:
    height, width, channels = src.shape
    rows, columns, _ = out.shape
    a, b, c, d, e, f = matrix
    # Pillow's 16 fractional bits pick the same pixels as it does, but would drift across a huge picture.
    bits = 16 if max(height, width) < 16384 else 30
    one = float(1 << bits)
    x_across, x_down, x_corner = _fixed(a, one), _fixed(b, one), _fixed(c + a * 0.5 + b * 0.5, one)
    y_across, y_down, y_corner = _fixed(d, one), _fixed(e, one), _fixed(f + d * 0.5 + e * 0.5, one)
    first, direction = (left + columns - 1, -1) if flip else (left, 1)
    for row in range(rows):
        x = x_corner + (top + row) * x_down + first * x_across
        y = y_corner + (top + row) * y_down + first * y_across
        for column in range(columns):
            # Unsigned indices need one comparison, and spare Numba's wrapping of negative ones.
            u, v = np.uint64(x >> bits), np.uint64(y >> bits)
            if u >= np.uint64(width) or v >= np.uint64(height):
                for k in range(channels):
                    out[row, column, k] = fill[k]
            elif channels == 3:
                red, green, blue = src[v, u, 0], src[v, u, 1], src[v, u, 2]
                out[row, column, 0], out[row, column, 1], out[row, column, 2] = red, green, blue
            else:
                for k in range(channels):
                    out[row, column, k] = src[v, u, k]
            x += direction * x_across
            y += direction * y_across


@kernel
def _fixed(value: float, one: float) -> int:
    return int(np.floor(min(max(value * one + 0.5, -(2.0**61)), 2.0**61)))


@inline
def _interpolate(before: float, first: float, second: float, after: float, share: float, cubic: bool) -> float:
    if not cubic:
        return first + (second - first) * share
    square = 2 * (before - first) + second - after
    return first + share * (second - before + share * (square + share * (first - before - second + after)))


@kernel
def _warp_plain(
    src: Array, matrix: Matrix, top: int, left: int, flip: bool, fill: Array, out: Array, cubic: bool, clip: bool
) -> None:
    height, width, channels = src.shape
    rows, columns, _ = out.shape
    a, b, c, d, e, f = matrix
    lines = np.empty(4)
    for row in range(rows):
        for column in range(columns):
            u, v = left + (columns - 1 - column if flip else column) + 0.5, top + row + 0.5
            x, y = a * u + b * v + c, d * u + e * v + f
            if not (0 <= x < width and 0 <= y < height):
                for k in range(channels):
                    out[row, column, k] = fill[k]
                continue
            i, j = int(x + 0.5) - 1, int(y + 0.5) - 1
            x0, x1, x2, x3 = max(i - 1, 0), max(i, 0), min(i + 1, width - 1), min(i + 2, width - 1)
            for k in range(channels):
                for n in range(4):
                    m = min(max(j - 1 + n, 0), height - 1)
                    p0, p1 = np.float64(src[m, x0, k]), np.float64(src[m, x1, k])
                    p2, p3 = np.float64(src[m, x2, k]), np.float64(src[m, x3, k])
                    lines[n] = _interpolate(p0, p1, p2, p3, x - 0.5 - i, cubic)
                value = _interpolate(lines[0], lines[1], lines[2], lines[3], y - 0.5 - j, cubic)
                out[row, column, k] = min(max(value, 0.0), 255.0) if clip else value
