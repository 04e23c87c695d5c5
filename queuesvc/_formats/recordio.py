"""MXNet's RecordIO, with the header that im2rec and InsightFace put before each image. All is little-endian.

A record is stored as one or more chunks: the magic number, a kind and a length, the data, and zeros up to a multiple
of 4. The writer starts a new chunk wherever the data holds the magic number, and leaves that number out.
"""

import struct
from typing import NamedTuple

import numpy as np

from queuesvc._base.types import Array
from queuesvc._formats.streams import Readable, damaged, read_up_to

MAGIC = struct.pack("<I", 0xCED7230A)

_CHUNK = struct.Struct("<4sI")
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_HEADER = struct.Struct("<If16x")
"""How many labels follow, the label that counts if none do, and two ids."""


class ImageRecord(NamedTuple):
    labels: Array
    """float32, at least one."""
    image: bytes
    """Empty in the records that hold InsightFace's bookkeeping."""
    stored_bytes: int


def read_record(stream: Readable, name: str, offset: int, max_bytes: int) -> ImageRecord:
    """The record that starts here, at `offset`."""
    data, stored_bytes = _join_chunks(stream, name, offset, max_bytes)
    count, label = _HEADER.unpack_from(data.ljust(_HEADER.size))
    image_start = _HEADER.size + 4 * count
    if len(data) < image_start:
        raise damaged(name, offset, "the record is too short for its header and labels; was it written by im2rec?")
    labels = np.frombuffer(data, "<f4", count, _HEADER.size) if count else np.array([label], np.float32)
    return ImageRecord(labels, data[image_start:], stored_bytes)


def _join_chunks(stream: Readable, name: str, offset: int, max_bytes: int) -> tuple[bytes, int]:
    parts: list[bytes] = []
    stored_bytes = 0
    while True:
        header = read_up_to(stream, _CHUNK.size)
        if len(header) < _CHUNK.size:
            raise damaged(name, offset, "the file is cut where a record's header should be")
        magic, kind_and_length = _CHUNK.unpack(header)
        if magic != MAGIC:
            raise damaged(name, offset + stored_bytes, f"wrong magic number 0x{magic.hex()} for a RecordIO record")
        kind, length = divmod(kind_and_length, 1 << _LENGTH_BITS)
        if kind not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
            raise damaged(name, offset + stored_bytes, "the parts of a record are out of order")
        if stored_bytes + length > max_bytes:
            raise damaged(name, offset, f"the record claims more than the limit of {max_bytes} bytes")
        padded = read_up_to(stream, length + -length % 4)
        if len(padded) < length:
            raise damaged(name, offset, f"the file is cut: the record needs {length} bytes and has {len(padded)}")
        parts.append(padded[:length])
        stored_bytes += _CHUNK.size + len(padded)
        if kind in (_WHOLE, _LAST):
            return MAGIC.join(parts), stored_bytes
