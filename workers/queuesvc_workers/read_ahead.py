"""Overlaps slow storage with decoding.

Threads cost more than a read from the page cache, so they are used only while reads are seen to wait. Otherwise
records are read in short bursts, which keeps the reading code in the CPU's caches.
"""

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from queuesvc._errors import StorageError

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

_SLOW_S = 0.0005
_ON_ABOVE, _OFF_BELOW = 0.15, 0.03  # The share of recent reads that were slow.
_MEMORY = 15 / 16
_LEAST_AHEAD, _MOST_AHEAD = 4, 64
_RETRY_AFTER_S = (0.05, 0.25, 1.0)


class ReadAhead(Generic[Key, Value]):
    def __init__(self, read: Callable[[Key], Value]) -> None:
        self._read = read
        self._pool = ThreadPoolExecutor(_MOST_AHEAD, "read")
        self._started: deque[tuple[Key, Future[Value]]] = deque()
        self._in_hand: deque[tuple[Key, Value]] = deque()
        self._ahead = _LEAST_AHEAD
        self._slow_share = 0.0
        self.active = False
        self.waited_s = 0.0
        """The total time for which `take` has waited on storage."""

    def expect(self, keys: Iterable[Key]) -> None:
        """Start on what `take` will be asked for next, in this order, as far as there is room."""
        keys = itertools.islice(keys, len(self._in_hand), None)
        for place, key in zip(range(self._ahead), keys, strict=False):
            if place < len(self._started) and self._started[place][0] != key:
                self._drop(keep=place)
            if place == len(self._started):
                self._started.append((key, self._pool.submit(self._timed, key)))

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
        if self._in_hand and self._in_hand[0][0] == key:
            return self._in_hand.popleft()[1]
        if not self._started or self._started[0][0] != key:
            return self._timed(key, waiting=True)
        future = self._started.popleft()[1]
        if future.done():
            return future.result()
        self._ahead = min(self._ahead + 2, _MOST_AHEAD)
        began = time.perf_counter()
        try:
            return future.result()
        finally:
            self.waited_s += time.perf_counter() - began

    def _drop(self, keep: int = 0) -> None:
        while len(self._started) > keep:
            self._started.pop()[1].cancel()

    def rest(self) -> None:
        """Forget what was read but never taken, so that it cannot go stale."""
        self._in_hand.clear()
        self._drop()

    def _timed(self, key: Key, waiting: bool = False) -> Value:
        began, cpu_began = time.perf_counter(), time.thread_time()
        try:
            return patiently(self._read, key)
        finally:
            self._note(began, cpu_began, 1, waiting)

    def _note(self, began: float, cpu_began: float, reads: int, waiting: bool) -> None:
        """Learn from some reads, of which at most the last was slow."""
        idle_s = time.perf_counter() - began - (time.thread_time() - cpu_began)
        slow = idle_s > _SLOW_S
        self._slow_share = self._slow_share * _MEMORY**reads + slow * (1 - _MEMORY)
        self.active = self._slow_share > (_OFF_BELOW if self.active else _ON_ABOVE)
        if slow and waiting:
            self.waited_s += idle_s


def patiently(read: Callable[[Any], Value], key: object) -> Value:
    """Try a read a few times while storage fails."""
    for pause_s in _RETRY_AFTER_S:
        try:
            return read(key)
        except StorageError:
            time.sleep(pause_s)
    return read(key)
