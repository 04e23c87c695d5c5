"""Keeps the indexes of one folder's shards, end to end in one file of the cache folder.

The file only grows, so a daemon can read fields from it while another one adds to it. Daemons hold it by descriptor,
so evicting it harms none of them. An entry's prefix is written last: one that a crash cut short is skipped.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array
from queuesvc._sources.index.shard_index import DamagedIndex, ShardIndex
from queuesvc._sources.index.shards import scratch_file
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc._storage.local import read_at
from queuesvc._version import __version__

VERSION = 2
"""Raise it when the layout changes, or when a scan comes to find something else in the same shard."""
SHARD_INDEXES = "shards"

_FILE_MAGIC, _ENTRY_MAGIC = b"QSVCSHRD", b"QSVCNTRY"
_FILE_PREFIX = struct.Struct("<8sI16s")
"""The magic, the version, and a random number that tells this file from a later one of the same name."""
_ENTRY_PREFIX = struct.Struct("<8s16s16sQ")
"""The magic, the `EntryKey`, and the length of the index. The prefix's CRC-32 comes next, and then the index."""
_ENTRY_PREFIX_BYTES = _ENTRY_PREFIX.size + 4
_STEP_BYTES = 1 << 20


class EntryKey(NamedTuple):
    shard: bytes
    """A digest of which file was read, and how. An entry replaces earlier ones that have the same."""
    version: bytes
    """A digest of the state that the file was in."""


class _Entry(NamedTuple):
    version: bytes
    start: int
    length: int


def identity_of(fd: int) -> str | None:
    """The random number of a store's file. None if the file is no store of this version."""
    prefix = os.pread(fd, _FILE_PREFIX.size, 0).ljust(_FILE_PREFIX.size, b"\0")
    magic, version, identity = _FILE_PREFIX.unpack(prefix)
    return identity.hex() if (magic, version) == (_FILE_MAGIC, VERSION) else None


class ShardStore:
    def __init__(self, cache: CacheFolder, folder: str) -> None:
        self.name = hashlib.sha256(json.dumps([__version__, VERSION, folder]).encode()).hexdigest()[:32]
        self._cache = cache
        self._path = cache.file(SHARD_INDEXES, self.name)
        self._entries: dict[bytes, _Entry] = {}
        self._in_cache = True
        self.fd = self._open()
        self._drop_replaced_entries()

    @property
    def is_kept(self) -> bool:
        """Whether the next start will find all that is in it."""
        with contextlib.suppress(OSError):
            return os.path.samestat(os.fstat(self.fd), self._path.stat())
        return False

    def find(self, key: EntryKey) -> ShardIndex | None:
        """None if there is no intact index of that shard in that state."""
        entry = self._entries.get(key.shard)
        if entry is None or entry.version != key.version:
            return None
        try:
            index = ShardIndex(self.fd, entry.start)
            index.verify()
        except DamagedIndex:
            return None
        return index

    def add(self, key: EntryKey, encoded: Sequence[Array]) -> ShardIndex:
        if self._in_cache:
            length = sum(map(len, encoded))
            fits = os.fstat(self.fd).st_size + length <= self._cache.limit_bytes
            if fits and self._cache.make_room(length):
                with contextlib.suppress(OSError):
                    return ShardIndex(self.fd, _append(self.fd, key, encoded))
        try:
            if self._in_cache:
                self._leave_cache()
            return ShardIndex(self.fd, _append(self.fd, key, encoded))
        except OSError as error:
            raise ConfigError(
                f"neither the cache folder nor the temporary folder can take the index ({error.strerror}); "
                "give --cache-dir a folder with room"
            ) from None

    def close(self) -> None:
        os.close(self.fd)

    def _open(self) -> int:
        for flags in (os.O_RDWR, os.O_RDONLY):
            with contextlib.suppress(OSError):
                fd = os.open(self._path, flags)
                if identity_of(fd):
                    self._cache.touch(self._path)
                    self._entries = dict(_read_entries(fd))
                    return fd
                os.close(fd)
        with contextlib.suppress(OSError):
            if self._cache.make_room(_STEP_BYTES):
                with self._cache.writing(SHARD_INDEXES, self.name) as file:
                    return _start_file(file.fileno())
        self._in_cache = False
        with scratch_file() as file:
            return _start_file(file.fileno())

    def _drop_replaced_entries(self) -> None:
        """Copy the entries that count to a new file, once the others take more room than they do."""
        needed = sum(entry.length for entry in self._entries.values())
        if os.fstat(self.fd).st_size <= 2 * needed + _STEP_BYTES:
            return
        with contextlib.suppress(OSError), self._cache.writing(SHARD_INDEXES, self.name) as file:
            os.close(_start_file(file.fileno()))
            for shard, entry in self._entries.items():
                encoded = np.frombuffer(read_at(self.fd, entry.start, entry.length), np.uint8)
                _append(file.fileno(), EntryKey(shard, entry.version), [encoded])
            os.dup2(file.fileno(), self.fd, inheritable=False)
            self._entries = dict(_read_entries(self.fd))

    def _leave_cache(self) -> None:
        """Go on in a nameless temporary copy, under the same descriptor and with the same offsets."""
        with scratch_file() as file:
            while piece := os.pread(self.fd, _STEP_BYTES, file.tell()):
                file.write(piece)
            file.flush()
            os.dup2(file.fileno(), self.fd, inheritable=False)
        self._in_cache = False


def _start_file(fd: int) -> int:
    """Write the prefix of an empty store, and give a second descriptor of it."""
    os.pwrite(fd, _FILE_PREFIX.pack(_FILE_MAGIC, VERSION, os.urandom(16)), 0)
    return os.dup(fd)


def _append(fd: int, key: EntryKey, encoded: Sequence[Array]) -> int:
    """Where the index now starts."""
    prefix = _ENTRY_PREFIX.pack(_ENTRY_MAGIC, *key, sum(map(len, encoded)))
    fcntl.flock(fd, fcntl.LOCK_EX)
    try:
        end = os.fstat(fd).st_size
        start = offset = end + _ENTRY_PREFIX_BYTES
        for piece in encoded:
            while len(piece):
                written = os.pwrite(fd, piece.data, offset)
                piece, offset = piece[written:], offset + written
        os.pwrite(fd, _with_checksum(prefix), end)
    finally:
        fcntl.flock(fd, fcntl.LOCK_UN)
    return start


def _with_checksum(prefix: bytes) -> bytes:
    return prefix + zlib.crc32(prefix).to_bytes(4, "little")


def _read_entries(fd: int) -> Iterator[tuple[bytes, _Entry]]:
    offset, size = _FILE_PREFIX.size, os.fstat(fd).st_size
    while offset + _ENTRY_PREFIX_BYTES <= size:
        prefix = os.pread(fd, _ENTRY_PREFIX_BYTES, offset)
        _, shard, version, length = _ENTRY_PREFIX.unpack_from(prefix)
        start = offset + _ENTRY_PREFIX_BYTES
        if prefix == _with_checksum(prefix[: _ENTRY_PREFIX.size]) and start + length <= size:
            yield shard, _Entry(version, start, length)
            offset = start + length
        else:
            # Look for the next entry. Steps overlap, so that a magic across their border is found.
            found = os.pread(fd, _STEP_BYTES + len(_ENTRY_MAGIC), offset + 1).find(_ENTRY_MAGIC)
            offset += 1 + (found if found >= 0 else _STEP_BYTES)
