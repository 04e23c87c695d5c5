"""libjpeg's accurate inverse DCT ("islow") and its reduced forms, to the bit.

Each of its two passes is an integer matrix and one rounding, so it may be factored in any way. Here every product is
of two neighbouring 16-bit lanes, and coefficients are stored from the start where the first pass wants them.

libjpeg's own versions agree with each other only while the first pass stays within 15 bits, as it does for any real
picture. `magnitudes` records whether it has: if not, the result must be thrown away.
"""

from collections.abc import Callable, Sequence

import numpy as np

from queuesvc_workers.decode.jpeg.intrinsics import Fields, lowered, narrow, sealed
from queuesvc_workers.kernels.vectors import I8, I16, I32, I64, Memory, Value, branch

_ORDER = (0, 4, 2, 6, 1, 3, 5, 7)
"""The frequencies in the order of lanes, which makes the pairs that are multiplied together."""
_ODD = {
    8: (
        (11363, 9633, 6437, 2260),
        (9633, -2259, -11362, -6436),
        (6437, -11362, 2261, 9633),
        (2260, -6436, 9633, -11363),
    ),
    4: ((20995, 7373, -4926, -4176), (8697, -17799, 11893, -1730)),
    2: ((29692, -10426, 6967, -5906),),
}
"""By the size of the result, the weights of frequencies 1, 3, 5 and 7 in the first half of its samples."""
_SAFE = 1 << 14


def _positions() -> list[int]:
    cells = [(row, column) for row in range(8) for column in range(8)]
    zigzag = sorted(cells, key=lambda cell: (sum(cell), cell[1 - sum(cell) % 2]))
    return [_ORDER.index(row) // 2 * 16 + 2 * _ORDER.index(column) + _ORDER.index(row) % 2 for row, column in zigzag]


POSITIONS = np.array(_positions())
"""Where in its block the stream's k-th coefficient is stored."""


def _pass(pairs: Sequence[Value], size: int, shift: int, offset: int = 0) -> list[Value]:
    """Eight transforms at once, from four vectors of pairs to eight of 32-bit lanes. The first `size` count."""

    def weigh(pair: int, *weights: int) -> Value:
        return pairs[pair].multiply_pairs(sealed(pairs[pair].like(list(weights) * 8)))

    shift += 4 - size.bit_length()
    rounding = (2 * offset + 1) << (shift - 1)
    if size == 8:
        total, difference = weigh(0, 8192, 8192) + rounding, weigh(0, 8192, -8192) + rounding
        outer, inner = weigh(1, 10703, 4433), weigh(1, 4433, -10704)
        even = [total + outer, difference + inner, difference - inner, total - outer]
    elif size == 4:
        total, outer = weigh(0, 16384, 0) + rounding, weigh(1, 15137, -6270)
        even = [total + outer, total - outer]
    else:
        even = [weigh(0, 16384, 0) * 2 + rounding]
    halves = [(e, weigh(2, *odd[:2]) + weigh(3, *odd[2:])) for e, odd in zip(even, _ODD[size], strict=True)]
    return ([(e + o) >> shift for e, o in halves] + [(e - o) >> shift for e, o in reversed(halves)]) * (8 // size)


def _words(vectors: Sequence[Value]) -> list[Value]:
    return [narrow(vectors[i], vectors[i + 1], -32768, 32767) for i in range(0, 8, 2)]


def _transposed(rows: Sequence[Value]) -> list[Value]:
    """From two rows in each vector to one pair of columns in each."""
    a, b, c, d = (row.view(I32) for row in rows)
    picks = ((0, 2, 8, 10, 4, 6, 12, 14), (1, 3, 9, 11, 5, 7, 13, 15))
    halves = ((0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15))
    return [sealed(a.pick(pick, b).pick(half, c.pick(pick, d))).view(I16) for half in halves for pick in picks]


def _store_rows(columns: Sequence[Value], size: int, out: Memory, stride: Value) -> None:
    squares = [start + 4 * column + row for start in (0, 16) for row in range(4) for column in range(4)]
    left, right = (sealed(narrow(columns[i], columns[i + 1], 0, 255).pick(squares)).view(I32) for i in (0, 2))
    for rows, pick in (((0, 1, 4, 5), (0, 8, 1, 9, 4, 12, 5, 13)), ((2, 3, 6, 7), (2, 10, 3, 11, 6, 14, 7, 15))):
        four = sealed(left.pick(pick, right)).view(I64)
        for lane, row in enumerate(rows):
            if row < size:
                (out + stride * row).store(four.pick([lane]).view(I8).pick(range(size)))


def _transform(size: int) -> Callable[..., int]:
    @lowered
    def transform(w: Fields, at: Value, component: Value, dc: Value, planes: Memory, to: Value) -> None:
        """Turn the block at `at`, whose DC is a difference from `dc`, into samples, and leave zeros in its place."""
        pairs = []
        for i in range(4):
            block = w.coefficients + at + 16 * i
            coefficients = block.load(16)
            block.store(coefficients.like(0))
            if i == 0:
                coefficients += dc.to(I16).splat(16).pick([0] + [16] * 15)
            pairs.append(coefficients * (w.quantisers + component * 64 + 16 * i).load(16))
        rows = _words(_pass(pairs, size, 11))
        magnitudes = w.magnitudes.load(16)
        for row in rows:
            magnitudes |= row + _SAFE
        w.magnitudes.store(magnitudes)
        columns = _words(_pass(_transposed(rows), size, 18, offset=128))
        _store_rows(columns, size, planes + to, (w.stride + component).load())

    return transform


to_8x8, to_4x4, to_2x2 = map(_transform, (8, 4, 2))


@lowered
def to_level(w: Fields, component: Value, dc: Value) -> Value:
    """The one sample that a block with this DC has at an eighth of its size."""
    level = (dc.to(I16).to(I64) * (w.quantisers + component * 64).load().to(I64) + 4) >> 3
    with branch((level < -_SAFE // 32) | (level >= _SAFE // 32)):
        w.magnitudes.store(level.like(-1).to(I16))
    return (level + 128).clip(0, 255)
