"""Moves boxes and keypoints by a matrix. On a sample's few objects, one call costs a tenth of what NumPy's would."""

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.jit import inline, kernel

Entries = tuple[float, ...]
"""A 3 x 3 matrix by rows, then the height and width of the image that it leads to."""

_MIN_DIVISOR = 1e-12  # A point beyond a perspective's horizon goes far outside, rather than to the other side.


@inline
def _moved(move: Entries, x: float, y: float) -> tuple[float, float]:
    divisor = max(move[6] * x + move[7] * y + move[8], _MIN_DIVISOR)
    return (move[0] * x + move[1] * y + move[2]) / divisor, (move[3] * x + move[4] * y + move[5]) / divisor


@kernel
def move_boxes(boxes: Array, shares: Array, move: Entries) -> tuple[Array, Array]:
    """The clipped bounds of each box's moved corners, and its share times the part of those bounds that is inside.

    No `shares` stands for ones.
    """
    height, width = move[9], move[10]
    keeps_axes = move[6] == move[7] == 0 and (move[1] == move[3] == 0 or move[0] == move[4] == 0)
    moved, remaining = np.empty_like(boxes), np.empty(len(boxes))
    for n in range(len(boxes)):
        left, top, right, bottom = boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3]
        right, bottom = max(left, right), max(top, bottom)
        if not keeps_axes and (left == right or top == bottom):
            # A box that was cropped to a line must not regain an area by turning.
            right, bottom = left, top
        (x0, y0), (x1, y1) = _moved(move, left, top), _moved(move, right, top)
        (x2, y2), (x3, y3) = _moved(move, left, bottom), _moved(move, right, bottom)
        left, right = min(x0, x1, x2, x3), max(x0, x1, x2, x3)
        top, bottom = min(y0, y1, y2, y3), max(y0, y1, y2, y3)
        area = (right - left) * (bottom - top)
        left, right = min(max(0.0, left), width), min(max(0.0, right), width)
        top, bottom = min(max(0.0, top), height), min(max(0.0, bottom), height)
        moved[n, 0], moved[n, 1], moved[n, 2], moved[n, 3] = left, top, right, bottom
        share = shares[n] if len(shares) else 1.0
        remaining[n] = share * (right - left) * (bottom - top) / area if area > 0 else 0.0
    return moved, remaining


@kernel
def move_keypoints(keypoints: Array, move: Entries) -> Array:
    """(objects, points, 3) of x, y and visibility. A point that lands outside gets visibility 0."""
    height, width = move[9], move[10]
    moved = np.empty_like(keypoints)
    for n in range(keypoints.shape[0]):
        for k in range(keypoints.shape[1]):
            x, y = _moved(move, keypoints[n, k, 0], keypoints[n, k, 1])
            inside = -1e-9 <= x <= width + 1e-9 and -1e-9 <= y <= height + 1e-9
            moved[n, k, 0], moved[n, k, 1], moved[n, k, 2] = x, y, keypoints[n, k, 2] if inside else 0.0
    return moved


@kernel
def passing(boxes: Array, shares: Array, side: float, area: float, share: float, aspect_ratio: float) -> Array:
    """Which boxes have at least this side, area and share, and at most this aspect ratio, unless that is 0."""
    passes = np.empty(len(boxes), np.bool_)
    for n in range(len(boxes)):
        width, height = boxes[n, 2] - boxes[n, 0], boxes[n, 3] - boxes[n, 1]
        is_slim = aspect_ratio != 0 and max(width, height) > min(width, height) * aspect_ratio
        passes[n] = min(width, height) >= side and width * height >= area and shares[n] >= share and not is_slim
    return passes


def prepare() -> None:
    move = (1.0,) * 11
    move_boxes(np.zeros((1, 4)), np.ones(1), move)
    passing(np.zeros((1, 4)), np.ones(1), 0.0, 0.0, 0.0, 0.0)
    move_keypoints(np.zeros((1, 1, 3)), move)
