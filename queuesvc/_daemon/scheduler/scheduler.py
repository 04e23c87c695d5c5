"""The collector's decisions: which rows are made next, by which worker, in which slot, and when they are sent.

Events come in through methods, and `advance` returns the actions that follow. These always hold:

- A stream's rows are sent once each, in the order in which it asked for them.
- A stream gets slots in that same order, so its later rows can never starve its next one.
- A stream holds no more than is left for everybody else, but is always allowed one chunk.
- A slot is not used again while a worker may write to it or the socket may read from it.
"""

import itertools
from collections import deque
from typing import NamedTuple

from queuesvc._base.types import Array
from queuesvc._daemon.scheduler import restart
from queuesvc._daemon.scheduler.block_queue import BlockQueue
from queuesvc._daemon.scheduler.chunks import Chunk, ChunkStore, Job, RankShard
from queuesvc._daemon.scheduler.sizing import CHUNK_S, chunk_rows, credit_is_due, has_credit, slot_size, worker_depth
from queuesvc._daemon.scheduler.stream_state import Request, Reservation, StreamState
from queuesvc._order.sharding import Sharding

_FORGETTING_S = 2.0


class Assign(NamedTuple):
    """Have a worker make a chunk. If it has a result already, the worker only checks its stamp."""

    worker: int
    chunk: Chunk


class Send(NamedTuple):
    """Send rows to a stream's client, and call `frames_released` when the socket has let go of them."""

    stream: StreamState
    reservation: Reservation


class Done(NamedTuple):
    """A worker's report on a chunk. It makes fewer rows than asked when the slot fills."""

    result: object
    rows: int
    nbytes: int
    busy_s: float
    stamp: bytes | None = None
    shareable: bool = True
    is_remote: bool = False


def _has_room(chunks: deque[Chunk]) -> bool:
    return not chunks or len(chunks) < worker_depth(chunks[0].shard.job.workload)


class Scheduler:
    def __init__(self, memory_bytes: int, spare_bytes: int = 0) -> None:
        """`spare_bytes` of finished rows are kept for streams that have not opened yet."""
        self.store = ChunkStore(memory_bytes)
        self.blocks = BlockQueue(capacity=64)
        self.workers: dict[int, deque[Chunk]] = {}
        self.samples_computed = 0
        self._spare_bytes = min(spare_bytes, memory_bytes // 4)
        self._readers: dict[Job, list[StreamState]] = {}
        self._active: dict[StreamState, None] = {}
        self._again: deque[Chunk] = deque()
        self._clock = itertools.count(1)
        self._now = 0.0

    # What clients do.

    def stream_opened(self, job: Job, sharding: Sharding, start: int) -> StreamState:
        stream = StreamState(job, sharding, start, next(self._clock))
        self._readers.setdefault(job, []).append(stream)
        self.blocks.capacity += 4
        return stream

    def stream_closed(self, stream: StreamState) -> None:
        self._readers[stream.job].remove(stream)
        if not self._readers[stream.job]:
            del self._readers[stream.job]
        self.blocks.capacity -= 4
        self.rows_cancelled(stream, {request.number for request in stream.requests})

    def rows_requested(
        self,
        stream: StreamState,
        number: int,
        first: int,
        count: int,
        indices: Array | None = None,
        controls: Array | None = None,
    ) -> None:
        phase, start = stream.sharding.locate(first)
        shard = RankShard(stream.job, stream.sharding, phase, 0 if indices is None else next(self._clock))
        if first < stream.cursor:
            stream.since = next(self._clock)
        if not stream.requests:
            stream.cursor = first
        stream.requests.append(Request(number, shard, start, start, start + count, indices, controls))
        self._active[stream] = None

    def rows_cancelled(self, stream: StreamState, numbers: set[int]) -> None:
        self._rewind(stream)
        stream.requests = deque(request for request in stream.requests if request.number not in numbers)
        if not stream.requests:
            self._active.pop(stream, None)

    def rows_acknowledged(self, stream: StreamState, messages: int) -> None:
        for _ in range(min(messages, len(stream.unacknowledged))):
            stream.held_bytes -= stream.unacknowledged.popleft()

    def frames_released(self, chunk: Chunk) -> None:
        self._unpin(chunk)

    # What workers do. Each answers its chunks in the order in which it got them.

    def worker_ready(self, worker: int) -> None:
        self.workers[worker] = deque()

    def chunk_done(self, worker: int, done: Done) -> None:
        chunk = self.workers[worker].popleft()
        cut_short = chunk.start + done.rows < chunk.stop
        chunk.result, chunk.stamp, chunk.busy = done.result, done.stamp, False
        self.store.fill(chunk, done.rows, done.nbytes)
        chunk.shard.job.workload.learn(done.rows, done.nbytes, done.busy_s)
        chunk.shard.job.workload.is_remote = done.is_remote
        self.samples_computed += done.rows
        if cut_short:
            for stream in self._waiting_for(chunk):
                self._trim(stream, chunk)
        if not done.shareable:
            self.store.withdraw(chunk)
        self._settle(chunk)

    def chunk_checked(self, worker: int, unchanged: bool) -> None:
        chunk = self.workers[worker].popleft()
        chunk.busy = False
        if not unchanged:
            self._abandon(chunk)
        self._settle(chunk)

    def chunk_failed(self, worker: int) -> list[StreamState]:
        """The worker could not even begin. Returns the streams that must be failed and closed."""
        return self._give_up(self.workers[worker].popleft())

    def worker_lost(self, worker: int, ending: restart.Exit) -> list[StreamState]:
        """Call it only once the process has been reaped. Returns the streams that must be failed and closed."""
        failed: list[StreamState] = []
        for chunk in reversed(self.workers.pop(worker, deque())):
            if chunk.result is not None:
                chunk.busy = False
                self._abandon(chunk)
                self._unpin(chunk)
            elif chunk.number != ending.chunk or ending.stopped or restart.blame(chunk, ending):
                self._again.appendleft(chunk)
            else:
                failed += self._give_up(chunk)
        return failed

    # What follows.

    def readers(self, job: Job) -> list[StreamState]:
        return list(self._readers.get(job, ()))

    @property
    def is_starved(self) -> bool:
        """Whether a worker is idle although rows are wanted."""
        return not all(self.workers.values()) and any(stream.unplanned() for stream in self._active)

    def jobs_in_use(self) -> set[Job]:
        in_hand = itertools.chain(self._again, *self.workers.values())
        shards = [*self.blocks.shards(), *(chunk.shard for chunk in in_hand)]
        return set(self._readers) | self.store.jobs() | {shard.job for shard in shards}

    def time_passed(self, now: float) -> None:
        fading = 0.5 ** (max(now - self._now, 0.0) / _FORGETTING_S)
        self._now = now
        for stream in itertools.chain(*self._readers.values()):
            stream.recent_worker_s *= fading
        self.store.expire(now)
        self.blocks.discard_all_but({job.number for job in self._readers})

    def advance(self) -> list[Assign | Send]:
        actions: list[Assign | Send] = []
        for stream in self._active:
            self._share(stream)
        self._assign_again(actions)
        if not self._again and any(map(_has_room, self.workers.values())):
            self._assign_new(actions)
        for stream in list(self._active):
            self._send(stream, actions)
        return actions

    def _send(self, stream: StreamState, actions: list[Assign | Send]) -> None:
        while stream.reservations:
            reservation = stream.reservations[0]
            if reservation.chunk.result is None or reservation.chunk.busy:
                return
            stream.reservations.popleft()
            stream.unacknowledged.append(reservation.cost)
            stream.rows_sent += reservation.stop - reservation.start
            stream.cursor = stream.sharding.position(reservation.request.shard.phase, reservation.stop)
            reservation.request.sent = reservation.stop
            stream.credit_due = credit_is_due(stream, self.store, len(self.workers))
            actions.append(Send(stream, reservation))
            if reservation.stop == reservation.request.stop:
                stream.requests.popleft()
        if not stream.requests:
            del self._active[stream]

    def _share(self, stream: StreamState) -> None:
        """Reservation the stream's next rows from chunks that exist already."""
        while request := stream.unplanned():
            chunk = self.store.at_or_after(request.shard, request.planned)
            if chunk is None or chunk.start > request.planned:
                return
            if not has_credit(stream, chunk.size, self.store, len(self.workers)):
                return
            self._reserve(stream, request, chunk)
            if chunk.read_at < stream.since and not chunk.busy:
                self.store.pin(chunk)
                self._settle(chunk)

    def _settle(self, chunk: Chunk) -> None:
        """Drop a worker's pin, unless a stream that opened after the files were read needs them checked first."""
        if any(chunk.read_at < stream.since for stream in self._waiting_for(chunk)):
            if chunk.stamp is not None:
                chunk.busy = True
                self._again.append(chunk)
                return
            self._abandon(chunk, older_than=chunk.read_at)
        self._unpin(chunk)

    def _assign_again(self, actions: list[Assign | Send]) -> None:
        while self._again:
            chunk = self._again[0]
            if chunk.pins == 1:
                self._again.popleft().busy = False
                self._unpin(chunk)
            elif (worker := self._free_worker(chunk.shard.job)) is not None:
                self._assign(worker, self._again.popleft(), actions)
            else:
                return

    def _assign_new(self, actions: list[Assign | Send]) -> None:
        waiting = list(self._active)
        while waiting:
            stream = min(waiting, key=lambda other: other.recent_worker_s)
            self._share(stream)
            request = stream.unplanned()
            indices, controls = (None, None) if request is None else self._next_records(stream, request)
            if request is None or indices is None:
                waiting.remove(stream)
                continue
            worker = self._free_worker(stream.job)
            if worker is None:
                return
            chunk = self._new_chunk(request, indices, controls)
            if chunk is None:
                # Memory is short. Those behind may pass only when no worker is about to free some.
                if any(self.workers.values()):
                    return
                waiting.remove(stream)
                continue
            self._reserve(stream, request, chunk)
            stream.recent_worker_s += len(chunk.indices) * (stream.job.workload.row_s or CHUNK_S)
            self._assign(worker, chunk, actions)

    def _next_records(self, stream: StreamState, request: Request) -> tuple[Array | None, Array | None]:
        """The indices and controls of the request's next chunk. No indices means that it must wait."""
        store, workers = self.store, len(self.workers)
        rows = chunk_rows(stream, request, store, workers)
        if not rows or not has_credit(stream, slot_size(stream.job.workload, rows, store), store, workers):
            return None, None
        if request.indices is not None:
            return request.chosen(rows)
        return self.blocks.dequeue_many(request.shard, request.planned, rows), None

    def _free_worker(self, job: Job) -> int | None:
        """An idle worker, or the least busy with room on the same job: another job's record may hang it."""
        found, least = None, worker_depth(job.workload)
        for worker, chunks in self.workers.items():
            if not chunks:
                return worker
            if len(chunks) < least and chunks[0].shard.job is job:
                found, least = worker, len(chunks)
        return found

    def _new_chunk(self, request: Request, indices: Array, controls: Array | None) -> Chunk | None:
        rows = len(indices)
        while (offset := self.store.allocate(size := slot_size(request.shard.job.workload, rows, self.store))) is None:
            if rows == 1:
                return None
            rows //= 2
        start = request.planned
        chunk = Chunk(next(self._clock), request.shard, start, start + rows, offset, size, indices[:rows], busy=True)
        chunk.controls = None if controls is None else controls[:rows]
        self.store.add(chunk)
        self.store.pin(chunk)
        return chunk

    def _assign(self, worker: int, chunk: Chunk, actions: list[Assign | Send]) -> None:
        chunk.read_at = next(self._clock)
        self.workers[worker].append(chunk)
        actions.append(Assign(worker, chunk))

    def _reserve(self, stream: StreamState, request: Request, chunk: Chunk) -> None:
        reservation = Reservation(
            request, chunk, request.planned, min(request.stop, chunk.stop), chunk.size + chunk.spilled
        )
        self.store.pin(chunk)
        stream.reservations.append(reservation)
        stream.held_bytes += reservation.cost
        request.planned = reservation.stop

    def _waiting_for(self, chunk: Chunk) -> list[StreamState]:
        readers = self._readers.get(chunk.shard.job, ())
        return [stream for stream in readers if any(reservation.chunk is chunk for reservation in stream.reservations)]

    def _rewind(self, stream: StreamState, keep: int = 0) -> None:
        """Undo all but the stream's first `keep` reservations. Those rows are then planned afresh."""
        while len(stream.reservations) > keep:
            reservation = stream.reservations.pop()
            stream.held_bytes -= reservation.cost
            reservation.request.planned = reservation.start
            self._unpin(reservation.chunk)

    def _trim(self, stream: StreamState, chunk: Chunk) -> None:
        """Take back the stream's reservations from the first row that `chunk` turned out not to hold."""
        for place, reservation in enumerate(stream.reservations):
            if reservation.chunk is chunk and reservation.stop > chunk.stop:
                self._rewind(stream, keep=place)
                if reservation.start < chunk.stop:
                    self._reserve(stream, reservation.request, chunk)
                return

    def _abandon(self, chunk: Chunk, older_than: int = -1) -> None:
        """Withdraw a chunk that may be stale, from every stream that opened after `older_than`."""
        self.store.withdraw(chunk)
        for stream in self._waiting_for(chunk):
            if stream.since > older_than:
                self._rewind(stream)

    def _give_up(self, chunk: Chunk) -> list[StreamState]:
        claimants = self._waiting_for(chunk)
        chunk.busy = False
        self._abandon(chunk)
        self._unpin(chunk)
        return claimants

    def _unpin(self, chunk: Chunk) -> None:
        keep_within = 0
        if chunk.pins == 1:
            if any(stream.expects(chunk) for stream in self._readers.get(chunk.shard.job, ())):
                keep_within = self.store.slots.capacity // 2
            elif chunk.stamp is not None and not chunk.shard.private:
                keep_within = self._spare_bytes
        self.store.unpin(chunk, self._now, keep_within)
