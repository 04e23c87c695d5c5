"""Which streams wait for which chunks. Each reservation pins its chunk, and is charged to its stream."""

from queuesvc._daemon.scheduler.chunks import Chunk, ChunkStore, Job
from queuesvc._daemon.scheduler.stream_state import Request, Reservation, StreamState


class Reservations:
    def __init__(self, store: ChunkStore, streams: dict[Job, list[StreamState]], keep_bytes: int) -> None:
        """`streams` are the open ones. `keep_bytes` of finished rows are kept for streams that have not opened yet."""
        self._store, self._streams, self._keep_bytes = store, streams, keep_bytes

    def reserve(self, stream: StreamState, request: Request, chunk: Chunk) -> None:
        start, stop, cost = request.planned, min(request.stop, chunk.stop), chunk.size + chunk.spilled
        self._store.pin(chunk)
        stream.reservations.append(Reservation(request, chunk, start, stop, cost))
        stream.held_bytes += cost
        request.planned = stop

    def waiting_for(self, chunk: Chunk) -> list[StreamState]:
        return [stream for stream in self._streams.get(chunk.shard.job, ()) if stream.place_of(chunk) is not None]

    def rewind(self, stream: StreamState, keep: int = 0) -> None:
        """Undo all but the stream's first `keep` reservations. Those rows are then planned afresh."""
        while len(stream.reservations) > keep:
            reservation = stream.reservations.pop()
            stream.held_bytes -= reservation.cost
            reservation.request.planned = reservation.start
            self.unpin(reservation.chunk)

    def trim(self, stream: StreamState, chunk: Chunk) -> None:
        """Undo the stream's reservations from the first row that `chunk` turned out not to hold."""
        for place, reservation in enumerate(stream.reservations):
            if reservation.chunk is chunk and reservation.stop > chunk.stop:
                self.rewind(stream, keep=place)
                if reservation.start < chunk.stop:
                    self.reserve(stream, reservation.request, chunk)
                return

    def withdraw(self, chunk: Chunk, opened_after: int = -1) -> None:
        """Offer a chunk to no further stream, and take it from those that opened after the given time."""
        self._store.withdraw(chunk)
        for stream in self.waiting_for(chunk):
            if stream.since > opened_after:
                self.rewind(stream)

    def discard(self, chunk: Chunk) -> None:
        """Drop a chunk that a worker held and did not finish."""
        chunk.busy = False
        self.withdraw(chunk)
        self.unpin(chunk)

    def unpin(self, chunk: Chunk) -> None:
        keep_within = 0
        if chunk.pins == 1:
            if any(stream.expects(chunk) for stream in self._streams.get(chunk.shard.job, ())):
                keep_within = self._store.slots.capacity // 2
            elif chunk.stamp is not None and not chunk.shard.private:
                keep_within = self._keep_bytes
        self._store.unpin(chunk, keep_within)
