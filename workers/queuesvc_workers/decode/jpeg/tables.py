"""Builds the Huffman look-up tables. Most photographs have codes of their own, so this must be quick too.

An entry tells how many `bits` to drop and how far to `advance` the state. Those bits, a code and its extra bits, become
the coefficient when `bias` is added. To skip, an entry may stand for a run of up to three symbols.

A table is known by one number, the index of its first entry, which is placed so that its low six bits are also the
shift that turns a window into an offset. Whatever a table holds, a look-up drops at most `LOOKUP_BITS` bits.
"""

from queuesvc._base.types import Array
from queuesvc_workers.decode.jpeg.idct import POSITIONS
from queuesvc_workers.decode.jpeg.intrinsics import Fields, as_int, lane_mask, lowered, trailing_zeros, unsigned, window
from queuesvc_workers.decode.jpeg.layout import (
    AC_BITS,
    AC_SLOT,
    BLOCK_STATES,
    DC_BITS,
    ENDED,
    LOOKUP_BITS,
    MCU_ENDED,
    NOWHERE,
    SLOT_ENTRIES,
    SLOTS,
    STALL,
    STALLED,
    STATES,
    WAIT,
    Work,
)
from queuesvc_workers.kernels.jit import inline, kernel
from queuesvc_workers.kernels.vectors import I8, Memory, Value, loop

_TO_RUNS = SLOT_ENTRIES // 2
_DEFINITION = 16 + 256
_SIXTEEN_ZEROS = 0xF0
_RUN_LEAD = 7
"""The most coefficients that a run may pass before its last symbol. Nearer a block's end, symbols go one by one."""
_NEVER = 64
"""The `code_bits` of an entry that stalls: it fits in no run."""


@inline
def symbol_table(slot: int) -> int:
    return slot * SLOT_ENTRIES + 64 - (DC_BITS if slot < AC_SLOT else AC_BITS)


@inline
def _meaning(slot: int, symbol: int) -> tuple[int, int]:
    """How many extra bits follow a symbol, and how far it advances."""
    size = symbol & 15
    return size, (symbol >> 4) + 1 if size or slot < AC_SLOT or symbol == _SIXTEEN_ZEROS else ENDED


@lowered
def peek(stream: Memory, bit: Value, count: Value) -> Value:
    """The number in the next `count` bits, from none to 57."""
    return window(stream, bit).shift_unsigned(1).shift_unsigned(count ^ 63)


@lowered
def _code_length(w: Fields, slot: Value, ahead: Value) -> Value:
    """Of the code that starts these 16 bits; 17 if none does."""
    return trailing_zeros(lane_mask((w.limit + slot * 16).load(16) > ahead) | 1 << 16) + 1


@kernel
def read_symbol(w: Work, stream: Array, bit: int, slot: int) -> tuple[int, int, int]:
    """The bits, the advance and the value of any symbol. Like libjpeg, it takes a code that does not exist for 0."""
    ahead = peek(stream, bit, 16)
    length, symbol = _code_length(w, slot, ahead), 0
    if length <= 16:
        symbol = w.definition[w.symbol_offset[slot * 16 + length - 1] + (ahead >> (16 - length))]
    size, advance = _meaning(slot, symbol)
    extra = peek(stream, bit + length, size)
    return length + size, advance, extra if 2 * extra >= 1 << size else extra + 1 - (1 << size)


@inline
def slot_of(w: Work, state: int) -> int:
    """The Huffman table for which a stalled reader waits."""
    component = w.component_of[state // BLOCK_STATES]
    return w.ac_slot[component] if state % ENDED else w.dc_slot[component]


@lowered
def _fill(w: Fields, at: Value, count: Value, bits: Value, code_bits: Value, advance: Value, bias: Value) -> None:
    """Set `count` entries, and overwrite up to 15 after them."""
    values = {"bits": bits, "code_bits": code_bits, "advance": advance, "bias": bias}
    for i in loop(count, 16):
        for name, value in values.items():
            field = getattr(w, name)
            (field + (at + i)).store(value.to(field.element).splat(16))


@lowered
def _join_symbols(w: Fields, symbols: Value, start: Value, distinct: Value, span: Value) -> None:
    """Make the runs that begin with one code. After the first `distinct`, they differ only in its extra bits."""
    runs = symbols + _TO_RUNS + start
    first_bits, first_advance = unsigned(w.bits + (symbols + start)), unsigned(w.advance + (symbols + start))
    for i in loop(distinct):
        bits, advance = first_bits, first_advance
        for _ in range(2):
            entry = symbols + ((start + i << bits) & (1 << AC_BITS) - 1)
            more_bits, more_advance = bits + unsigned(w.bits + entry), advance + unsigned(w.advance + entry)
            # Only the last symbol's extra bits may lie beyond the index. Any excess makes this negative.
            room = bits.like(AC_BITS) - bits - unsigned(w.code_bits + entry)
            fits = (room | bits.like(LOOKUP_BITS) - more_bits | bits.like(_RUN_LEAD) - advance) >= 0
            bits, advance = more_bits.where(fits, bits), more_advance.at_most(ENDED).where(fits, advance)
        (w.bits + (runs + i)).store(bits.to(I8))
        (w.advance + (runs + i)).store(advance.to(I8))
    for i in loop(span - distinct, 16):
        for field in (w.bits, w.advance):
            (field + (runs + distinct + i)).store((field + (runs + (i & distinct - 1))).load(16))


@inline
def _build_runs(w: Work, symbols: int) -> None:
    start = 0
    while start < 1 << AC_BITS:
        entry = symbols + start
        span = 1 << max(AC_BITS - w.code_bits[entry], 0)
        open_bits = 0 if w.advance[entry] > _RUN_LEAD else AC_BITS - w.bits[entry]
        _join_symbols(w, symbols, start, min(1 << max(open_bits, 4), span), span)
        start += span


@kernel
def _build(w: Work, slot: int) -> bool:
    """Make a slot's tables from its definition. False if libjpeg would refuse that."""
    width = DC_BITS if slot < AC_SLOT else AC_BITS
    table, code, filled, at = symbol_table(slot), 0, 0, slot * _DEFINITION + 16
    for length in range(1, 17):
        count = w.definition[slot * _DEFINITION + length - 1]
        if code + count >= 1 << length:
            return False
        w.symbol_offset[slot * 16 + length - 1] = at - code
        w.limit[slot * 16 + length - 1] = (code + count) << (16 - length)
        for _ in range(count):
            symbol = as_int(w.definition[at])
            if slot < AC_SLOT and symbol > 15:
                return False
            size, advance = _meaning(slot, symbol)
            if length <= width:
                span, bias = 1 << (width - length), -(code << size)
                if length + size > LOOKUP_BITS or (size and span == 1):
                    _fill(w, table + filled, span, 0, _NEVER, STALLED, 0)
                else:
                    # The first extra bit is the sign, so the lower half of the span holds the negative values.
                    _fill(w, table + filled, span, length + size, length, advance, bias + 1 - (1 << size))
                    _fill(w, table + filled + span // 2, span // 2, length + size, length, advance, bias)
                filled += span
            code, at = code + 1, at + 1
        code <<= 1
    _fill(w, table + filled, (1 << width) - filled, 0, _NEVER, STALLED, 0)
    if slot >= AC_SLOT:
        _build_runs(w, table)
    return True


@inline
def _define(w: Work, data: Array, slot: int) -> bool:
    """Build a slot's tables, unless the last file left the same ones."""
    source, target, size, changed = w.huffman_at[slot], slot * _DEFINITION, 16, 0
    for i in range(16):
        size += data[source + i]
    for i in range(size):
        changed |= w.definition[target + i] ^ data[source + i]
        w.definition[target + i] = data[source + i]
    if size > 16 and (not changed or _build(w, slot)):
        return True
    w.definition[target] = w.definition[target + 1] = 255  # No file can match this.
    return False


@inline
def _link_states(w: Work) -> None:
    """Give each state its tables, the state that it stands for in the next look-up, and its last value's place."""
    _fill(w, WAIT, 2, 0, _NEVER, 0, 0)
    _fill(w, STALL, 2, 0, _NEVER, STALLED, 0)
    for state in range(STATES):
        w.skip_table[state] = w.decode_table[state] = WAIT
        w.skip_next[state] = w.decode_next[state] = state
        w.place[state] = NOWHERE
    for block in range(w.blocks):
        start, following = block * BLOCK_STATES, (block + 1) % w.blocks
        dc, ac = w.dc_slot[w.component_of[block]], w.ac_slot[w.component_of[block]]
        next_dc = symbol_table(w.dc_slot[w.component_of[following]])
        w.skip_table[start] = w.decode_table[start] = symbol_table(dc)
        for k in range(1, ENDED):
            w.decode_table[start + k] = symbol_table(ac)
            w.skip_table[start + k] = symbol_table(ac) + (_TO_RUNS if k + _RUN_LEAD < ENDED else 0)
            w.place[start + k] = 64 * block + POSITIONS[k - 1]
        for state in range(start + ENDED, start + STALLED):
            # libjpeg too puts a coefficient that overshoots its block last. An end-of-block stores its 0 there.
            w.place[state] = 64 * block + POSITIONS[63]
            w.skip_next[state] = following * BLOCK_STATES
            w.decode_next[state] = following * BLOCK_STATES if following else MCU_ENDED - STALLED
            w.decode_table[state] = next_dc if following else STALL


@kernel
def build_tables(work: Array, data: Array) -> bool:
    """Build the tables for the frame that was just read. False if one of its tables is not valid."""
    w = work[0]
    key, done = w.blocks, 0
    for i in range(2 * w.components):
        slot = w.ac_slot[i >> 1] if i & 1 else w.dc_slot[i >> 1]
        if not done >> slot & 1 and not _define(w, data, slot):
            return False
        key, done = key * SLOTS + slot, done | 1 << slot
    if key != w.states_key:
        _link_states(w)
        w.states_key = key
    return True
