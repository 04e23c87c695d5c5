"""The collector: the loop in which the three stages meet. It carries out what the scheduler decides.

1. The producer is asked for blocks of record indices (`_request_blocks`), which go to the block queue.
2. A worker is given a chunk of those indices and a slot of the arena (`_assign`), and writes the samples there.
3. Finished rows go to their trainer in order (`_send_rows`), straight from the arena; one on this host is sent
   only their places. The client's `Collator` puts them together as batches.

Every trainer depends on this loop, so it touches no pixel and no dataset's file, and does nothing that grows with a
dataset. An unforeseen error in it ends the stream or the child that it concerns, and never the daemon.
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
from queuesvc._daemon.annotation_loader import AnnotationLoader
from queuesvc._daemon.image_sizes import ImageSizes
from queuesvc._daemon.leases import Leases
from queuesvc._daemon.listener import Listener
from queuesvc._daemon.monitoring.counters import Counters
from queuesvc._daemon.monitoring.status import Status
from queuesvc._daemon.reloading.reloader import Reloader
from queuesvc._daemon.reloading.versions import Versions
from queuesvc._daemon.request_handler import RequestHandler
from queuesvc._daemon.sampler_tables import SamplerTables
from queuesvc._daemon.scheduler import restart
from queuesvc._daemon.scheduler.actions import Action, Assign, Cancel, Fail, Kill, Send
from queuesvc._daemon.scheduler.chunks import Chunk, Job
from queuesvc._daemon.scheduler.scheduler import Done, Scheduler, internal_error
from queuesvc._daemon.scheduler.stream_state import Reservation, StreamState
from queuesvc._daemon.streams import Streams
from queuesvc._daemon.worker_pool import PRODUCER, WorkerPool
from queuesvc._sample.shared import join_shared
from queuesvc._wire import children
from queuesvc._wire.messages import Failure, Progress, Rows, WireSamples

log = logging.getLogger("queuesvc")

_TICK_S = 0.25
_SOON_MS = 5
_REQUESTS_S = 0.02  # How long requests are answered before the children get a turn.
_KEEP_BYTES = 128 << 20


class Collector:
    def __init__(
        self,
        config: Config,
        catalog: Catalog,
        listener: Listener,
        read_config: Callable[[], Config],
        reload_signalled: Callable[[], bool],
    ) -> None:
        self._config, self._listener = config, listener
        self._scheduler = scheduler = Scheduler(config.memory, _KEEP_BYTES if config.cache else 0)
        self._counters, self._poller, tables = Counters(), zmq.Poller(), SamplerTables(ImageSizes(config))
        self._streams = streams = Streams(scheduler, catalog, config.limits, tables.fd)
        setup = _setup(config, tables.fd)
        self._arena = mmap.mmap(setup.arena_fd, config.memory)
        self._arena_touched = False
        self._leases = Leases(self._arena, setup.arena_fd, scheduler.frames_released)
        fds = [setup.arena_fd, setup.cache_fd, tables.fd]
        self._pool = pool = WorkerPool(config.workers, setup, [fd for fd in fds if fd is not None], self._poller)
        self._versions = Versions(catalog, pool, self._counters)
        self._reloader = reloader = Reloader(catalog, self._versions, read_config, reload_signalled)
        self._status = Status(config, listener.address, catalog, pool, scheduler, streams, self._counters, reloader)
        self._handler = RequestHandler(
            catalog,
            streams,
            scheduler,
            pool,
            tables,
            AnnotationLoader(config.limits),
            self._leases,
            config.limits,
            self._status.report,
            reloader.request,
        )
        self._sending: list[tuple[Chunk, list[zmq.MessageTracker]]] = []
        """The chunks whose slots ZeroMQ may still be reading."""
        self._next_tick, self._ticks = 0.0, 0
        self._just_served: set[bytes] = set()

    def run(self, announce: Callable[[], None]) -> None:
        """Serve until a signal, or until no child can start. `announce` is called once the children are ready."""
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
            for stream in self._streams.by_state.values():
                self._listener.send(stream.peer, Failure.of(error, stream.number))
            raise
        finally:
            self._pool.stop()

    def _turn(self) -> None:
        # A reaped child, finished tables and a released frame do not wake the poll, so look again soon for those.
        soon = self._pool.reaping or self._handler.is_waiting or (self._sending and self._scheduler.is_starved)
        for source, _ in self._poller.poll(_SOON_MS if soon else int(_TICK_S * 1000)):
            if source is self._listener.socket:
                self._logging_errors(self._read_requests)
            elif source is self._listener.gate:
                self._logging_errors(self._listener.answer_gate)
            else:
                self._read_child(source)
        for worker_id, name, ending in self._pool.exits():
            self._ending_streams_on_error(self._child_ended, worker_id, name, ending)
        if (now := time.monotonic()) >= self._next_tick:
            self._next_tick, self._ticks = now + _TICK_S * 0.9, self._ticks + 1
            self._logging_errors(self._status.tick, now)
            self._logging_errors(self._send_progress)
            self._logging_errors(self._advance_reload)
            self._ending_streams_on_error(self._supervise, now)
        self._ending_streams_on_error(self._advance)

    def _advance(self) -> None:
        for peer, reply in self._handler.late_replies():
            self._listener.send(peer, reply)
        while self._listener.gone:
            peer = self._listener.gone.pop()
            self._streams.close_peer(peer)
            self._leases.release_all(peer)
        self._release_sent_chunks()
        for action in self._scheduler.advance():
            self._carry_out(action)
        self._request_blocks()

    def _advance_reload(self) -> None:
        if self._reloader.has_finished:
            for peer, reply in [*self._reloader.finish(), *self._handler.answer_waiting_again()]:
                self._listener.send(peer, reply)
        self._reloader.start_if_wanted()

    # Events.

    def _read_requests(self) -> None:
        deadline = time.monotonic() + _REQUESTS_S
        for peer, request in self._listener.requests():
            if (reply := self._handler.answer(peer, request)) is not None:
                self._listener.send(peer, reply)
            if time.monotonic() > deadline:
                return

    def _read_child(self, fd: int) -> None:
        if (worker_id := self._pool.id_of(fd)) is None:
            return
        try:
            for _, message in self._pool.receive(fd):
                if worker_id == PRODUCER:
                    self._on_producer_message(message)
                else:
                    self._on_worker_message(worker_id, message)
        except Exception as error:
            self._end_child(worker_id, error)

    def _on_producer_message(self, message: Any) -> None:
        blocks = self._scheduler.blocks
        if isinstance(message, children.Block):
            blocks.block_produced(message.indices, message.busy_s)
        elif isinstance(message, children.Failed):
            self._fail_job(blocks.block_failed(), Error(f"the producer cannot order the records: {message.reason}"))

    def _on_worker_message(self, worker_id: int, message: Any) -> None:
        scheduler = self._scheduler
        match message:
            case children.Made():
                self._chunk_made(worker_id, message)
            case children.Ready():
                scheduler.worker_ready(worker_id, self._pool.is_spare(worker_id))
            case children.Checked():
                scheduler.chunk_checked(worker_id, message.unchanged)
            case children.Cancelled():
                scheduler.chunk_cancelled(worker_id)
            case children.Unreadable():
                what = self._name(scheduler.workers[worker_id][0], message.record)
                scheduler.chunk_unreadable(worker_id, f"cannot read {what}: {message.reason}")
            case children.Failed():
                scheduler.chunk_failed(worker_id, Error(f"a worker cannot run the recipe: {message.reason}"))

    def _chunk_made(self, worker_id: int, made: children.Made) -> None:
        chunk = self._scheduler.workers[worker_id][0]
        samples = join_shared(made.samples, made.shared, self._arena)
        self._logging_errors(self._counters.chunk_made, worker_id, self._dataset_of(chunk), made)
        done = Done(samples, made.rows, samples.nbytes, made.busy_s, made.stamp)
        self._scheduler.chunk_done(worker_id, done)

    def _child_ended(self, worker_id: int, name: str, ending: restart.Exit) -> None:
        reason = f"{name} {ending.how}"
        for chunk in self._scheduler.workers.get(worker_id, ()):
            if chunk.number == ending.chunk:
                reason += f" while on {self._name(chunk, ending.record)}"
        if worker_id != PRODUCER:
            self._scheduler.worker_lost(worker_id, ending, reason)
        elif job := self._scheduler.blocks.producer_lost(ending):
            self._fail_job(job, Unavailable(f"the producer crashed repeatedly on this stream: {reason}"))
        if ending.planned:
            log.info("%s", reason)
        else:
            log.warning("%s; its work is queued again", reason)

    def _supervise(self, now: float) -> None:
        scheduler, pool = self._scheduler, self._pool
        scheduler.time_passed(now)
        self._leases.expire(now)
        busy = {worker_id for worker_id, chunks in scheduler.workers.items() if chunks}
        if scheduler.blocks.at_producer:
            busy.add(PRODUCER)
        pool.set_spares(scheduler.workers.spares_wanted)
        pool.inspect(now, busy, self._config.sample_timeout_s)
        for pid in pool.reaped_late():
            scheduler.worker_reaped(pid)
        jobs = self._streams.forget_unused_jobs()
        pool.forget_all_but(jobs)
        self._logging_errors(self._versions.release_unused, now, jobs)
        if self._arena_touched and not self._streams.by_peer and not scheduler.store.used_bytes:
            self._arena_touched = False
            system.release_pages(self._arena)

    def _release_sent_chunks(self) -> None:
        sending, self._sending = self._sending, []
        for chunk, trackers in sending:
            if all(tracker.done for tracker in trackers):
                self._scheduler.frames_released(chunk)
            else:
                self._sending.append((chunk, trackers))

    # Actions.

    def _carry_out(self, action: Action) -> None:
        try:
            match action:
                case Assign(worker_id, chunk):
                    self._assign(worker_id, chunk)
                case Send(state, reservation):
                    self._send_rows(state, reservation)
                case Fail(state, error):
                    self._end_stream(state, error)
                case Cancel(worker_id, chunk):
                    self._pool.children[worker_id].cancel(chunk.number)
                # What a worker is compiling or building serves later streams too.
                case Kill(worker_id) if not self._pool.children[worker_id].is_preparing:
                    self._pool.kill(worker_id, restart.Exit("was replaced, to stop abandoned work", planned=True))
        except Exception as error:
            if isinstance(action, Send | Fail):
                self._end_stream(action.stream, internal_error(error))
            else:
                self._end_child(action.worker, error)

    def _request_blocks(self) -> None:
        producer = self._pool.children[PRODUCER]
        if producer.ready and producer.ending is None:
            for request in self._scheduler.blocks.next_requests():
                job = request.shard.job
                self._send_to_child(PRODUCER, job, children.DequeueMany(job.number, request.span))

    def _assign(self, worker_id: int, chunk: Chunk) -> None:
        job = chunk.shard.job
        known_bad = [children.KnownBad(record, reason) for record, reason in job.workload.known_bad.items()]
        task = children.Task(
            chunk.number, job.number, chunk.span, chunk.offset, chunk.size, known_bad, bool(chunk.failures), chunk.stamp
        )
        self._arena_touched = True
        self._send_to_child(worker_id, job, task)

    def _send_to_child(self, worker_id: int, job: Job, request: Any) -> None:
        known = self._pool.children[worker_id].jobs
        if job.number not in known:
            self._pool.send(worker_id, self._streams.definitions[job])
            known.add(job.number)
        self._pool.send(worker_id, request)

    def _send_rows(self, state: StreamState, reservation: Reservation) -> None:
        chunk = reservation.chunk
        trackers: list[zmq.MessageTracker] = []
        self._sending.append((chunk, trackers))  # So the slot is released even if nothing can be sent.
        if stream := self._streams.by_state.get(state):
            samples = chunk.result.cut(reservation.start - chunk.start, reservation.stop - chunk.start)
            rows = Rows(reservation.request.number, stream.number, WireSamples.of(samples), state.credit_due)
            if stream.shared_memory and (lent := self._leases.lend(stream.peer, rows, chunk, time.monotonic())):
                rows = lent
                self._scheduler.store.pin(chunk)
            trackers += self._listener.send(stream.peer, rows)
            self._counters.samples_sent += len(samples)
            self._counters.bytes_sent += samples.nbytes
            self._just_served.add(stream.peer)

    def _send_progress(self) -> None:
        """Tell waiting clients that the daemon is alive, and idle ones at times: a failed send shows who has gone."""
        peers = self._handler.waiting_peers() | self._reloader.waiting_peers()
        for peer, streams in self._streams.by_peer.items():
            is_owed = any(stream.state.requests for stream in streams.values())
            if self._ticks % 4 == 0 or (is_owed and peer not in self._just_served):
                peers.add(peer)
        for peer in peers:
            self._listener.send(peer, Progress())
        self._just_served.clear()

    # Errors.

    def _end_stream(self, state: StreamState, error: Error) -> None:
        if stream := self._streams.by_state.get(state):
            log.warning("stream %d has ended: %s", stream.serial, error, exc_info=error.__cause__)
            self._listener.send(stream.peer, Failure.of(error, stream.number))
            self._streams.close(stream)

    def _fail_job(self, job: Job, error: Error) -> None:
        self._scheduler.fail(self._scheduler.streams_of(job), error)

    def _end_child(self, worker_id: int, cause: Exception) -> None:
        """Its state is in doubt, so it is replaced. The streams that it works for end, or the error would recur."""
        log.error("an internal error ends %s", self._pool.children[worker_id].name, exc_info=cause)
        held = self._scheduler.blocks.at_producer if worker_id == PRODUCER else self._scheduler.workers.get(worker_id)
        if held:
            self._fail_job(held[0].shard.job, internal_error(cause))
        self._pool.kill(worker_id, restart.Exit("was replaced after an internal error"))

    def _logging_errors(self, call: Callable[..., None], *arguments: Any) -> None:
        """For work that no stream's rows depend on."""
        try:
            call(*arguments)
        except Exception:
            log.exception("an internal error; the daemon goes on")

    def _ending_streams_on_error(self, call: Callable[..., None], *arguments: Any) -> None:
        """For work that all streams share. Any of them may have lost its turn, and must not be left waiting."""
        try:
            call(*arguments)
        except Exception as error:
            log.exception("an internal error ends all streams; the daemon goes on")
            for state in list(self._streams.by_state):
                self._logging_errors(self._end_stream, state, internal_error(error))

    def _dataset_of(self, chunk: Chunk) -> Dataset:
        return self._streams.datasets[chunk.shard.job]

    def _name(self, chunk: Chunk, record: int) -> str:
        dataset = self._dataset_of(chunk)
        if record == restart.NO_RECORD:
            return f"dataset {dataset.name!r}"
        return f"{dataset.source.keys(np.array([record]))[0]!r} of dataset {dataset.name!r}"


def _setup(config: Config, tables_fd: int) -> children.Setup:
    """`Versions` fills in what a reload can change."""
    folder = config.cache_folder
    return children.Setup(
        parent=os.getpid(),
        path=[],
        datasets=[],
        limits=vars(config.limits),
        log_format=config.log_format,
        log_level=config.log_level,
        arena_fd=system.shared_file("arena", config.memory),
        tables_fd=tables_fd,
        cache_fd=system.shared_file("cache", config.cache) if config.cache else None,
        cache_bytes=config.cache,
        cache_fill_share=config.cache_fill_share,
        cache_folder=vars(folder) | {"path": str(folder.path)} if config.cache else None,
    )
