"""A note lets a decoder enter one JPEG near any MCU. It holds no pixels, so it cannot change any.

Version 1, all little-endian:

    u32  CRC-32C of the whole JPEG followed by the rest of the note
    u64  the record's index
    u64  the file's length, and u64 its modification time in nanoseconds
    u32  the spacing s
    then for each row of MCUs, the `layout.ENTRY` of every s-th MCU, from its first

A note is used only for the very record, stamp and bytes that it was made from.
"""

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

_BYTES_BETWEEN_ENTRIES = 192
_SMALLEST_FILE_BYTES = 10_000
"""Below this, finding the entries again costs no more than reading them."""
_LARGEST_SHARE = 0.08


class Subject(NamedTuple):
    """What a note is about. `down` and `across` count the picture's MCUs."""

    record: int
    stamp: Stamp
    data: bytes
    down: int
    across: int

    def spacing(self) -> int:
        """For a new note."""
        return min(-(-_BYTES_BETWEEN_ENTRIES * self.down * self.across // len(self.data)), self.across)

    def note_bytes(self, spacing: int) -> int:
        return _ENTRIES_AT + self.down * -(-self.across // spacing) * ENTRY.itemsize

    def is_worth_a_note(self) -> bool:
        size = len(self.data)
        return size >= _SMALLEST_FILE_BYTES and self.note_bytes(self.spacing()) <= _LARGEST_SHARE * size


def _key(subject: Subject) -> tuple[int, int, int]:
    return subject.record, subject.stamp[0] & _U64, subject.stamp[1] & _U64


def _checksum(subject: Subject, body: bytes) -> bytes:
    return google_crc32c.extend(google_crc32c.value(subject.data), body).to_bytes(_CHECKSUM_BYTES, "little")


def is_about(note: bytes, record: int) -> bool:
    """Whether this is a note of that record, current or not. A damaged slot may lead to another's."""
    return len(note) >= _ENTRIES_AT and _HEAD.unpack_from(note, _CHECKSUM_BYTES)[0] == record


def pack(subject: Subject, entries: Array) -> bytes:
    """From the entries of all MCUs."""
    spacing = subject.spacing()
    grid = np.ndarray((subject.down, subject.across), f"V{ENTRY.itemsize}", entries)
    body = _HEAD.pack(*_key(subject), spacing) + grid[:, ::spacing].tobytes()
    return _checksum(subject, body) + body


def unpack(subject: Subject, note: bytes) -> tuple[Array, int] | None:
    """The entries and their spacing. None if the note is damaged, or about something else."""
    if len(note) < _ENTRIES_AT:
        return None
    *key, spacing = _HEAD.unpack_from(note, _CHECKSUM_BYTES)
    if tuple(key) != _key(subject) or spacing == 0 or len(note) != subject.note_bytes(spacing):
        return None
    if note[:_CHECKSUM_BYTES] != _checksum(subject, note[_CHECKSUM_BYTES:]):
        return None
    # A copy, as a read-only array would have the kernel compiled a second time.
    return np.frombuffer(bytearray(note), ENTRY, offset=_ENTRIES_AT), spacing
