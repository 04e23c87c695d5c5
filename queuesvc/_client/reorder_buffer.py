"""The rows that a stream has planned, requested and received, in order. No I/O and no locking.

Ctrl-C can interrupt the trainer's thread anywhere, so each change that it makes takes effect in one assignment: rows
are handed over by advancing `taken`, and a new plan is a new buffer. The network thread is never interrupted.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from queuesvc._order.sharding import Span
from queuesvc._sample.samples import Samples


@dataclass(eq=False)
class ReceivedRows:
    """A `Rows` message, unpacked."""

    id: int
    stream: int
    credit_due: bool
    samples: Samples
    """If they lie in the daemon's arena, they are replaced by a copy at any time, and after that so is `is_intact`."""
    is_intact: Callable[[], bool] | None = None
    """For samples in the arena: whether what has been read of them so far is right."""


class Chunks(list[Samples]):
    """The rows of one batch."""

    def __init__(self) -> None:
        self._checks: list[Callable[[], bool]] = []

    def add(self, rows: ReceivedRows, start: int, stop: int) -> None:
        if check := rows.is_intact:  # Before the samples are read, so that the check is never the newer of the two.
            self._checks.append(check)
        self.append(rows.samples.cut(start, stop))

    def are_intact(self) -> bool:
        return all(check() for check in self._checks)


@dataclass(eq=False)
class Segment:
    """A span that is small enough for one fetch, and the chunks of it that have arrived."""

    span: Span
    row: int
    """The number of its first row, counted from the start of the plan."""
    received: int = 0
    chunks: deque[tuple[int, ReceivedRows]] = field(default_factory=deque)
    """Each with the number of its first row. Those of two replicas may overlap."""

    @property
    def missing(self) -> int:
        return self.span.count - self.received

    def receive(self, rows: ReceivedRows, offset: int) -> None:
        """Store rows that start `offset` into the span, unless another replica has sent them all already."""
        stop = min(offset + len(rows.samples), self.span.count)
        if offset <= self.received < stop:
            self.chunks.append((self.row + offset, rows))
            self.received = stop

    def forget_lost(self) -> None:
        """Count rows as missing again from the first whose lease ended too soon."""
        for place, (row, rows) in enumerate(self.chunks):
            if (is_intact := rows.is_intact) and not is_intact():
                # If this is interrupted, the lost chunk is still there to be found by the next call.
                self.received = min(self.received, row - self.row)
                self.chunks = deque(list(self.chunks)[:place])
                return


class ReorderBuffer:
    def __init__(self, plan: Iterable[Span] = ()) -> None:
        """The plan may be endless. It is read only as far as it is needed."""
        self.taken = 0
        """Rows that have been handed to the trainer."""
        self.added = 0
        """Rows that have been given to `extend`."""
        self._requested = 0
        self._segments: deque[Segment] = deque()
        self._unrequested: deque[Span] = deque()
        self._rest_of_plan = iter(plan)

    @property
    def rows(self) -> int:
        """Rows that have been requested and not taken, whether or not they have arrived."""
        return self._requested - self.taken

    def extend(self, span: Span) -> None:
        """Add to a plan that began empty."""
        # Python handles signals only at calls and loops, so an interrupt cannot come between these two.
        self.added += span.count
        self._unrequested.append(span)

    def emptied(self) -> "ReorderBuffer":
        """A buffer at the same point of the same plan, in which nothing has been requested."""
        buffer = ReorderBuffer(self._rest_of_plan)
        buffer.taken = buffer._requested = self.taken
        buffer.added = self.added
        buffer._unrequested.extend(self._upcoming())
        return buffer

    def starts_with(self, wanted: Span) -> bool:
        """Whether these positions are the next in the plan."""
        position, left = wanted.first, wanted.count
        for span in self._upcoming():
            if span.first != position:
                break
            if span.count >= left:
                return True
            position, left = span.next_first, left - span.count
        return False

    def incomplete(self) -> list[Segment]:
        return [segment for segment in self._segments if segment.missing]

    def add_segment(self, max_rows: int) -> Segment | None:
        """Make a segment of the next unrequested rows, if there are any."""
        self._read_plan()
        spans: list[Span] = []
        room = max_rows
        # An input queue's spans are adjacent and may be tiny, so several share a fetch.
        while self._unrequested and room and (not spans or spans[0].indices is not None):
            span = self._unrequested.popleft()
            if span.count > room:
                self._unrequested.appendleft(span[room:])
                span = span[:room]
            spans.append(span)
            room -= span.count
        if not spans:
            return None
        segment = Segment(_concatenate(spans), self._requested)
        self._segments.append(segment)
        self._requested += segment.span.count
        return segment

    def has(self, count: int) -> bool:
        """Whether the next `count` rows have all arrived."""
        for segment in self._segments:
            if segment.row + segment.received >= self.taken + count:
                return True
            if segment.missing:
                break
        return False

    def forget_lost(self) -> None:
        for segment in self._segments:
            segment.forget_lost()

    def peek(self, count: int) -> Chunks:
        """The next `count` rows, which must have arrived."""
        chunks, start, end = Chunks(), self.taken, self.taken + count
        for segment in self._segments:
            for row, rows in segment.chunks:
                stop = min(row + len(rows.samples), segment.row + segment.received, end)
                if start < stop:
                    chunks.add(rows, start - row, stop - row)
                    start = stop
                if start == end:
                    return chunks
        return chunks

    def drop(self, count: int) -> None:
        self.taken += count
        # The rest only frees memory. If it is interrupted, the next call does it.
        while self._segments and self._segments[0].row + self._segments[0].span.count <= self.taken:
            self._segments.popleft()
        chunks = self._segments[0].chunks if self._segments else None
        while chunks and chunks[0][0] + len(chunks[0][1].samples) <= self.taken:
            chunks.popleft()

    def _upcoming(self) -> Iterator[Span]:
        """The rows that have not been taken, as far as the plan has been read."""
        for segment in self._segments:
            taken = max(self.taken - segment.row, 0)
            if taken < segment.span.count:
                yield segment.span[taken:]
        self._read_plan()
        yield from self._unrequested

    def _read_plan(self) -> None:
        if not self._unrequested and (span := next(self._rest_of_plan, None)):
            self._unrequested.append(span)


def _concatenate(spans: list[Span]) -> Span:
    if len(spans) == 1:
        return spans[0]
    indices = np.concatenate([span.indices for span in spans if span.indices is not None])
    controls = np.concatenate([span.controls for span in spans if span.controls is not None])
    return Span(spans[0].first, len(indices), indices=indices, controls=controls)
