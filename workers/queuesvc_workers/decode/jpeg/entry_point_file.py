"""One file for a dataset's lists of entry points, shared without locks by every worker and daemon.

Version 1, all little-endian:

    slots   a u64 for each record: its list's offset << 24 | its length, or 0
    magic   `MAGIC`
    lists   one after another, in no order, as `entry_points.pack` makes them

A list is written first, and its slot after. Nothing read from here is trusted: `entry_points.unpack` checks each list.
So a kill, a race or damage can only lose lists, which are then made again. No method raises `OSError`.
"""

import contextlib
import errno
import hashlib
import os
import time

from queuesvc._storage.cache_folder import CacheFolder

KIND = "jpeg"
MAGIC = b"queuesvc jpeg notes 1\n"
_SLOT_BYTES = 8
_LENGTH_BITS = 24
_GRANT_BYTES = 2**20
_CHECK_EVERY_S = 30.0


class EntryPointFile:
    """It grows to `limit_bytes` and evicts nothing: under shuffling, no list is a better one to keep than another."""

    def __init__(self, folder: CacheFolder, identity: str, records: int, limit_bytes: int) -> None:
        digest = hashlib.sha256(identity.encode(errors="surrogatepass")).hexdigest()[:32]
        self._folder, self._name, self._limit_bytes = folder, f"{digest}-{records}.v1", limit_bytes
        self._magic_at = records * _SLOT_BYTES
        self._lists_at = self._magic_at + len(MAGIC)
        self._fd = self._appender = -1
        self._size = self._granted = 0
        self._refused = False
        self._next_check = 0.0
        self._without_waiting = getattr(os, "RWF_NOWAIT", 0)

    def __del__(self) -> None:
        self._close()

    def read(self, index: int) -> bytes | None:
        """A record's list; empty if it has none. None if it is on its way from the disk: waiting would not pay."""
        if time.monotonic() >= self._next_check:
            self.check()
        try:
            offset, length = self._slot(index)
            return self._read_at(offset, length) if length else b""
        except BlockingIOError:
            return None
        except OSError:
            return b""

    def has_room(self, nbytes: int) -> bool:
        """Whether to add a list of this size. The folder is asked for room now and then, and not for each list."""
        if self._refused or nbytes >> _LENGTH_BITS or max(self._size, self._lists_at) + nbytes > self._limit_bytes:
            return False
        try:
            if nbytes > self._granted:
                self._ask_for_room(nbytes)
        except OSError:
            self._refused = True
        return not self._refused

    def write(self, index: int, packed: bytes, in_place: bool) -> bool:
        """Over the record's old list, or after `has_room` at the end."""
        try:
            offset, length = self._slot(index) if in_place else (0, 0)
            if len(packed) <= length:
                os.pwrite(self._fd, packed, offset)
            else:
                os.write(self._appender, packed)
                self._size = os.lseek(self._appender, 0, os.SEEK_CUR)
                self._granted -= len(packed)
                offset = max(self._size - len(packed), 0)
            slot = offset << _LENGTH_BITS | len(packed)
            os.pwrite(self._fd, slot.to_bytes(_SLOT_BYTES, "little"), index * _SLOT_BYTES)
        except (OSError, OverflowError):
            self._refused = True
        return not self._refused

    def check(self) -> None:
        """Follow the file if it was evicted, deleted or made by another, and let a folder that refused try again."""
        self._next_check, self._refused = time.monotonic() + _CHECK_EVERY_S, False
        with contextlib.suppress(OSError):
            self._open()

    def _slot(self, index: int) -> tuple[int, int]:
        """The offset and the length of a list, which are 0 unless it lies among the lists."""
        if self._fd < 0:
            return 0, 0
        slot = int.from_bytes(os.pread(self._fd, _SLOT_BYTES, index * _SLOT_BYTES), "little")
        offset, length = divmod(slot, 1 << _LENGTH_BITS)
        if offset + length > self._size:
            self._size = os.fstat(self._fd).st_size
        return (offset, length) if self._lists_at <= offset <= self._size - length else (0, 0)

    def _read_at(self, offset: int, length: int) -> bytes:
        if self._without_waiting:
            packed = bytearray(length)
            try:
                if os.preadv(self._fd, [packed], offset, self._without_waiting) == length:
                    return bytes(packed)
            except OSError as error:
                if error.errno == errno.EAGAIN:
                    raise
                self._without_waiting = 0
        return os.pread(self._fd, length, offset)

    def _ask_for_room(self, nbytes: int) -> None:
        grant = max(nbytes, min(_GRANT_BYTES, self._limit_bytes // 64))
        self.check()
        if not self._folder.make_room(grant + max(self._lists_at - self._size, 0)):
            raise OSError(errno.ENOSPC, "the cache folder is full")
        self._open(create=True)
        if self._appender < 0:
            raise OSError(errno.EROFS, "the file is read-only")
        self._granted = grant

    def _open(self, create: bool = False) -> None:
        path = self._folder.file(KIND, self._name)
        # One that is open only for reading may just have been missing a moment before, so writing is tried again.
        if self._fd < 0 or (create and self._appender < 0) or os.fstat(self._fd).st_nlink == 0:
            self._close()
            try:
                self._fd = os.open(path, os.O_RDWR | os.O_NOFOLLOW | (os.O_CREAT if create else 0), 0o600)
                self._appender = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_APPEND)
            except OSError:
                self._close()
                self._fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        if self._appender >= 0 and os.fstat(self._fd).st_size < self._lists_at:
            # Unlike setting the file's length, this harms nothing if another process has got there first.
            os.pwrite(self._fd, MAGIC, self._magic_at)
        self._size = os.fstat(self._fd).st_size
        self._folder.touch(path)

    def _close(self) -> None:
        for fd in (self._fd, self._appender):
            if fd >= 0:
                os.close(fd)
        self._fd = self._appender = -1
        self._size = self._granted = 0
