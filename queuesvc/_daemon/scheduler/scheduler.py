"""The collector's decisions: which rows are made next, by which worker, in which slot, and when they are sent.

A stream's request is covered, in order, by *reservations* on chunks. A chunk takes its record indices from the block
queue, goes to a worker, and is sent once the worker has filled its slot. Events come in through methods, and `advance`
returns the actions that follow. These always hold:

- A stream's rows are sent once each, in the order in which it asked for them.
- A stream gets slots in that same order, so its later rows can never starve its next one.
- A stream holds no more than is left for everybody else, but is always allowed one chunk.
- A slot is not used again while a worker may write to it or the socket may read from it.
- Storage that fails or hangs never makes a record bad, and no worker sits out the pause before a retry.
"""

import dataclasses
import heapq
import itertools
from collections import deque
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from queuesvc._base.errors import Error, Unavailable
from queuesvc._daemon.scheduler import restart
from queuesvc._daemon.scheduler.actions import Action, Assign, Fail, Send
from queuesvc._daemon.scheduler.block_queue import BlockQueue
from queuesvc._daemon.scheduler.chunks import Chunk, ChunkStore, Job, RankShard
from queuesvc._daemon.scheduler.reservations import Reservations
from queuesvc._daemon.scheduler.sizing import CHUNK_S, chunk_rows, credit_is_due, has_credit, slot_size
from queuesvc._daemon.scheduler.stream_state import Request, StreamState
from queuesvc._daemon.scheduler.workers import Workers
from queuesvc._order.sharding import Sharding, Span

_HALF_LIFE_S = 2.0  # Of a stream's recent worker time.
_BLOCKS_PER_STREAM = 4
_UNREAPED_PER_WORKER = 2


class Done(NamedTuple):
    """A worker's report on a chunk. It makes fewer rows than asked when the slot fills or storage fails."""

    result: object
    rows: int
    nbytes: int
    busy_s: float
    stamp: bytes | None = None


class _Outcome(Enum):
    """Of trying to start a stream's next chunk."""

    ASSIGNED = auto()
    NOT_READY = auto()
    """The stream has no credit or no indices. Others may go first."""
    NO_ROOM = auto()
    """It waits for a worker or for memory, and others must wait behind it, or it would never get its turn."""


def internal_error(cause: Exception) -> Error:
    error = Error(f"an internal error ended this stream; the daemon's log has the traceback: {cause!r}")
    error.__cause__ = cause
    return error


class Scheduler:
    def __init__(self, memory_bytes: int, keep_bytes: int = 0) -> None:
        self.store = ChunkStore(memory_bytes)
        self.blocks = BlockQueue(capacity=64)
        self.workers = Workers()
        self.samples_computed = 0
        self._streams: dict[Job, list[StreamState]] = {}
        self._reservations = Reservations(self.store, self._streams, min(keep_bytes, memory_bytes // 4))
        self._active: dict[StreamState, None] = {}
        """The streams with unfinished requests, as an ordered set."""
        self._failed: dict[StreamState, Error] = {}
        self._requeued: deque[Chunk] = deque()
        self._unreaped: dict[int, Chunk] = {}
        """By pid: the chunk of each killed worker whose I/O has yet to return."""
        self._actions: list[Action] = []
        self._clock = itertools.count(1)
        self._now = 0.0

    # Events from clients.

    def stream_opened(self, job: Job, sharding: Sharding, start: int) -> StreamState:
        stream = StreamState(job, sharding, start, next(self._clock))
        self._streams.setdefault(job, []).append(stream)
        self.blocks.capacity += _BLOCKS_PER_STREAM
        return stream

    def stream_closed(self, stream: StreamState) -> None:
        self._streams[stream.job].remove(stream)
        if not self._streams[stream.job]:
            del self._streams[stream.job]
        self.blocks.capacity -= _BLOCKS_PER_STREAM
        self._failed.pop(stream, None)
        self._drop_requests(stream)

    def rows_requested(self, stream: StreamState, number: int, span: Span) -> None:
        if stream in self._failed:
            return
        shard = RankShard(stream.job, stream.sharding, span.phase, 0 if span.indices is None else next(self._clock))
        if span.first < stream.cursor:
            stream.since = next(self._clock)
        if not stream.requests:
            stream.cursor = span.first
        stream.requests.append(Request(number, shard, span))
        self._active[stream] = None

    def rows_cancelled(self, stream: StreamState, numbers: set[int]) -> None:
        self._reservations.rewind(stream)
        stream.requests = deque(request for request in stream.requests if request.number not in numbers)
        if not stream.requests:
            self._active.pop(stream, None)

    def rows_acknowledged(self, stream: StreamState, messages: int) -> None:
        for _ in range(min(messages, len(stream.unacknowledged))):
            stream.held_bytes -= stream.unacknowledged.popleft()

    def frames_released(self, chunk: Chunk) -> None:
        self._reservations.unpin(chunk)

    # Events from workers. Each answers its chunks in the order in which it got them.

    def worker_ready(self, worker: int, is_spare: bool = False) -> None:
        self.workers.add(worker, is_spare)

    def chunk_done(self, worker: int, done: Done) -> None:
        # The chunk stays with the worker until the report has been taken in, so that an error loses no slot.
        chunk = self.workers[worker][0]
        is_cut_short = done.rows < chunk.span.count
        chunk.workload.learn(done.rows, done.nbytes, done.busy_s)
        self.store.fill(chunk, done.rows, done.nbytes)
        self.workers[worker].popleft()
        chunk.result, chunk.stamp, chunk.busy = done.result, done.stamp, False
        self.samples_computed += done.rows
        if is_cut_short:
            for stream in self._reservations.waiting_for(chunk):
                self._reservations.trim(stream, chunk)
        self._release_or_recheck(chunk)

    def chunk_checked(self, worker: int, unchanged: bool) -> None:
        chunk = self.workers[worker].popleft()
        chunk.busy = False
        if not unchanged:
            self._reservations.withdraw(chunk)
        self._release_or_recheck(chunk)

    def chunk_cancelled(self, worker: int) -> None:
        self._reservations.discard(self.workers[worker].popleft())

    def chunk_failed(self, worker: int, error: Error) -> None:
        """The worker could not even begin."""
        chunk = self.workers[worker].popleft()
        self.fail(self._reservations.waiting_for(chunk), error)
        self._reservations.discard(chunk)

    def chunk_unreadable(self, worker: int, reason: str) -> None:
        """Storage failed on the chunk's first record."""
        self._storage_failed(self.workers[worker].popleft(), reason)

    def worker_lost(self, worker: int, ending: restart.Exit, reason: str = "") -> None:
        """The worker can run no more code. `reason` is what streams are told if they must be given up on."""
        for chunk in reversed(self.workers.remove(worker)):
            was_on_it = chunk.number == ending.chunk
            if was_on_it and ending.unreaped_pid is not None:
                self.store.pin(chunk)  # The kernel may yet finish a read into the slot.
                self._unreaped[ending.unreaped_pid] = chunk
            if was_on_it and (ending.waited_for_storage or ending.unreaped_pid is not None):
                self._storage_failed(chunk, f"storage does not answer: {reason}")
            elif chunk.result is not None:
                self._reservations.discard(chunk)
            elif not was_on_it or not restart.count_failure(chunk.failures, ending):
                self._requeued.appendleft(chunk)
            elif ending.record != restart.NO_RECORD:
                chunk.workload.known_bad[ending.record] = restart.why_bad(ending)
                self._requeued.appendleft(chunk)
            else:
                self.fail(
                    self._reservations.waiting_for(chunk),
                    Unavailable(f"workers crashed repeatedly on this stream: {reason}"),
                )
                self._reservations.discard(chunk)

    def worker_reaped(self, pid: int) -> None:
        """A worker that was lost with an `unreaped_pid` has gone at last."""
        if chunk := self._unreaped.pop(pid, None):
            self._reservations.unpin(chunk)

    # Other events, and questions.

    def time_passed(self, now: float) -> None:
        decay = 0.5 ** (max(now - self._now, 0.0) / _HALF_LIFE_S)
        self._now = now
        for stream in itertools.chain(*self._streams.values()):
            stream.recent_worker_s *= decay
        self.store.time_passed(now)
        self.blocks.discard_all_but(set(self._streams))
        waiting = {stream.job.workload for stream in self._active if stream.unplanned()}
        self._actions += self.workers.time_passed(now, waiting | {chunk.workload for chunk in self._requeued})
        for chunks in self.workers.values():
            if chunks and chunks[0].cancelled_at is not None:
                self.store.withdraw(chunks[0])

    def fail(self, streams: Iterable[StreamState], error: Error) -> None:
        """Stop all work for these streams. The next `advance` returns a `Fail` for each."""
        for stream in list(streams):
            self._failed.setdefault(stream, error)
            self._drop_requests(stream)

    def streams_of(self, job: Job) -> list[StreamState]:
        return list(self._streams.get(job, ()))

    @property
    def is_starved(self) -> bool:
        """Whether a worker is idle although rows are wanted."""
        return not all(self.workers.values()) and any(stream.unplanned() for stream in self._active)

    def jobs_in_use(self) -> set[Job]:
        busy = {chunk.shard.job for chunk in itertools.chain(self._requeued, *self.workers.values())}
        return set(self._streams) | self.store.jobs() | self.blocks.jobs() | busy

    # Decisions. An unforeseen error in those for one stream ends that stream alone.

    def advance(self) -> list[Action]:
        for stream in list(self._active):
            try:
                self._reserve_existing(stream)
            except Exception as error:
                self.fail([stream], internal_error(error))
        self._assign_to(self.workers.regular(), list(self._requeued), list(self._active))
        if self.workers.spares:
            barred = self.workers.barred_from_spares()
            requeued = [chunk for chunk in self._requeued if chunk.workload not in barred]
            streams = [stream for stream in self._active if stream.job.workload not in barred]
            self._assign_to(list(self.workers.spares), requeued, streams)
        for stream in list(self._active):
            try:
                self._send_finished(stream)
            except Exception as error:
                self.fail([stream], internal_error(error))
        actions = self._actions + [Fail(stream, error) for stream, error in self._failed.items()]
        self._actions, self._failed = [], {}
        return actions

    def _reserve_existing(self, stream: StreamState) -> None:
        """Reserve the stream's next rows in chunks that exist already, such as another stream's."""
        while (request := stream.unplanned()) and stream.may_reserve(self._now):
            chunk = self.store.at_or_after(request.shard, request.planned)
            if chunk is None or chunk.start > request.planned:
                return
            if not has_credit(stream, chunk.size, self.store, len(self.workers)):
                return
            self._reservations.reserve(stream, request, chunk)
            if chunk.read_at < stream.since and not chunk.busy:
                self.store.pin(chunk)
                self._release_or_recheck(chunk)

    def _assign_to(self, workers: list[int], requeued: list[Chunk], streams: list[StreamState]) -> None:
        """Give out requeued chunks, and then new ones, always for the stream with the least recent worker time."""
        for chunk in requeued:
            if not chunk.is_wanted:
                self._requeued.remove(chunk)
                chunk.busy = False
                self._reservations.unpin(chunk)
            elif (worker := self.workers.choose(workers, chunk.shard.job)) is not None:
                self._requeued.remove(chunk)
                self._assign(worker, chunk)
            else:
                return
        if not self.workers.have_room(workers):
            return
        turns = sorted((stream.recent_worker_s, number) for number, stream in enumerate(streams))
        while turns:
            _, number = heapq.heappop(turns)
            stream = streams[number]
            try:
                outcome = self._assign_new_chunk(stream, workers)
            except Exception as error:
                self.fail([stream], internal_error(error))
                continue
            if outcome is _Outcome.NO_ROOM:
                return
            if outcome is _Outcome.ASSIGNED:
                heapq.heappush(turns, (stream.recent_worker_s, number))

    def _assign_new_chunk(self, stream: StreamState, workers: list[int]) -> _Outcome:
        self._reserve_existing(stream)
        request = stream.unplanned()
        if request is None or not stream.may_reserve(self._now) or self._is_refused(stream):
            return _Outcome.NOT_READY
        if (span := self._next_span(stream, request)) is None:
            return _Outcome.NOT_READY
        if (worker := self.workers.choose(workers, stream.job)) is None:
            return _Outcome.NO_ROOM
        if (chunk := self._new_chunk(request.shard, span)) is None:
            # Memory is short. Those behind may pass only when no worker is about to free some.
            return _Outcome.NO_ROOM if any(self.workers[other] for other in workers) else _Outcome.NOT_READY
        self._reservations.reserve(stream, request, chunk)
        self._assign(worker, chunk)
        stream.recent_worker_s += chunk.span.count * (chunk.workload.row_s or CHUNK_S)
        return _Outcome.ASSIGNED

    def _is_refused(self, stream: StreamState) -> bool:
        """Unreaped workers keep their memory, so a workload may leave only so many behind."""
        stuck = sum(chunk.workload is stream.job.workload for chunk in self._unreaped.values())
        if stuck < _UNREAPED_PER_WORKER * self.workers.peak:
            return False
        if not stream.pause_for_storage(self._now):
            self.fail([stream], Unavailable(f"storage does not answer: {stuck} killed workers still wait for it"))
        return True

    def _next_span(self, stream: StreamState, request: Request) -> Span | None:
        """The rows of the request's next chunk, with their record indices. None if it must wait."""
        store, workers = self.store, len(self.workers)
        rows = chunk_rows(stream, request, store, workers)
        if not rows or not has_credit(stream, slot_size(stream.job.workload, rows, store), store, workers):
            return None
        if request.span.indices is not None:
            return request.next_rows(rows)
        indices = self.blocks.dequeue_many(request.shard, request.planned, rows)
        return None if indices is None else dataclasses.replace(request.next_rows(len(indices)), indices=indices)

    def _new_chunk(self, shard: RankShard, span: Span) -> Chunk | None:
        """A chunk of `span`, or of as much of it as there is memory for."""
        while True:
            size = slot_size(shard.job.workload, span.count, self.store)
            if (offset := self.store.allocate(size)) is not None:
                break
            if span.count == 1:
                return None
            span = span[: span.count // 2]
        chunk = Chunk(next(self._clock), shard, span, offset, size, busy=True)
        self.store.add(chunk)
        self.store.pin(chunk)
        return chunk

    def _assign(self, worker: int, chunk: Chunk) -> None:
        chunk.read_at, chunk.started_at = next(self._clock), None
        self.workers[worker].append(chunk)
        self._actions.append(Assign(worker, chunk))

    def _send_finished(self, stream: StreamState) -> None:
        while stream.reservations:
            reservation = stream.reservations[0]
            request, chunk = reservation.request, reservation.chunk
            if chunk.result is None or chunk.busy:
                return
            self._actions.append(Send(stream, stream.reservations.popleft()))
            stream.unacknowledged.append(reservation.cost)
            stream.rows_sent += reservation.stop - reservation.start
            stream.cursor = stream.sharding.position(request.shard.phase, reservation.stop)
            stream.credit_due = credit_is_due(stream, self.store, len(self.workers))
            stream.failing_since = None
            request.sent = reservation.stop
            if request.sent == request.stop:
                stream.requests.popleft()
        if not stream.requests:
            del self._active[stream]

    # Steps that several events share.

    def _drop_requests(self, stream: StreamState) -> None:
        self.rows_cancelled(stream, {request.number for request in stream.requests})

    def _storage_failed(self, chunk: Chunk, reason: str) -> None:
        """Its streams try again after a pause, or end."""
        for stream in self._reservations.waiting_for(chunk):
            self._reservations.rewind(stream, keep=stream.place_of(chunk) or 0)
            if not stream.pause_for_storage(self._now):
                self.fail([stream], Unavailable(reason))
        self._reservations.discard(chunk)

    def _release_or_recheck(self, chunk: Chunk) -> None:
        """Drop a worker's pin, unless a stream that opened after the files were read needs them checked first."""
        if any(chunk.read_at < stream.since for stream in self._reservations.waiting_for(chunk)):
            if chunk.stamp is not None:
                chunk.busy = True
                self._requeued.append(chunk)
                return
            self._reservations.withdraw(chunk, opened_after=chunk.read_at)
        self._reservations.unpin(chunk)
