"""The collector: one loop that carries events to the scheduler, and the scheduler's actions to children and clients.

It never touches a pixel. Workers write rows into the arena, and ZeroMQ sends them from there.
"""

import logging
import mmap
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import zmq

from queuesvc._base import system
from queuesvc._base.errors import Error, Unavailable
from queuesvc._config.catalog import Catalog, Dataset
from queuesvc._config.config import Config
from queuesvc._daemon.listener import Listener
from queuesvc._daemon.monitoring.counters import Counters
from queuesvc._daemon.monitoring.status import Status
from queuesvc._daemon.request_handler import RequestHandler
from queuesvc._daemon.scheduler import restart
from queuesvc._daemon.scheduler.block_queue import BLOCK_ROWS
from queuesvc._daemon.scheduler.chunks import Chunk, Job
from queuesvc._daemon.scheduler.scheduler import Assign, Done, Scheduler, Send
from queuesvc._daemon.scheduler.stream_state import StreamState
from queuesvc._daemon.streams import Streams
from queuesvc._daemon.worker_pool import PRODUCER, WorkerPool
from queuesvc._order.sharding import Span
from queuesvc._sample.shared import join_shared
from queuesvc._wire import children
from queuesvc._wire.messages import Failure, Progress, Rows, WireSamples

log = logging.getLogger("queuesvc")

_TICK_S = 0.25
_SOON_MS = 5
_SPARE_BYTES = 128 << 20


class Collector:
    def __init__(self, config: Config, catalog: Catalog, listener: Listener) -> None:
        self._config, self._listener = config, listener
        self._datasets = list(catalog.datasets.values())
        self._scheduler = Scheduler(config.memory, _SPARE_BYTES if config.cache else 0)
        self._streams = Streams(self._scheduler, catalog, config.limits)
        self._counters = Counters()
        self._poller = zmq.Poller()
        setup = _setup(config, catalog)
        self._arena = mmap.mmap(setup.arena_fd, config.memory)
        self._arena_touched = False
        fds = [setup.arena_fd, setup.cache_fd, *(fd for dataset in self._datasets for fd in dataset.handle.fds)]
        self._pool = WorkerPool(config.workers, setup, [fd for fd in fds if fd is not None], self._poller)
        self._status = Status(
            config, listener.address, catalog, self._pool, self._scheduler, self._streams, self._counters
        )
        self._handler = RequestHandler(
            catalog, self._streams, self._scheduler, self._pool, config.limits, self._status.report
        )
        self._lent: list[tuple[Chunk, list[zmq.MessageTracker]]] = []
        self._next_tick, self._ticks = 0.0, 0
        self._just_served: set[bytes] = set()

    def run(self, announce: Callable[[], None]) -> None:
        """Serve until an exception, such as a signal's, ends it. `announce` is called once the children are ready."""
        try:
            self._pool.start()
            while not self._pool.ready:
                self._turn()
            for socket in filter(None, (self._listener.socket, self._listener.gate)):
                self._poller.register(socket, zmq.POLLIN)
            announce()
            while True:
                self._turn()
        except Error as error:
            self._fail(list(self._streams.by_state), error)
            raise
        finally:
            self._pool.stop()

    def _turn(self) -> None:
        # Neither a reaped child nor a released frame wakes the poll, so look again soon while one may matter.
        soon = self._pool.reaping or (self._lent and self._scheduler.is_starved)
        for source, _ in self._poller.poll(_SOON_MS if soon else int(_TICK_S * 1000)):
            if source is self._listener.socket:
                self._hear_clients()
            elif source is self._listener.gate:
                self._listener.answer_gate()
            else:
                for worker_id, message in self._pool.answers(source):
                    (self._hear_producer if worker_id == PRODUCER else self._hear_worker)(worker_id, message)
        if self._pool.reaping:
            self._reap()
        if (now := time.monotonic()) >= self._next_tick:
            self._tick(now)
        while self._listener.gone:
            self._streams.close_peer(self._listener.gone.pop())
        self._take_back_frames()
        for action in self._scheduler.advance():
            if isinstance(action, Assign):
                self._assign(action.worker, action.chunk)
            else:
                self._send(action)
        self._order_blocks()

    def _hear_clients(self) -> None:
        for peer, request in self._listener.requests():
            if (reply := self._handler.answer(peer, request)) is not None:
                self._listener.send(peer, reply)

    def _hear_producer(self, worker_id: int, message: Any) -> None:
        order = self._scheduler.blocks.awaited
        if isinstance(message, children.Block):
            self._scheduler.blocks.block_produced(message.indices)
        elif isinstance(message, children.Failed) and order is not None:
            self._fail_job(order.shard.job, message.reason)

    def _hear_worker(self, worker_id: int, message: Any) -> None:
        match message:
            case children.Made():
                self._made(worker_id, message)
            case children.Ready():
                self._scheduler.worker_ready(worker_id)
            case children.Checked():
                self._scheduler.chunk_checked(worker_id, message.unchanged)
            case children.Failed():
                self._fail(
                    self._scheduler.chunk_failed(worker_id), Error(f"a worker cannot run the recipe: {message.reason}")
                )

    def _made(self, worker_id: int, made: children.Made) -> None:
        chunk, samples = self._scheduler.workers[worker_id][0], join_shared(made.samples, made.shared, self._arena)
        self._counters.chunk_made(worker_id, self._dataset_of(chunk.shard.job).name, made)
        lasting = all(fault.kind != "storage" for fault in samples.faults)
        done = Done(samples, len(samples), samples.nbytes, made.busy_s, made.stamp, lasting, made.is_remote)
        self._scheduler.chunk_done(worker_id, done)

    def _reap(self) -> None:
        for worker_id, name, ending in self._pool.exits():
            held = self._scheduler.workers.get(worker_id)
            doing = ""
            if held and ending.record != restart.NO_RECORD:
                job = next((chunk for chunk in held if chunk.number == ending.chunk), held[0]).shard.job
                doing = f" while on {self._dataset_of(job).source.keys(np.array([ending.record]))[0]!r}"
            log.warning("%s %s%s; its work is queued again", name, ending.how, doing)
            hopeless = Unavailable(f"this stream keeps bringing children down: {name} {ending.how}")
            if worker_id != PRODUCER:
                self._fail(self._scheduler.worker_lost(worker_id, ending), hopeless)
            elif job_lost := self._scheduler.blocks.producer_lost(ending):
                self._fail(self._scheduler.readers(job_lost), hopeless)

    def _tick(self, now: float) -> None:
        self._next_tick, self._ticks = now + _TICK_S * 0.9, self._ticks + 1
        self._scheduler.time_passed(now)
        self._status.tick(now)
        owing = {worker_id for worker_id, chunks in self._scheduler.workers.items() if chunks}
        self._pool.inspect(
            now, owing | ({PRODUCER} if self._scheduler.blocks.awaited else set()), self._config.sample_timeout_s
        )
        self._pool.forget_all_but(self._streams.forget_unused_jobs())
        for peer, streams in self._streams.by_peer.items():
            # Idle clients are told too, though seldom: a failed send is how the daemon learns that one has gone.
            is_owed = any(stream.state.requests for stream in streams.values())
            if self._ticks % 4 == 0 or (is_owed and peer not in self._just_served):
                self._listener.send(peer, Progress())
        self._just_served.clear()
        if self._arena_touched and not self._streams.by_peer and not self._scheduler.store.used_bytes:
            self._arena_touched = False
            system.release_pages(self._arena)

    def _take_back_frames(self) -> None:
        lent, self._lent = self._lent, []
        for chunk, trackers in lent:
            if all(tracker.done for tracker in trackers):
                self._scheduler.frames_released(chunk)
            else:
                self._lent.append((chunk, trackers))

    def _assign(self, worker_id: int, chunk: Chunk) -> None:
        job, sharding = chunk.shard.job, chunk.shard.sharding
        known_bad = [children.KnownBad(record, *verdict) for record, verdict in job.workload.known_bad.items()]
        rows = chunk.first, sharding.stride, sharding.group, chunk.indices, chunk.controls
        task = children.Task(
            chunk.number, job.number, *rows, chunk.offset, chunk.size, known_bad, bool(chunk.failures), chunk.stamp
        )
        self._arena_touched = True
        self._tell(worker_id, job, task)

    def _order_blocks(self) -> None:
        producer = self._pool.children[PRODUCER]
        for order in self._scheduler.blocks.orders() if producer.ready and producer.ending is None else ():
            job, sharding = order.shard.job, order.shard.sharding
            request = children.DequeueMany(job.number, Span(order.first, BLOCK_ROWS, sharding))
            self._tell(PRODUCER, job, request)

    def _tell(self, worker_id: int, job: Job, request: Any) -> None:
        known = self._pool.children[worker_id].jobs
        if job.number not in known:
            known.add(job.number)
            self._pool.send(worker_id, self._streams.definitions[job])
        self._pool.send(worker_id, request)

    def _send(self, action: Send) -> None:
        stream, reservation = self._streams.by_state[action.stream], action.reservation
        samples = reservation.chunk.result.cut(
            reservation.start - reservation.chunk.start, reservation.stop - reservation.chunk.start
        )
        self._counters.samples_sent += len(samples)
        self._counters.bytes_sent += samples.nbytes
        self._just_served.add(stream.peer)
        rows = Rows(reservation.request.number, stream.number, WireSamples.of(samples), action.stream.credit_due)
        self._lent.append((reservation.chunk, self._listener.send(stream.peer, rows)))

    def _dataset_of(self, job: Job) -> Dataset:
        return self._datasets[self._streams.definitions[job].dataset]

    def _fail_job(self, job: Job, reason: str) -> None:
        self._scheduler.blocks.block_produced(None)
        self._fail(self._scheduler.readers(job), Error(f"the producer cannot order the records: {reason}"))

    def _fail(self, states: list[StreamState], error: Error) -> None:
        for state in states:
            if stream := self._streams.by_state.get(state):
                self._listener.send(stream.peer, Failure.of(error, stream.number))
                self._streams.close(stream)


def _setup(config: Config, catalog: Catalog) -> children.Setup:
    folder = config.cache_folder
    runs_user_code = config.recipes or any(
        dataset.source.runs_user_code or catalog.recipes[name].has_python for name, dataset in catalog.datasets.items()
    )
    return children.Setup(
        parent=os.getpid(),
        path=[str(config.base)] if runs_user_code else [],
        datasets=[dataset.handle.plain for dataset in catalog.datasets.values()],
        limits=vars(config.limits),
        log_format=config.log_format,
        log_level=config.log_level,
        recipes=[recipe.steps for recipe in catalog.recipes.values()],
        arena_fd=system.shared_file("arena", config.memory),
        cache_fd=system.shared_file("cache", config.cache) if config.cache else None,
        cache_bytes=config.cache,
        cache_fill_share=config.cache_fill_share,
        cache_folder=vars(folder) | {"path": str(folder.path)} if config.cache else None,
    )
