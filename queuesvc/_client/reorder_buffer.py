"""The rows that a stream has planned, asked for and received, in order. No I/O and no locking."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from queuesvc._base.types import Array
from queuesvc._order.sharding import Sharding
from queuesvc._sample.samples import Samples


class Run(NamedTuple):
    """`size` rows along the lane from position `first`. An input queue's runs name their records."""

    first: int
    size: int
    indices: Array | None = None
    controls: Array | None = None

    def cut(self, sharding: Sharding, start: int, stop: int) -> "Run":
        chosen = (None if column is None else column[start:stop] for column in (self.indices, self.controls))
        return Run(sharding.advance(self.first, start), stop - start, *chosen)


@dataclass(eq=False)
class Piece:
    """A run that is small enough to ask one daemon for."""

    run: Run
    received: int = 0
    taken: int = 0
    parts: deque[Samples] = field(default_factory=deque)
    """The rows from `taken` to `received`."""

    @property
    def missing(self) -> int:
        return self.run.size - self.received

    def receive(self, samples: Samples, offset: int) -> None:
        """Take in rows that start `offset` into the run. Those that another daemon has sent already are passed over."""
        start, stop = self.received - offset, min(len(samples), self.run.size - offset)
        if 0 <= start < stop:
            self.parts.append(samples.cut(start, stop))
            self.received += stop - start


class ReorderBuffer:
    def __init__(self, sharding: Sharding) -> None:
        self.sharding = sharding
        self.rows = 0
        """Rows that are in pieces, and have not been taken."""
        self._pieces: deque[Piece] = deque()
        self._plan: deque[Run] = deque()
        self._more: Iterator[Run] = iter(())

    def replan(self, runs: Iterable[Run]) -> None:
        """An iterator may be endless. Only a list can be followed by `extend`."""
        self._pieces.clear()
        self._plan = deque(runs if isinstance(runs, list) else ())
        self.rows, self._more = 0, iter(() if isinstance(runs, list) else runs)

    def extend(self, run: Run) -> None:
        self._plan.append(run)

    def forget_rows(self) -> None:
        """Put everything that has not been taken back into the plan."""
        while self._pieces:
            piece = self._pieces.pop()
            self._plan.appendleft(piece.run.cut(self.sharding, piece.taken, piece.run.size))
        self.rows = 0

    def incomplete(self) -> list[Piece]:
        return [piece for piece in self._pieces if piece.missing]

    def cut_piece(self, most: int) -> Piece | None:
        """Make a piece of the plan's next rows, if it has any."""
        if not self._plan and (planned := next(self._more, None)):
            self._plan.append(planned)
        if not self._plan:
            return None
        runs, size = [self._plan.popleft()], 0
        while (size := size + runs[-1].size) < most and self._plan and self._plan[0].indices is not None:
            runs.append(self._plan.popleft())
        if size > most:
            last, keep = runs[-1], runs[-1].size - (size - most)
            runs[-1] = last.cut(self.sharding, 0, keep)
            self._plan.appendleft(last.cut(self.sharding, keep, last.size))
        self._pieces.append(Piece(_joined(runs)))
        self.rows += min(size, most)
        return self._pieces[-1]

    def ready(self, most: int) -> int:
        """How many of the next `most` rows have arrived."""
        count = 0
        for piece in self._pieces:
            count += piece.received - piece.taken
            if piece.missing or count >= most:
                break
        return min(count, most)

    def peek(self, count: int) -> list[Samples]:
        parts = []
        for part in (part for piece in self._pieces for part in piece.parts):
            if count <= 0:
                break
            parts.append(part.cut(0, min(count, len(part))))
            count -= len(part)
        return parts

    def drop(self, count: int) -> None:
        self.rows -= count
        while count:
            piece = self._pieces[0]
            part = piece.parts.popleft()
            rows = min(count, len(part))
            if rows < len(part):
                piece.parts.appendleft(part.cut(rows, len(part)))
            piece.taken, count = piece.taken + rows, count - rows
            if piece.taken == piece.run.size:
                self._pieces.popleft()


def _joined(runs: list[Run]) -> Run:
    if len(runs) == 1:
        return runs[0]
    indices = np.concatenate([run.indices for run in runs if run.indices is not None])
    controls = np.concatenate([run.controls for run in runs if run.controls is not None])
    return Run(runs[0].first, len(indices), indices, controls)
