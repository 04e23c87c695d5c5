"""One stream's state at each daemon: the pending fetches, the credit that is owed, and the daemon's speed."""

import math
from dataclasses import dataclass, field

from queuesvc._base.errors import ConfigError, Error
from queuesvc._client.connection import Connection
from queuesvc._client.reorder_buffer import Segment
from queuesvc._wire.messages import Opened

_TIME_CONSTANT_S = 5.0
_PRIOR_S = 0.05  # Each estimate starts as if from this much measuring.
_SILENT_AFTER_S = 2.5


@dataclass
class PendingFetch:
    segment: Segment
    offset: int
    """How far into the segment the next rows of this fetch start."""
    sent_at: float

    @property
    def rows_left(self) -> int:
        return self.segment.span.count - self.offset


@dataclass(eq=False)
class Replica:
    connection: Connection
    is_open: bool = False
    refusal: Error | None = None
    refused_at: float = 0.0
    fetches: dict[int, PendingFetch] = field(default_factory=dict)
    unacknowledged: int = 0
    credit_due: bool = False
    reported: tuple[int, float] = (0, 0.0)
    reported_at: float = float("-inf")
    # The terms of two exponential moving averages. The past decays, so a daemon that was slow gets another chance.
    rows: float = 0.0
    """Rows received."""
    busy_s: float = 0.0
    """The time for which fetches were pending."""
    elapsed_s: float = 0.0
    """All the time since the first row."""

    @property
    def rate(self) -> float:
        """The moving average of rows a second, which is the trainer's own pace once the daemon keeps up."""
        return self.rows / (self.elapsed_s + _PRIOR_S)

    @property
    def rows_pending(self) -> int:
        return sum(fetch.rows_left for fetch in self.fetches.values())

    def update_averages(self, elapsed_s: float) -> None:
        decay = math.exp(-elapsed_s / _TIME_CONSTANT_S)
        self.elapsed_s = self.elapsed_s * decay + (elapsed_s if self.rows else 0.0)
        self.busy_s = self.busy_s * decay + (elapsed_s if self.fetches else 0.0)
        self.rows *= decay

    def is_silent(self, now: float) -> bool:
        return now - self.connection.heard_at > _SILENT_AFTER_S

    def seconds_for(self, rows: int, mean_rate: float) -> float:
        """How long it would take over `rows`. One that has not been tried is taken to be as fast as the others."""
        return rows * (self.busy_s + _PRIOR_S) / (self.rows + mean_rate * _PRIOR_S)


def difference(known: Opened, offered: Opened, address: object) -> ConfigError | None:
    """Why a daemon cannot go on with a stream that began as `known`, if it cannot."""
    if offered.fingerprint != known.fingerprint:
        reason = (
            f"its data differs: dataset {known.dataset!r} had {known.size} records and the fingerprint "
            f"{known.fingerprint}, and there it has {offered.size} and {offered.fingerprint}"
        )
    elif offered.recipe != known.recipe:
        pairs = zip([*known.recipe, "nothing"], [*offered.recipe, "nothing"], strict=False)
        ours, theirs = next((ours, theirs) for ours, theirs in pairs if ours != theirs)
        reason = f"its recipe differs: where the stream has {ours}, it has {theirs}"
    elif offered.targets != known.targets:
        reason = f"its targets differ: the stream has {known.targets or []}, and it has {offered.targets or []}"
    elif offered.buckets != known.buckets:
        reason = "its images fall into other buckets: a file has changed its size, or only one daemon can read it"
    elif offered.annotations != known.annotations:
        reason = (
            f"its annotations differ: their fingerprint was {known.annotations}, and there it is {offered.annotations}"
        )
    elif offered.pixel_version != known.pixel_version:
        reason = (
            f"its pixel version differs: the stream has {known.pixel_version!r}, and it has {offered.pixel_version!r}"
        )
    else:
        return None
    return ConfigError(f"the daemon at {address} cannot serve this stream, because {reason}")
