"""A JPEG's list of entry points lets a decoder start near any MCU. It holds no pixels, so it cannot change any.

Version 1, all little-endian:

    u32  CRC-32C of the whole JPEG followed by the rest of the list
    u64  the record's index
    u64  the file's length, and u64 its modification time in nanoseconds
    u32  the spacing s
    then for each row of MCUs, the `layout.ENTRY` of every s-th MCU, from its first

A list is used only for the very record, stamp and bytes that it was made from.
"""

import math
import struct
from typing import NamedTuple

import google_crc32c
import numpy as np

from queuesvc._base.types import Array
from queuesvc._sources.base import Stamp
from queuesvc_workers.decode.jpeg.layout import ENTRY

_CHECKSUM_BYTES = 4
_HEAD = struct.Struct("<QQQI")
_ENTRIES_AT = _CHECKSUM_BYTES + _HEAD.size
_U64 = 2**64 - 1

_BYTES_PER_ENTRY = 192
_MIN_FILE_BYTES = 10_000
"""Below this, finding the entry points again costs no more than reading them."""
_MAX_SHARE = 0.08


class JpegRecord(NamedTuple):
    """The file that a list belongs to. `down` and `across` count the picture's MCUs."""

    record: int
    stamp: Stamp
    data: bytes
    down: int
    across: int

    def spacing(self) -> int:
        """How many MCUs lie between two entry points of a new list."""
        return min(math.ceil(_BYTES_PER_ENTRY * self.down * self.across / len(self.data)), self.across)

    def packed_bytes(self, spacing: int) -> int:
        return _ENTRIES_AT + self.down * math.ceil(self.across / spacing) * ENTRY.itemsize

    def is_worth_storing(self) -> bool:
        size = len(self.data)
        return size >= _MIN_FILE_BYTES and self.packed_bytes(self.spacing()) <= _MAX_SHARE * size


def _key(jpeg: JpegRecord) -> tuple[int, int, int]:
    return jpeg.record, jpeg.stamp[0] & _U64, jpeg.stamp[1] & _U64


def _checksum(jpeg: JpegRecord, body: bytes) -> bytes:
    return google_crc32c.extend(google_crc32c.value(jpeg.data), body).to_bytes(_CHECKSUM_BYTES, "little")


def belongs_to(packed: bytes, record: int) -> bool:
    """Whether this is a list of that record, current or not. A damaged slot may lead to another's."""
    return len(packed) >= _ENTRIES_AT and _HEAD.unpack_from(packed, _CHECKSUM_BYTES)[0] == record


def pack(jpeg: JpegRecord, entries: Array) -> bytes:
    """From the entry points of all MCUs."""
    spacing = jpeg.spacing()
    grid = np.ndarray((jpeg.down, jpeg.across), f"V{ENTRY.itemsize}", entries)
    body = _HEAD.pack(*_key(jpeg), spacing) + grid[:, ::spacing].tobytes()
    return _checksum(jpeg, body) + body


def unpack(jpeg: JpegRecord, packed: bytes) -> tuple[Array, int] | None:
    """The entry points and their spacing. None if the list is damaged, stale or of another record."""
    if len(packed) < _ENTRIES_AT:
        return None
    *key, spacing = _HEAD.unpack_from(packed, _CHECKSUM_BYTES)
    if tuple(key) != _key(jpeg) or spacing == 0 or len(packed) != jpeg.packed_bytes(spacing):
        return None
    if packed[:_CHECKSUM_BYTES] != _checksum(jpeg, packed[_CHECKSUM_BYTES:]):
        return None
    # A copy, as a read-only array would have the kernel compiled a second time.
    return np.frombuffer(bytearray(packed), ENTRY, offset=_ENTRIES_AT), spacing
