"""SSD's search for a crop that overlaps an object well enough."""

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.jit import inline, kernel

_MAX_ROUNDS = 100
"""torchvision never gives up, and so hangs if no overlap can be reached and "no crop" is not among the options."""

Bounds = tuple[float, float, float, float]
"""The least and greatest scale, and the least and greatest aspect ratio."""
Crop = tuple[int, int, int, int]


def choose(
    boxes: Array, height: int, width: int, uniform: float, overlaps: Array, trials: int, bounds: Bounds
) -> tuple[Crop, Array] | None:
    """The crop as (top, left, height, width) and which boxes are centred inside it, or None for no crop."""
    if not len(boxes):
        return None
    inside = np.empty(len(boxes), bool)
    crop = _search(np.array(boxes, np.float64, order="C"), height, width, uniform, overlaps, trials, bounds, inside)
    return (crop, inside) if crop[2] else None


@kernel
def _uniform(seed: np.uint64, counter: int) -> float:
    """SplitMix64, as in `queuesvc._order.draws`."""
    x = seed + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return float((x ^ x >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


@inline
def _best_overlap(boxes: Array, top: int, left: int, bottom: int, right: int, inside: Array) -> float:
    """The greatest intersection over union among the boxes that are centred inside, or -1. Fills in `inside`."""
    best = -1.0
    for n in range(len(boxes)):
        x0, y0, x1, y1 = boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3]
        inside[n] = x0 < x1 and y0 < y1 and left < (x0 + x1) / 2 < right and top < (y0 + y1) / 2 < bottom
        if inside[n]:
            shared = (min(x1, right) - max(x0, left)) * (min(y1, bottom) - max(y0, top))
            best = max(best, shared / ((x1 - x0) * (y1 - y0) + (right - left) * (bottom - top) - shared))
    return best


@kernel
def _search(
    boxes: Array, height: int, width: int, uniform: float, overlaps: Array, trials: int, bounds: Bounds, inside: Array
) -> Crop:
    min_scale, max_scale, min_aspect, max_aspect = bounds
    seed, per_round = np.uint64(uniform * 2.0**53), 1 + 4 * trials
    for first in range(0, _MAX_ROUNDS * per_round, per_round):
        overlap = overlaps[int(_uniform(seed, first) * len(overlaps))]
        if overlap >= 1:
            break
        for at in range(first + 1, first + per_round, 4):
            columns = int(width * (min_scale + (max_scale - min_scale) * _uniform(seed, at)))
            rows = int(height * (min_scale + (max_scale - min_scale) * _uniform(seed, at + 1)))
            if rows and columns and min_aspect <= columns / rows <= max_aspect:
                left = int((width - columns) * _uniform(seed, at + 2))
                top = int((height - rows) * _uniform(seed, at + 3))
                if _best_overlap(boxes, top, left, top + rows, left + columns, inside) >= overlap:
                    return top, left, rows, columns
    return 0, 0, 0, 0
