"""How a rank cuts a stream into steps: the rules for an epoch's tail and for the stream's end."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from queuesvc._base.errors import ConfigError
from queuesvc._order.sharding import MAX_POSITION, Sharding

TAILS = ("wrap", "drop", "short", "pad", "even")


class Step(NamedTuple):
    first: int
    """The position of the first row to fetch."""
    real: int
    padding: int
    """Copies of the last row fetched. A rank with no real row fetches one just to copy it."""
    following: int
    """The stream's position once the step is taken."""

    @property
    def fetched(self) -> int:
        return max(self.real, 1)


@dataclass(frozen=True)
class Schedule:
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
        width = rows * self.sharding.stride
        return self.epoch_size // width if self.tail == "drop" else -(-self.epoch_size // width)

    def check(self, rows: int) -> None:
        """Refuse a batch size that this schedule cannot serve."""
        if rows % self.sharding.group:
            raise ConfigError(f"batch_size {rows} is not a multiple of people x images ({self.sharding.group})")
        if self.steps_per_epoch(rows) == 0:
            raise ConfigError(
                f"tail='drop' leaves no step: an epoch has {self.epoch_size} records, and a step takes "
                f"{rows * self.sharding.stride} (batch_size {rows} x world_size {self.sharding.stride})"
            )

    def most_rows(self, rows: int) -> int:
        """A bound on the batch that a step of `rows` gives."""
        return rows if self._pads_in_full else min(rows, self._edge(0))

    def skip(self, position: int, rows: int) -> int:
        """Where a step of `rows` really starts: `drop` passes over a tail that is too short for it."""
        edge = self.epoch_end(position)
        return edge if self.tail == "drop" and position + rows * self.sharding.stride > edge else position

    def step(self, position: int, rows: int) -> Step | None:
        """The step of `rows` a rank at `position`, or None at the end of the stream."""
        position = self.skip(position, rows)
        if position >= self.end:
            return None
        ranks, group = self.sharding.stride, self.sharding.group
        first, edge = position + self.rank * group, self._edge(position)
        if position + rows * ranks <= edge:
            return Step(first, rows, 0, position + rows * ranks)
        groups_left = (edge - position) // group
        real = -((self.rank - groups_left) // ranks) * group
        size = rows if self._pads_in_full else -(-groups_left // ranks) * group
        return Step(first if real else edge - 1, real, size - real, edge)

    def runs(self, position: int, rows: int) -> Iterator[tuple[int, int]]:
        """The (first position, count) of all that steps of `rows` will fetch, in long runs."""
        width = rows * self.sharding.stride
        if self.sharding.stride == 1 and self.tail != "drop":
            if position < self.end:
                yield position, self.end - position
            return
        while (position := self.skip(position, rows)) < self.end:
            full_steps = (self._edge(position) - position) // width
            if full_steps:
                yield position + self.rank * self.sharding.group, full_steps * rows
                position += full_steps * width
            elif last := self.step(position, rows):
                yield last.first, last.fetched
                position = last.following

    @property
    def _pads_in_full(self) -> bool:
        return self.tail == "pad" or (self.tail == "wrap" and self.sharding.stride > 1)

    def _edge(self, position: int) -> int:
        """The position that no step starting here may pass."""
        return self.end if self.tail == "wrap" else min(self.epoch_end(position), self.end)
