"""The queues that users hold."""

import sys
import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from queuesvc._base.errors import ConfigError, OutOfRange
from queuesvc._base.validation import integer
from queuesvc.toolbox._queues.elements import ElementSpec
from queuesvc.toolbox._queues.rows import FifoStore, ShuffleStore
from queuesvc.toolbox._queues.state import QueueState
from queuesvc.toolbox._random import Rng, private_generator


class Queue:
    """A bounded queue that any number of threads may use. Waiting calls are served in the order they came.

    An element is a list or dict of components, or a bare value if there is only one. Arrays are copied on the way in,
    and those that come out are the caller's own. Iterating dequeues until the queue is closed and empty.
    """

    def __init__(self, state: QueueState, spec: ElementSpec) -> None:
        self._state = state
        self._spec = spec
        # Also runs at exit. The reference is weak because a stored error's traceback can lead back to this object.
        weakref.finalize(self, _abandon, weakref.ref(state))

    def enqueue(self, vals: Any, name: str | None = None) -> None:
        """Add one element, waiting for room. Raises `Cancelled` if the queue is closed."""
        self._state.put(self._spec.pack(self._components(vals, many=False)))

    def enqueue_many(self, vals: Any, name: str | None = None) -> None:
        """Add an element for each row of the components. There may be more than the capacity."""
        self._state.put(self._spec.pack(self._components(vals, many=True), many=True))

    def dequeue(self, name: str | None = None) -> Any:
        """Wait for one element. A closed, empty queue raises the error of its producer, or else `OutOfRange`."""
        return self._spec.one(self._state.take(1)[0])

    def dequeue_many(self, n: int, name: str | None = None) -> Any:
        """Wait for `n` elements and stack them. If the queue closes with fewer, they stay in it and this raises."""
        return self._stacked(n, accepts_fewer=False)

    def dequeue_up_to(self, n: int, name: str | None = None) -> Any:
        """Wait for `n` elements too, but once the queue is closed return the last few."""
        return self._stacked(n, accepts_fewer=True)

    def size(self, name: str | None = None) -> int:
        return self._state.size()

    def is_closed(self, name: str | None = None) -> bool:
        return self._state.closed

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> None:
        """Refuse new elements; those inside can still be read. Safe to call twice.

        Enqueues that are already waiting may finish, unless they are cancelled, which also ends the queue's threads.
        """
        self._state.close(cancel_pending_enqueues)
        if cancel_pending_enqueues:
            self._state.join_threads()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            return self.dequeue()
        except OutOfRange:
            raise StopIteration from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close(cancel_pending_enqueues=True)

    def _stacked(self, n: int, accepts_fewer: bool) -> Any:
        groups = self._state.take(integer("n", n), accepts_fewer)
        try:
            return self._spec.stack(groups)
        except BaseException:
            self._state.restore(groups)
            raise

    def _components(self, vals: Any, many: bool) -> Any:
        """A list is the components, as in TensorFlow. Where it cannot be, it is the value of the only one."""
        if not isinstance(vals, list | tuple) or self._spec.width > 1:
            return vals
        if (self._spec.width == 1 and len(vals) != 1) or (many and all(map(np.isscalar, vals))):
            return [vals]
        return vals


class FIFOQueue(Queue):
    """Elements leave in the order they came. `dtypes` and `names` that are left out follow the first element."""

    def __init__(
        self,
        capacity: int,
        dtypes: Any = None,
        shapes: Any = None,
        names: Sequence[str] | None = None,
        shared_name: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(fifo_state(capacity), ElementSpec(dtypes, shapes, names))


class RandomShuffleQueue(Queue):
    """Each dequeue takes a uniformly chosen element, and leaves at least `min_after_dequeue` until the queue closes."""

    def __init__(
        self,
        capacity: int,
        min_after_dequeue: int,
        dtypes: Any = None,
        shapes: Any = None,
        names: Sequence[str] | None = None,
        seed: Rng = None,
        shared_name: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(shuffle_state(capacity, min_after_dequeue, seed), ElementSpec(dtypes, shapes, names))


def fifo_state(capacity: int) -> QueueState:
    return QueueState(_capacity(capacity), FifoStore())


def shuffle_state(capacity: int, min_after_dequeue: int, seed: Rng) -> QueueState:
    capacity, minimum = _capacity(capacity), integer("min_after_dequeue", min_after_dequeue)
    if capacity <= minimum:
        raise ConfigError(f"capacity ({capacity}) must be larger than min_after_dequeue ({minimum})")
    return QueueState(capacity, ShuffleStore(capacity, private_generator(seed)), minimum)


def _capacity(capacity: int) -> int:
    """TensorFlow takes -1 for no limit."""
    return sys.maxsize if capacity == -1 else integer("capacity", capacity, 1)


def _abandon(reference: weakref.ref[QueueState]) -> None:
    if (state := reference()) is not None:
        state.abandon()
