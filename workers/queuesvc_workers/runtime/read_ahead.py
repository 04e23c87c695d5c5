"""Overlaps slow storage with decoding.

Threads cost more than a read from the page cache, so they are used only while reads are seen to wait. Otherwise
records are read in short bursts, which keeps the reading code in the CPU's caches. Remote records are read as
errands, which need no thread, and one that does not simply succeed is handed to a thread.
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
from queuesvc._storage.errands import Errand, Errands

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

_SLOW_S = 0.0005
_ON_ABOVE, _OFF_BELOW = 0.15, 0.03  # The share of recent reads that were slow.
_MEMORY = 15 / 16
_MIN_DEPTH, _MAX_DEPTH = 4, 64
_REFILL, _SPARE = 48, 32
_QUEUED_FOR_THREADS = 128
# Records are taken in order, so one late reply holds up the worker unless many that follow it are in hand.
_MAX_REMOTE, _MAX_IN_FLIGHT = 384, 192
_MAX_BYTES, _MIN_AHEAD = 64 << 20, 16
_LOOK_AGAIN_S = 0.05
_RETRY_AFTER_S = (0.05, 0.25, 1.0)


class _Started(Generic[Key, Value]):
    """A read that is under way. A `Future` would cost as much as the read itself."""

    value: Value
    error: Exception | None = None
    errand: Errand | None = None
    is_wanted = True

    def __init__(self, key: Key) -> None:
        self.key, self.pending = key, threading.Lock()
        self.pending.acquire()


class ReadAhead(Generic[Key, Value]):
    def __init__(
        self,
        read: Callable[[Key], Value],
        is_remote: Callable[[Key], bool] = lambda key: False,
        bytes_of: Callable[[Value], int] = lambda value: 0,
    ) -> None:
        self._read, self._is_remote, self._bytes_of = read, is_remote, bytes_of
        self._usual_bytes = 0.0
        self._errands: Errands | None = None
        self._orders: SimpleQueue[_Started[Key, Value]] = SimpleQueue()
        self._started: deque[_Started[Key, Value]] = deque()
        self._in_hand: deque[tuple[Key, Value]] = deque()
        self._threads, self._depth = 0, _MIN_DEPTH
        self._refill_at = 0
        self._slow_share = 0.0
        self.active = False
        self.waited_s = 0.0
        """The total time for which `take` has waited on storage."""

    @property
    def runs_low(self) -> bool:
        return len(self._started) <= max(self._refill_at, self._depth + _SPARE)

    def expect(self, keys: Iterable[Key]) -> None:
        """Start on what `take` will be asked for next, in this order, as far as there is room.

        Many are ordered at once, so that requests go out in a burst, and a thread need not sleep between reads.
        """
        if self._errands:
            self._errands.advance()
        most = _MAX_REMOTE if self._errands else self._depth + _QUEUED_FOR_THREADS
        most = min(most, max(int(_MAX_BYTES / max(self._usual_bytes, 1)), _MIN_AHEAD))
        first = len(self._in_hand)
        wanted = list(itertools.islice(keys, first, first + most))
        for place, (read, key) in enumerate(zip(self._started, wanted, strict=False)):
            if read.key != key:
                self._drop(keep=place)
                break
        room = _MAX_IN_FLIGHT - (self._errands.unfinished if self._errands else 0)
        for key in wanted[len(self._started) :][:room]:
            self._started.append(_Started(key))
            (self._run_as_errand if self._is_remote(key) else self._hand_to_thread)(self._started[-1])
        self._refill_at = len(self._started) - _REFILL

    def burst(self, keys: Iterable[Key], announce: Callable[[Key], None]) -> None:
        """Read the next few keys here and now. One that fails is left for `take`, which will meet the same error."""
        began, cpu_began = time.perf_counter(), time.thread_time()
        with contextlib.suppress(Exception):
            for key in keys:
                announce(key)
                self._in_hand.append((key, self._read(key)))
                if time.perf_counter() - began > _SLOW_S:
                    break
        self._note(began, cpu_began, max(len(self._in_hand), 1), waiting=True)

    @property
    def is_empty(self) -> bool:
        return not (self._in_hand or self._started)

    def take(self, key: Key) -> Value:
        value = self._take(key)
        size = self._bytes_of(value)
        self._usual_bytes = (self._usual_bytes or size) * _MEMORY + size * (1 - _MEMORY)
        return value

    def _take(self, key: Key) -> Value:
        if self._in_hand and self._in_hand[0][0] == key:
            return self._in_hand.popleft()[1]
        if not self._started or self._started[0].key != key:
            return self._timed(key, waiting=True)
        read = self._started.popleft()
        if self._errands and read.errand and read.errand.awaited:
            self._errands.advance()
        if read.pending.locked():
            self._wait_for(read)
        read.errand = None  # Each refers to the other.
        if read.error is not None:
            raise read.error
        return read.value

    def _wait_for(self, read: _Started[Key, Value]) -> None:
        self._depth = min(self._depth + 2, _MAX_DEPTH)
        began, cpu_began = time.perf_counter(), time.thread_time()
        while self._errands and read.errand and read.errand.awaited:
            self._errands.advance(_LOOK_AGAIN_S)
        if read.pending.locked():
            self._add_threads()
            read.pending.acquire()
        self.waited_s += max(time.perf_counter() - began - (time.thread_time() - cpu_began), 0.0)

    def _run_as_errand(self, read: _Started[Key, Value]) -> None:
        def carry_out() -> None:
            read.value = self._read(read.key)
            read.pending.release()

        self._errands = self._errands or Errands()
        read.errand = self._errands.begin(carry_out, lambda: self._hand_to_thread(read))
        self._learn(1, slow=True)

    def _hand_to_thread(self, read: _Started[Key, Value]) -> None:
        self._add_threads()
        self._orders.put(read)

    def _add_threads(self) -> None:
        while self._threads < self._depth:
            threading.Thread(target=self._serve, name="read", daemon=True).start()
            self._threads += 1

    def _serve(self) -> None:
        while True:
            self._carry_out(self._orders.get())

    def _carry_out(self, read: _Started[Key, Value]) -> None:
        try:
            if read.is_wanted:
                read.value = self._timed(read.key)
        except Exception as error:
            read.error = error
        finally:
            read.pending.release()

    def _drop(self, keep: int = 0) -> None:
        while len(self._started) > keep:
            read = self._started.pop()
            read.is_wanted = False
            if read.errand:
                read.errand.cancel()
                read.errand = None

    def rest(self) -> None:
        """Forget what was read but never taken, so that it cannot go stale."""
        self._in_hand.clear()
        self._drop()

    def _timed(self, key: Key, waiting: bool = False) -> Value:
        began, cpu_began = time.perf_counter(), time.thread_time()
        try:
            return with_retries(self._read, key)
        finally:
            self._note(began, cpu_began, 1, waiting)

    def _note(self, began: float, cpu_began: float, reads: int, waiting: bool) -> None:
        """Learn from some reads, of which at most the last was slow."""
        idle_s = time.perf_counter() - began - (time.thread_time() - cpu_began)
        slow = idle_s > _SLOW_S
        self._learn(reads, slow)
        if slow and waiting:
            self.waited_s += idle_s

    def _learn(self, reads: int, slow: bool) -> None:
        self._slow_share = self._slow_share * _MEMORY**reads + slow * (1 - _MEMORY)
        self.active = self._slow_share > (_OFF_BELOW if self.active else _ON_ABOVE)


def with_retries(read: Callable[[Any], Value], key: object) -> Value:
    """Try a read a few times while storage fails."""
    for pause_s in _RETRY_AFTER_S:
        try:
            return read(key)
        except StorageError:
            time.sleep(pause_s)
    return read(key)
