"""The index as bytes: a fixed prefix, a JSON header, then arrays, each aligned to 64 bytes.

Processes map a nameless copy, never the file in the cache folder, so nothing done to that folder can harm them.
"""

import contextlib
import json
import mmap
import os
import struct
import zlib
from typing import Any, BinaryIO

import numpy as np

from queuesvc._base.system import shared_file
from queuesvc._base.types import Array, JsonDict
from queuesvc._sources.index.columns import Texts
from queuesvc._sources.index.shards import verbatim
from queuesvc._storage.cache_folder import CacheFolder

VERSION = 1
INDEXES = "index"
_MAGIC = b"QSVCINDX"
# The magic, the version, and the CRC-32 of all that follows. The header comes next, and ends with a line break.
_PREFIX = struct.Struct("<8sII")
_ALIGNMENT = 64
# With every page mapped at once, memory does not creep up through the first epoch.
_MAP_FLAGS = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)


def pack(content: JsonDict) -> int:
    """The descriptor of a nameless file that holds `content`: JSON's values, with arrays and `Texts` among them."""
    arrays: list[Array] = []
    end = 0

    def place(value: Array | Texts) -> JsonDict:
        nonlocal end
        if isinstance(value, Texts):
            return {"$texts": [value.data, value.offsets]}
        if isinstance(value, np.generic):
            return value.item()
        arrays.append(np.ascontiguousarray(value, value.dtype.newbyteorder("<")))
        start, end = end, _aligned(end + value.nbytes)
        return {"$array": [arrays[-1].dtype.str, value.shape, start]}

    header = json.dumps(content, default=place, separators=(",", ":")).encode() + b"\n"
    fd = shared_file("index", 0)
    with open(fd, "wb", closefd=False) as file:
        file.write(bytes(_PREFIX.size))
        checksum = 0
        for part in (memoryview(header), *(array.reshape(-1).view(np.uint8).data for array in arrays)):
            file.write(part)
            padding = bytes(-file.tell() % _ALIGNMENT)
            file.write(padding)
            checksum = zlib.crc32(padding, zlib.crc32(part, checksum))
        file.seek(0)
        file.write(_PREFIX.pack(_MAGIC, VERSION, checksum))
    return fd


def unpack(fd: int) -> JsonDict:
    """What was packed, with its arrays as read-only views of the file."""
    pages = mmap.mmap(fd, 0, _MAP_FLAGS, mmap.PROT_READ)
    header_end = pages.find(b"\n", _PREFIX.size) + 1

    def view(value: JsonDict) -> Any:
        # A user's column may be called "$array", but is never a list.
        if isinstance(value.get("$array"), list):
            dtype, shape, start = value["$array"]
            return np.ndarray(shape, dtype, pages, _aligned(header_end) + start)
        return Texts(*value["$texts"]) if isinstance(value.get("$texts"), list) else value

    return json.loads(pages[_PREFIX.size : header_end], object_hook=view)


def save(fd: int, cache: CacheFolder, name: str) -> None:
    """Keep a copy in the cache folder, if it can take one."""
    if cache.make_room(os.fstat(fd).st_size):
        with contextlib.suppress(OSError), cache.writing(INDEXES, name) as kept, open(fd, "rb", closefd=False) as file:
            file.seek(0)
            kept.writelines(verbatim(file))


def load(cache: CacheFolder, name: str) -> int | None:
    """A nameless copy of a saved index. None if there is none, or it is damaged or of another version."""
    path = cache.file(INDEXES, name)
    fd = shared_file("index", 0)
    with contextlib.suppress(OSError, struct.error), open(path, "rb") as kept, open(fd, "wb", closefd=False) as file:
        if _copy_intact(kept, file):
            cache.touch(path)
            return fd
    os.close(fd)
    return None


def _copy_intact(kept: BinaryIO, file: BinaryIO) -> bool:
    prefix = kept.read(_PREFIX.size)
    magic, version, expected = _PREFIX.unpack(prefix)
    if (magic, version) != (_MAGIC, VERSION):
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
