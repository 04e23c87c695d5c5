"""Copies that crop, pad and flip on the way.

Sources are always passed flat and read-only, so that one compiled form serves every layout and owner.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from queuesvc._types import Array
from queuesvc_workers.jit import inline, kernel


def copy_mirrored(source: Array, top: int, left: int, out: Array) -> None:
    """Mirror the box of out's size at (top, left) of the C-contiguous (height, width, channels) `source`."""
    height, width, channels = out.shape
    if channels == 3 and out.dtype == np.uint8:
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
    _gather(flat, tuple(strides[1:]), places, rows.copy(), columns.copy(), _colour(fill, out), out)


@cache
def prepare() -> None:
    pixel, axis = np.zeros((1, 1, 3), np.uint8), np.zeros(1, np.int64)
    copy_mirrored(pixel, 0, 0, pixel.copy())
    gather_one(pixel, 0, 0, axis, axis, (0,), pixel.copy())


def _flat(array: Array) -> Array:
    flat = array.reshape(-1)
    flat.setflags(write=False)
    return flat


def _colour(fill: Sequence[int], out: Array) -> Array:
    return np.array(list(fill) * (out.shape[-1] // len(fill)), out.dtype)


@kernel
def _mirror_rgb(source: Array, start: int, stride: int, out: Array) -> None:
    width = out.shape[1] // 3
    for y in range(len(out)):
        row, target = source[start + y * stride :], out[y]
        for x in range(width):
            at = 3 * (width - 1 - x)
            target[3 * x] = row[np.uint64(at)]
            target[3 * x + 1] = row[np.uint64(at + 1)]
            target[3 * x + 2] = row[np.uint64(at + 2)]


@inline
def _copy_pixel(source: Array, at: int, step: int, out: Array, to: int, channels: int) -> None:
    for channel in range(channels):
        out[np.uint64(to + channel)] = source[np.uint64(at + channel * step)]


@kernel
def _gather(
    source: Array, strides: tuple[int, int, int], places: Array, rows: Array, columns: Array, fill: Array, out: Array
) -> None:
    _, height, width, channels = out.shape
    down, across, deep = strides
    flat = out.reshape(out.size)
    for n in range(places.shape[1]):
        start, top, left = places[0, n], places[2, n], places[3, n]
        to = places[1, n] * height * width * channels
        for y in range(height):
            row = rows[top + y]
            for x in range(width):
                column = columns[np.uint64(left + x)]
                if (row | column) < 0:
                    _copy_pixel(fill, 0, 1, flat, to, channels)
                elif channels == 3:
                    _copy_pixel(source, start + row * down + column * across, deep, flat, to, 3)
                else:
                    _copy_pixel(source, start + row * down + column * across, deep, flat, to, channels)
                to += channels
