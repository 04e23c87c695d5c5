"""What the daemon, its workers and its trainers have been doing in the last few seconds."""

import os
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
_RECORD_EVERY_S = 0.4
_STUCK_S = 3.0
_TIGHT_MEMORY_SHARE = 0.4  # A stream alone gets at most half of the memory.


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
        self._tick_counts: Counter[str] = Counter()
        self._recorded_at = float("-inf")

    def tick(self, now: float) -> None:
        self._sample_states()
        if self._pool.ready and now - self._recorded_at >= _RECORD_EVERY_S:
            self._recorded_at = now
            self._record_daemon(now)
            self._record_workers(now)
            self._record_readers(now)

    def worker(self, worker_id: int) -> Window:
        return self._workers[worker_id].window if worker_id in self._workers else Window()

    def trainer(self, stream: Stream) -> Trainer | None:
        """None until the stream can be judged."""
        reader = self._readers.get(stream)
        if reader is None or reader.window.span_s < _MIN_SPAN_S:
            return None
        return Trainer(reader.window.rate("rows_taken"), reader.window.share("waited_s"))

    def stats(self) -> LoadStats:
        daemon, ticks = self.daemon, max(self.daemon.growth("ticks"), 1)
        windows = [worker.window for worker in self._workers.values()] or [Window()]
        return LoadStats(
            trainers=[trainer for trainer in map(self.trainer, self._streams.by_state.values()) if trainer],
            # With every worker being replaced, none has time to spare.
            load=fmean(map(load_of, windows)) if self._scheduler.workers else 1.0,
            read_wait=fmean(window.share("read_wait_s") for window in windows),
            cpu_wait=fmean(window.share("cpu_wait_s") for window in windows),
            collector_load=daemon.share("collector_s"),
            collector_cpu_wait=daemon.share("collector_cpu_wait_s"),
            short_of_memory=daemon.growth("short_of_memory") / ticks,
            in_transit=daemon.growth("in_transit") / ticks,
            is_stuck=any(self._recorded_at - worker.chunk_seen_at >= _STUCK_S for worker in self._workers.values()),
            cache_hit_share=daemon.hit_share("cache_hits", "cache_misses"),
            active_share=daemon.active_share("activity"),
        )

    def _sample_states(self) -> None:
        """Count the ticks at which a state holds that has no running total."""
        states, store = self._streams.by_state, self._scheduler.store
        sent = sum(sum(state.in_transit) for state in states)
        is_tight = (
            store.available_bytes <= (1 - _TIGHT_MEMORY_SHARE) * store.slots.capacity and self._scheduler.is_starved
        )
        self._tick_counts["ticks"] += 1
        self._tick_counts["at_work"] += sent > 0 or any(self._scheduler.workers.values())
        self._tick_counts["in_transit"] += any(2 * sum(state.in_transit) > state.held_bytes for state in states)
        # Memory that is full of rows on their way out is blamed on the network.
        self._tick_counts["short_of_memory"] += is_tight and 2 * sent <= sum(state.held_bytes for state in states)

    def _record_daemon(self, now: float) -> None:
        counters = self._counters
        totals = {
            "samples_computed": self._scheduler.samples_computed,
            "samples_sent": counters.samples_sent,
            "bytes_sent": counters.bytes_sent,
            "activity": counters.samples_sent + self._tick_counts["at_work"],
            "collector_s": time.thread_time(),
            "collector_cpu_wait_s": system.cpu_and_wait_s(os.getpid())[1],
        }
        self.daemon.record(now, {**counters.counters, **self._tick_counts, **totals})

    def _record_workers(self, now: float) -> None:
        known, self._workers = self._workers, {}
        for worker_id, child in self._pool.children.items():
            if worker_id != PRODUCER:
                worker = known.get(worker_id)
                if worker is None or worker.pid != child.process.pid:
                    worker = _Worker(child.process.pid)
                self._workers[worker_id] = worker
                self._record_worker(worker_id, worker, now)

    def _record_worker(self, worker_id: int, worker: _Worker, now: float) -> None:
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
        worker.window.record(now, totals)

    def _record_readers(self, now: float) -> None:
        streams = self._streams.by_state.values()
        self._readers = {stream: self._readers.get(stream) or _Reader(now) for stream in streams}
        for stream, reader in self._readers.items():
            # The first snapshot is never 0, because a client that reconnects brings the totals of its whole run.
            if stream.rows_taken or (stream.waited_s and now - reader.seen_at >= FIRST_BATCH_S):
                reader.window.record(now, {"rows_taken": stream.rows_taken, "waited_s": stream.waited_s})


def load_of(worker: Window) -> float:
    """A worker does not time its wait for a core between two chunks, but the system does."""
    return max(worker.share("working_s"), worker.share("runnable_s"))
