"""Sends one loop's tasks through an input queue, and gives back their batches in order."""

import os
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from queuesvc._base.errors import Error, SampleError, Unavailable
from queuesvc._client.input_queue import InputQueue
from queuesvc._pickling.snapshot import Snapshot
from queuesvc._torch.dataloader.failure import Failure
from queuesvc._torch.dataloader.pool import Pool, Service, TaskBuffer
from queuesvc._torch.dataloader.task_file import State, Task

_LOOK_AGAIN_S = 0.05
_MAX_RESTARTS = 3


@dataclass(eq=False)
class _Pending:
    task: Task
    buffer: TaskBuffer
    number: int = -1
    settled: threading.Event = field(default_factory=threading.Event)
    batches: list[Any] = field(default_factory=list)
    """Each is a batch, or a `Failure`."""
    busy_s: float = 0.0
    error: Exception | None = None


class _Route:
    """An input queue at one daemon, and the thread that unpacks its tasks while the trainer computes."""

    def __init__(self, service: Service, unpack: Callable[[_Pending], None]) -> None:
        self.service, self._owner = service, os.getpid()
        self._queue: InputQueue = service.open_queue()
        self._sent: queue.SimpleQueue[_Pending | None] = queue.SimpleQueue()
        self._linked: dict[int, _Pending] = {}
        self._thread = threading.Thread(target=self._receive, args=(unpack,), name="queuesvc-batches", daemon=True)
        self._thread.start()

    def send(self, pending: _Pending) -> None:
        pending.buffer.file.post(pending.task)
        pending.number = self.service.link(pending.buffer)
        self._linked[pending.number] = pending
        pending.buffer.file.assign(pending.number)
        self._queue.enqueue_many([pending.number])
        self._sent.put(pending)

    def close(self) -> None:
        if os.getpid() == self._owner:
            for number in list(self._linked):
                self.service.unlink(number)
            self._sent.put(None)
            self._queue.__exit__()

    def _receive(self, unpack: Callable[[_Pending], None]) -> None:
        while pending := self._sent.get():
            try:
                self._queue.dequeue_many(1)
                self.service.unlink(pending.number)
                del self._linked[pending.number]
                unpack(pending)
            except Exception as error:
                pending.error = error
            pending.settled.set()
            del pending  # or this thread would keep the batches alive while it waits


class Dispatcher:
    """It cancels what is unfinished when it is closed or dropped."""

    def __init__(self, pool: Pool, snapshot: Snapshot, pin: Callable[[Any], Any], timeout_s: float) -> None:
        self._pool, self._snapshot, self._timeout_s = pool, snapshot, timeout_s
        self._pending: deque[_Pending] = deque()
        self.batch_s: float | None = None
        """What a batch of the latest task took its worker."""
        pool_reference, classes = weakref.ref(pool), snapshot.classes

        def unpack(pending: _Pending) -> None:
            packed, pending.busy_s = pending.buffer.file.contents()
            if owner := pool_reference():
                memory = owner.memory_of(pending.buffer, packed[-1].arrays.stop)
                del owner
                batches = (each.unpack(memory, classes) for each in packed)
                pending.batches = [each if isinstance(each, Failure) else pin(each) for each in batches]

        self._unpack = unpack
        self._connect()

    def __len__(self) -> int:
        return len(self._pending)

    def submit(self, task: Task) -> None:
        self._pending.append(pending := _Pending(task, self._pool.buffer()))
        try:
            self._route.send(pending)
        except (Error, FileNotFoundError):
            if self._route.service.is_running:
                raise  # Otherwise `take` sends it to the next daemon.

    def take(self) -> list[Any]:
        """The batches of the oldest task. Raises `RuntimeError` after `timeout`, and can then be called again."""
        self._wait()
        pending = self._pending.popleft()
        if pending.error is None:
            self.batch_s = pending.busy_s / len(pending.batches)
            return pending.batches
        if not isinstance(pending.error, SampleError):
            raise pending.error
        reason = str(pending.error).partition(": ")[2]
        self._route.service.close()  # It would refuse this task's number for ever.
        return [
            Failure(RuntimeError, f"DataLoader worker failed on the indices {each.indices!s:.2000}: {reason}", {})
            for each in pending.task.batches
        ]

    def _connect(self) -> None:
        self._route = _Route(self._pool.service(), self._unpack)
        self.close = weakref.finalize(self, self._route.close)

    def _wait(self) -> None:
        waited_s, restarts = 0.0, 0
        while True:
            pending, began = self._pending[0], time.monotonic()
            is_settled = pending.settled.wait(_LOOK_AGAIN_S)
            if is_settled and (pending.error is None or self._route.service.is_running):
                return
            if not self._route.service.is_running:
                if (restarts := restarts + 1) > _MAX_RESTARTS:
                    raise Unavailable("the DataLoader's private daemon keeps ending; its messages are on stderr")
                self._send_again()
            elif self._timeout_s and pending.buffer.file.header.state == State.STARTED:
                waited_s += time.monotonic() - began
                if waited_s >= self._timeout_s:
                    self._route.service.close()  # A worker that hangs would never be free for other loops.
                    raise RuntimeError(f"DataLoader timed out after {self._timeout_s} seconds")

    def _send_again(self) -> None:
        self.close()
        self._connect()
        earlier, self._pending = self._pending, deque()
        for pending in earlier:
            if pending.settled.is_set() and pending.error is None:
                self._pending.append(pending)
            else:
                self.submit(pending.task)
