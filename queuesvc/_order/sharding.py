"""Which positions belong to one rank, and `Span`, the one type for a range of them."""

from dataclasses import dataclass, field

import numpy as np

from queuesvc._base.types import Array

MAX_POSITION = 2**62


@dataclass(frozen=True)
class Sharding:
    """`stride` ranks take turns, `group` positions at a time.

    A rank's `phase` is its first position, and an `ordinal` counts its own positions from there: 0, 1, 2...
    """

    stride: int = 1
    group: int = 1

    def locate(self, position: int) -> tuple[int, int]:
        """The phase and the ordinal of a position."""
        turn, inside = divmod(position, self.group)
        round_number, rank = divmod(turn, self.stride)
        return rank * self.group, round_number * self.group + inside

    def position(self, phase: int, ordinal: int) -> int:
        round_number, inside = divmod(ordinal, self.group)
        return phase + round_number * self.group * self.stride + inside

    def advance(self, position: int, rows: int) -> int:
        """The same rank's position, `rows` further on."""
        if self.stride == 1:
            return position + rows
        phase, ordinal = self.locate(position)
        return self.position(phase, ordinal + rows)

    def positions(self, first: int, count: int) -> Array:
        """`count` positions of one rank, from `first`."""
        if self.stride == 1:
            return np.arange(first, first + count, dtype=np.int64)
        phase, ordinal = self.locate(first)
        rounds, inside = np.divmod(np.arange(ordinal, ordinal + count, dtype=np.int64), self.group)
        return phase + rounds * (self.group * self.stride) + inside


@dataclass(frozen=True)
class Span:
    """`count` consecutive positions of one rank, from the position `first`. Equal spans have the same positions."""

    first: int
    count: int
    sharding: Sharding = Sharding()
    indices: Array | None = field(default=None, compare=False)
    """The record at each position, where it is known: an input queue names them, and the producer computes them."""
    controls: Array | None = field(default=None, compare=False)
    """Each position's control flags, where the trainer gave them."""

    @property
    def phase(self) -> int:
        return self.sharding.locate(self.first)[0]

    @property
    def start(self) -> int:
        """The ordinal of the first position."""
        return self.sharding.locate(self.first)[1]

    @property
    def stop(self) -> int:
        """The ordinal after that of the last position."""
        return self.start + self.count

    @property
    def next_first(self) -> int:
        """The rank's position after the span."""
        return self.sharding.advance(self.first, self.count)

    def positions(self) -> Array:
        return self.sharding.positions(self.first, self.count)

    def __getitem__(self, rows: slice) -> "Span":
        """Some consecutive rows, as in `span[:10]` or `span[10:]`."""
        start, stop, _ = rows.indices(self.count)
        return Span(
            self.sharding.advance(self.first, start),
            max(stop - start, 0),
            self.sharding,
            None if self.indices is None else self.indices[rows],
            None if self.controls is None else self.controls[rows],
        )
