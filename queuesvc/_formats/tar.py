"""The members of a tar file: ustar, with GNU long names and PAX headers.

`tarfile` takes a cut or damaged header for the archive's end, which would lose records silently, and is several times
slower, which matters at millions of members.
"""

import os
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from queuesvc._formats.streams import chunks, damaged

BLOCK_BYTES = 512
_ZEROS = bytes(BLOCK_BYTES)
_FILES, _HARD_LINK, _FOLDER = b"0\x007", ord("1"), ord("5")
_WITHOUT_CONTENT = b"123456"
_LONG_NAME, _LONG_LINK, _PAX, _PAX_GLOBAL = b"LKxg"
_MAX_EXTENSION_BYTES = 1 << 20


class Member(NamedTuple):
    name: str
    offset: int
    """Of the content."""
    length: int
    is_file: bool
    """False for a link, a device or a sparse file, whose content is not simply these bytes."""
    hard_link: str | None
    """The name of the earlier member that has this one's content."""


def is_header(block: bytes) -> bool:
    if len(block) < BLOCK_BYTES:
        return False
    # Adler-32's low half is one more than the sum of the bytes, exactly so for up to 256 of them.
    total = (zlib.adler32(block[:256]) & 0xFFFF) + (zlib.adler32(block[256:512]) & 0xFFFF) - 2
    stated = block[148:156]
    checksum = total - sum(stated) + 8 * ord(" ")
    return stated == b"%06o\0 " % checksum or _number(stated) == checksum


def members(file: BinaryIO, name: str) -> Iterator[Member]:
    """Every member but folders, in order. Archives joined with `cat` read as one."""
    file_bytes, at, ended = file.seek(0, os.SEEK_END), 0, False
    extended: dict[bytes, bytes] = {}
    while at < file_bytes:
        file.seek(at)
        block = file.read(BLOCK_BYTES)
        if _ZEROS.startswith(block):
            at, ended = _past_zeros(file, at, file_bytes), True
            continue
        kind, length = _kind_and_length(block, extended, name, at)
        start, ended = at + BLOCK_BYTES, False
        if start + length > file_bytes:
            raise damaged(name, at, f"the file is cut: a member needs {length} bytes and has {file_bytes - start}")
        if kind in (_LONG_NAME, _LONG_LINK, _PAX):
            extended |= _extension(file, kind, length, name, at)
        elif kind != _PAX_GLOBAL:
            if kind != _FOLDER:
                yield _member(block, extended, start, length)
            extended = {}
        at = start + length + -length % BLOCK_BYTES
    if not ended and file_bytes:
        raise damaged(name, file_bytes, "the file is cut: it lacks the zeros that end a tar archive")


def _past_zeros(file: BinaryIO, at: int, file_bytes: int) -> int:
    file.seek(at)
    for chunk in chunks(file):
        rest = chunk.lstrip(b"\0")
        at += len(chunk) - len(rest)
        if rest:
            return at - at % BLOCK_BYTES
    return file_bytes


def _kind_and_length(block: bytes, extended: dict[bytes, bytes], name: str, at: int) -> tuple[int, int]:
    if len(block) < BLOCK_BYTES:
        raise damaged(name, at, f"the file is cut {len(block)} bytes into a member's header")
    if not is_header(block):
        raise damaged(name, at, "bad checksum of a member's header" + ("" if at else "; is it a tar file?"))
    kind, length = block[156], _number(block[124:136])
    if b"size" in extended and kind not in (_LONG_NAME, _LONG_LINK, _PAX):
        length = _decimal(extended[b"size"])
    if length is None:
        raise damaged(name, at, "a member's size is not a number")
    return kind, 0 if kind in _WITHOUT_CONTENT else length


def _member(block: bytes, extended: dict[bytes, bytes], start: int, length: int) -> Member:
    kind, path = block[156], _text(block[:100])
    if block[257:263] == b"ustar\0" and block[345]:
        path = _text(block[345:500]) + b"/" + path
    if not extended and kind != _HARD_LINK:
        return Member(os.fsdecode(path), start, length, kind in _FILES, None)
    link = os.fsdecode(extended.get(b"linkpath") or _text(block[157:257])) if kind == _HARD_LINK else None
    sparse = any(key.startswith(b"GNU.sparse.") for key in extended)
    return Member(os.fsdecode(extended.get(b"path") or path), start, length, kind in _FILES and not sparse, link)


def _extension(file: BinaryIO, kind: int, length: int, name: str, at: int) -> dict[bytes, bytes]:
    """What a pseudo-member says about the member after it."""
    if length > _MAX_EXTENSION_BYTES:
        raise damaged(name, at, f"an extended header claims {length} bytes")
    content = file.read(length)
    if kind != _PAX:
        return {b"path" if kind == _LONG_NAME else b"linkpath": _text(content)}
    values, place = {}, 0
    while place < len(content) and content[place]:  # each line is "LENGTH key=value\n"
        digits = content[place : place + 20].partition(b" ")[0]
        line_bytes = _decimal(digits) or 0
        if not len(digits) + 1 < line_bytes <= len(content) - place:
            raise damaged(name, at, "an extended header is malformed")
        key, _, value = content[place + len(digits) + 1 : place + line_bytes - 1].partition(b"=")
        values[key] = value
        place += line_bytes
    return values


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _decimal(digits: bytes) -> int | None:
    return int(digits) if digits.isdigit() and len(digits) <= 20 else None


def _number(field: bytes) -> int | None:
    if field[0] == 0x80:  # GNU's form for sizes of 8 GiB and more
        return int.from_bytes(field[1:])
    digits = field.partition(b"\0")[0].strip()
    return None if digits.strip(b"01234567") else int(digits or b"0", 8)
