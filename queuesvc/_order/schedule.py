"""How a rank cuts a stream into batches: the rules for an epoch's tail and for the stream's end."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from queuesvc._base.errors import ConfigError
from queuesvc._order.sharding import MAX_POSITION, Sharding, Span

TAILS = ("wrap", "drop", "short", "pad", "even")


def ceil_div(numerator: int, denominator: int) -> int:
    """Exact even for positions, which a float cannot hold."""
    return (numerator + denominator - 1) // denominator


class BatchPlan(NamedTuple):
    """The rows of one rank's batch."""

    span: Span
    """What to fetch. A rank with no real row fetches one, only to copy it."""
    real: int
    padding: int
    """Copies of the last row fetched."""
    next_position: int
    """The stream's position once the batch is taken."""


@dataclass(frozen=True)
class Schedule:
    """`rows` is always one rank's batch size."""

    epoch_size: int
    epochs: int | None
    tail: str
    rank: int
    sharding: Sharding

    @property
    def end(self) -> int:
        return MAX_POSITION if self.epochs is None else min(self.epochs * self.epoch_size, MAX_POSITION)

    def epoch_end(self, position: int) -> int:
        return (position // self.epoch_size + 1) * self.epoch_size

    def steps_per_epoch(self, rows: int) -> int:
        global_rows = rows * self.sharding.stride
        return self.epoch_size // global_rows if self.tail == "drop" else ceil_div(self.epoch_size, global_rows)

    def check(self, rows: int) -> None:
        """Refuse a batch size that this schedule cannot serve."""
        if rows % self.sharding.group:
            raise ConfigError(f"batch_size {rows} is not a multiple of people x images ({self.sharding.group})")
        if self.steps_per_epoch(rows) == 0:
            raise ConfigError(
                f"tail='drop' leaves no step: an epoch has {self.epoch_size} records, and a step takes "
                f"{rows * self.sharding.stride} (batch_size {rows} x world_size {self.sharding.stride})"
            )

    def max_rows(self, rows: int) -> int:
        """A bound on the length of a batch, padding included."""
        return rows if self._pads_to_full_size else min(rows, self._boundary(0))

    def skip(self, position: int, rows: int) -> int:
        """Where the next batch really starts: `drop` passes over a tail that is too short for it."""
        epoch_end = self.epoch_end(position)
        return epoch_end if self.tail == "drop" and position + rows * self.sharding.stride > epoch_end else position

    def batch_at(self, position: int, rows: int) -> BatchPlan | None:
        """This rank's batch when the stream is at `position`, or None at the end of the stream."""
        position = self.skip(position, rows)
        if position >= self.end:
            return None
        ranks, group = self.sharding.stride, self.sharding.group
        first, boundary = position + self.rank * group, self._boundary(position)
        if position + rows * ranks <= boundary:
            return BatchPlan(Span(first, rows, self.sharding), rows, 0, position + rows * ranks)
        groups_left = (boundary - position) // group
        real = ceil_div(groups_left - self.rank, ranks) * group
        size = rows if self._pads_to_full_size else ceil_div(groups_left, ranks) * group
        span = Span(first, real, self.sharding) if real else Span(boundary - 1, 1, self.sharding)
        return BatchPlan(span, real, size - real, boundary)

    def spans(self, position: int, rows: int) -> Iterator[Span]:
        """All that the batches from `position` on will fetch, in spans that are as long as possible."""
        global_rows = rows * self.sharding.stride
        if self.sharding.stride == 1 and self.tail != "drop":
            if position < self.end:
                yield Span(position, self.end - position, self.sharding)
            return
        while (position := self.skip(position, rows)) < self.end:
            full_batches = (self._boundary(position) - position) // global_rows
            if full_batches:
                yield Span(position + self.rank * self.sharding.group, full_batches * rows, self.sharding)
                position += full_batches * global_rows
            elif last := self.batch_at(position, rows):
                yield last.span
                position = last.next_position

    @property
    def _pads_to_full_size(self) -> bool:
        return self.tail == "pad" or (self.tail == "wrap" and self.sharding.stride > 1)

    def _boundary(self, position: int) -> int:
        """The position that no batch starting here may pass."""
        return self.end if self.tail == "wrap" else min(self.epoch_end(position), self.end)
