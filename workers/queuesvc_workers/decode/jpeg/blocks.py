"""Decodes a rectangle of MCUs into planes of samples. Each reader takes a row at a time, and they share the last rows.

A reader runs until its MCU ends or it meets a long symbol. Entry points may come from a file, so they are not trusted:
a reader's position is checked before each MCU. Between calls, all coefficients are zero.
"""

from queuesvc._base.types import Array
from queuesvc_workers.decode.jpeg.idct import to_2x2, to_4x4, to_8x8, to_level
from queuesvc_workers.decode.jpeg.intrinsics import (
    Fields,
    is_spent,
    leading,
    lowered,
    lowest_bit,
    marked_window,
    position,
    stalled_readers,
    unsigned,
)
from queuesvc_workers.decode.jpeg.layout import (
    DECODE_READERS,
    LOOKUPS,
    MCU_ENDED,
    PARKED,
    PLANE_MARGIN,
    READER_COEFFICIENTS,
    STALL,
    STALLED,
    Work,
)
from queuesvc_workers.decode.jpeg.tables import read_symbol, slot_of
from queuesvc_workers.kernels.jit import inline, kernel
from queuesvc_workers.kernels.vectors import I16, Memory, Value


@lowered
def _round(w: Fields, stream: Memory) -> Value:
    """Decode a coefficient in each look-up of each reader. Tells if any stalled."""
    readers = range(DECODE_READERS)
    windows = [marked_window(stream, (w.bit + reader).load()) for reader in readers]
    states = [(w.state + reader).load() for reader in readers]
    for lookup in range(LOOKUPS):
        for reader in readers:
            table = unsigned(w.decode_table + states[reader])
            if lookup == LOOKUPS - 1:
                table = table.like(STALL).where(is_spent(windows[reader]), table)
            entry = table + windows[reader].shift_unsigned(table & 63)
            states[reader] = unsigned(w.decode_next + states[reader]) + unsigned(w.advance + entry)
            bits = unsigned(w.bits + entry)
            value = leading(windows[reader], bits).to(I16) + (w.bias + entry).load()
            windows[reader] <<= bits
            (w.coefficients + reader * READER_COEFFICIENTS + unsigned(w.place + states[reader])).store(value)
    together = states[0].like(0)
    for reader in readers:
        (w.bit + reader).store(position(windows[reader], (w.bit + reader).load()))
        (w.state + reader).store(states[reader])
        together |= states[reader]
    return together & STALLED


@inline
def _read_long_symbol(w: Work, stream: Array, reader: int) -> None:
    bits, advance, value = read_symbol(w, stream, w.bit[reader], slot_of(w, w.state[reader]))
    w.bit[reader] += bits
    w.state[reader] += advance - STALLED
    w.coefficients[reader * READER_COEFFICIENTS + w.place[w.state[reader]]] = value


@inline
def _finish_mcu(w: Work, reader: int, planes: Array, row: int, column: int) -> None:
    """Transform a reader's blocks into the MCU at this place of the planes. Left of them, only keep the predictors."""
    for block in range(w.blocks):
        at, component = reader * READER_COEFFICIENTS + 64 * block, w.component_of[block]
        dc = w.dc[4 * reader + component]
        w.dc[4 * reader + component] = dc + w.coefficients[at]
        size = w.block_size[component]
        to = w.origin[block] + row * w.row_step[block] + column * w.column_step[block]
        if column < 0:
            _clear(w, at)
        elif size == 8:
            to_8x8(w, at, component, dc, planes, to)
        elif size == 4:
            to_4x4(w, at, component, dc, planes, to)
        elif size == 2:
            to_2x2(w, at, component, dc, planes, to)
        else:
            # At this size libjpeg repeats chroma that is halved in one direction, and does not smooth it.
            twin = (w.wide - 1 + (w.tall - 1) * w.stride[component]) if component else 0
            planes[to] = planes[to + twin] = to_level(w, component, w.dc[4 * reader + component])
            _clear(w, at)


@lowered
def _clear(w: Fields, at: Value) -> None:
    (w.coefficients + at).store(at.like(0).to(I16).splat(64))


@kernel
def _lay_out_planes(w: Work, rows: int, columns: int) -> None:
    size, width, height, luma_blocks = w.side, w.side * w.wide, w.side * w.tall, w.wide * w.tall
    start = PLANE_MARGIN
    for component in range(w.components):
        if component == 1:
            width, height = width >> w.half_width, height >> w.half_height
            size = min(width, height)
        stride = width * columns + 2 * PLANE_MARGIN
        w.plane_at[component], w.stride[component], w.block_size[component] = start, stride, size
        for i in range(1 if component else luma_blocks):
            block = luma_blocks + component - 1 if component else i
            w.origin[block] = start + size * ((i >> w.wide - 1) * stride + (i & w.wide - 1))
            w.row_step[block], w.column_step[block] = height * stride, width
        start += height * rows * stride


def plane_bytes(rows: int, columns: int, mcu_height: int, mcu_width: int) -> int:
    """Enough for the planes of this many MCUs."""
    return 3 * rows * mcu_height * (columns * mcu_width + 2 * PLANE_MARGIN)


@inline
def _enter_row(w: Work, reader: int, entries: Array, spacing: int, row: int, left: int, right: int) -> None:
    entry = entries[row * -(-w.across // spacing) + left // spacing]
    w.job[reader], w.column[reader], w.bit[reader] = row, left // spacing * spacing, entry.bit
    w.end_column[reader] = right
    for component in range(3):
        w.dc[4 * reader + component] = entry.dc[component]


@kernel
def _take_over(w: Work, reader: int, entries: Array, spacing: int) -> None:
    """Give an idle reader the second half of the longest row that is left, since a round costs as much without it."""
    slowest = reader
    for other in range(DECODE_READERS):
        if w.end_column[other] - w.column[other] > w.end_column[slowest] - w.column[slowest]:
            slowest = other
    middle = (w.column[slowest] + w.end_column[slowest] + 1) // 2 // spacing * spacing
    if w.column[slowest] < middle < w.end_column[slowest]:
        _enter_row(w, reader, entries, spacing, w.job[slowest], middle, w.end_column[slowest])
        w.end_column[slowest] = middle


@kernel
def decode_mcus(
    work: Array,
    stream: Array,
    entries: Array,
    spacing: int,
    planes: Array,
    top: int,
    left: int,
    bottom: int,
    right: int,
) -> bool:
    """False if the samples cannot be relied on. Each row of `entries` has one for every `spacing` MCUs."""
    w = work[0]
    _lay_out_planes(w, bottom - top, right - left)
    for reader in range(DECODE_READERS):
        w.state[reader], w.bit[reader], w.column[reader], w.end_column[reader] = MCU_ENDED, 0, right, right
    next_row, busy, regular = top, DECODE_READERS, True
    while busy:
        stalled = stalled_readers(w, DECODE_READERS)
        while stalled:
            reader = lowest_bit(stalled)
            stalled &= stalled - 1
            if w.state[reader] != MCU_ENDED:
                _read_long_symbol(w, stream, reader)
                continue
            if w.column[reader] < w.end_column[reader]:
                _finish_mcu(w, reader, planes, w.job[reader] - top, w.column[reader] - left)
                w.column[reader] += 1
                if w.interval and (w.job[reader] * w.across + w.column[reader]) % w.interval == 0:
                    w.bit[reader] = (w.bit[reader] + 7) & -8
                    w.dc[4 * reader] = w.dc[4 * reader + 1] = w.dc[4 * reader + 2] = 0
            if w.column[reader] == w.end_column[reader]:
                if next_row < bottom:
                    _enter_row(w, reader, entries, spacing, next_row, left, right)
                    next_row += 1
                else:
                    _take_over(w, reader, entries, spacing)
            w.state[reader] = 0
            if w.column[reader] == w.end_column[reader] or w.bit[reader] > w.stream_bits:
                regular &= w.bit[reader] <= w.stream_bits
                w.state[reader], w.bit[reader] = PARKED, 0
                busy -= 1
        while busy and not _round(w, stream):
            pass
    for i in range(16):
        regular &= w.magnitudes[i] >= 0
        w.magnitudes[i] = 0
    return regular
