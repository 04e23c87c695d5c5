"""A separable blur, in float32, with the edges reflected."""

import math
from collections.abc import Iterator

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.jit import inline, kernel
from queuesvc_workers.kernels.vectors import F32, I8, I32, Memory, Value, Variable, branch, loop, vectorised

_RUN = 32
"""Values whose sums stay in registers while all taps are added."""


def blurred(pixels: Array, across: list[float], down: list[float]) -> Array:
    """`across` and `down` are a symmetric filter's weights from its middle outwards, on any scale."""
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1)
    out = np.empty_like(rows)
    _blur(rows, pixels.shape[2], _weights(across), _weights(down), out)
    return out.reshape(pixels.shape)


def _weights(half: list[float]) -> Array:
    return (np.array(half) / (2 * math.fsum(half) - half[0])).astype(np.float32)


@inline
def _reflected(index: int, size: int) -> int:
    index, period = abs(index), max(2 * size - 2, 1)
    if index >= period:  # Rare, and dividing is slow.
        index %= period
    return index if index < size else 2 * size - 2 - index


def _runs(length: Value) -> Iterator[tuple[Value, int]]:
    """The start and length of each run of a row. The last may overlap the one before, and a short row goes by ones."""
    for lanes, applies in ((_RUN, length >= _RUN), (1, length < _RUN)):
        with branch(applies):
            for start in loop(length, lanes):
                yield start.at_most(length - lanes), lanes


@vectorised
def _sum_down(rows: Memory, starts: Memory, weights: Memory, radius: Value, length: Value, line: Memory) -> None:
    """`starts` has the offset of the middle row, and then of the rows above and below it at each distance."""
    exact = I32 if rows.element == I8 else F32  # Two bytes add up to the same as integers, and are converted once.
    for x, lanes in _runs(length):

        def load(number: Value | int, x: Value = x, lanes: int = lanes) -> Value:
            return (rows + (starts + number).load() + x).load(lanes).to(exact, unsigned=True)

        total = Variable(load(0).to(F32) * weights.load())
        for k in loop(radius):
            total.set(total.get() + (load(k * 2 + 1) + load(k * 2 + 2)).to(F32) * (weights + k + 1).load())
        (line + x).store(total.get())


@vectorised
def _sum_across(line: Memory, channels: Value, weights: Memory, radius: Value, length: Value, out: Memory) -> None:
    """`line` can be read `radius` pixels beyond either end. Bytes are rounded to the nearest."""
    as_bytes = out.element == I8
    for x, lanes in _runs(length):
        total = Variable((line + x).load(lanes) * weights.load() + 0.5 * as_bytes)
        for k in loop(radius):
            reach = (k + 1) * channels
            pair = (line + (x - reach)).load(lanes) + (line + (x + reach)).load(lanes)
            total.set(total.get() + pair * (weights + k + 1).load())
        (out + x).store(total.get().to(I32).to(I8) if as_bytes else total.get())


@kernel
def _blur(rows: Array, channels: int, across: Array, down: Array, out: Array) -> None:
    height, length = rows.shape
    width, radius = length // channels, len(across) - 1
    padded = np.empty(length + 2 * radius * channels, np.float32)
    line, starts = padded[radius * channels :], np.empty(2 * len(down) - 1, np.int64)
    for y in range(height):
        starts[0] = y * length
        for k in range(1, len(down)):
            starts[2 * k - 1], starts[2 * k] = _reflected(y - k, height) * length, _reflected(y + k, height) * length
        _sum_down(rows, starts, down, len(down) - 1, length, line)
        for k in range(1, radius + 1):
            before, after = _reflected(-k, width) * channels, _reflected(width - 1 + k, width) * channels
            for c in range(channels):
                padded[(radius - k) * channels + c] = line[before + c]
                line[(width - 1 + k) * channels + c] = line[after + c]
        _sum_across(line, channels, across, radius, length, out[y])
