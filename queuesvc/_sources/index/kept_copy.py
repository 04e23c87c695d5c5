"""A bounded local copy of a remote dataset's records.

Each record has a fixed slot in one file, so processes need no locks, and those past the bound have none. A slot is
used only if its checksum holds and the remote file still has the stamp that was written with it.
"""

import contextlib
import os
import struct
import zlib

import numpy as np

from queuesvc._base.types import Array
from queuesvc._sources.base import Record, Stamp
from queuesvc._sources.format import Reader
from queuesvc._storage.cache_folder import CacheFolder

_KIND = "copy"
_VERSION = 1
# The CRC-32 of the rest; then the data's length and the stamp.
_CHECKSUM, _FIELDS = struct.Struct("<I"), struct.Struct("<qqq")
_HEADER_BYTES = _CHECKSUM.size + _FIELDS.size


def slots(lengths: Array) -> Array:
    """Where each record's slot starts, and where the last ends."""
    return np.concatenate([[0], np.cumsum(np.maximum(lengths, 0).astype(np.int64) + _HEADER_BYTES)])


def open_copy(cache: CacheFolder, name: str, size: int) -> int | None:
    """The file of a copy, with its space reserved, or None if the cache folder cannot take it."""
    path = cache.file(_KIND, f"{name}-{size}.v{_VERSION}")
    try:
        if not path.exists() or path.stat().st_size != size:
            if not size or not cache.make_room(size):
                return None
            with cache.writing(_KIND, path.name) as file:
                file.truncate(size)
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, size)
        cache.touch(path)
        return os.open(path, os.O_RDWR)
    except OSError:
        return None


class CopyingReader(Reader):
    def __init__(self, remote: Reader, fd: int, starts: Array) -> None:
        self._remote, self._fd, self._starts = remote, fd, starts.data
        self._size = os.fstat(fd).st_size

    def read(self, index: int) -> Record:
        start, end = self._starts[index], self._starts[index + 1]
        if end > self._size:
            return self._remote.read(index)
        kept = self._kept(start, end)
        if kept and kept.stamp == self._remote.stamp(index):
            return kept
        record = self._remote.read(index)
        if isinstance(record.data, bytes) and record.stamp and _HEADER_BYTES + len(record.data) <= end - start:
            body = _FIELDS.pack(len(record.data), *record.stamp) + record.data
            with contextlib.suppress(OSError):
                os.pwrite(self._fd, _CHECKSUM.pack(zlib.crc32(body)) + body, start)
        return record

    def _kept(self, start: int, end: int) -> Record | None:
        try:
            slot = os.pread(self._fd, end - start, start)
            length, size, mark = _FIELDS.unpack_from(slot, _CHECKSUM.size)
        except (OSError, struct.error):
            return None
        body = memoryview(slot)[_CHECKSUM.size : _HEADER_BYTES + length]
        if length <= 0 or _CHECKSUM.unpack_from(slot)[0] != zlib.crc32(body):
            return None
        return Record(bytes(body[_FIELDS.size :]), (size, mark))

    def stamp(self, index: int) -> Stamp | None:
        return self._remote.stamp(index)

    def read_stack(self, indices: Array) -> Array | None:
        return self._remote.read_stack(indices)
