"""Files that hold many records. Offsets into one are good only while it is as it was, so every use checks that."""

import contextlib
import io
import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO

import google_crc32c
import numpy as np

from queuesvc._base.errors import BadRecord, ConfigError
from queuesvc._base.types import Array
from queuesvc._sources.base import Stamp
from queuesvc._storage import Storage, is_remote
from queuesvc._storage.base import raw
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc._storage.local import failure, read_at

Unpack = Callable[[BinaryIO], Iterable[bytes]]
"""Turns a file into the bytes that are kept in its place."""

COPIES = "inflated"
MAX_BYTES_IN_DEFAULT_FOLDER = 256 * 2**20
"""How much of one source a cache folder takes if the user did not name it."""
_DISK_SCRATCH = "/var/tmp"
_PIECE_BYTES = 2**20
_ALIGNMENT = 64
_REMOTE_CHECK_S = 5.0


class Changed(BadRecord):
    """A shard is no longer the one that was indexed."""


class Shard:
    """One file, or its unpacked copy: `copy` is then a descriptor, where the copy starts, and its length."""

    def __init__(
        self, number: int, location: str, stamp: Stamp, storage: Storage, copy: tuple[int, int, int] | None = None
    ) -> None:
        self.number, self.location, self.stamp, self.copy = number, location, stamp, copy
        self.size = copy[2] if copy else stamp[0]
        self._backend = storage.at(location)
        self._remote = is_remote(location)
        self._trusted_until = 0.0
        self._mapped: Array | None = None

    def check(self) -> Stamp:
        """The stamp, if the file still has it. A remote file is asked only every few seconds."""
        if not self._remote or time.monotonic() > self._trusted_until:
            self._expect(self._backend.stat(self.location))
            self._trusted_until = time.monotonic() + _REMOTE_CHECK_S
        return self.stamp

    def read(self, offset: int, length: int) -> bytes:
        """Fewer bytes come back only where the shard ends."""
        length = min(length, self.size - offset)
        if length <= 0:
            return b""
        if self.copy is None:
            data, stamp = self._backend.read_range(self.location, offset, length)
            self._expect(stamp)
            return data
        self.check()
        try:
            return read_at(self.copy[0], self.copy[1] + offset, length)
        except OSError as error:
            raise failure(error, f"the unpacked copy of {self.location}") from None

    def open(self, buffer_bytes: int | None = None) -> BinaryIO:
        """A buffered, seekable file, for one thread."""
        default = 4 * _PIECE_BYTES if self._remote and self.copy is None else 2**16
        return io.BufferedReader(_ShardFile(self), buffer_bytes or default)

    def map(self) -> Array:
        """All its bytes, read-only, if it was added with `mapped`. Call it for each use: the call checks the file."""
        self.check()
        if self._mapped is None:
            self._mapped = self._map() if self.size else np.empty(0, np.uint8)
        return self._mapped

    def _map(self) -> Array:
        try:
            if self.copy:
                fd, start, size = self.copy
                lead = start % mmap.ALLOCATIONGRANULARITY
                pages = mmap.mmap(fd, lead + size, access=mmap.ACCESS_READ, offset=start - lead)
                return np.frombuffer(pages, np.uint8, offset=lead)
            with open(raw(self.location), "rb") as file:
                info = os.fstat(file.fileno())
                self._expect((info.st_size, info.st_mtime_ns))
                return np.frombuffer(mmap.mmap(file.fileno(), self.size, access=mmap.ACCESS_READ), np.uint8)
        except OSError as error:
            raise failure(error, self.location) from None

    def _expect(self, stamp: Stamp) -> None:
        if stamp != self.stamp:
            raise Changed(f"{self.location!r} has changed since it was indexed; start the daemon again")


class _ShardFile(io.RawIOBase):
    def __init__(self, shard: Shard) -> None:
        self._shard, self._position = shard, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._shard.size)[whence]
        if position < 0:
            raise OSError("cannot seek before the start of a file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._shard.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        data = self._shard.read(self._position, self._shard.size)
        self._position += len(data)
        return data


def verbatim(file: BinaryIO) -> Iterator[bytes]:
    while piece := file.read(_PIECE_BYTES):
        yield piece


def checksum(fd: int) -> list[int]:
    """The length and the CRC-32C of a whole file of `Copies`. A read error ends it early."""
    length = crc = 0
    with contextlib.suppress(OSError):
        while piece := os.pread(fd, _PIECE_BYTES, length):
            length, crc = length + len(piece), google_crc32c.extend(crc, piece)
    return [length, crc]


class Copies:
    """The unpacked shards of one source, end to end in one file, so that any number of them take one descriptor."""

    def __init__(self, cache: CacheFolder) -> None:
        self._cache = cache
        self._draft: Path | None = None
        self._size = 0
        try:
            self.fd, self._draft = cache.draft(COPIES)
        except OSError:
            with scratch_file() as scratch:
                self.fd = os.dup(scratch.fileno())

    def add(self, pieces: Iterable[bytes]) -> tuple[int, int, int]:
        start = self._size = self._size + -self._size % _ALIGNMENT
        for piece in pieces:
            self._write(memoryview(piece).cast("B"))
        return self.fd, start, self._size - start

    def _write(self, piece: memoryview) -> None:
        if self._draft is not None and not self._cache.named and self._size + len(piece) > MAX_BYTES_IN_DEFAULT_FOLDER:
            self._leave_cache()
        while piece:
            try:
                written = os.pwrite(self.fd, piece, self._size)
            except OSError as error:
                if self._draft is None:
                    raise _no_room(error) from None
                self._leave_cache()
            else:
                self._size += written
                piece = piece[written:]

    def _leave_cache(self) -> None:
        """Go on in a nameless temporary file, under the same descriptor."""
        try:
            with scratch_file() as scratch, open(self.fd, "rb", closefd=False) as written:
                shutil.copyfileobj(written, scratch)
                scratch.flush()
                os.dup2(scratch.fileno(), self.fd, inheritable=False)
        except OSError as error:
            raise _no_room(error) from None
        self.forget()

    def keep(self, name: str) -> bool:
        """Leave the file in the cache folder, if that can take it."""
        if self._draft is None or not self._cache.make_room(self._size):
            return False
        try:
            os.fsync(self.fd)
            self._draft.replace(self._cache.file(COPIES, name))
        except OSError:
            return False
        self._draft = None
        return True

    def forget(self) -> None:
        """Unless it was kept, let the file go with its last descriptor."""
        if self._draft is not None:
            with contextlib.suppress(OSError):
                self._draft.unlink()
            self._draft = None


def scratch_file() -> IO[bytes]:
    """Many systems hold /tmp in memory, which a whole dataset would exhaust."""
    if not os.environ.get("TMPDIR"):
        with contextlib.suppress(OSError):
            return tempfile.TemporaryFile(prefix="queuesvc-", dir=_DISK_SCRATCH)
    try:
        return tempfile.TemporaryFile(prefix="queuesvc-")
    except OSError as error:
        raise _no_room(error) from None


def _no_room(error: OSError) -> ConfigError:
    return ConfigError(
        f"neither the cache folder nor the temporary folder can take the unpacked shards ({error.strerror}); "
        "give --cache-dir a folder with room, or unpack them"
    )
