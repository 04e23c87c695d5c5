"""Bicubic and bilinear affine maps of uint8 RGB, in fixed point.

The part of the source that the window shows is copied once, with its edges repeated and with four rows of the fill
colour above it, so that every output pixel is the same sum over 4 x 4 pixels, with no test and no branch. Each row
takes two loops: the first finds every pixel's offset and weights, eight at a time, and the second sums, two pixels a
vector. Weights have 14 fractional bits and add up to exactly one, so flat areas keep their level although the result
is truncated, as Pillow's is.
"""

import numpy as np

from queuesvc._types import Array
from queuesvc_workers.jit import inline, kernel
from queuesvc_workers.kernels.vectors import I8, I16, I32, I64, Memory, Value, copy_rows, loop, transpose, vectorised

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


def _weights(fixed: Value, cubic: Value) -> list[Value]:
    """Cubic convolution with parameter -1, as two pairs. It is the straight line plus a bend, which `cubic` masks."""
    after = fixed & (_ONE - 1)
    before = after.like(_ONE) - after
    bend = (after.view(I16).multiply_pairs(before.view(I16)) + (1 << 11) >> 12 & cubic).view(I16)
    first, last = (bend.multiply_pairs(share.view(I16)) + (1 << 15) >> 16 for share in (before, after))
    return [_pair(first * -1, before + first), _pair(after + last, last * -1)]


@vectorised
def _locate(
    along: Memory,
    count: Value,
    x_row: Value,
    x_shift: Value,
    y_row: Value,
    y_shift: Value,
    width: Value,
    height: Value,
    corner: Value,
    stride: Value,
    cubic: Value,
    offsets: Memory,
    weights: Memory,
) -> None:
    """For one output row, where each pixel's 4 x 4 starts and its eight weights."""
    for i in loop(count, _GROUP):
        # In doubles and in Pillow's order, so that the same pixels count as outside.
        x = (along + i).load(_GROUP) + x_row + x_shift
        y = (along + count + i).load(_GROUP) + y_row + y_shift
        inside = (x >= 0.0) & (x < width) & (y >= 0.0) & (y < height)
        u, v = ((point * float(_ONE) + (_ONE / 2 + 0.5)).where(inside, 0.0).to(I32) for point in (x, y))
        (offsets + i).store(((v >> _BITS) * stride + (u >> _BITS) * 3 + corner).where(inside, 0))
        for n, both in enumerate(transpose(_weights(u, cubic) + _weights(v, cubic), I32)):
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


def _pack(first: Value, second: Value, element: object, low: int, high: int) -> Value:
    """Narrow two vectors into one, saturating, inside each 16 bytes."""
    half = first.lanes // 2
    order = [start + side + i for start in (0, half) for side in (0, first.lanes) for i in range(half)]
    return first.pick(order, second).clip(low, high).to(element)


@vectorised
def _gather(padded: Memory, stride: Value, offsets: Memory, weights: Memory, count: Value, line: Memory) -> None:
    """Sum one output row. Writes up to four bytes past `count` pixels."""
    for i in loop(count, _GROUP):
        sums = [_two_pixels(padded, stride, offsets + i + n, (weights + i * 4 + n * _GROUP).load(8)) for n in range(4)]
        words = [_pack(sums[n], sums[n + 1], I16, -32768, 32767) for n in (0, 2)]
        levels = _pack(words[0], words[1], I8, 0, 255)
        for half in range(2):
            (line + i * 3 + 12 * half).store(levels.pick(16 * half + min(n + n // 3, 15) for n in range(16)))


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
    along = np.empty(2 * count)
    for i in range(count):
        column = min(i, columns - 1)
        u = left + (columns - 1 - column if flip else column) + 0.5
        along[i], along[count + i] = a * u, d * u
    offsets, weights, line = np.empty(count, np.int32), np.empty(4 * count, np.int32), np.empty(3 * count + 4, np.uint8)
    corner = (_FILL_ROWS - 2 - y_start) * stride - (2 + x_start) * 3
    for row in range(rows):
        v = top + row + 0.5
        _locate(along, count, b * v, c, e * v, f, width, height, corner, stride, -1 if cubic else 0, offsets, weights)
        _gather(padded, stride, offsets, weights, count, line)
        copy_rows(line, 0, 0, out, row * columns * 3, 0, 1, columns * 3)
