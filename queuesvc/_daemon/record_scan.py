"""Spreads records over a pool of workers, under the daemon's rules for crashes and hangs."""

import dataclasses
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import zmq

from queuesvc._base.errors import ConfigError, Unavailable
from queuesvc._base.types import Array
from queuesvc._config.config import Config
from queuesvc._daemon.scheduler import restart
from queuesvc._daemon.worker_pool import WorkerPool
from queuesvc._sources.base import Handle, Source
from queuesvc._wire import children as wire

_MAX_RECORDS_PER_TASK = 256
_TASKS_PER_WORKER = 8
_POLL_MS, _REAPING_POLL_MS = 250, 5


class Findings:
    """What decoding showed, for each record of one dataset."""

    def __init__(self, size: int) -> None:
        self.sides = np.zeros((size, 2), np.int32)
        """Height and width; zeros for a bad record."""
        self.labels = np.full(size, -1, np.int64)
        """Only from sources whose labels come with their items."""
        self.digests = np.zeros(size, f"V{wire.DIGEST_BYTES}")
        self.bad: dict[int, str] = {}

    def add(self, task: wire.Examine, result: wire.Examined) -> None:
        rows = slice(task.start, task.stop)
        self.sides[rows] = result.sides
        if not task.sizes_only:
            self.labels[rows], self.digests[rows] = result.labels, result.digests.view(self.digests.dtype).reshape(-1)
        self.bad.update((each.record, each.reason) for each in result.bad)


class Scan:
    def __init__(
        self,
        config: Config,
        handles: Sequence[Handle],
        sources: Sequence[Source],
        progress: Callable[[int], object],
        sizes_of: Array | None = None,
    ) -> None:
        """`progress` is told how many more records are done.

        With `sizes_of`, which are ascending indices, only the headers of those records are read.
        """
        self._sources, self._progress, self._timeout_s = sources, progress, config.sample_timeout_s
        sizes = [source.size for source in sources]
        self._findings = [Findings(size) for size in sizes]
        self._failures: list[Counter[int]] = [Counter() for _ in sizes]
        step = min(max(sum(sizes) // (config.workers * _TASKS_PER_WORKER), 1), _MAX_RECORDS_PER_TASK)
        self._queued = deque(
            wire.Examine(dataset, start, min(start + step, stop), sizes_only=sizes_of is not None)
            for dataset, size in enumerate(sizes)
            for first, stop in ([(0, size)] if sizes_of is None else _runs(sizes_of))
            for start in range(first, stop, step)
        )
        self._assigned: dict[int, wire.Examine] = {}
        """By worker."""
        datasets, fds = [handle.params for handle in handles], [fd for handle in handles for fd in handle.fds]
        setup = wire.Setup(os.getpid(), [], [*datasets], vars(config.limits), config.log_format, config.log_level)
        workers, self._poller = min(config.workers, len(self._queued)), zmq.Poller()
        self._pool = WorkerPool(workers, setup, fds, self._poller, "queuesvc_workers.check", with_producer=False)

    def run(self, on_failure: str = "cannot finish the check") -> list[Findings]:
        try:
            self._pool.start()
            while self._queued or self._assigned:
                self._turn()
        except (ConfigError, Unavailable) as error:
            raise Unavailable(f"{on_failure}: {error}") from None
        finally:
            self._pool.stop()
        return self._findings

    def _turn(self) -> None:
        for fd, _ in self._poller.poll(_REAPING_POLL_MS if self._pool.reaping else _POLL_MS):
            for worker_id, message in self._pool.receive(fd):
                if not isinstance(message, wire.Ready):
                    self._answered(self._assigned.pop(worker_id), message)
        self._pool.inspect(time.monotonic(), set(self._assigned), self._timeout_s)
        for worker_id, _, ending in self._pool.exits():
            if task := self._assigned.pop(worker_id, None):
                self._worker_lost(task, ending)
        for worker_id, child in self._pool.children.items():
            if self._queued and child.ready and child.ending is None and worker_id not in self._assigned:
                self._assigned[worker_id] = self._queued.popleft()
                self._pool.send(worker_id, self._assigned[worker_id])

    def _answered(self, task: wire.Examine, message: wire.Examined | wire.Unreadable | wire.Failed) -> None:
        if not isinstance(message, wire.Examined):
            raise Unavailable(message.reason)
        self._findings[task.dataset].add(task, message)
        self._progress(task.stop - task.start)

    def _worker_lost(self, task: wire.Examine, ending: restart.Exit) -> None:
        record = ending.record
        if ending.waited_for_storage:
            (key,) = self._sources[task.dataset].keys(np.array([max(record, task.start)]))
            raise Unavailable(f"storage does not answer for {key!r}: the worker {ending.how}")
        gives_up = restart.count_failure(self._failures[task.dataset], ending)
        if not task.start <= record < task.stop:
            if gives_up:
                raise Unavailable(f"workers crashed repeatedly: the last {ending.how}")
            self._queued.appendleft(task)
            return
        # The record is tried again by itself, so that another crash costs no other work.
        ranges = [(task.start, record), (record + 1, task.stop)]
        if gives_up:
            self._findings[task.dataset].bad[record] = restart.why_bad(ending)
            self._progress(1)
        else:
            ranges.append((record, record + 1))
        self._queued.extendleft(
            dataclasses.replace(task, start=start, stop=stop) for start, stop in ranges if start < stop
        )


def _runs(indices: Array) -> Iterator[tuple[int, int]]:
    """The start and stop of each run of consecutive numbers."""
    for run in np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1):
        yield int(run[0]), int(run[-1]) + 1
