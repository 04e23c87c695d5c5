"""TFRecord framing: a length, its checksum, a payload and its checksum, over and over."""

import struct
from collections.abc import Iterator

import google_crc32c

from queuesvc._formats.streams import Compression, Readable, damaged, read_up_to, sniff_compression

HEADER_BYTES = 12
FOOTER_BYTES = 4


def checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return b"".join((length, checksum(length), payload, checksum(payload)))


def is_header(head: bytes) -> bool:
    return head[8:HEADER_BYTES] == checksum(head[:8])


def compression_of(head: bytes) -> Compression | None:
    """A plain file's first length can look like a compressed file's magic number, so its checksum decides."""
    return None if is_header(head) else sniff_compression(head)


def read_record(stream: Readable, name: str, offset: int, max_bytes: int) -> bytes | None:
    """The payload of the record that starts here, at `offset`, or None at the stream's end."""
    header = read_up_to(stream, HEADER_BYTES)
    if not header:
        return None
    if len(header) < HEADER_BYTES:
        raise damaged(name, offset, f"the file is cut {len(header)} bytes into a record's header")
    if not is_header(header):
        raise damaged(name, offset, "bad checksum of a record's length" + _hint(header, offset))
    length = int.from_bytes(header[:8], "little")
    if length > max_bytes:
        raise damaged(name, offset, f"the record claims {length} bytes, over the limit of {max_bytes}")
    payload, footer = read_up_to(stream, length), read_up_to(stream, FOOTER_BYTES)
    if len(footer) < FOOTER_BYTES:
        found = len(payload) + len(footer)
        raise damaged(name, offset, f"the file is cut: the record needs {length + FOOTER_BYTES} bytes and has {found}")
    if footer != checksum(payload):
        raise damaged(name, offset, "bad checksum of a record's content")
    return payload


def records(stream: Readable, name: str, max_bytes: int) -> Iterator[tuple[int, bytes]]:
    """The offset and the payload of each record."""
    offset = 0
    while (payload := read_record(stream, name, offset, max_bytes)) is not None:
        yield offset, payload
        offset += HEADER_BYTES + len(payload) + FOOTER_BYTES


def _hint(header: bytes, offset: int) -> str:
    if offset:
        return ""
    compression = sniff_compression(header)
    return f"; the file seems to be compressed with {compression}" if compression else "; is it a TFRecord file?"
