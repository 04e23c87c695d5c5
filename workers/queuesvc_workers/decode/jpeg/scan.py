"""Finds where MCUs start, and their DC predictors, without decoding them.

Only the stream's first bit is known to start a block. But Huffman codes self-synchronise: a reader that starts anywhere
soon agrees with the true one. So the stream is cut into *pieces*, and a reader starts on each as if an MCU began there.
It records where it believes that blocks start, and runs on into the piece ahead until both have recorded the same bit
for the same block of an MCU. From there on they must agree. Following these joins from the first piece gives exactly
what one reader would have found: a guess can cost time, and nothing else.

Restart intervals need no guesses, as each has a known start.

Each reader writes to its own equal share of `found`. A *turn* is `_TURN_ROUNDS` rounds. Between two turns, every reader
is checked to have room for another turn and to be inside the stream.
"""

from queuesvc._base.types import Array
from queuesvc_workers.decode.jpeg.intrinsics import (
    Fields,
    as_int,
    is_spent,
    leading,
    lowered,
    lowest_bit,
    marked_window,
    position,
    stalled_readers,
    unsigned,
    window,
)
from queuesvc_workers.decode.jpeg.layout import (
    AC_SLOT,
    DC_BITS,
    ENDED,
    LOOKUPS,
    MAX_PIECES,
    PARKED,
    SKIP_READERS,
    STALLED,
    WAIT,
    Work,
)
from queuesvc_workers.decode.jpeg.tables import read_symbol, slot_of, symbol_table
from queuesvc_workers.kernels.jit import inline, kernel
from queuesvc_workers.kernels.vectors import I32, I64, Memory, Value, loop

_TURN_ROUNDS = 32
_SMALLEST_PIECE_BITS = 3000
SPARE_BLOCKS = 1024
"""How many more starts than the picture has blocks a reader has room for."""
_MCU_BITS = 6 * 64 * 32
"""More than any MCU takes, so that a pass which reads this many finds one."""
_NONE = -1
_LONG = 1 << 20
"""In place of a value: the symbol is not in the table."""


@lowered
def _round(w: Fields, stream: Memory, found: Memory) -> Value:
    """A reader that ends its block waits out the round, so a round finds one start at most. Tells if any stalled."""
    readers = range(SKIP_READERS)
    windows = [marked_window(stream, (w.bit + reader).load()) for reader in readers]
    states = [(w.state + reader).load() for reader in readers]
    for lookup in range(LOOKUPS):
        for reader in readers:
            table = unsigned(w.skip_table + states[reader])
            if lookup == LOOKUPS - 1:
                table = table.like(WAIT).where(is_spent(windows[reader]), table)
            entry = table + windows[reader].shift_unsigned(table & 63)
            states[reader] += unsigned(w.advance + entry)
            windows[reader] <<= unsigned(w.bits + entry)
    together = states[0].like(0)
    for reader in readers:
        bit, count = position(windows[reader], (w.bit + reader).load()), (w.count + reader).load()
        (w.bit + reader).store(bit)
        (found + count).store(bit.to(I32))
        (w.count + reader).store(count + (states[reader] & ENDED).shift_unsigned(6))
        (w.state + reader).store(unsigned(w.skip_next + states[reader]))
        together |= states[reader]
    return together & STALLED


@kernel
def _turn(w: Work, stream: Array, found: Array) -> None:
    for _ in range(_TURN_ROUNDS):
        if _round(w, stream, found):
            reader = lowest_bit(stalled_readers(w, SKIP_READERS))
            bits, advance, _ = read_symbol(w, stream, w.bit[reader], slot_of(w, w.state[reader]))
            w.bit[reader] += bits
            w.state[reader] += advance - STALLED


@inline
def _park(w: Work, reader: int) -> None:
    w.state[reader], w.bit[reader], w.job[reader] = PARKED, 0, _NONE


@kernel
def _start(w: Work, found: Array, reader: int, job: int, bit: int) -> None:
    w.state[reader], w.bit[reader], w.job[reader] = 0, bit, job
    found[w.count[reader]] = bit
    w.count[reader] += 1


@kernel
def _start_piece(w: Work, found: Array, reader: int, piece: int, bit: int, behind: int) -> None:
    """Begin a piece, between the piece `behind` and the one that was ahead of that."""
    w.first[piece], w.end[piece], w.running[piece], w.ahead[piece] = w.count[reader], w.count[reader] + 1, 1, _NONE
    if behind != _NONE:
        w.ahead[piece], w.cursor[piece] = w.ahead[behind], w.cursor[behind]
        w.ahead[behind], w.cursor[behind] = piece, w.count[reader]
    _start(w, found, reader, piece, bit)


@inline
def _has_joined(w: Work, found: Array, piece: int, period: int) -> bool:
    """Whether a piece's latest start is also one of the piece ahead, to which its cursor then points."""
    latest, ahead = w.end[piece] - 1, w.ahead[piece]
    while ahead != _NONE and found[latest] > found[w.end[ahead] - 1]:
        if w.running[ahead]:
            return False
        w.cursor[piece] = w.cursor[ahead]
        w.ahead[piece] = ahead = w.ahead[ahead]
    if ahead == _NONE:
        return False
    cursor = w.cursor[piece]
    while found[cursor] < found[latest]:
        cursor += 1
    w.cursor[piece] = cursor
    return found[cursor] == found[latest] and (cursor - w.first[ahead] - latest + w.first[piece]) % period == 0


@inline
def _furthest_from_done(w: Work, found: Array, stop: int) -> tuple[int, int]:
    """The reader with the most bits left before the next piece, and their number."""
    slowest, most = 0, 0
    for reader in range(SKIP_READERS):
        if w.job[reader] != _NONE:
            ahead = w.ahead[w.job[reader]]
            left = (stop if ahead == _NONE else found[w.first[ahead]]) - w.bit[reader]
            if left > most:
                slowest, most = reader, left
    return slowest, most


@inline
def _period(w: Work) -> int:
    """After how many blocks the tables repeat."""
    for component in range(1, w.components):
        if w.dc_slot[component] != w.dc_slot[0] or w.ac_slot[component] != w.ac_slot[0]:
            return w.blocks
    return 1


@kernel
def _read_pieces(w: Work, stream: Array, found: Array, begin: int, stop: int) -> None:
    """Read from an MCU's start to beyond `stop`. A reader that runs out of room cuts its piece short."""
    share, period = len(found) // SKIP_READERS, _period(w)
    pieces = busy = max(min((stop - begin) // _SMALLEST_PIECE_BITS, SKIP_READERS), 1)
    for reader in range(SKIP_READERS):
        w.count[reader] = reader * share
        _park(w, reader)
        if reader < pieces:
            _start_piece(w, found, reader, reader, begin + (stop - begin) * reader // pieces, reader - 1)
    while busy:
        _turn(w, stream, found)
        for reader in range(SKIP_READERS):
            piece = w.job[reader]
            if piece != _NONE:
                w.end[piece] = w.count[reader]
                joined = _has_joined(w, found, piece, period)
                full = w.count[reader] + _TURN_ROUNDS + 2 > (reader + 1) * share
                if joined or full or w.bit[reader] > stop:
                    w.running[piece], w.ahead[piece] = 0, w.ahead[piece] if joined else _NONE
                    _park(w, reader)
                    busy -= 1
                    slowest, left = _furthest_from_done(w, found, stop)
                    if left > 2 * _SMALLEST_PIECE_BITS and pieces < MAX_PIECES and not full:
                        _start_piece(w, found, reader, pieces, w.bit[slowest] + left // 2, w.job[slowest])
                        pieces, busy = pieces + 1, busy + 1


@lowered
def _copy(source: Memory, at: Value, target: Memory, to: Value, count: Value) -> None:
    for i in loop(count):
        (target + (to + i)).store((source + (at + i)).load())


@kernel
def _find_by_guessing(w: Work, stream: Array, found: Array, starts: Array, mcus: int) -> bool:
    known = starts[0] = 0
    while known < mcus:
        # The rest of the picture is taken to be evenly dense. If it is not, another pass goes further.
        begin, left = as_int(starts[known * w.blocks]), w.across * w.down - known
        stop = min(begin + (w.stream_bits - begin) * (mcus - known + left // 32) // left + _MCU_BITS, w.stream_bits)
        _read_pieces(w, stream, found, begin, stop)
        count, piece, at = known * w.blocks, 0, w.first[0]
        while piece != _NONE and count < mcus * w.blocks:
            size = min(w.end[piece] - at, mcus * w.blocks + 1 - count)
            _copy(found, at, starts, count, size)
            count += size - 1
            at, piece = w.cursor[piece], w.ahead[piece]
        known, before = count // w.blocks, known
        if known == before or starts[known * w.blocks] > w.stream_bits:
            return False
    return True


@kernel
def _find_by_restarts(w: Work, stream: Array, restarts: Array, found: Array, starts: Array, mcus: int) -> bool:
    share, intervals = len(found) // SKIP_READERS, -(-mcus // w.interval)
    begun = done = 0
    for reader in range(SKIP_READERS):
        w.count[reader] = reader * share
        _park(w, reader)
    while done < intervals:
        for reader in range(SKIP_READERS):
            job, first = w.job[reader], reader * share
            if job != _NONE:
                blocks = min(w.interval, w.across * w.down - job * w.interval) * w.blocks
                if w.count[reader] > first + blocks:
                    if (found[first + blocks] + 7) // 8 * 8 != restarts[job + 1]:
                        return False
                    _copy(found, first, starts, job * w.interval * w.blocks, blocks)
                    _park(w, reader)
                    done += 1
                elif w.bit[reader] > restarts[job + 1]:
                    return False
            if w.job[reader] == _NONE and begun < intervals:
                w.count[reader] = first
                _start(w, found, reader, begun, as_int(restarts[begun]))
                begun += 1
        _turn(w, stream, found)
    return True


@lowered
def _short_dc(w: Fields, stream: Memory, starts: Memory, block: Value, table: Value) -> Value:
    ahead = window(stream, unsigned(starts + block))
    entry = table + ahead.shift_unsigned(64 - DC_BITS)
    bits = unsigned(w.bits + entry)
    return (leading(ahead, bits) + (w.bias + entry).load().to(I64)).where(bits > 0, _LONG)


@kernel
def find_entries(
    work: Array, stream: Array, restarts: Array, found: Array, starts: Array, entries: Array, mcus: int
) -> bool:
    """Fill in the entries of the first `mcus` MCUs. False if the stream does not hold them in the regular way.

    `starts` has room for one more than the picture's blocks, and `found` for `SPARE_BLOCKS` more in every reader.
    """
    w = work[0]
    if w.interval:
        regular = _find_by_restarts(w, stream, restarts, found, starts, mcus)
    else:
        regular = _find_by_guessing(w, stream, found, starts, mcus)
    if not regular:
        return False

    # A closure, as Numba would count references to arrays that are passed to an `inline` function.
    def difference(block: int, slot: int) -> int:
        value = _short_dc(w, stream, starts, block, symbol_table(slot & (AC_SLOT - 1)))
        return read_symbol(w, stream, as_int(starts[block]), slot)[2] if value == _LONG else value

    luma_slot, blue_slot, red_slot, luma_blocks = w.dc_slot[0], w.dc_slot[1], w.dc_slot[2], w.wide * w.tall
    block = restart = luma = blue = red = 0
    for mcu in range(mcus):
        if mcu == restart:
            restart, luma, blue, red = restart + w.interval, 0, 0, 0
        entry = entries[mcu]
        entry.bit, entry.dc[0], entry.dc[1], entry.dc[2] = starts[block], luma, blue, red
        for _ in range(luma_blocks):
            luma += difference(block, luma_slot)
            block += 1
        if w.components == 3:
            blue += difference(block, blue_slot)
            red += difference(block + 1, red_slot)
            block += 2
    return True
