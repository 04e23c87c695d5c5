"""One stream's dealings with each daemon: what it has asked of it, and how fast it answers."""

import math
from dataclasses import dataclass, field

from queuesvc._base.errors import ConfigError, Error
from queuesvc._client.connection import Connection
from queuesvc._client.reorder_buffer import Piece
from queuesvc._wire.messages import Opened

_MEMORY_S = 5.0
_PRIOR_S = 0.05
_SILENT_S = 2.5


@dataclass
class PendingFetch:
    piece: Piece
    offset: int
    """How far into the piece the next rows of this request start."""
    asked_at: float


@dataclass(eq=False)
class Replica:
    link: Connection
    is_open: bool = False
    refusal: Error | None = None
    asks: dict[int, PendingFetch] = field(default_factory=dict)
    unacknowledged: int = 0
    credit_due: bool = False
    reported: tuple[int, float] = (0, 0.0)
    reported_at: float = float("-inf")
    rows: float = 0.0
    busy_s: float = 0.0
    span_s: float = 0.0
    """Rows received, the time for which some were owed, and all the time since the first. They fade, so that a slow
    daemon gets another chance."""

    @property
    def rate(self) -> float:
        """Rows a second lately, which is the trainer's own pace once the daemon keeps up."""
        return self.rows / (self.span_s + _PRIOR_S)

    @property
    def owed(self) -> int:
        return sum(ask.piece.run.size - ask.offset for ask in self.asks.values())

    def time_passed(self, elapsed_s: float) -> None:
        fading = math.exp(-elapsed_s / _MEMORY_S)
        self.span_s = self.span_s * fading + (elapsed_s if self.rows else 0.0)
        self.rows *= fading
        self.busy_s = self.busy_s * fading + (elapsed_s if self.asks else 0.0)

    def is_silent(self, now: float) -> bool:
        return now - self.link.heard_at > _SILENT_S

    def seconds_for(self, rows: int, usual_rate: float) -> float:
        """How long it would take over `rows`. One that has not been tried is taken to be as fast as the others."""
        return rows * (self.busy_s + _PRIOR_S) / (self.rows + usual_rate * _PRIOR_S)


def difference(known: Opened, offered: Opened, where: object) -> ConfigError | None:
    """Why a daemon cannot go on with a stream that began as `known`, if it cannot."""
    if offered.fingerprint != known.fingerprint:
        what = (
            f"its data differs: dataset {known.dataset!r} had {known.size} records and the fingerprint "
            f"{known.fingerprint}, and there it has {offered.size} and {offered.fingerprint}"
        )
    elif offered.recipe != known.recipe:
        pairs = zip([*known.recipe, "nothing"], [*offered.recipe, "nothing"], strict=False)
        was, now = next((was, now) for was, now in pairs if was != now)
        what = f"its recipe differs: where the stream has {was}, it has {now}"
    elif offered.pixel_version != known.pixel_version:
        what = (
            f"its pixel version differs: the stream has {known.pixel_version!r}, and it has {offered.pixel_version!r}"
        )
    else:
        return None
    return ConfigError(f"the daemon at {where} cannot serve this stream, because {what}")
