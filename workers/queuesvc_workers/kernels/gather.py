"""Copies that crop, pad and flip on the way.

Sources are always passed flat and read-only, so that one compiled form serves every layout and owner.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.jit import inline, kernel
from queuesvc_workers.kernels.vectors import I8, Memory, Value, branch, loop, vectorised

_AT_ONCE = 8  # Pixels that one vector copy moves: rows of small images are too short for more.
_GRAY, _PLANAR, _INTERLEAVED, _OTHER = range(4)


def copy_mirrored(source: Array, top: int, left: int, out: Array) -> None:
    """Mirror the box of out's size at (top, left) of the C-contiguous (height, width, channels) `source`."""
    height, width, channels = out.shape
    if channels == 3 and out.dtype == np.uint8 and width >= _AT_ONCE:
        _mirror_rgb(_flat(source), (top * source.shape[1] + left) * 3, source.shape[1] * 3, out.reshape(height, -1))
    else:
        out[...] = source[top : top + height, left : left + width][:, ::-1]


def span(axis: Array) -> tuple[int, int]:
    """The range of places that `axis` names, ignoring -1. It is never empty."""
    stop = int(axis.max()) + 1
    return (int(axis.view(np.uint64).min()), stop) if stop else (0, 1)


def gather_one(
    source: Array, top: int, left: int, rows: Array, columns: Array, fill: Sequence[int], out: Array
) -> None:
    """`out[y, x] = source[top + rows[y], left + columns[x]]`, or `fill` where either is -1."""
    _, width, channels = source.shape
    places = np.array([[(top * width + left) * channels], [0], [0], [0]], np.int64)
    strides = (width * channels, channels, 1)
    _gather(_flat(source), strides, places, rows.copy(), columns.copy(), _colour(fill, out), out[None])


def gather(images: Array, places: Array, rows: Array, columns: Array, fill: Sequence[int], out: Array) -> None:
    """For each column (i, j, top, left) of `places`: `out[j, y, x] = images[i, rows[top + y], columns[left + x]]`.

    -1 in `rows` or `columns` gives `fill`. `images` may have any strides.
    """
    if any(stride < 0 or stride % images.itemsize for stride in images.strides):
        images = np.ascontiguousarray(images)
    strides = [stride // images.itemsize for stride in images.strides]
    extent = 1 + sum((size - 1) * stride for size, stride in zip(images.shape, strides, strict=True))
    flat = np.lib.stride_tricks.as_strided(images, (extent,), (images.itemsize,), writeable=False)
    places = places.copy()
    places[0] *= strides[0]
    _gather(flat, (strides[1], strides[2], strides[3]), places, rows.copy(), columns.copy(), _colour(fill, out), out)


@cache
def prepare() -> None:
    pixels, axis = np.zeros((_AT_ONCE, _AT_ONCE, 3), np.uint8), np.arange(_AT_ONCE)
    copy_mirrored(pixels, 0, 0, pixels.copy())
    gather_one(pixels, 0, 0, axis, axis, (0,), pixels.copy())


def _flat(array: Array) -> Array:
    flat = array.reshape(-1)
    flat.setflags(write=False)
    return flat


def _colour(fill: Sequence[int], out: Array) -> Array:
    return np.array(list(fill) * (out.shape[-1] // len(fill)), out.dtype)


def _copy_vectors(source: Memory, deep: Value, out: Memory, count: Value, layout: int, mirrored: bool) -> None:
    order = range(_AT_ONCE)[:: -1 if mirrored else 1]
    for first in loop(count, _AT_ONCE):
        to = first.at_most(count - _AT_ONCE)  # The last vector overlaps the one before it.
        at = count - _AT_ONCE - to if mirrored else to
        if layout == _GRAY:
            (out + to).store((source + at).load(_AT_ONCE).pick(order))
        elif layout == _PLANAR:
            red, green, blue = ((source + (at + deep * c)).load(_AT_ONCE) for c in range(3))
            lanes = [x + _AT_ONCE * c for x in order for c in range(3)]
            (out + to * 3).store(red.join(green).pick(lanes, blue.join(blue)))
        else:
            lanes = [3 * x + c for x in order for c in range(3)]
            (out + to * 3).store((source + at * 3).load(3 * _AT_ONCE).pick(lanes))


@vectorised
def _copy_run(
    source: Memory, at: Value, deep: Value, out: Memory, to: Value, count: Value, layout: Value, direction: Value
) -> None:
    """Copy `count` >= _AT_ONCE neighbouring pixels of bytes, whose leftmost is at `at`, in either direction."""
    if source.element == I8:
        for kind in (_GRAY, _PLANAR, _INTERLEAVED):
            for way in (1, -1):
                with branch(layout.equals(kind) & direction.equals(way)):
                    _copy_vectors(source + at, deep, out + to, count, kind, mirrored=way < 0)


@kernel
def _mirror_rgb(source: Array, start: int, stride: int, out: Array) -> None:
    height, length = out.shape
    for y in range(height):
        _copy_run(source, start + y * stride, 1, out, y * length, length // 3, _INTERLEAVED, -1)


@inline
def _layout(item_bytes: int, channels: int, across: int, deep: int) -> int:
    if item_bytes == 1 and across == 1 and (channels == 1 or channels == 3):
        return _GRAY if channels == 1 else _PLANAR
    return _INTERLEAVED if item_bytes == 1 and channels == 3 and across == 3 and deep == 1 else _OTHER


@kernel
def _longest_run(columns: Array, left: int, width: int) -> tuple[int, int, int]:
    """Start, length and direction of the longest stretch of the window whose columns are neighbours in the source."""
    best = (0, 0, 1)
    start, direction = 0, 0
    for x in range(1, width):
        before, here = columns[np.uint64(left + x - 1)], columns[np.uint64(left + x)]
        step = here - before if (before | here) >= 0 else 0
        if step != direction:
            start, direction = x - 1, step
        if abs(direction) == 1 and x + 1 - start > best[1]:
            best = (start, x + 1 - start, direction)
    return best


@kernel
def _gather(
    source: Array, strides: tuple[int, int, int], places: Array, rows: Array, columns: Array, fill: Array, out: Array
) -> None:
    _, height, width, channels = out.shape
    down, across, deep = strides
    flat = out.reshape(out.size)
    layout = _layout(source.itemsize, channels, across, deep)
    for n in range(places.shape[1]):
        start, top, left = places[0, n], places[2, n], places[3, n]
        first, count, direction = _longest_run(columns, left, width)
        if count < _AT_ONCE or layout == _OTHER:
            count = 0
        leftmost = columns[left + first + max(count - 1, 0) * (direction < 0)] * across
        for y in range(height):
            row, to = rows[np.uint64(top + y)], (places[1, n] * height + y) * width * channels
            at, copied = start + row * down, count if row >= 0 else 0
            if copied:
                _copy_run(source, at + leftmost, deep, flat, to + first * channels, count, layout, direction)
            for other in range(width - copied):
                x = other if other < first else other + copied
                column = columns[np.uint64(left + x)]
                blank, origin, place = (row | column) < 0, at + column * across, to + x * channels
                if channels == 3:  # A fixed count lets the compiler unroll the usual case.
                    for c in range(3):
                        flat[np.uint64(place + c)] = fill[c] if blank else source[np.uint64(origin + c * deep)]
                else:
                    for c in range(channels):
                        flat[np.uint64(place + c)] = fill[c] if blank else source[np.uint64(origin + c * deep)]
