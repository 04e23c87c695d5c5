"""Bicubic and bilinear affine maps of uint8 RGB, in fixed point.

The part of the source that the window shows is copied once, with its edges repeated and with four rows of the fill
colour above it, so that every output pixel is the same sum over 4 x 4 pixels, with no branch. Each row
takes two loops: the first finds every pixel's offset and weights, eight at a time, and the second sums, two pixels a
vector. Weights have 14 fractional bits and add up to exactly one, so flat areas keep their level although the result
is truncated, as Pillow's is.
"""

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.jit import inline, kernel
from queuesvc_workers.kernels.vectors import I8, I16, I32, I64, Memory, Value, copy_rows, interleave, loop, vectorised

# Coordinates and offsets are 32-bit.
MAX_SIDE = 100_000
MAX_BYTES = 1 << 30

_BITS = 14
_ONE = 1 << _BITS
_GROUP = 8
_FILL_ROWS = 4

Matrix = tuple[float, float, float, float, float, float]


def _pair(low: Value, high: Value) -> Value:
    """The lower 16 bits of each of two vectors' 32-bit lanes, side by side."""
    lanes = 2 * low.lanes
    return low.view(I16).pick([i + i % 2 * lanes for i in range(lanes)], (high << 16).view(I16)).view(I32)


def _weights(fraction: Value, cubic: Value) -> list[Value]:
    """Cubic convolution with parameter -1: the straight line, plus a bend that `cubic` masks."""
    after = fraction & (_ONE - 1)
    bend = (after << 2).multiply_high(after * -4, unsigned=True) & cubic
    late = bend.multiply_high(after << 2, unsigned=True)
    first, last = (bend - late + 2).shift_unsigned(2), (late + 2).shift_unsigned(2)
    return [first * -1, first - after + _ONE, after + last, last * -1]


@vectorised
def _locate(
    along: Memory,
    count: Value,
    x_row: Value,
    y_row: Value,
    stride: Value,
    limit: Value,
    cubic: Value,
    offsets: Memory,
    weights: Memory,
) -> None:
    """For one output row, where each pixel's 4 x 4 starts and its eight weights."""
    for i in loop(count, _GROUP):
        x, y = (along + i).load(_GROUP) + x_row, (along + count + i).load(_GROUP) + y_row
        (offsets + i).store(((y >> _BITS) * stride + (x >> _BITS) * 3).clip(0, limit))
        w = _weights(_pair(x, y).view(I16), cubic)
        halves = zip(interleave(w[0], w[1], I16), interleave(w[2], w[3], I16), strict=True)
        for n, both in enumerate(both for half in halves for both in interleave(*half, I32)):
            (weights + i * 4 + n * _GROUP).store(both)


def _two_pixels(padded: Memory, stride: Value, offsets: Memory, weights: Value) -> Value:
    """The levels of the pixels whose offsets are four apart, as R, G, B and a spare, one pixel in each 16 bytes."""
    starts = [padded + (offsets + n).load().to(I64, unsigned=True) for n in (0, 4)]
    left, right, upper, lower = (weights.pick([n] * 4 + [n + 4] * 4).view(I16) for n in range(4))

    def across(row: int) -> Value:
        pixels = (starts[0] + stride * row).load(16).join((starts[1] + stride * row).load(16))

        def neighbours(first: int) -> Value:
            order = [first + c + 3 * n for c in range(4) for n in range(2)]
            return pixels.pick(byte for half in (0, 16) for i in order for byte in (half + i, 32)).view(I16)

        return neighbours(0).multiply_pairs(left) + neighbours(6).multiply_pairs(right)

    # Each row's sum is cut to 64ths of a level; half of one is given back at the end.
    sums = [_pair(across(row).shift_unsigned(8), across(row + 1).shift_unsigned(8)).view(I16) for row in (0, 2)]
    return sums[0].multiply_pairs(upper) + sums[1].multiply_pairs(lower) + _ONE // 2 >> _BITS + 6


@vectorised
def _gather(padded: Memory, stride: Value, offsets: Memory, weights: Memory, count: Value, line: Memory) -> None:
    """Sum one output row. Writes up to four bytes past `count` pixels."""
    for i in loop(count, _GROUP):
        sums = [_two_pixels(padded, stride, offsets + i + n, (weights + i * 4 + n * _GROUP).load(8)) for n in range(4)]
        # The order in which narrowing instructions leave lanes anyway, so that these shuffles cost nothing.
        order = [*range(4), *range(8, 12), *range(4, 8), *range(12, 16)]
        words = [sums[n].join(sums[n + 1]).clip(-32768, 32767).to(I16).pick(order) for n in (0, 2)]
        levels = words[0].join(words[1]).clip(0, 255).to(I8)
        for half in range(2):
            kept = [8 * half + at + c for at in (0, 4, 16, 20) for c in range(3)]
            (line + i * 3 + 12 * half).store(levels.pick(kept + kept[:4]))


@inline
def _fixed(value: float) -> int:
    return int(min(max(value * _ONE, -(2.0**50)), 2.0**50) + (2.0**51 + 0.5)) - 2**51


@inline
def _is_inside(matrix: Matrix, u: float, v: float, height: int, width: int) -> bool:
    """In doubles and in Pillow's order, so that the same pixels count as outside."""
    a, b, c, d, e, f = matrix
    x, y = a * u + b * v + c, d * u + e * v + f
    return (x >= 0) & (x < width) & (y >= 0) & (y < height)


@inline
def _extent(across: float, down: float, shift: float, top: int, left: int, out: Array, size: int) -> tuple[int, int]:
    """A range of source pixels, with a margin, that holds everything the window reads along one axis."""
    first, last = across * left, across * (left + out.shape[1])
    upper, lower = down * top, down * (top + out.shape[0])
    low, high = min(first, last) + min(upper, lower) + shift, max(first, last) + max(upper, lower) + shift
    return int(min(low, size - 1.0) if low > 0 else 0.0) - 2, int(max(high, 0.0) if high < size else size - 1.0) + 4


@kernel
def warp_rgb(src: Array, matrix: Matrix, top: int, left: int, flip: bool, fill: Array, out: Array, cubic: bool) -> None:
    height, width, _ = src.shape
    rows, columns, _ = out.shape
    a, b, c, d, e, f = matrix
    x_start, x_stop = _extent(a, b, c, top, left, out, width)
    y_start, y_stop = _extent(d, e, f, top, left, out, height)
    stride = (x_stop - x_start) * 3
    padded = np.empty((_FILL_ROWS + y_stop - y_start) * stride + 16, np.uint8)
    for row in range(_FILL_ROWS):
        for i in range(12):
            padded[row * stride + i] = fill[i % 3]
    first, last = max(x_start, 0), min(x_stop, width)
    for y in range(y_start, y_stop):
        at, row = (_FILL_ROWS + y - y_start) * stride - x_start * 3, min(max(y, 0), height - 1)
        copy_rows(src, (row * width + first) * 3, 0, padded, at + first * 3, 0, 1, (last - first) * 3)
        copy_rows(src, row * width * 3, 0, padded, at + x_start * 3, 3, first - x_start, 3)
        copy_rows(src, (row * width + width - 1) * 3, 0, padded, at + last * 3, 3, x_stop - last, 3)

    count = (columns + _GROUP - 1) // _GROUP * _GROUP
    start, direction = (left + columns - 0.5, -1.0) if flip else (left + 0.5, 1.0)
    along = np.empty(2 * count, np.int32)
    for i in range(count):
        along[i], along[count + i] = _fixed(a * (start + direction * i)), _fixed(d * (start + direction * i))
    offsets, weights, line = np.empty(count, np.int32), np.empty(4 * count, np.int32), np.empty(3 * count + 4, np.uint8)
    limit = len(padded) - 3 * stride - 16
    for row in range(rows):
        v = top + row + 0.5
        x_row = _fixed(b * v + c - 1.5) - x_start * _ONE
        y_row = _fixed(e * v + f - 1.5) + (_FILL_ROWS - y_start) * _ONE
        _locate(along, count, x_row, y_row, stride, limit, -1 if cubic else 0, offsets, weights)
        # The pixels inside the picture are one run, so only the ends of the row need a look.
        for i, step in ((0, 1), (columns - 1, -1)):
            while 0 <= i < columns and not _is_inside(matrix, start + direction * i, v, height, width):
                offsets[i] = 0
                i += step
        _gather(padded, stride, offsets, weights, count, line)
        copy_rows(line, 0, 0, out, row * columns * 3, 0, 1, columns * 3)
