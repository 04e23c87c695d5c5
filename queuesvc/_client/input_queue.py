"""FaceNet's input queue: the trainer chooses the rows, and their samples come back in that order."""

import contextlib
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from queuesvc._base import validation
from queuesvc._base.errors import Cancelled, ConfigError, OutOfRange, SampleError
from queuesvc._base.types import Array
from queuesvc._client.batch import Batch
from queuesvc._client.batch_reader import BatchReader
from queuesvc._order.sharding import Span
from queuesvc._sample.samples import Samples
from queuesvc._wire.messages import MAX_HEADER_BYTES, MAX_KEYS, Find

_CHECK_OPEN_EVERY_S = 0.25
_INITIAL_BATCH_ROWS = 64  # What prefetching assumes until the first dequeue.


class InputQueue:
    """A bounded FIFO queue of rows, from `Client.input_queue`. Threads may share it.

    Rows stay in the client until they are dequeued, so a daemon's restart loses none. Waiting calls are served in
    the order of their arrival, and the rows of one `enqueue_many` stay adjacent.
    """

    def __init__(self, client: object, reader: BatchReader, capacity: int) -> None:
        self._client = client  # Kept alive, since a client that is dropped closes itself.
        self._reader, self._capacity = reader, capacity
        self._labels: deque[tuple[int, Array]] = deque()
        """The trainer's labels, each array with the position of its first row. The rows are in the reader's plan."""
        self._changed = threading.Condition()
        self._producers: deque[object] = deque()
        self._consumers: deque[object] = deque()
        self._claimed_to = 0
        """The first waiting consumer has claimed the rows before it, so they do not count against the capacity."""
        self._closed = self._cancelled = False
        reader.prefetcher.batch_rows = _INITIAL_BATCH_ROWS

    @property
    def position(self) -> int:
        """The position of the next row to be dequeued."""
        return self._reader.request.start + self._reader.prefetcher.buffer.taken

    @property
    def pending(self) -> int:
        """Rows that have been enqueued and not dequeued."""
        return self._end - self.position

    def enqueue_many(self, keys: Any, labels: Any = None, controls: Any = None) -> None:
        """Add rows, waiting for room. Raises `Cancelled` once the queue is closed.

        `keys` are record keys or indices, of shape (n,), (n, 1) or (n, 3); each is one row. `labels` and `controls`
        have the same shape, or one value for each of the n, or are scalars. Labels default to the dataset's.
        """
        self._check_accepts(self._closed)
        given = np.atleast_1d(validation.array("keys", keys, None if isinstance(keys, np.ndarray) else object))
        if given.ndim > 2:
            raise ConfigError(f"keys must have the shape (n,), (n, 1) or (n, 3), not {given.shape}")
        labels = None if labels is None else _broadcast("labels", labels, given.shape, "iubf")
        if labels is not None:
            labels = _as_labels(labels)
        controls = validation.controls(_broadcast("controls", 0 if controls is None else controls, given.shape, "iu"))
        indices = self._indices_of(given.reshape(-1))
        with self._changed:
            self._check_accepts(self._closed)
            with self._turn(self._producers) as is_first:
                start = 0
                while start < len(indices):
                    self._wait(lambda: self._cancelled or (is_first() and self._room > 0))
                    self._check_accepts(self._cancelled)
                    rows = slice(start, start + self._room)
                    self._add(indices[rows], None if labels is None else labels[rows], controls[rows])
                    start = rows.stop

    def dequeue_many(self, n: int) -> Batch:
        """Wait for `n` rows. If the queue is closed with fewer, raises `OutOfRange`, and they stay queued."""
        return self._dequeue(n, or_fewer=False)

    def dequeue_up_to(self, n: int) -> Batch:
        """Wait for `n` rows, or take the rest of a closed queue. Raises `OutOfRange` when none is left."""
        return self._dequeue(n, or_fewer=True)

    def close(self, cancel_pending_enqueues: bool = False) -> None:
        """Take no more rows. Those inside can still be dequeued."""
        with self._changed:
            self._closed, self._cancelled = True, self._cancelled or cancel_pending_enqueues
            self._changed.notify_all()
            self._release_if_drained()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close(cancel_pending_enqueues=True)
        self._reader.close()

    @property
    def _end(self) -> int:
        """The position of the next row to be enqueued."""
        return self._reader.request.start + self._reader.prefetcher.buffer.added

    @property
    def _room(self) -> int:
        return self._capacity + max(self._claimed_to, self.position) - self._end

    @property
    def _has_ended(self) -> bool:
        return self._closed and not self._producers

    @property
    def _is_drained(self) -> bool:
        return self._has_ended and not self.pending

    def _release_if_drained(self) -> None:
        if self._is_drained:
            self._reader.close()

    def _dequeue(self, n: int, or_fewer: bool) -> Batch:
        n = validation.integer("n", n)
        if not n:
            return self._reader.collator.batch([], np.empty(0, np.int64), self.position)
        if not or_fewer:
            self._reader.check_size(n)
        with self._changed, self._turn(self._consumers) as is_first:
            self._wait(lambda: is_first() or self._is_drained)
            try:
                self._claimed_to = self.position + n
                self._changed.notify_all()
                self._wait(lambda: self.pending >= n or self._has_ended)
                if self.pending < (1 if or_fewer else n):
                    raise OutOfRange(f"the queue is closed, and has {self.pending} of the {n} rows that were asked for")
                return self._take(min(n, self.pending))
            finally:
                self._claimed_to = 0
                self._release_if_drained()

    def _take(self, count: int) -> Batch:
        """Releases the lock while rows are on their way, so that producers can go on."""
        span = Span(self.position, count)
        given = self._given_labels(span)

        def collate(chunks: Sequence[Samples]) -> Batch:
            batch = self._reader.collator.batch(chunks, span.positions(), span.next_first)
            return Batch(batch.images, _relabelled(batch, given), **vars(batch))

        try:
            self._changed.release()
            result = self._reader.take(count, count, collate)
        finally:
            self._changed.acquire()
        if isinstance(result, SampleError):
            raise result
        return result

    def _given_labels(self, span: Span) -> list[tuple[slice, Array]]:
        """The trainer's labels for the next batch, each array with the rows that it is for."""
        while self._labels and self._labels[0][0] + len(self._labels[0][1]) <= span.first:
            self._labels.popleft()
        given = []
        for first, labels in self._labels:
            if first >= span.next_first:
                break
            start, stop = max(first, span.first), min(first + len(labels), span.next_first)
            given.append((slice(start - span.first, stop - span.first), labels[start - first : stop - first]))
        return given

    def _add(self, indices: Array, labels: Array | None, controls: Array) -> None:
        first = self._end
        if self._labels and self._labels[-1][0] == first:
            self._labels.pop()  # Left by a call that was interrupted before it had added its rows.
        if labels is not None:
            self._labels.append((first, labels))
        self._reader.extend(Span(first, len(indices), indices=indices, controls=controls))
        self._changed.notify_all()

    @contextlib.contextmanager
    def _turn(self, waiters: deque[object]) -> Iterator[Callable[[], bool]]:
        """Join a FIFO of waiting calls. Gives a function that tells whether this call is first."""
        ticket = object()
        waiters.append(ticket)
        try:
            yield lambda: waiters[0] is ticket
        finally:
            waiters.remove(ticket)
            self._changed.notify_all()

    def _wait(self, done: Callable[[], bool]) -> None:
        while not self._changed.wait_for(done, _CHECK_OPEN_EVERY_S):
            self._reader.network.check_open(self._reader.prefetcher)

    def _check_accepts(self, is_closed: bool) -> None:
        if is_closed:
            raise Cancelled("the queue is closed")

    def _indices_of(self, keys: Array) -> Array:
        if not len(keys) or not isinstance(keys[0], str | bytes | os.PathLike):
            indices = keys.tolist() if keys.dtype == object else keys
            return validation.record_indices("keys", indices, self._reader.opened.size)
        try:
            texts = [key if type(key) is str else os.fsdecode(key) for key in keys.tolist()]
        except TypeError:
            raise ConfigError("keys must be all record keys or all indices") from None
        pages = _pages(texts, self._reader.network.limits.max_request_bytes)
        found = np.concatenate([self._find(page) for page in pages])
        if (found < 0).any():
            raise ConfigError(
                f"{texts[int(np.argmax(found < 0))]!r:.300} is not a key of dataset {self._reader.opened.dataset!r}; "
                "keys are as client.keys() gives them, such as paths from the dataset's root"
            )
        return found

    def _find(self, keys: list[str]) -> Array:
        request = self._reader.request
        find = functools.partial(Find, keys=keys, dataset=request.dataset, for_stream=request.id)
        return self._reader.network.call(find, self._reader.prefetcher).values


def _pages(keys: list[str], max_bytes: int) -> Iterator[list[str]]:
    """As many keys at a time as fit in a request, even at four bytes a character."""
    room = min(max_bytes, MAX_HEADER_BYTES) * 3 // 4
    key_bytes = 4 * max(map(len, keys)) + 5
    size = max(1, min(MAX_KEYS, room // key_bytes))
    return (keys[start : start + size] for start in range(0, len(keys), size))


def _broadcast(name: str, values: Any, shape: tuple[int, ...], kinds: str) -> Array:
    """One value for each key, flat."""
    array = validation.array(name, values)
    if array.size and array.dtype.kind not in kinds:
        raise ConfigError(f"{name} must be {'numbers' if 'f' in kinds else 'integers'}, not {array.dtype}")
    full_shape = shape if len(shape) == 2 else (shape[0], 1)
    if array.shape not in ((), full_shape, shape[:1], (shape[0], 1)):
        raise ConfigError(f"{name} has the shape {array.shape}, which does not go with keys of shape {shape}")
    return np.broadcast_to(array.reshape(-1, 1) if array.ndim < 2 else array, full_shape).reshape(-1)


def _as_labels(values: Array) -> Array:
    labels = values.astype(np.float32 if values.dtype.kind == "f" else np.int32)
    if values.dtype.kind != "f" and (labels != values).any():
        raise ConfigError(f"the label {values[labels != values][0]} does not fit in int32")
    return labels


def _relabelled(batch: Batch, given: list[tuple[slice, Array]]) -> Array:
    """The trainer's labels in place of the dataset's. Masked rows keep theirs."""
    if not given:
        return batch.labels
    own, dtype = batch.labels, batch.labels.dtype
    if sum(len(labels) for _, labels in given) == len(own):
        # Every row has one of the trainer's, so neither the shape nor the type of the dataset's matters.
        own, dtype = own.reshape(len(own), -1)[:, 0], np.dtype(np.int32)
    has_floats = any(labels.dtype.kind == "f" for _, labels in given)
    result = own.astype(np.float32 if has_floats else dtype)
    for rows, labels in given:
        result[rows].T[...] = np.where(batch.valid[rows], labels, result[rows].T)
    return result
