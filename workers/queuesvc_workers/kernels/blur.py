"""A separable blur, in float32, with the edges reflected."""

import math

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.jit import inline, kernel
from queuesvc_workers.kernels.vectors import I8, I32, Memory, Value, Variable, branch, loop, vectorised

_RUNS = (96, 8, 1)
"""Values whose sums stay in registers while all taps are added. A row goes by the longest that it can hold."""


def blur(pixels: Array, across: list[float], down: list[float]) -> None:
    """In place, on a C-contiguous image. The filters are symmetric, and given from the middle outwards on any scale."""
    totals = 2 * math.fsum(across) - across[0], 2 * math.fsum(down) - down[0]
    _blur(pixels, np.array(across + down), len(across), *totals)


@inline
def _reflected(index: int, size: int) -> int:
    index, period = abs(index), max(2 * size - 2, 1)
    if index >= period:  # Rare, and dividing is slow.
        index %= period
    return index if index < size else 2 * size - 2 - index


@vectorised
def _sum(values: Memory, starts: Memory, weights: Memory, radius: Value, length: Value, out: Memory) -> None:
    """`starts` has the offset of the middle run, then of the two at each distance. Bytes are rounded to the nearest."""
    as_bytes = out.element == I8
    for run, longer in zip(_RUNS, (2**62, *_RUNS), strict=False):
        lanes = min(run, 32)
        with branch((length >= run) & (length < longer)):
            for step in loop(length, run):
                x, parts = step.at_most(length - run), range(0, run, lanes)  # The last run may overlap the one before.
                middles = [(values + x + starts.load() + at).load(lanes) * weights.load() for at in parts]
                totals = [Variable(middle + 0.5 * as_bytes) for middle in middles]
                for k in loop(radius):
                    before, after = (values + x + (starts + k * 2 + side).load() for side in (1, 2))
                    for total, at in zip(totals, parts, strict=True):
                        pair = (before + at).load(lanes) + (after + at).load(lanes)
                        total.set(total.get() + pair * (weights + k + 1).load())
                for total, at in zip(totals, parts, strict=True):
                    (out + x + at).store(total.get().to(I32).clip(0, 255).to(I8) if as_bytes else total.get())


@kernel
def _blur(pixels: Array, filters: Array, taps_across: int, total_across: float, total_down: float) -> None:
    height, width, channels = pixels.shape
    length, radius, reach = width * channels, taps_across - 1, len(filters) - taps_across - 1
    rows, weights = pixels.reshape(height, length), np.empty(len(filters), np.float32)
    for k in range(len(filters)):
        weights[k] = filters[k] / (total_across if k < taps_across else total_down)
    # The rows within reach are kept as floats, so each is converted once and can then be overwritten.
    ring = np.empty((min(2 * reach + 1, height), length), np.float32)
    padded, places = np.empty(length + 2 * radius * channels, np.float32), np.empty(height, np.int64)
    line = padded[radius * channels :]
    across, down = np.zeros(2 * radius + 1, np.int64), np.empty(2 * reach + 1, np.int64)
    for k in range(1, radius + 1):
        across[2 * k - 1], across[2 * k] = -k * channels, k * channels
    for y in range(-reach, height):
        ahead = y + reach
        if ahead < height:
            row, floats, places[ahead] = rows[ahead], ring[ahead % len(ring)], ahead % len(ring) * length
            for i in range(length):
                floats[i] = row[i]
        if y < 0:
            continue
        down[0] = places[y]
        for k in range(1, reach + 1):
            down[2 * k - 1], down[2 * k] = places[_reflected(y - k, height)], places[_reflected(y + k, height)]
        _sum(ring, down, weights[taps_across:], reach, length, line)
        for k in range(1, radius + 1):
            before, after = _reflected(-k, width) * channels, _reflected(width - 1 + k, width) * channels
            for c in range(channels):
                padded[np.uint64((radius - k) * channels + c)] = line[np.uint64(before + c)]
                line[np.uint64((width - 1 + k) * channels + c)] = line[np.uint64(after + c)]
        _sum(line, across, weights, radius, length, rows[y])
