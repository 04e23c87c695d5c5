"""What the scheduler tells the collector to do."""

from typing import NamedTuple

from queuesvc._base.errors import Error
from queuesvc._daemon.scheduler.chunks import Chunk
from queuesvc._daemon.scheduler.stream_state import Reservation, StreamState


class Assign(NamedTuple):
    """Have a worker make a chunk. If it has a result already, the worker only checks its stamp."""

    worker: int
    chunk: Chunk


class Send(NamedTuple):
    """Send rows to a stream's client, and call `frames_released` when the socket has let go of them."""

    stream: StreamState
    reservation: Reservation


class Fail(NamedTuple):
    """Send an error to a stream's client, and close the stream."""

    stream: StreamState
    error: Error


class Cancel(NamedTuple):
    """Ask a worker to drop, at its next record, a chunk that no stream waits for."""

    worker: int
    chunk: Chunk


class Kill(NamedTuple):
    """Replace a worker that is still on a cancelled chunk."""

    worker: int


Action = Assign | Send | Fail | Cancel | Kill
