"""What the daemon, its workers and its trainers have been doing in the last few seconds."""

import time
from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean

from queuesvc._base import system
from queuesvc._daemon.monitoring.counters import Counters
from queuesvc._daemon.monitoring.verdict import LoadStats, Trainer
from queuesvc._daemon.monitoring.window import Window
from queuesvc._daemon.scheduler.scheduler import Scheduler
from queuesvc._daemon.streams import Stream, Streams
from queuesvc._daemon.worker_pool import PRODUCER, WorkerPool

FIRST_BATCH_S = 20.0
"""A stream is judged from its first batch on, or after this long without one.

Every trainer waits for its first batch, and a preview takes no other, so neither says anything about a bottleneck.
"""
_MIN_SPAN_S = 1.0
_MARK_EVERY_S = 0.4
_STUCK_S = 3.0
_TIGHT = 0.4  # A stream alone gets at most half of the memory.


@dataclass
class _Worker:
    pid: int
    window: Window = field(default_factory=Window)
    chunk: int | None = None
    chunk_seen_at: float = 0.0
    working_s: float = 0.0
    cpu_and_wait_s: tuple[float, float] | None = None


@dataclass
class _Reader:
    seen_at: float
    window: Window = field(default_factory=Window)


class Rates:
    def __init__(self, pool: WorkerPool, scheduler: Scheduler, streams: Streams, counters: Counters) -> None:
        self._pool, self._scheduler, self._streams, self._counters = pool, scheduler, streams, counters
        self.daemon = Window()
        self._workers: dict[int, _Worker] = {}
        self._readers: dict[Stream, _Reader] = {}
        self._looks: Counter[str] = Counter()
        self._marked_at = float("-inf")

    def tick(self, now: float) -> None:
        self._look()
        if self._pool.ready and now - self._marked_at >= _MARK_EVERY_S:
            self._marked_at = now
            self._mark_daemon(now)
            self._mark_workers(now)
            self._mark_readers(now)

    def worker(self, worker_id: int) -> Window:
        return self._workers[worker_id].window if worker_id in self._workers else Window()

    def trainer(self, stream: Stream) -> Trainer | None:
        """None until the stream can be judged."""
        reader = self._readers.get(stream)
        if reader is None or reader.window.span_s < _MIN_SPAN_S:
            return None
        return Trainer(reader.window.rate("rows_taken"), reader.window.share("waited_s"))

    def signs(self) -> LoadStats:
        daemon, looks = self.daemon, max(self.daemon.growth("looks"), 1)
        windows = [worker.window for worker in self._workers.values()] or [Window()]
        return LoadStats(
            trainers=[trainer for trainer in map(self.trainer, self._streams.by_state.values()) if trainer],
            # With every worker being replaced, none has time to spare.
            load=fmean(map(load_of, windows)) if self._scheduler.workers else 1.0,
            read_wait=fmean(window.share("read_wait_s") for window in windows),
            cpu_wait=fmean(window.share("cpu_wait_s") for window in windows),
            collector_load=daemon.share("collector_s"),
            short_of_memory=daemon.growth("short_of_memory") / looks,
            in_transit=daemon.growth("in_transit") / looks,
            is_stuck=any(self._marked_at - worker.chunk_seen_at >= _STUCK_S for worker in self._workers.values()),
            cache_hit_share=daemon.hit_share("cache_hits", "cache_misses"),
            under_way=daemon.share_under_way("activity"),
        )

    def _look(self) -> None:
        """Count the ticks at which a state holds that has no running total."""
        states, store = self._streams.by_state, self._scheduler.store
        sent = sum(sum(state.in_transit) for state in states)
        is_tight = store.available_bytes <= (1 - _TIGHT) * store.slots.capacity and self._scheduler.is_starved
        self._looks["looks"] += 1
        self._looks["at_work"] += sent > 0 or any(self._scheduler.workers.values())
        self._looks["in_transit"] += sent > 0
        # Memory that is full of rows on their way out is the network's doing.
        self._looks["short_of_memory"] += is_tight and 2 * sent <= sum(state.held_bytes for state in states)

    def _mark_daemon(self, now: float) -> None:
        counters = self._counters
        totals = {
            "samples_computed": self._scheduler.samples_computed,
            "samples_sent": counters.samples_sent,
            "bytes_sent": counters.bytes_sent,
            "activity": counters.samples_sent + self._looks["at_work"],
            "collector_s": time.thread_time(),
        }
        self.daemon.mark(now, {**counters.counters, **self._looks, **totals})

    def _mark_workers(self, now: float) -> None:
        known, self._workers = self._workers, {}
        for worker_id, child in self._pool.children.items():
            if worker_id != PRODUCER:
                worker = known.get(worker_id)
                if worker is None or worker.pid != child.process.pid:
                    worker = _Worker(child.process.pid)
                self._workers[worker_id] = worker
                self._mark_worker(worker_id, worker, now)

    def _mark_worker(self, worker_id: int, worker: _Worker, now: float) -> None:
        counters, held = self._counters, self._scheduler.workers.get(worker_id)
        chunk = held[0].number if held else None
        if chunk is None or chunk != worker.chunk:
            worker.chunk, worker.chunk_seen_at = chunk, now
        # A worker reports its time when it finishes a chunk, and one that is stuck must not look idle until then.
        working_s = counters.busy_s[worker_id] + counters.read_wait_s[worker_id] + now - worker.chunk_seen_at
        if not self._pool.children[worker_id].ready:
            return
        if working_s != worker.working_s or worker.cpu_and_wait_s is None:
            worker.working_s, worker.cpu_and_wait_s = working_s, system.cpu_and_wait_s(worker.pid)
        totals = {
            "samples": counters.samples[worker_id],
            "working_s": working_s,
            "read_wait_s": counters.read_wait_s[worker_id],
            "cpu_wait_s": worker.cpu_and_wait_s[1],
            "runnable_s": sum(worker.cpu_and_wait_s),
        }
        worker.window.mark(now, totals)

    def _mark_readers(self, now: float) -> None:
        streams = self._streams.by_state.values()
        self._readers = {stream: self._readers.get(stream) or _Reader(now) for stream in streams}
        for stream, reader in self._readers.items():
            # The first mark is never 0, for a client that reconnects brings the totals of its whole run.
            if stream.rows_taken or (stream.waited_s and now - reader.seen_at >= FIRST_BATCH_S):
                reader.window.mark(now, {"rows_taken": stream.rows_taken, "waited_s": stream.waited_s})


def load_of(worker: Window) -> float:
    """A worker does not time its wait for a core between two chunks, but the system does."""
    return max(worker.share("working_s"), worker.share("runnable_s"))
