"""Which positions belong to one rank."""

from typing import NamedTuple

import numpy as np

from queuesvc._base.types import Array

MAX_POSITION = 2**62


class Sharding(NamedTuple):
    """`stride` ranks take turns, `group` positions at a time.

    A rank's positions form a lane. Its `phase` is the lane's first position, and an `ordinal` counts along it.
    """

    stride: int = 1
    group: int = 1

    def locate(self, position: int) -> tuple[int, int]:
        """The phase and the ordinal of a position."""
        turn, inside = divmod(position, self.group)
        lap, rank = divmod(turn, self.stride)
        return rank * self.group, lap * self.group + inside

    def position(self, phase: int, ordinal: int) -> int:
        lap, inside = divmod(ordinal, self.group)
        return phase + lap * self.group * self.stride + inside

    def advance(self, position: int, rows: int) -> int:
        """The position `rows` further along the same lane."""
        phase, ordinal = self.locate(position)
        return self.position(phase, ordinal + rows)

    def positions(self, first: int, count: int) -> Array:
        """`count` positions along the lane, from `first`."""
        if self.stride == 1:
            return np.arange(first, first + count, dtype=np.int64)
        phase, ordinal = self.locate(first)
        laps, inside = np.divmod(np.arange(ordinal, ordinal + count, dtype=np.int64), self.group)
        return phase + laps * (self.group * self.stride) + inside
