"""The index as bytes: a fixed prefix, a JSON header, then arrays, each aligned to 64 bytes.

Processes map a nameless copy, never the file in the cache folder, so nothing done to that folder can harm them.
"""

import contextlib
import json
import mmap
import os
import struct
import zlib
from collections import deque
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from queuesvc._base.system import shared_file
from queuesvc._base.types import Array, JsonDict
from queuesvc._sources.index.columns import ShardKeys, Texts
from queuesvc._sources.index.fields import StoredFields
from queuesvc._sources.index.shards import verbatim
from queuesvc._storage.cache_folder import CacheFolder

VERSIONS = (1, 2)
"""Version 2 adds `ShardKeys` and `StoredFields`. An index that has neither is written as version 1."""
INDEXES = "index"
_MAGIC = b"QSVCINDX"
# The magic, the version, and the CRC-32 of all that follows. The header comes next, and ends with a line break.
_PREFIX = struct.Struct("<8sII")
_ALIGNMENT = 64
# With every page mapped at once, memory does not creep up through the first epoch.
_MAP_FLAGS = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)


def pack(content: JsonDict, into: int | None = None) -> int:
    """The descriptor of a nameless file that holds `content`: JSON's values, with arrays and columns among them.

    `content` is emptied, so that each array is freed as soon as it is written and no index is in memory twice.
    `into` is a file to use in place of a new one.
    """
    encoder = _Encoder()
    header = json.dumps(content, default=encoder.encode, separators=(",", ":")).encode() + b"\n"
    content.clear()
    fd = _empty_file(into)
    with open(fd, "wb", closefd=False) as file:
        file.write(bytes(_PREFIX.size))
        checksum = _write_aligned(file, memoryview(header), 0)
        while encoder.arrays:
            checksum = _write_aligned(file, encoder.arrays.popleft().reshape(-1).view(np.uint8).data, checksum)
        file.seek(0)
        file.write(_PREFIX.pack(_MAGIC, encoder.version, checksum))
    return fd


def _empty_file(fd: int | None) -> int:
    if fd is None:
        return shared_file("index", 0)
    os.ftruncate(fd, 0)
    os.lseek(fd, 0, os.SEEK_SET)
    return fd


def _write_aligned(file: BinaryIO, data: memoryview, checksum: int) -> int:
    """Gives the checksum with these bytes and their padding added."""
    file.write(data)
    padding = bytes(-file.tell() % _ALIGNMENT)
    file.write(padding)
    return zlib.crc32(padding, zlib.crc32(data, checksum))


class _Encoder:
    """Turns what JSON cannot hold into a tagged list, and collects the arrays."""

    def __init__(self) -> None:
        self.arrays: deque[Array] = deque()
        self.version = 1
        self._end = 0

    def encode(self, value: Array | Texts | StoredFields) -> Any:
        if isinstance(value, ShardKeys):
            self.version = 2
            return {"$keys": [Texts(value.data, value.offsets), value.prefixes, value.bounds]}
        if isinstance(value, StoredFields):
            self.version = 2
            return {"$fields": value.to_list()}
        if isinstance(value, Texts):
            return {"$texts": [value.data, value.offsets]}
        if isinstance(value, np.generic):
            return value.item()
        self.arrays.append(np.ascontiguousarray(value, value.dtype.newbyteorder("<")))
        start, self._end = self._end, _aligned(self._end + value.nbytes)
        return {"$array": [self.arrays[-1].dtype.str, value.shape, start]}


def unpack(fd: int) -> JsonDict:
    """What was packed, with its arrays as read-only views of the file."""
    pages = mmap.mmap(fd, 0, _MAP_FLAGS, mmap.PROT_READ)
    header_end = pages.find(b"\n", _PREFIX.size) + 1

    def view(dtype: str, shape: list[int], start: int) -> Array:
        return np.ndarray(shape, dtype, pages, _aligned(header_end) + start)

    makers: JsonDict = {"$array": view, "$texts": Texts, "$keys": ShardKeys, "$fields": StoredFields.from_list}

    def decode(value: JsonDict) -> Any:
        for tag, make in makers.items():
            # A user's column may have the name of a tag, but is never a list.
            if isinstance(value.get(tag), list):
                return make(*value[tag])
        return value

    return json.loads(pages[_PREFIX.size : header_end], object_hook=decode)


def save(fd: int, cache: CacheFolder, name: str) -> None:
    """Keep a copy in the cache folder, if it can take one."""
    if cache.make_room(os.fstat(fd).st_size):
        with contextlib.suppress(OSError), cache.writing(INDEXES, name) as kept, open(fd, "rb", closefd=False) as file:
            file.seek(0)
            kept.writelines(verbatim(file))


def load(cache: CacheFolder, name: str, into: int | None = None) -> int | None:
    """A nameless copy of a saved index. None if there is none, or it is damaged or of another version."""
    path = cache.file(INDEXES, name)
    fd = _empty_file(into)
    with contextlib.suppress(OSError, struct.error), open(path, "rb") as kept, open(fd, "wb", closefd=False) as file:
        if _copy_intact(kept, file):
            cache.touch(path)
            return fd
    if into is None:
        os.close(fd)
    return None


def is_copy(path: Path, fd: int) -> bool:
    """Whether a saved file holds this index, going by their checksums."""
    with contextlib.suppress(OSError), open(path, "rb") as kept:
        return kept.read(_PREFIX.size) == os.pread(fd, _PREFIX.size, 0)
    return False


def are_equal(fd: int, other: int) -> bool:
    """Whether two indexes hold the same, going by their lengths and checksums."""
    first, second = ((os.fstat(each).st_size, os.pread(each, _PREFIX.size, 0)) for each in (fd, other))
    return first == second


def _copy_intact(kept: BinaryIO, file: BinaryIO) -> bool:
    prefix = kept.read(_PREFIX.size)
    magic, version, expected = _PREFIX.unpack(prefix)
    if magic != _MAGIC or version not in VERSIONS:
        return False
    file.write(prefix)
    checksum = 0
    for piece in verbatim(kept):
        checksum = zlib.crc32(piece, checksum)
        file.write(piece)
    file.flush()
    return checksum == expected


def _aligned(offset: int) -> int:
    return offset + -offset % _ALIGNMENT
