"""Resizing of uint8 images with any number of channels, sixteen rows at a time.

A strip of source rows is transposed, so that one vector holds one byte column, and resampling across becomes the
same weighted sum of whole vectors as resampling down. The result is transposed back into a ring of rows, from which
every output row that has become complete is summed. All of it stays in the nearest caches.

Samples are 16-bit, `(level - 128) * 256`, and sums come out in 64ths of a level. The rows in between are clipped as
Pillow's are, but not rounded to bytes. A pass of n taps errs by under (n + 1) / 64 of a level, so with at most 14 the
two together stay under half a level, and the result is within one of Pillow's for any filter with no negative
weight. Wider filters are summed in float32 instead.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.jit import inline, kernel
from queuesvc_workers.kernels.vectors import (
    F32,
    I8,
    I16,
    I32,
    Memory,
    Value,
    Variable,
    branch,
    copy_rows,
    loop,
    transpose,
    vectorised,
)

LANES = 16
RUN = 96
"""Output bytes made at once: the usual widths, times three channels, are multiples of it."""
NARROW_RADIUS = 7.0
_ONE = 1 << 14
_UNROLLED = (2, 3, 4)

Loads = Callable[[Value | int], Sequence[Value]]
Weigh = Callable[[Memory, Loads], list[Value]]


def _twice(pair: Memory) -> Value:
    """A 16-bit number in every lane. It is stored twice, since spreading 32 bits costs no more than a load."""
    return pair.load().splat(LANES // 2).view(I16)


def _weigh_narrow(entry: Memory, loads: Loads, taps: Value | int) -> list[Value]:
    def add(sums: Sequence[Value], k: Value | int) -> list[Value]:
        weight = _twice(entry + 2 + k)
        return [total + sample.multiply_high(weight) for total, sample in zip(sums, loads(k), strict=True)]

    sums = [_twice(entry + 1)] * len(loads(0))
    if isinstance(taps, int):
        for tap in range(taps):
            sums = add(sums, tap)
        return sums
    totals = [Variable(total) for total in sums]
    for k in loop(taps):
        for total, value in zip(totals, add([total.get() for total in totals], k), strict=True):
            total.set(value)
    return [total.get() for total in totals]


def _weigh_wide(entry: Memory, loads: Loads, taps: Value) -> list[Value]:
    totals = [Variable(sample.to(F32).like(0.0)) for sample in loads(0)]
    for k in loop(taps):
        weight = (entry + 2 + k).view(F32).load()
        for total, sample in zip(totals, loads(k), strict=True):
            total.set(total.get() + sample.to(F32) * weight)
    # The offset turns truncation into rounding to the nearest.
    return [((total.get() + 32768.5).to(I32) - 32768).to(I16) for total in totals]


def _each_way(taps: Value, wide: Value, unrolled: Sequence[int] = _UNROLLED) -> Iterator[Weigh]:
    """The loop's body is compiled once for each way to sum taps, and runs for the one that applies."""
    narrow = wide.equals(0)
    rest = narrow
    for count in unrolled:
        with branch(narrow & taps.equals(count)):
            yield lambda entry, loads: _weigh_narrow(entry, loads, count)  # noqa: B023
        rest = rest & (taps.equals(count) ^ 1)
    with branch(rest):
        yield lambda entry, loads: _weigh_narrow(entry, loads, taps)
    with branch(wide):
        yield lambda entry, loads: _weigh_wide(entry, loads, taps)


@vectorised
def _to_columns(source: Memory, at: Value, stride: Value, length: Value, columns: Memory) -> None:
    """Transpose 16 rows of `length` bytes, at least 16, into samples."""
    for step in loop(length, 16):
        x = step.at_most(length - 16)
        rows = [(source + (at + x) + stride * row).load(16) for row in range(LANES)]
        # The next strip is asked for meanwhile, a quarter of its rows at each step: a cache line takes four steps.
        for ahead in range(4):
            (source + (at + step) + stride * ((step >> 2 & 12) + (LANES + ahead))).prefetch()
        pairs = transpose([(rows[row].join(rows[row + 8]) ^ -128).view(I16) for row in range(8)], I16)
        for i, pair in enumerate(pairs):
            (columns + x * LANES + 2 * i * LANES).store(pair << 8)
            (columns + x * LANES + (2 * i + 1) * LANES).store(pair & -256)


@vectorised
def _across(
    columns: Memory,
    table: Memory,
    count: Value,
    taps: Value,
    wide: Value,
    channels: Value,
    flip: Value,
    resized: Memory,
) -> None:
    """Resample a transposed strip."""
    origin, direction = (count - 1).where(flip, 0), count.like(-1).where(flip, 1)

    def pixel(weigh: Weigh, x: Value, first: Value | int, together: int, stride: Value) -> None:
        entry = table + x * (taps + 2)
        start = columns + entry.load().to(x.element) * stride + first
        sums = weigh(entry, lambda k: [(start + stride * k + c * LANES).load(LANES) for c in range(together)])
        for c, total in enumerate(sums):
            target = resized + (origin + x * direction) * stride + first + c * LANES
            target.store(total.clip(-128 * 64, 127 * 64) << 2)

    with branch(channels.equals(3)):
        for weigh in _each_way(taps, wide):
            for x in loop(count):
                pixel(weigh, x, 0, 3, x.like(3 * LANES))
    with branch(channels.equals(3) ^ 1):
        for weigh in _each_way(taps, wide, ()):
            for first in loop(channels * LANES, LANES):
                for x in loop(count):
                    pixel(weigh, x, first, 1, channels * LANES)


@vectorised
def _to_rows(resized: Memory, length: Value, ring: Memory, at: Value, stride: Value) -> None:
    """Transpose a resampled strip back into 16 rows."""
    for x in loop(length, 16):
        for half in (0, 8):
            columns = [(resized + x * LANES + (i * LANES + half)).load(8) for i in range(16)]
            for i, row in enumerate(transpose([columns[i].join(columns[i + 8]) for i in range(8)], I16)):
                (ring + (at + x) + stride * (half + i)).store(row)


@vectorised
def _down(
    ring: Memory,
    mask: Value,
    stride: Value,
    table: Memory,
    first: Value,
    count: Value,
    taps: Value,
    wide: Value,
    out: Memory,
    length: Value,
) -> None:
    """Make `count` output rows of `length` bytes, at least `RUN`, from row `first` on."""
    for weigh in _each_way(taps, wide):
        for i in loop(count):
            entry = table + (first + i) * (taps + 2)
            start = entry.load().to(i.element)
            for step in loop(length, RUN):
                x = step.at_most(length - RUN)

                def loads(k: Value | int, start: Value = start, x: Value = x) -> list[Value]:
                    row = ring + ((start + k) & mask) * stride + x
                    return [(row + at).load(LANES) for at in range(0, RUN, LANES)]

                sums = weigh(entry, loads)
                for j in range(0, len(sums), 2):
                    levels = (sums[j].join(sums[j + 1]) + 32 >> 6).clip(-128, 127).to(I8) ^ -128
                    (out + (first + i) * length + x + j * LANES).store(levels)


@kernel
def tabulate(starts: Array, weights: Array, wide: bool) -> Array:
    """One row an output: its start, what its sum begins at, and its weights. 16-bit numbers are stored twice."""
    count, taps = weights.shape
    table = np.empty((count, taps + 2), np.int32)
    for i in range(count):
        table[i, 0] = starts[i] - starts[0]
        # Rounding the running total makes the weights add up to exactly one.
        total, given, inexact = 0.0, 0, 0
        for k in range(taps):
            total += weights[i, k]
            weight = int(total * _ONE + (_ONE + 0.5)) - _ONE - given
            given += weight
            inexact += (weight & 255) != 0
            table[i, 2 + k] = np.float32(weights[i, k] / 4).view(np.int32) if wide else (weight & 0xFFFF) * 0x10001
        # Each product is rounded down, which loses half a unit on average.
        table[i, 1] = (inexact + 1) // 2 * 0x10001
    return table


@inline
def _aligned(count: int) -> Array:
    samples = np.empty(count + 32, np.int16)
    return samples[np.int64(samples.ctypes.data) // -2 % 32 :]


@kernel
def resize_bytes(
    source: Array,
    top: int,
    left: int,
    x_table: Array,
    x_wide: bool,
    y_table: Array,
    y_wide: bool,
    flip: bool,
    out: Array,
) -> None:
    """`top` and `left` give the first pixel that the taps read."""
    height, width, channels = out.shape
    x_taps, y_taps = x_table.shape[1] - 2, y_table.shape[1] - 2
    stride = source.shape[1] * channels
    corner = top * stride + left * channels
    in_length, rows = (x_table[-1, 0] + x_taps) * channels, y_table[-1, 0] + y_taps
    out_length = width * channels
    in_padded, out_padded = max(in_length, 16), max((out_length + 15) // 16 * 16, RUN)
    ring_rows = 2 * LANES
    while ring_rows < LANES + y_taps:
        ring_rows *= 2
    columns, resized = _aligned(in_padded * LANES), _aligned(out_padded * LANES)
    ring = _aligned(ring_rows * out_padded)
    spare = np.empty(in_padded * LANES, np.uint8)
    made = out if out_length >= RUN else np.empty((height, RUN, 1), np.uint8)
    done = 0
    for row in range(0, rows, LANES):
        if y_table[done, 0] >= row + LANES:
            continue
        if row + LANES <= rows and in_length >= 16:
            _to_columns(source, corner + row * stride, stride, in_length, columns)
        else:
            copy_rows(source, corner + row * stride, stride, spare, 0, in_padded, min(LANES, rows - row), in_length)
            _to_columns(spare, 0, in_padded, in_padded, columns)
        _across(columns, x_table, width, x_taps, x_wide, channels, flip, resized)
        _to_rows(resized, out_length, ring, (row & (ring_rows - 1)) * out_padded, out_padded)
        first = done
        while done < height and y_table[done, 0] + y_taps <= row + LANES:
            done += 1
        _down(ring, ring_rows - 1, out_padded, y_table, first, done - first, y_taps, y_wide, made, max(out_length, RUN))
    if out_length < RUN:
        copy_rows(made, 0, RUN, out, 0, out_length, height, out_length)
