"""Producers, batchers and the prefetch queue: queues that start their own threads."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from queuesvc._base.errors import ConfigError, OutOfRange
from queuesvc._base.types import Array
from queuesvc._base.validation import integer
from queuesvc._order.permutation import epoch_order
from queuesvc.toolbox._queues.bounded import Queue, fifo_state, shuffle_state
from queuesvc.toolbox._queues.elements import ElementSpec, OpaqueSpec
from queuesvc.toolbox._queues.rows import Rows
from queuesvc.toolbox._queues.runners import is_columns, iterators, open_source, source_list
from queuesvc.toolbox._queues.state import QueueState, RunnerThread
from queuesvc.toolbox._random import Rng, fixed_seed

Source = Iterable[Any]
BatchSize = int | Iterable[int]


class ThreadedQueue(Queue):
    """A queue with threads of its own. They end when it is closed or dropped, or when the program exits."""

    def __init__(self, state: QueueState, spec: ElementSpec, row_sources: Iterable[Iterator[Rows]]) -> None:
        super().__init__(state, spec)
        # All are counted before any starts, or a quick one would take itself for the last and close the queue.
        for thread in [RunnerThread(state, source) for source in row_sources]:
            thread.start()

    def close(self, cancel_pending_enqueues: bool = True, name: str | None = None) -> None:
        """Stop the threads. Elements already inside can still be read."""
        super().close(cancel_pending_enqueues=True)


class Batcher(ThreadedQueue):
    """A queue of examples that iterates in batches. `dequeue_many(n)` takes a batch of another size."""

    def __init__(
        self, state: QueueState, spec: ElementSpec, sources: list[Source], size: BatchSize, many: bool, smaller: bool
    ) -> None:
        self._sizes = iter(size) if isinstance(size, Iterable) else itertools.repeat(_batch_size(size))
        self._smaller = smaller
        super().__init__(state, spec, [_examples(source, spec, many) for source in iterators(sources)])

    def dequeue(self, name: str | None = None) -> Any:
        """The next batch."""
        if (size := next(self._sizes, None)) is None:
            raise OutOfRange("batch_size has no more values")
        return self._stacked(_batch_size(size), self._smaller)


def range_input_producer(
    limit: int,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: Rng = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> Queue:
    """A queue of 0..limit-1, in whole epochs end to end. A `seed` gives the order of a stream with that seed."""
    dtype = np.int32 if integer("limit", limit) <= 2**31 else np.int64
    return _producer(np.arange(limit, dtype=dtype), num_epochs, shuffle, seed, capacity)


def string_input_producer(
    string_tensor: Iterable[str | bytes | os.PathLike[str]],
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: Rng = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
    cancel_op: object = None,
) -> Queue:
    """A queue of these strings or paths, in whole epochs end to end."""
    if isinstance(string_tensor, str | bytes | os.PathLike):
        raise ConfigError(f"string_input_producer takes a list of strings; write [{string_tensor!r}]")
    strings = np.fromiter((os.fspath(string) for string in string_tensor), object)
    if not len(strings):
        raise ConfigError("string_input_producer needs at least one string; did a file pattern match nothing?")
    return _producer(strings, num_epochs, shuffle, seed, capacity)


def batch(
    tensors: Source,
    batch_size: BatchSize,
    num_threads: int = 1,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Queue:
    """Batches of what `tensors` gives: each a list or dict of components, or many examples with `enqueue_many`.

    `tensors` may also be a list or dict with an iterator for each component.
    One thread keeps the order. Several take turns at the source; to run a source in parallel, use `batch_join`.
    """
    spec = _spec([tensors], shapes, enqueue_many, dynamic_pad)
    sources = _copies(tensors, num_threads)
    return Batcher(fifo_state(capacity), spec, sources, batch_size, enqueue_many, allow_smaller_final_batch)


def batch_join(
    tensors_list: Sequence[Source],
    batch_size: BatchSize,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Queue:
    """`batch` with a thread for each source. Sources interleave freely, and the batches end when all have ended."""
    sources = source_list("tensors_list", tensors_list)
    spec = _spec(sources, shapes, enqueue_many, dynamic_pad)
    return Batcher(fifo_state(capacity), spec, sources, batch_size, enqueue_many, allow_smaller_final_batch)


def shuffle_batch(
    tensors: Source,
    batch_size: BatchSize,
    capacity: int,
    min_after_dequeue: int,
    num_threads: int = 1,
    seed: Rng = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Queue:
    """`batch` through a `RandomShuffleQueue`. The order depends on timing, even with a `seed`."""
    state, spec = shuffle_state(capacity, min_after_dequeue, seed), _spec([tensors], shapes, enqueue_many)
    return Batcher(state, spec, _copies(tensors, num_threads), batch_size, enqueue_many, allow_smaller_final_batch)


def shuffle_batch_join(
    tensors_list: Sequence[Source],
    batch_size: BatchSize,
    capacity: int,
    min_after_dequeue: int,
    seed: Rng = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Queue:
    """`batch_join` through a `RandomShuffleQueue`."""
    sources = source_list("tensors_list", tensors_list)
    state, spec = shuffle_state(capacity, min_after_dequeue, seed), _spec(sources, shapes, enqueue_many)
    return Batcher(state, spec, sources, batch_size, enqueue_many, allow_smaller_final_batch)


def prefetch_queue(
    tensors: Source,
    capacity: int = 8,
    num_threads: int = 1,
    dynamic_pad: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Queue:
    """A queue that fetches `capacity` whole batches ahead. They come out as the very objects that `tensors` gave."""
    spec = OpaqueSpec()
    row_sources = [map(spec.pack, source) for source in iterators(_copies(tensors, num_threads))]
    return ThreadedQueue(fifo_state(capacity), spec, row_sources)


def _producer(items: Array, num_epochs: int | None, shuffle: bool, seed: Rng, capacity: int) -> Queue:
    epochs = itertools.count() if num_epochs is None else range(integer("num_epochs", num_epochs, 1))
    order_seed = fixed_seed(seed) if shuffle else 0

    def rows() -> Iterator[Rows]:
        for epoch in epochs if len(items) else ():
            yield (items[epoch_order(len(items), order_seed, epoch)] if shuffle else items,)

    return ThreadedQueue(fifo_state(capacity), ElementSpec(items.dtype, [()]), [rows()])


def _batch_size(size: object) -> int:
    return integer("batch_size", size, 1)


def _copies(source: Source, num_threads: int) -> list[Source]:
    return [open_source(source)] * integer("num_threads", num_threads, 1)


def _spec(sources: list[Source], shapes: Any, many: bool, pad: bool = False) -> ElementSpec:
    """Lists are checked here. Looking into any other source could block, so its faults reach the consumer instead."""
    spec = ElementSpec(shapes=shapes, same_shapes=True, pad=pad)
    for source in sources:
        if isinstance(source, list | tuple) and source and not is_columns(source):
            spec.pack(source[0], many, exact_dtypes=True)
    return spec


def _examples(source: Iterator[Any], spec: ElementSpec, many: bool) -> Iterator[Rows]:
    # Sources must agree on dtypes, or the batches' own would depend on which thread came first.
    for i, element in enumerate(source):
        yield spec.pack(element, many, exact_dtypes=i == 0)
