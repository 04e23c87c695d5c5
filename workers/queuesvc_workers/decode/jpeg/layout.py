"""The one record that all the JPEG kernels work in, and the states of their Huffman decoder.

A Huffman stream is a chain of dependent look-ups, which leaves most of a CPU idle. So several *readers* go through
different parts of one stream, interleaved and without a branch. A *look-up* finds the next bits in the table of the
reader's state, and a *round* is `LOOKUPS` of them on one 64-bit load. All tables lie in one record so that one register
reaches them.

A state is `BLOCK_STATES * b + k`, where b counts the blocks of an MCU, and k is:

- 0 to 63: that many coefficients are read;
- `ENDED` to 127: the block is over;
- `STALLED` + k: the next symbol is too long for a look-up, and the reader waits for `tables.read_symbol`.
"""

from typing import Any

import numpy as np

Work = Any
"""A record of type `WORK`, inside a kernel."""

MAX_BLOCKS = 6
SKIP_READERS, DECODE_READERS = 6, 4
LOOKUPS = 4
LOOKUP_BITS = 18
"""A load gives 56 bits or more, so three look-ups are sure to fit. A fourth is taken only if this many are left."""

ENDED, STALLED, BLOCK_STATES = 64, 128, 256
PARKED = MAX_BLOCKS * BLOCK_STATES
"""A reader with nothing to do. It reads no bits."""
MCU_ENDED = PARKED + ENDED + STALLED
STATES = PARKED + BLOCK_STATES

SLOTS = 8
"""A file's Huffman tables: four for DC, then four for AC."""
AC_SLOT = 4
DC_BITS, AC_BITS = 9, 12
"""How many bits index a table."""
SLOT_ENTRIES = 2 * ((1 << AC_BITS) + 128)
"""A table of single symbols, and for AC one of runs of them."""
WAIT = SLOTS * SLOT_ENTRIES + 63
STALL = WAIT + 64
"""Tables that read no bits. The first leaves the state as it is."""
_ENTRIES = STALL + 65

NOWHERE = MAX_BLOCKS * 64
"""Where a waiting reader stores its coefficients."""
READER_COEFFICIENTS = NOWHERE + 32
MAX_PIECES = 64

STREAM_PADDING = 4096
"""More bytes than a reader can read between two checks of its position, which are at most an MCU or a turn apart."""
PLANE_MARGIN = 32
"""Spare bytes on each side of a row of samples, for whole vectors to reach into."""

ENTRY = np.dtype([("bit", "<u4"), ("dc", "<i2", 3)])
"""An entry point, where decoding can start: an MCU's place in the unstuffed stream, and the DC predictors."""

READERS = max(SKIP_READERS, DECODE_READERS)
_VECTORS = [
    ("coefficients", "i2", DECODE_READERS * READER_COEFFICIENTS),
    ("quantisers", "i2", 3 * 64),
    ("magnitudes", "i2", 16),
]
_FRAME = [
    *((name, "i8") for name in ("height", "width", "components", "wide", "tall", "blocks", "across", "down")),
    *((name, "i8") for name in ("interval", "scan_at", "stream_bits", "has_exif", "maybe_rgb")),
    ("huffman_at", "i8", SLOTS),
    ("quantiser_at", "i8", 4),
    ("component_of", "i8", MAX_BLOCKS),
    ("dc_slot", "i8", 3),
    ("ac_slot", "i8", 3),
]
_READER_FIELDS = [
    *((name, "i8", READERS) for name in ("bit", "state", "count", "job", "column", "end_column")),
    ("dc", "i8", 4 * DECODE_READERS),
]
_PLANES = [
    *((name, "i8") for name in ("side", "out_height", "out_width", "half_height", "half_width")),
    *((name, "i8", 3) for name in ("plane_at", "stride", "block_size")),
    *((name, "i8", MAX_BLOCKS) for name in ("origin", "row_step", "column_step")),
]
_PIECES = [(name, "i8", MAX_PIECES) for name in ("first", "end", "ahead", "cursor", "running")]
_STATE_TABLES = [
    ("states_key", "i8"),
    ("skip_table", "u4", STATES),
    ("decode_table", "u4", STATES),
    ("skip_next", "u2", STATES),
    ("decode_next", "u2", STATES),
    ("place", "u2", STATES),
]
_TABLES = [
    ("limit", "i4", SLOTS * 16),
    ("symbol_offset", "i4", SLOTS * 16),
    ("definition", "u1", SLOTS * (16 + 256)),
    ("bias", "i2", _ENTRIES),
    ("bits", "u1", _ENTRIES),
    ("code_bits", "u1", _ENTRIES),
    ("advance", "u1", _ENTRIES),
]
WORK = np.dtype([*_VECTORS, *_FRAME, *_READER_FIELDS, *_PLANES, *_PIECES, *_STATE_TABLES, *_TABLES], align=True)
