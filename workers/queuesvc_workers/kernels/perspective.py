"""Perspective maps, as Pillow's `transform`, for just the pixels that are kept."""

from collections.abc import Sequence

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.arguments import check_images, filter_number, read_only
from queuesvc_workers.kernels.jit import inline, kernel
from queuesvc_workers.kernels.rotate import _BILINEAR, _FILTERS, _NEAREST, Fill, _interpolate


def perspective(
    src: Array,
    coefficients: Sequence[float],
    out: Array,
    origin: tuple[int, int] = (0, 0),
    flip: bool = False,
    interpolation: str = "bilinear",
    fill: Fill = 0,
) -> None:
    """Like `rotate.affine`, with two more coefficients (g, h): both coordinates are divided by gx + hy + 1."""
    check_images(src, out)
    colour = np.empty(src.shape[2], src.dtype)
    colour[:] = fill
    kind, numbers = filter_number(interpolation, _FILTERS), np.array(coefficients, np.float64).reshape(8)
    _warp(read_only(src), numbers, int(origin[0]), int(origin[1]), bool(flip), colour, out, kind, src.dtype == np.uint8)


def prepare() -> None:
    """Compile or load the kernel for uint8."""
    pixel = np.zeros((1, 1, 3), np.uint8)
    perspective(pixel, (1, 0, 0, 0, 1, 0, 0, 0), pixel.copy())


@inline
def _clamped(index: int, size: int) -> np.uint64:
    """Unsigned, which spares Numba's wrapping of negative indices."""
    return np.uint64(min(max(index, 0), size - 1))


@kernel
def _warp(
    src: Array, numbers: Array, top: int, left: int, flip: bool, fill: Array, out: Array, kind: int, clip: bool
) -> None:
    height, width, channels = src.shape
    rows, columns, _ = out.shape
    a, b, c, d, e, f, g, h = numbers
    lines = np.empty(4)
    for row in range(rows):
        for column in range(columns):
            u, v = left + (columns - 1 - column if flip else column) + 0.5, top + row + 0.5
            weight = g * u + h * v + 1
            x, y = (a * u + b * v + c) / weight, (d * u + e * v + f) / weight
            if not (0 <= x < width and 0 <= y < height):
                for k in range(channels):
                    out[row, column, k] = fill[k]
                continue
            i, j = int(x + 0.5) - 1, int(y + 0.5) - 1
            x1, x2, across, down = _clamped(i, width), _clamped(i + 1, width), x - 0.5 - i, y - 0.5 - j
            if kind == _NEAREST:
                for k in range(channels):
                    out[row, column, k] = src[int(y), int(x), k]
            elif kind == _BILINEAR:
                y1, y2 = _clamped(j, height), _clamped(j + 1, height)
                for k in range(channels):
                    upper = _interpolate(
                        0.0, np.float64(src[y1, x1, k]), np.float64(src[y1, x2, k]), 0.0, across, False
                    )
                    lower = _interpolate(
                        0.0, np.float64(src[y2, x1, k]), np.float64(src[y2, x2, k]), 0.0, across, False
                    )
                    out[row, column, k] = _interpolate(0.0, upper, lower, 0.0, down, False)
            else:
                x0, x3 = _clamped(i - 1, width), _clamped(i + 2, width)
                for k in range(channels):
                    for n in range(4):
                        m = _clamped(j - 1 + n, height)
                        p0, p1 = np.float64(src[m, x0, k]), np.float64(src[m, x1, k])
                        p2, p3 = np.float64(src[m, x2, k]), np.float64(src[m, x3, k])
                        lines[n] = _interpolate(p0, p1, p2, p3, across, True)
                    value = _interpolate(lines[0], lines[1], lines[2], lines[3], down, True)
                    out[row, column, k] = min(max(value, 0.0), 255.0) if clip else value
