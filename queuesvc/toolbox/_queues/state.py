"""The waiting rules of a bounded queue, and the threads that fill one.

Every call joins a FIFO of waiting enqueues or dequeues, and `_advance` serves the head of each as far as it can, under
the lock. So calls finish in arrival order, and a bulk call larger than the capacity moves a part at a time.

A runner thread holds the queue's state and never the user's queue object, so dropping that object can stop it.
"""

import os
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import TracebackType

from queuesvc._base.errors import Cancelled, OutOfRange
from queuesvc.toolbox._queues.rows import FifoStore, Rows, Store, count, split

# A wait wakes this often, to notice that its thread was stopped, and Ctrl-C where locks cannot be interrupted.
POLL_S = 0.05
# A thread that is inside its source cannot be interrupted; after this long it is left to end when that returns.
_CLOSE_GRACE_S = 2.0
_DROP_GRACE_S = 0.25


@dataclass(eq=False)
class _Call:
    left: int
    """Elements still to move."""
    groups: list[Rows] = field(default_factory=list)
    """What an enqueue has yet to give, or what a dequeue has gathered."""
    accepts_fewer: bool = False
    waiting: bool = False
    done: bool = False
    failed: bool = False


class QueueState:
    def __init__(self, capacity: int, store: Store, min_after_dequeue: int = 0) -> None:
        self.closed = False
        self.cancelled = False
        self.threads: list[RunnerThread] = []
        self._capacity = capacity
        self._store = store
        self._min_after_dequeue = min_after_dequeue
        self._puts: deque[_Call] = deque()
        self._takes: deque[_Call] = deque()
        self._failure: tuple[BaseException, TracebackType | None] | None = None
        self._ended_threads = 0
        self._pid = os.getpid()
        self._changed = threading.Condition()

    def size(self) -> int:
        with self._changed:
            return self._store.size

    def put(self, rows: Rows) -> None:
        call = _Call(count(rows), [rows])
        with self._changed:
            if self.closed:
                raise Cancelled("cannot enqueue: the queue is closed")
            if call.left:
                self._serve(call, self._puts)
        if call.failed:
            raise Cancelled(f"the queue was closed with {call.left} of {count(rows)} elements still to enqueue")

    def take(self, n: int, accepts_fewer: bool = False) -> list[Rows]:
        call = _Call(n, accepts_fewer=accepts_fewer)
        if n:
            with self._changed:
                self._serve(call, self._takes)
        if not call.failed:
            return call.groups
        if self._failure:
            raise self._failure[0].with_traceback(self._failure[1])
        raise OutOfRange(f"the queue is closed and has {self.size()} elements left; {n} were asked for")

    def restore(self, groups: list[Rows]) -> None:
        """Undo `take`."""
        with self._changed:
            self._store.restore(groups)
            self._advance()

    def close(self, cancel: bool = False, error: BaseException | None = None) -> None:
        """Refuse new enqueues. Once drained, consumers get `error`, if this is the first close, or `OutOfRange`."""
        with self._changed:
            if error is not None and not self.closed:
                self._failure = error, error.__traceback__
            self.closed = True
            self.cancelled |= cancel
            self._advance()

    def thread_ended(self) -> None:
        """One runner thread has ended. The last one closes the queue."""
        with self._changed:
            self._ended_threads += 1
            if self._ended_threads == len(self.threads):
                self.close()

    def join_threads(self, grace_s: float = _CLOSE_GRACE_S) -> None:
        deadline = time.monotonic() + grace_s
        for thread in self.threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))

    def abandon(self) -> None:
        """Stop the threads. The garbage collector may call this in the middle of `_advance`, so it only sets flags."""
        if self.threads and os.getpid() == self._pid:
            with self._changed:
                self.closed = self.cancelled = True
                self._changed.notify_all()
            self.join_threads(_DROP_GRACE_S)

    def _serve(self, call: _Call, waiters: deque[_Call]) -> None:
        try:
            waiters.append(call)
            self._advance()
            call.waiting = True
            while not call.done:
                self._check_wait_can_end()
                self._changed.wait(POLL_S)
        except BaseException:
            # An interrupted call stops waiting, and a dequeue gives back what it had gathered.
            if call in waiters:
                waiters.remove(call)
            if waiters is self._takes:
                self._store.restore(call.groups)
            self._advance()
            raise

    def _check_wait_can_end(self) -> None:
        thread = threading.current_thread()
        if isinstance(thread, RunnerThread) and thread.state.cancelled:
            raise Cancelled("the queue that this thread fills was closed")
        if self.threads and os.getpid() != self._pid:
            raise Cancelled("this queue's threads stayed in the parent process; build the pipeline after the fork")

    def _advance(self) -> None:
        while self._advance_put() | self._advance_take():
            pass

    def _advance_put(self) -> bool:
        if not self._puts:
            return False
        call = self._puts[0]
        if self.cancelled:
            return self._finish(self._puts, failed=True)
        room = self._capacity - self._store.size
        if self._takes and isinstance(self._store, FifoStore):
            room += self._takes[0].left  # These only pass through, so they need not go a capacity at a time.
        if room <= 0:
            return False
        if room >= call.left:
            self._store.add(call.groups.pop())
            return self._finish(self._puts)
        fitting, call.groups[0] = split(call.groups[0], room)
        self._store.add(fitting)
        call.left -= room
        return True

    def _advance_take(self) -> bool:
        if not self._takes:
            return False
        call = self._takes[0]
        ended = self.closed and not self._puts
        n = min(call.left, self._store.size - (0 if ended else self._min_after_dequeue))
        is_enough = n >= call.left or (call.accepts_fewer and (n or call.groups))
        if ended and not is_enough:
            self._store.restore(call.groups)
            call.groups = []
            return self._finish(self._takes, failed=True)
        if n > 0:
            call.groups += self._store.remove(n)
            call.left -= n
        return self._finish(self._takes) if ended or not call.left else n > 0

    def _finish(self, waiters: deque[_Call], failed: bool = False) -> bool:
        call = waiters.popleft()
        call.failed, call.done = failed, True
        if call.waiting:
            self._changed.notify_all()
        return True


class RunnerThread(threading.Thread):
    """Puts what `source` gives, other than None, into a queue, until it ends or the queue closes."""

    def __init__(
        self, state: QueueState, source: Iterator[Rows | None], ends: tuple[type[BaseException], ...] = ()
    ) -> None:
        super().__init__(name="queuesvc-queue-runner", daemon=True)
        self.state = state
        self.error: BaseException | None = None
        self.report: Callable[[BaseException], None] | None = None
        """Tells a coordinator of an error."""
        self._source = source
        self._ends: tuple[type[BaseException], ...] = (StopIteration, OutOfRange, *ends)
        state.threads.append(self)

    def run(self) -> None:
        try:
            while not self.state.closed:
                if (rows := next(self._source)) is not None:
                    self.state.put(rows)
        except self._ends:
            pass
        except BaseException as error:
            if not (isinstance(error, Cancelled) and self.state.closed):
                self._fail(error)
        finally:
            del self._source  # Producers upstream that nobody else holds stop now.
            self.state.thread_ended()

    def _fail(self, error: BaseException) -> None:
        traceback.clear_frames(error.__traceback__)  # Their locals would keep those producers running.
        self.error = error
        # The coordinator is told first, so that a consumer who meets the error finds it there too.
        if self.report:
            self.report(error)
        self.state.close(cancel=True, error=error)
