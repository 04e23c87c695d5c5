"""Which source pixels each pixel of a resized axis reads, and with what weights. They are Pillow's."""

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.jit import inline, kernel

NEAREST, BOX, BILINEAR, HAMMING, BICUBIC, LANCZOS = range(6)
FILTERS = {
    "nearest": NEAREST,
    "box": BOX,
    "bilinear": BILINEAR,
    "hamming": HAMMING,
    "bicubic": BICUBIC,
    "lanczos": LANCZOS,
}
_RADII = (0.0, 0.5, 1.0, 1.0, 2.0, 3.0)

Taps = tuple[Array, Array, float]


@kernel
def _weight(kind: int, x: float, antialias: bool) -> float:
    """The filters other than the triangle, at a distance `x` from their centre."""
    if kind == BOX:
        return 1.0 if -0.5 < x <= 0.5 else 0.0
    x = abs(x)
    if kind == NEAREST or x == 0.0:
        return 1.0
    if x >= _RADII[kind]:
        return 0.0
    if kind == BICUBIC:
        a = -0.5 if antialias else -0.75  # The second is PyTorch's, as Pillow has no such mode.
        return ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0 if x < 1.0 else (((x - 5.0) * x + 8.0) * x - 4.0) * a
    if kind == HAMMING:
        return _sinc(x) * (0.54 + 0.46 * _sinc(0.5 - x) * np.pi * (0.5 - x))
    return _sinc(x) * _sinc(x / 3.0)


@kernel
def _sinc(x: float) -> float:
    """sin(pi x) / (pi x) for |x| <= 3, to 1e-13, by its series: the C library's sine differs between machines."""
    square = (np.pi * x) * (np.pi * x)
    total = 1.0
    for n in range(44, 0, -2):
        total = 1.0 - total * square / (n * (n + 1))
    return total


@inline
def _radius(scale: float, kind: int, antialias: bool) -> float:
    return _RADII[kind] * (max(scale, 1.0) if antialias else 1.0)


@inline
def _bounds(in_size: int, out_size: int, first: int, count: int, kind: int, antialias: bool) -> Array:
    """For each of `count` outputs, its first source pixel and the one after its last."""
    scale = in_size / out_size
    radius = _radius(scale, kind, antialias)
    bounds = np.empty((count, 2), np.int64)
    # For the nearest pixel Pillow steps by repeated addition, whose rounding decides the ties.
    stepped = scale * 0.5
    for _ in range(first if kind == NEAREST else 0):
        stepped += scale
    for i in range(count):
        centre = (first + i + 0.5) * scale
        start = min(max(int(stepped if kind == NEAREST else centre - radius + 0.5), 0), in_size - 1)
        bounds[i, 0] = start
        bounds[i, 1] = start + 1 if kind == NEAREST else max(min(int(centre + radius + 0.5), in_size), start + 1)
        stepped += scale
    return bounds


@kernel
def taps(in_size: int, out_size: int, first: int, count: int, kind: int, antialias: bool) -> Taps:
    """Output `first + i` is the sum of `weights[i, k] * source[starts[i] + k]`. Gives starts, weights and the radius.

    Every output has as many taps as the widest, padded with zeros that lie inside what the window reads anyway.
    """
    bounds = _bounds(in_size, out_size, first, count, kind, antialias)
    scale = in_size / out_size
    step = 1.0 / max(scale, 1.0) if antialias else 1.0
    width = 1
    for i in range(count):
        width = max(width, bounds[i, 1] - bounds[i, 0])
    starts = np.empty(count, np.int64)
    weights = np.zeros((count, width))
    margin = 2 if kind == BICUBIC and not antialias else 0  # PyTorch repeats the edge there; Pillow leaves it out.
    for i in range(count):
        start, stop = bounds[i, 0], bounds[i, 1]
        starts[i] = min(start, bounds[count - 1, 1] - width)
        centre = (first + i + 0.5) * scale
        total = 0.0
        for x in range(start - margin, stop + margin):
            distance = (x - centre + 0.5) * step
            weight = max(1.0 - abs(distance), 0.0) if kind == BILINEAR else _weight(kind, distance, antialias)
            weights[i, min(max(x, start), stop - 1) - starts[i]] += weight
            total += weight
        if total == 0.0:  # A box whose edge falls on the only pixel, by rounding.
            weights[i, start - starts[i]] = total = 1.0
        share = 1.0 / total
        for k in range(width):
            weights[i, k] *= share
    return starts, weights, _radius(scale, kind, antialias)
