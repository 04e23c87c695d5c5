"""A separable blur, in float32, with the edges reflected."""

import math

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.jit import inline, kernel


def blurred(pixels: Array, across: list[float], down: list[float]) -> Array:
    """`across` and `down` are a symmetric filter's weights from its middle outwards, on any scale."""
    rows = pixels.reshape(len(pixels), -1)
    out = np.empty_like(rows)
    _blur(rows, pixels.shape[2], _weights(across), _weights(down), np.float32(0.5 * (rows.dtype == np.uint8)), out)
    return out.reshape(pixels.shape)


def _weights(half: list[float]) -> Array:
    return (np.array(half) / (2 * math.fsum(half) - half[0])).astype(np.float32)


@inline
def _reflected(index: int, size: int) -> int:
    index = abs(index) % max(2 * size - 2, 1)
    return index if index < size else 2 * size - 2 - index


@kernel
def _blur(rows: Array, channels: int, across: Array, down: Array, rounding: np.float32, out: Array) -> None:
    height, length = rows.shape
    width, radius = length // channels, len(across) - 1
    padded = np.empty(length + 2 * radius * channels, np.float32)
    line, sums = padded[radius * channels :], np.empty(length, np.float32)
    for y in range(height):
        row, weight = rows[y], down[0]
        for i in range(length):
            line[i] = weight * np.float32(row[i])
        for k in range(1, len(down)):
            above, below, weight = rows[_reflected(y - k, height)], rows[_reflected(y + k, height)], down[k]
            for i in range(length):
                line[i] += weight * (np.float32(above[i]) + np.float32(below[i]))
        for k in range(1, radius + 1):
            before, after = _reflected(-k, width) * channels, _reflected(width - 1 + k, width) * channels
            for c in range(channels):
                padded[(radius - k) * channels + c] = line[before + c]
                line[(width - 1 + k) * channels + c] = line[after + c]
        weight = across[0]
        for i in range(length):
            sums[i] = weight * line[i] + rounding
        for k in range(1, radius + 1):
            left, right, weight = padded[(radius - k) * channels :], line[k * channels :], across[k]
            for i in range(length):
                sums[i] += weight * (left[i] + right[i])
        target = out[y]
        for i in range(length):
            target[i] = sums[i]
