"""FaceNet's input queue: the trainer chooses the rows, and their samples come back in that order."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from queuesvc._base import validation
from queuesvc._base.errors import Cancelled, ConfigError, OutOfRange
from queuesvc._base.types import Array
from queuesvc._client.batch import Batch
from queuesvc._client.batch_reader import BatchReader
from queuesvc._client.reorder_buffer import Run
from queuesvc._order.sharding import Sharding
from queuesvc._sample.samples import Samples
from queuesvc._wire.messages import MAX_HEADER_BYTES, MAX_KEYS, Find

_LOOK_AGAIN_S = 0.25
_FIRST_BATCH_ROWS = 64
_IN_A_ROW = Sharding()


class InputQueue:
    """A bounded FIFO queue of rows, from `Client.input_queue`. Threads may share it.

    Rows stay in the client until they are dequeued, so a daemon's restart loses none. Waiting calls are served in
    the order of their arrival, and the rows of one `enqueue_many` stay adjacent.
    """

    def __init__(self, client: object, tap: BatchReader, capacity: int) -> None:
        self._client = client  # A client that is dropped closes itself.
        self._tap, self._capacity = tap, capacity
        self._position = self._end = tap.feed.request.start
        self._runs: deque[tuple[Run, Array | None]] = deque()
        """Rows as they were enqueued, with the trainer's labels. Those before `_position` count for nothing."""
        self._changed = threading.Condition()
        self._producers: deque[object] = deque()
        self._consumers: deque[object] = deque()
        self._claimed_to = 0
        """The first waiting consumer has spoken for the rows before it. They no longer count against the capacity."""
        self._closed = self._cancelled = False
        tap.feed.batch_rows = _FIRST_BATCH_ROWS

    @property
    def position(self) -> int:
        """The position of the next row to be dequeued."""
        return self._position

    @property
    def pending(self) -> int:
        """Rows that have been enqueued and not dequeued."""
        return self._end - self._position

    def enqueue_many(self, keys: Any, labels: Any = None, controls: Any = None) -> None:
        """Add rows, waiting for room. Raises `Cancelled` once the queue is closed.

        `keys` are record keys or indices, of shape (n,), (n, 1) or (n, 3); each is one row. `labels` and `controls`
        have the same shape, or one value for each of the n, or are scalars. Labels default to the dataset's.
        """
        self._check_accepts(self._closed)
        given = np.atleast_1d(validation.array("keys", keys, None if isinstance(keys, np.ndarray) else object))
        if given.ndim > 2:
            raise ConfigError(f"keys must have the shape (n,), (n, 1) or (n, 3), not {given.shape}")
        labels = None if labels is None else _spread("labels", labels, given.shape, "iubf")
        if labels is not None:
            labels = _as_labels(labels)
        controls = validation.controls(_spread("controls", 0 if controls is None else controls, given.shape, "iu"))
        indices = self._indices_of(given.reshape(-1))
        with self._changed:
            self._check_accepts(self._closed)
            with self._turn(self._producers) as is_first:
                start = 0
                while start < len(indices):
                    self._wait(lambda: self._cancelled or (is_first() and self._room > 0))
                    self._check_accepts(self._cancelled)
                    some = slice(start, start := min(start + self._room, len(indices)))
                    self._add(indices[some], None if labels is None else labels[some], controls[some])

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
        self._tap.close()

    @property
    def _room(self) -> int:
        return self._capacity + max(self._claimed_to, self._position) - self._end

    @property
    def _has_ended(self) -> bool:
        return self._closed and not self._producers

    @property
    def _is_drained(self) -> bool:
        return self._has_ended and not self.pending

    def _release_if_drained(self) -> None:
        if self._is_drained:
            self._tap.close()

    def _dequeue(self, n: int, or_fewer: bool) -> Batch:
        n = validation.integer("n", n)
        if not n:
            return self._tap.assembler.batch([], np.empty(0, np.int64), self._position)
        if not or_fewer:
            self._tap.check_size(n)
        with self._changed, self._turn(self._consumers) as is_first:
            self._wait(lambda: is_first() or self._is_drained)
            try:
                self._claimed_to = self._position + n
                self._changed.notify_all()
                self._wait(lambda: self.pending >= n or self._has_ended)
                if self.pending < (1 if or_fewer else n):
                    raise OutOfRange(f"the queue is closed, and has {self.pending} of the {n} rows that were asked for")
                return self._take(min(n, self.pending))
            finally:
                self._claimed_to = 0
                self._release_if_drained()

    def _take(self, count: int) -> Batch:
        """Lets go of the lock while rows are on their way, so that producers can go on."""
        first, given = self._position, list(self._given_labels(count))

        def make(parts: Sequence[Samples]) -> Batch:
            batch = self._tap.assembler.batch(parts, np.arange(first, first + count), first + count)
            return Batch(batch.images, _relabelled(batch, given), **vars(batch))

        def consumed() -> None:
            self._position = first + count

        if self._tap.is_torn:
            self._tap.replan([run for run, _ in self._pending_runs()])
        try:
            self._changed.release()
            return self._tap.take(count, count, make, consumed)
        finally:
            self._changed.acquire()
            while self._runs and self._runs[0][0].first + self._runs[0][0].size <= self._position:
                self._runs.popleft()

    def _pending_runs(self) -> Iterator[tuple[Run, Array | None]]:
        for run, labels in self._runs:
            if (taken := max(self._position - run.first, 0)) < run.size:
                yield run.cut(_IN_A_ROW, taken, run.size), None if labels is None else labels[taken:]

    def _given_labels(self, count: int) -> Iterator[tuple[slice, Array]]:
        for run, labels in self._pending_runs():
            if (start := run.first - self._position) >= count:
                return
            if labels is not None:
                yield slice(start, start + run.size), labels[: count - start]

    def _add(self, indices: Array, labels: Array | None, controls: Array) -> None:
        self._tap.extend(run := Run(self._end, len(indices), indices, controls))
        self._end += run.size
        self._runs.append((run, labels))
        self._changed.notify_all()

    @contextlib.contextmanager
    def _turn(self, line: deque[object]) -> Iterator[Any]:
        """Stand in a line of waiting calls. Gives a function that tells whether this call is first."""
        line.append(ticket := object())
        try:
            yield lambda: line[0] is ticket
        finally:
            line.remove(ticket)
            self._changed.notify_all()

    def _wait(self, done: Any) -> None:
        while not self._changed.wait_for(done, _LOOK_AGAIN_S):
            self._tap.network.check_open(self._tap.feed)

    def _check_accepts(self, refuses: bool) -> None:
        if refuses:
            raise Cancelled("the queue is closed")

    def _indices_of(self, keys: Array) -> Array:
        if keys.dtype.kind in "iu" or not len(keys) or not isinstance(keys[0], str | bytes | os.PathLike):
            return validation.record_indices(
                "keys", keys.tolist() if keys.dtype == object else keys, self._tap.opened.size
            )
        try:
            texts = [key if type(key) is str else os.fsdecode(key) for key in keys.tolist()]
        except TypeError:
            raise ConfigError("keys must be all record keys or all indices") from None
        found = np.concatenate([self._find(page) for page in _pages(texts, self._tap.network.limits.max_request_bytes)])
        if (found < 0).any():
            raise ConfigError(
                f"{texts[int(np.argmax(found < 0))]!r:.300} is not a key of dataset {self._tap.opened.dataset!r}; "
                "keys are as client.keys() gives them, such as paths from the dataset's root"
            )
        return found

    def _find(self, keys: list[str]) -> Array:
        dataset = self._tap.feed.request.dataset
        return self._tap.network.call(lambda number: Find(number, keys, dataset), self._tap.feed).values


def _pages(keys: list[str], most_bytes: int) -> Iterator[list[str]]:
    """As many keys at a time as fit in a request, even at four bytes a character."""
    longest = max(map(len, keys))
    size = max(1, min(MAX_KEYS, min(most_bytes, MAX_HEADER_BYTES) * 3 // 4 // (4 * longest + 5)))
    return (keys[start : start + size] for start in range(0, len(keys), size))


def _spread(name: str, values: Any, shape: tuple[int, ...], kinds: str) -> Array:
    """One value for each key, flat."""
    array = validation.array(name, values)
    if array.size and array.dtype.kind not in kinds:
        raise ConfigError(f"{name} must be {'numbers' if 'f' in kinds else 'integers'}, not {array.dtype}")
    rows = (shape[0], *shape[1:2], 1)[:2]
    if array.shape not in ((), rows, rows[:1], (rows[0], 1)):
        raise ConfigError(f"{name} has the shape {array.shape}, which does not go with keys of shape {shape}")
    return np.broadcast_to(array.reshape(-1, 1) if array.ndim < 2 else array, rows).reshape(-1)


def _as_labels(values: Array) -> Array:
    labels = values.astype(np.float32 if values.dtype.kind == "f" else np.int32)
    if values.dtype.kind != "f" and (labels != values).any():
        raise ConfigError(f"the label {values[labels != values][0]} does not fit in int32")
    return labels


def _relabelled(batch: Batch, given: list[tuple[slice, Array]]) -> Array:
    """The trainer's labels in place of the dataset's. Masked rows keep theirs."""
    if not given:
        return batch.labels
    floats = any(labels.dtype.kind == "f" for _, labels in given)
    covered = sum(len(labels) for _, labels in given) == len(batch.valid)
    own = batch.labels.reshape(len(batch.valid), -1)[:, 0] if covered else batch.labels
    result = own.astype(np.float32 if floats else np.int32 if covered else own.dtype)
    for rows, labels in given:
        result[rows].T[...] = np.where(batch.valid[rows], labels, result[rows].T)
    return result
