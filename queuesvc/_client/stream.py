"""A numbered sequence of samples, cut into batches."""

import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError, OutOfRange
from queuesvc._base.types import JsonDict
from queuesvc._client import state
from queuesvc._client.batch import Batch
from queuesvc._client.batch_reader import BatchReader
from queuesvc._client.collation import Collator
from queuesvc._client.reorder_buffer import Run
from queuesvc._order.schedule import Schedule, Step
from queuesvc._order.sharding import MAX_POSITION, Sharding
from queuesvc._sample.samples import MASKED_LABEL, Samples


class Stream:
    """An iterator of batches, from `Client.stream`. Use it from one thread at a time.

    The sample at a position never depends on workers, ranks, replicas, batch size, timing, caches or crashes.
    """

    def __init__(self, client: object, tap: BatchReader, schedule: Schedule, batch_size: int, start: int) -> None:
        self._client = client  # A client that is dropped closes itself.
        self._tap, self._schedule, self._batch_size = tap, schedule, batch_size
        self._identity = state.identity(tap.feed.request, tap.opened)
        self._runs: Iterator[tuple[int, int]] = iter(())
        self._run = (-1, 0)
        """What is left of the run that the tap is on."""
        self._check(batch_size)
        self._move_to(start, "start")

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @property
    def position(self) -> int:
        """The next position, over all ranks. It counts what the trainer has taken, not what was prefetched."""
        return self._position

    @property
    def epoch_size(self) -> int:
        """Positions in an epoch: the records of the dataset or subset, in whole groups under `people`."""
        return self._schedule.epoch_size

    @property
    def epochs_completed(self) -> int:
        return self._position // self.epoch_size

    @property
    def steps_per_epoch(self) -> int:
        return self._schedule.steps_per_epoch(self._batch_size)

    @property
    def waited_s(self) -> float:
        """Seconds that the trainer has spent waiting for rows."""
        return self._tap.feed.waited_s

    def next_batch(self, n: int | None = None) -> Batch:
        """The next `n` rows of this rank, `batch_size` by default. Raises `OutOfRange` at the end of the stream.

        A `SampleError` stands in place of its batch, and the stream can go on. Other errors leave the position alone.
        """
        rows = self._batch_size if n is None else validation.integer("n", n)
        if not rows:
            return self._tap.assembler.batch([], np.empty(0, np.int64), self._position)
        if rows != self._batch_size:
            self._check(rows)
        step = self._schedule.step(self._position, rows)
        if step is None:
            raise OutOfRange(f"the stream has ended, at position {self._position}")
        if self._tap.is_torn or not self._is_planned(step):
            self._tap.replan(Run(*run) for run in self._schedule.runs(self._position, rows))
            self._runs, self._run = self._schedule.runs(self._position, rows), (-1, 0)
            self._is_planned(step)
        batch = self._tap.take(step.fetched, rows, self._maker(step), lambda: self._consume(step), step)
        if (
            self._tap.is_ahead(rows)
            and (ahead := self._schedule.step(self._position, rows))
            and self._is_planned(ahead)
        ):
            self._tap.finish_early(ahead.fetched, self._maker(ahead), ahead)
        return batch

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        try:
            return self.next_batch()
        except OutOfRange:
            raise StopIteration from None

    def epoch(self) -> Iterator[Batch]:
        """Iterate to the end of the current epoch. The iterator can go on after a `SampleError`."""
        edge = self._schedule.epoch_end(self._schedule.skip(self._position, self._batch_size))
        return iter(functools.partial(self._next_before, edge), None)

    def set_epoch(self, epoch: int) -> None:
        """Move to the start of an epoch. What was prefetched is kept if that is where the stream was going."""
        self._move_to(validation.integer("epoch", epoch) * self.epoch_size, "the epoch's position")

    def state_dict(self, after: Batch | None = None) -> JsonDict:
        """A small, JSON-safe checkpoint that serves for every rank.

        A trainer that prefetches further names the last batch that it has really used as `after`.
        """
        if after is not None and not isinstance(after, Batch):
            raise ConfigError(f"after must be a batch of this stream, not {type(after).__name__}")
        return copy.deepcopy(self._identity) | {"position": self._position if after is None else after.next_position}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a checkpoint, at any batch size, world size or recipe, in constant time."""
        self._move_to(state.position_in(state_dict, self._identity), "the state's position")

    def close(self) -> None:
        self._tap.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Stream of {self._tap.opened.dataset!r} at position {self._position}>"

    def _check(self, rows: int) -> None:
        self._schedule.check(rows)
        self._tap.check_size(self._schedule.most_rows(rows))

    def _move_to(self, position: int, name: str) -> None:
        if position % (group := self._schedule.sharding.group):
            raise ConfigError(f"{name} {position} is not a multiple of people x images ({group})")
        self._position = validation.integer(name, position, 0, MAX_POSITION)

    def _next_before(self, edge: int) -> Batch | None:
        batch = None
        if self._schedule.skip(self._position, self._batch_size) < min(edge, self._schedule.end):
            batch = self.next_batch()
        # A dropped tail is passed at once, so that the epoch counts as completed.
        if self._position < edge == self._schedule.skip(self._position, self._batch_size) <= self._schedule.end:
            self._position = edge
            if batch is not None:
                batch.next_position = edge
        return batch

    def _is_planned(self, step: Step) -> bool:
        """Whether the step's rows are the next that the tap will give."""
        if not self._run[1]:
            self._run = next(self._runs, (-1, 0))
        return self._run[0] == step.first and self._run[1] >= step.fetched

    def _consume(self, step: Step) -> None:
        self._run = self._schedule.sharding.advance(step.first, step.fetched), self._run[1] - step.fetched
        self._position = step.following

    def _maker(self, step: Step) -> "functools.partial[Batch]":
        masked = self._tap.feed.request.evaluation
        return functools.partial(_batch_of, self._tap.assembler, self._schedule.sharding, step, masked)


def _batch_of(assembler: Collator, sharding: Sharding, step: Step, masked: bool, parts: Sequence[Samples]) -> Batch:
    positions = sharding.positions(step.first, step.real)
    if not step.padding:
        return assembler.batch(parts, positions, step.following)
    last = parts[-1].cut(len(parts[-1]) - 1, len(parts[-1]))
    padded = [*(parts if step.real else ()), *[last] * step.padding]
    batch = assembler.batch(padded, np.append(positions, np.full(step.padding, -1)), step.following)
    if masked:
        batch.labels[step.real :] = MASKED_LABEL
    return batch
