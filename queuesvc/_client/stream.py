"""A numbered sequence of samples, cut into batches."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError, OutOfRange, SampleError
from queuesvc._base.types import JsonDict
from queuesvc._client import state
from queuesvc._client.batch import Batch
from queuesvc._client.batch_reader import BatchReader, Collate
from queuesvc._client.collation import Collator
from queuesvc._client.items import Items
from queuesvc._client.options import Options, saved_in
from queuesvc._order.samplers import bucket_sizes, group_name
from queuesvc._order.schedule import BatchPlan, Schedule
from queuesvc._order.sharding import MAX_POSITION
from queuesvc._sample.samples import MASKED_LABEL, Samples


class Stream:
    """An iterator of batches, from `Client.stream`. Use it from one thread at a time.

    The sample at a position never depends on workers, ranks, replicas, batch size, timing, caches or crashes.
    """

    def __init__(
        self,
        client: object,
        reader: BatchReader,
        schedule: Schedule,
        batch_size: int,
        start: int,
        options: Options,
        reopen: Callable[..., "Stream"],
    ) -> None:
        """`reopen` opens the same stream again, with other arguments in place of some."""
        self._options, self._reopen = options, reopen
        self._client = client  # Kept alive, since a client that is dropped closes itself.
        self._reader, self._schedule, self._batch_size = reader, schedule, batch_size
        self._identity = state.identity(reader.request, reader.opened)
        self._corrections = reader.opened.corrections
        self._check(batch_size)
        self._position = self._checked_position(start, "start")

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @property
    def position(self) -> int:
        """The next position, over all ranks. It counts what the trainer has taken, not what was prefetched."""
        return self._position

    @property
    def epoch_size(self) -> int:
        """Positions in an epoch: the records of the dataset or subset, in whole groups if the sampler has them."""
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
        return self._reader.prefetcher.waited_s

    def next_batch(self, n: int | None = None) -> Batch:
        """The next `n` rows of this rank, `batch_size` by default. Raises `OutOfRange` at the end of the stream.

        A `SampleError` stands in place of its batch, and the stream can go on. Other errors leave the position alone.
        """
        rows = self._batch_size if n is None else validation.integer("n", n)
        if not rows:
            return self._reader.collator.batch([], np.empty(0, np.int64), self._position)
        if rows != self._batch_size:
            self._check(rows)
        plan = self._schedule.batch_at(self._position, rows)
        if plan is None:
            raise OutOfRange(f"the stream has ended, at position {self._position}")
        # The position alone says what comes next. After a seek, or an interrupted call, the buffer follows it.
        if not self._reader.is_next(plan.span):
            self._reader.replan(self._schedule.spans(self._position, rows))
        result = self._reader.take(plan.span.count, rows, self._collate(plan), key=plan)
        if isinstance(result, SampleError):
            self._position = plan.next_position
            raise result
        self._collate_ahead(plan.next_position, rows)
        self._position = plan.next_position
        return result

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        try:
            return self.next_batch()
        except OutOfRange:
            raise StopIteration from None

    def epoch(self) -> Iterator[Batch]:
        """Iterate to the end of the current epoch. The iterator can go on after a `SampleError`."""
        epoch_end = self._schedule.epoch_end(self._schedule.skip(self._position, self._batch_size))
        return iter(functools.partial(self._next_before, epoch_end), None)

    def set_epoch(self, epoch: int) -> None:
        """Move to the start of an epoch. What was prefetched is kept if that is where the stream was going."""
        position = validation.integer("epoch", epoch) * self.epoch_size
        self._position = self._checked_position(position, "the epoch's position")
        self._options.forget_earlier()

    def set_options(self, **changes: Any) -> None:
        """Change `recipe`, `size` or `control` from the next batch on. After an error, all is as it was.

        The position stays, and states record the options. Every rank must make the same call at the same step.
        """
        self._use(self._options.changed(changes), self._position)

    def state_dict(self, after: Batch | None = None) -> JsonDict:
        """A small, JSON-safe checkpoint that serves for every rank.

        A trainer that prefetches further names the last batch that it has really used as `after`.
        """
        if after is not None and not isinstance(after, Batch | Items):
            raise ConfigError(f"after must be a batch of this stream, not {type(after).__name__}")
        if after is None:
            return state.at(self._identity, self._position, self._options.at(None))
        return state.at(self._identity, after.next_position, self._options.at(after.next_position))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a checkpoint, at any batch size, world size or recipe, in constant time.

        The options become those that `set_options` had put in force when it was saved, or else this stream's first.
        """
        position = state.position_in(state_dict, self._identity, self._corrections)
        position = self._checked_position(position, "the state's position")
        self._use(saved_in(state_dict), position)
        self._position = position
        self._options.forget_earlier()

    def close(self) -> None:
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Stream of {self._reader.opened.dataset!r} at position {self._position}>"

    def _use(self, options: JsonDict | None, position: int) -> None:
        if (values := self._options.values(options)) != self._options.values(self._options.current):
            if self._reader.request.items:
                raise ConfigError("items come as the dataset makes them, so they have no recipe, size or control")
            self._reader.network.check_open(self._reader.prefetcher)
            old, new = self._reader, self._reopen(start=position, **values)
            try:
                state.position_in(state.at(self._identity, position, None), new._identity)
            except ConfigError as error:
                new.close()
                raise ConfigError(f"the daemon's data has changed since the stream was opened: {error}") from None
            new._reader.bad_keys, new._reader.prefetcher.waited_s = old.bad_keys, old.prefetcher.waited_s
            self._reader = new._reader
            old.close()
        self._options.record(position, options)

    def _check(self, rows: int) -> None:
        group = self._schedule.sharding.group
        if bucket_sizes(self._reader.request.sampler) and rows != group:
            raise ConfigError(f"a batch is one group of the buckets sampler, so it has {group} rows, not {rows}")
        self._schedule.check(rows)
        self._reader.check_size(self._schedule.max_rows(rows))

    def _checked_position(self, position: int, name: str) -> int:
        if position % (group := self._schedule.sharding.group):
            raise ConfigError(
                f"{name} {position} is not a multiple of {group_name(self._reader.request.sampler)} ({group})"
            )
        return validation.integer(name, position, 0, MAX_POSITION)

    def _next_before(self, epoch_end: int) -> Batch | None:
        batch = None
        if self._schedule.skip(self._position, self._batch_size) < min(epoch_end, self._schedule.end):
            batch = self.next_batch()
        # A dropped tail is passed at once, so that the epoch counts as completed.
        only_tail_left = self._schedule.skip(self._position, self._batch_size) == epoch_end
        if only_tail_left and self._position < epoch_end <= self._schedule.end:
            self._position = epoch_end
            if batch is not None:
                batch.next_position = epoch_end
        return batch

    def _collate_ahead(self, position: int, rows: int) -> None:
        plan = self._schedule.batch_at(position, rows) if self._reader.is_ahead(rows) else None
        if plan and self._reader.is_next(plan.span):
            self._reader.collate_ahead(plan.span.count, self._collate(plan), key=plan)

    def _collate(self, plan: BatchPlan) -> Collate:
        return functools.partial(_padded_batch, self._reader.collator, plan, self._reader.request.evaluation)


def _padded_batch(collator: Collator, plan: BatchPlan, mask_labels: bool, chunks: Sequence[Samples]) -> Batch:
    positions = plan.span.positions()
    # The copies that fill a bucket's last group come at its end, as padding does.
    real = max(plan.real - sum(int(chunk.buckets[:, 1].sum()) for chunk in chunks if chunk.buckets is not None), 0)
    if plan.padding:
        last_row = chunks[-1].cut(len(chunks[-1]) - 1, len(chunks[-1]))
        chunks = [*(chunks if plan.real else ()), *[last_row] * plan.padding]
        positions = np.append(positions[: plan.real], np.full(plan.padding, -1))
    batch = collator.batch(chunks, positions, plan.next_position)
    if mask_labels and real < len(positions):
        batch.labels[real:] = MASKED_LABEL
        collator.clear_targets(batch.parts, real)
    return batch
