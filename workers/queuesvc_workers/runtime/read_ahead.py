"""Overlaps slow storage with decoding.

Threads cost more than a read from the page cache, so they are used only while reads are seen to wait, as those from a
network file system or S3 do. Otherwise records are read in short bursts, which keeps the reading code in the CPU's
caches.
"""

import contextlib
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from queuesvc._base.errors import StorageError

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

_SLOW_S = 0.0005
_ON_ABOVE, _OFF_BELOW = 0.15, 0.03  # The share of recent reads that were slow.
_DECAY = 15 / 16  # Of the moving averages, for each read.
_MIN_THREADS, _MAX_THREADS = 4, 64
_MAX_QUEUED = 128  # Beyond one read for each thread.
_MIN_QUEUED, _REFILL_AFTER = 32, 48
_MAX_BYTES, _MIN_AHEAD = 64 << 20, 16
_RETRY_AFTER_S = 0.02


class _PendingRead(Generic[Key, Value]):
    """A read that was handed to the threads. A `Future` would cost as much as the read itself."""

    value: Value
    error: Exception | None = None
    is_wanted = True

    def __init__(self, key: Key) -> None:
        self.key, self.unfinished = key, threading.Lock()
        self.unfinished.acquire()


class ReadAhead(Generic[Key, Value]):
    def __init__(self, read: Callable[[Key], Value], bytes_of: Callable[[Value], int] = lambda value: 0) -> None:
        self._read, self._bytes_of = read, bytes_of
        self._average_bytes = self._slow_share = 0.0
        self._queue: SimpleQueue[_PendingRead[Key, Value]] = SimpleQueue()
        self._pending: deque[_PendingRead[Key, Value]] = deque()
        self._from_burst: deque[tuple[Key, Value]] = deque()
        self._threads, self._wanted_threads = 0, _MIN_THREADS
        self._refill_at = 0
        self.active = False
        """Whether reads are slow enough for threads."""
        self.waited_s = 0.0
        """The total time for which `take` has waited on storage."""

    @property
    def runs_low(self) -> bool:
        return len(self._pending) <= max(self._refill_at, self._wanted_threads + _MIN_QUEUED)

    @property
    def is_empty(self) -> bool:
        return not (self._from_burst or self._pending)

    def expect(self, keys: Iterable[Key]) -> None:
        """Start on what `take` will be asked for next, in this order, as far as there is room.

        Many are queued at once, so that a thread need not sleep between reads.
        """
        # Hits in the decoded cache have no bytes, so the average can come arbitrarily close to 0.
        fit_in_memory = max(int(_MAX_BYTES / max(self._average_bytes, 1)), _MIN_AHEAD)
        first, count = len(self._from_burst), min(self._wanted_threads + _MAX_QUEUED, fit_in_memory)
        wanted = list(itertools.islice(keys, first, first + count))
        for place, (read, key) in enumerate(zip(self._pending, wanted, strict=False)):
            if read.key != key:
                self._drop(keep=place)
                break
        for key in wanted[len(self._pending) :]:
            self._add_threads()
            self._pending.append(_PendingRead(key))
            self._queue.put(self._pending[-1])
        self._refill_at = len(self._pending) - _REFILL_AFTER

    def burst(self, keys: Iterable[Key], announce: Callable[[Key], None]) -> None:
        """Read the next few keys on this thread. One that fails is left for `take`, which will meet the same error."""
        began, cpu_began = time.perf_counter(), time.thread_time()
        with contextlib.suppress(Exception):
            for key in keys:
                announce(key)
                self._from_burst.append((key, self._read(key)))
                if time.perf_counter() - began > _SLOW_S:
                    break
        self._update_slow_share(began, cpu_began, max(len(self._from_burst), 1), waiting=True)

    def take(self, key: Key) -> Value:
        value = self._take(key)
        size = self._bytes_of(value)
        self._average_bytes = (self._average_bytes or size) * _DECAY + size * (1 - _DECAY)
        return value

    def rest(self) -> None:
        """Forget what was read but never taken, so that it cannot go stale."""
        self._from_burst.clear()
        self._drop()

    def _take(self, key: Key) -> Value:
        if self._from_burst and self._from_burst[0][0] == key:
            return self._from_burst.popleft()[1]
        if not self._pending or self._pending[0].key != key:
            return self._timed_read(key, waiting=True)
        read = self._pending.popleft()
        if read.unfinished.locked():
            self._wait_for(read)
        if read.error is not None:
            raise read.error
        return read.value

    def _wait_for(self, read: _PendingRead[Key, Value]) -> None:
        self._wanted_threads = min(self._wanted_threads + 2, _MAX_THREADS)
        began, cpu_began = time.perf_counter(), time.thread_time()
        self._add_threads()
        read.unfinished.acquire()
        self.waited_s += max(_idle_s(began, cpu_began), 0.0)

    def _add_threads(self) -> None:
        while self._threads < self._wanted_threads:
            threading.Thread(target=self._run_thread, name="read", daemon=True).start()
            self._threads += 1

    def _run_thread(self) -> None:
        while True:
            self._finish(self._queue.get())

    def _finish(self, read: _PendingRead[Key, Value]) -> None:
        try:
            if read.is_wanted:
                read.value = self._timed_read(read.key)
        except Exception as error:
            read.error = error
        finally:
            read.unfinished.release()

    def _drop(self, keep: int = 0) -> None:
        while len(self._pending) > keep:
            self._pending.pop().is_wanted = False

    def _timed_read(self, key: Key, waiting: bool = False) -> Value:
        began, cpu_began = time.perf_counter(), time.thread_time()
        try:
            return with_retries(self._read, key)
        finally:
            self._update_slow_share(began, cpu_began, 1, waiting)

    def _update_slow_share(self, began: float, cpu_began: float, reads: int, waiting: bool) -> None:
        """After some reads, of which at most the last was slow. `waiting` says that they held up the worker."""
        idle_s = _idle_s(began, cpu_began)
        is_slow = idle_s > _SLOW_S
        self._slow_share = self._slow_share * _DECAY**reads + is_slow * (1 - _DECAY)
        self.active = self._slow_share > (_OFF_BELOW if self.active else _ON_ABOVE)
        if is_slow and waiting:
            self.waited_s += idle_s


def _idle_s(began: float, cpu_began: float) -> float:
    """How long this thread has been off the CPU since then."""
    return time.perf_counter() - began - (time.thread_time() - cpu_began)


def with_retries(read: Callable[[Any], Value], key: object) -> Value:
    """Retry once if storage fails. Longer pauses are the scheduler's, as a sleeping worker holds up other streams."""
    try:
        return read(key)
    except StorageError:
        time.sleep(_RETRY_AFTER_S)
    return read(key)
