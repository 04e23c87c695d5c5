"""What one stream has asked the daemon for, and how far each request has got."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from queuesvc._daemon.scheduler.chunks import Chunk, Job, RankShard
from queuesvc._order.sharding import Sharding, Span

STORAGE_RETRY_S = 2.5
"""For how long storage must fail to give a stream's next row before the stream gets `Unavailable`."""
_RETRY_PAUSE_S = 0.2


@dataclass(eq=False)
class Request:
    """One fetch. Its ordinals below `sent` have gone out, and those below `planned` have a chunk."""

    number: int
    shard: RankShard
    span: Span

    def __post_init__(self) -> None:
        self.sent = self.planned = self.start = self.span.start
        self.stop = self.start + self.span.count

    def next_rows(self, count: int) -> Span:
        """The first `count` rows that have no chunk yet."""
        skipped = self.planned - self.start
        return self.span[skipped : skipped + count]


class Reservation(NamedTuple):
    """A request's share of a chunk, which keeps the chunk pinned."""

    request: Request
    chunk: Chunk
    start: int
    stop: int
    cost: int


@dataclass(eq=False)
class StreamState:
    job: Job
    sharding: Sharding
    cursor: int
    """The position that this stream is expected to want next."""
    since: int
    """Rows read before this time on the scheduler's clock must be checked against their files before they are sent."""
    requests: deque[Request] = field(default_factory=deque)
    reservations: deque[Reservation] = field(default_factory=deque)
    unacknowledged: deque[int] = field(default_factory=deque)
    credit_due: bool = True
    """Whether the client has been told to acknowledge at once."""
    held_bytes: int = 0
    """The cost of every reservation, and of every message that the client has not acknowledged."""
    recent_worker_s: float = 0.0
    """Worker time spent on it, with exponential decay. The stream with the least is served first."""
    rows_sent: int = 0
    failing_since: float | None = None
    """When storage first failed to give its next row."""
    retry_at: float = 0.0

    @property
    def rows_owed(self) -> int:
        return sum(request.stop - request.sent for request in self.requests)

    @property
    def in_transit(self) -> list[int]:
        """The cost of each message whose acknowledgement is awaited."""
        return list(self.unacknowledged) if self.credit_due else []

    def unplanned(self) -> Request | None:
        return next((request for request in self.requests if request.planned < request.stop), None)

    def pause_for_storage(self, now: float) -> bool:
        """Note that the first row without a reservation cannot be read. False once it is time to give up."""
        self.retry_at = now + _RETRY_PAUSE_S
        if self.reservations:
            return True  # The rows before it are delivered first.
        if self.failing_since is None:
            self.failing_since = now
        return now - self.failing_since < STORAGE_RETRY_S

    def may_reserve(self, now: float) -> bool:
        """While storage fails, a stream tries one chunk at a time, with pauses, and leaves the workers to others."""
        return now >= self.retry_at and (self.failing_since is None or not self.reservations)

    def place_of(self, chunk: Chunk) -> int | None:
        """Which of its reservations is the first on `chunk`."""
        return next((place for place, reserved in enumerate(self.reservations) if reserved.chunk is chunk), None)

    def expects(self, chunk: Chunk) -> bool:
        """Whether this stream, going on as it is, will come to the chunk's rows."""
        if chunk.shard.private or chunk.shard.sharding != self.sharding:
            return False
        phase, ordinal = self.sharding.locate(self.cursor)
        return phase == chunk.shard.phase and ordinal < chunk.stop
