"""The chunks that each worker holds, and the rules that keep slow work from holding up everybody else.

- A chunk that no stream waits for is cancelled, and a worker that does not drop it soon is killed.
- When every worker is on a slow chunk and other work waits, a *spare* worker is started for that other work.
"""

from collections import deque
from collections.abc import Iterable

from queuesvc._daemon.scheduler.actions import Cancel, Kill
from queuesvc._daemon.scheduler.chunks import Chunk, Job, Workload
from queuesvc._daemon.scheduler.sizing import CHUNK_S, WORKER_DEPTH

CANCEL_AFTER_S = 2 * CHUNK_S
"""A chunk of the usual length is left to finish, for another stream may come for its rows."""
KILL_AFTER_S = 2.0
"""From the cancellation on. It is about what a new worker costs."""
SLOW_S = 1.5
MAX_SPARES = 4
KEEP_SPARES_S = 10.0


class Workers(dict[int, deque[Chunk]]):
    """The chunks of each worker that is ready, in the order in which it answers them."""

    def __init__(self) -> None:
        super().__init__()
        self.spares: set[int] = set()
        self.spares_wanted = 0
        self.peak = 0
        """The most that were ever ready at once."""
        self._slow: set[int] = set()
        self._last_slow_at = 0.0

    def add(self, worker: int, is_spare: bool) -> None:
        self[worker] = deque()
        self.peak = max(self.peak, len(self))
        if is_spare:
            self.spares.add(worker)

    def remove(self, worker: int) -> deque[Chunk]:
        self.spares.discard(worker)
        self._slow.discard(worker)
        return self.pop(worker, deque())

    def regular(self) -> list[int]:
        return [worker for worker in self if worker not in self.spares]

    def have_room(self, workers: Iterable[int]) -> bool:
        return any(len(self[worker]) < WORKER_DEPTH for worker in workers)

    def choose(self, workers: Iterable[int], job: Job) -> int | None:
        """An idle worker, or the least busy with room on the same job: another job's record may hang it."""
        found, fewest = None, WORKER_DEPTH
        for worker in workers:
            chunks = self[worker]
            if not chunks:
                return worker
            if len(chunks) < fewest and chunks[0].shard.job is job:
                found, fewest = worker, len(chunks)
        return found

    def barred_from_spares(self) -> set[Workload]:
        """The workloads that have a regular worker, or hold up a spare already."""
        return {self[worker][0].workload for worker in (*self.regular(), *self._slow) if self[worker]}

    def time_passed(self, now: float, waiting: set[Workload]) -> list[Cancel | Kill]:
        """`waiting` are the workloads that have rows for a worker to make."""
        actions: list[Cancel | Kill] = []
        self._slow.clear()
        for worker, chunks in self.items():
            if not chunks:
                continue
            chunk = chunks[0]
            if chunk.started_at is None:
                chunk.started_at = now
            if now - chunk.started_at >= SLOW_S:
                self._slow.add(worker)
            if chunk.cancelled_at is not None:
                if now - chunk.cancelled_at >= KILL_AFTER_S:
                    actions.append(Kill(worker))
            elif not chunk.is_wanted and now - chunk.started_at >= CANCEL_AFTER_S:
                chunk.cancelled_at = now
                actions.append(Cancel(worker, chunk))
        self._count_spares(now, waiting)
        return actions

    def _count_spares(self, now: float, waiting: set[Workload]) -> None:
        if self._slow - self.spares:
            self._last_slow_at = now
            if len(self._slow) == len(self) and waiting - self.barred_from_spares():
                self.spares_wanted = max(self.spares_wanted, min(len(self.spares) + 1, MAX_SPARES))
        elif now - self._last_slow_at >= KEEP_SPARES_S:
            self.spares_wanted = 0
