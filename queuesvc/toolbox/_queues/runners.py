"""Threads that fill queues, and the coordinator that stops them together."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from queuesvc._base.errors import ConfigError, OutOfRange
from queuesvc.toolbox._queues.bounded import Queue
from queuesvc.toolbox._queues.state import POLL_S, RunnerThread

ErrorTypes = Iterable[type[BaseException]]
_added: list["QueueRunner"] = []


class Coordinator:
    """Asks a set of threads to stop, waits for them, and carries the first error among them to `join`."""

    def __init__(self, clean_stop_exception_types: ErrorTypes | None = None) -> None:
        self.joined = False
        self._clean = (OutOfRange,) if clean_stop_exception_types is None else tuple(clean_stop_exception_types)
        self._error: BaseException | None = None
        self._threads: list[threading.Thread] = []
        self._stop = threading.Event()
        self._lock = threading.Lock()

    def register_thread(self, thread: threading.Thread) -> None:
        """Have `join` wait for `thread`."""
        with self._lock:
            self._threads.append(thread)
        if isinstance(thread, RunnerThread):
            thread.report = self.request_stop
            if self.should_stop():
                thread.state.close(cancel=True, error=self._error)

    def request_stop(self, ex: BaseException | tuple[Any, ...] | None = None) -> None:
        """Close the runners' queues. Given an error, or `sys.exc_info()`, their consumers and `join` raise it."""
        error = ex[1] if isinstance(ex, tuple) else ex
        with self._lock:
            if not self.should_stop() and not isinstance(error, self._clean):
                self._error = error
            self._stop.set()
            threads = [thread for thread in self._threads if isinstance(thread, RunnerThread)]
        for thread in threads:
            thread.state.close(cancel=True, error=self._error)

    def should_stop(self) -> bool:
        return self._stop.is_set()

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        return self._stop.wait(timeout)

    def clear_stop(self) -> None:
        with self._lock:
            self.joined, self._error = False, None
            self._stop.clear()

    @contextlib.contextmanager
    def stop_on_exception(self) -> Iterator[None]:
        """Pass an error in the block to `request_stop` instead of raising it."""
        try:
            yield
        except BaseException as error:
            self.request_stop(error)

    def raise_requested_exception(self) -> None:
        if self._error is not None:
            raise self._error

    def join(
        self,
        threads: Iterable[threading.Thread] | None = None,
        stop_grace_period_secs: float = 120,
        ignore_live_threads: bool = False,
    ) -> None:
        """Wait for these threads and the registered ones, then raise the first error.

        Threads still alive `stop_grace_period_secs` after a stop are a `RuntimeError`, unless they are ignored.
        """
        awaited = list(dict.fromkeys([*self._threads, *(threads or ())]))
        for thread in awaited:
            while thread.is_alive() and not self.should_stop():
                thread.join(POLL_S)
        deadline = time.monotonic() + stop_grace_period_secs
        for thread in filter(threading.Thread.is_alive, awaited):
            thread.join(max(deadline - time.monotonic(), 0))
        with self._lock:
            self.joined, self._threads = True, []
        self.raise_requested_exception()
        live = [thread.name for thread in awaited if thread.is_alive()]
        if live and not ignore_live_threads:
            raise RuntimeError(f"still running {stop_grace_period_secs} s after the stop: {', '.join(live)}")


class QueueRunner:
    """One thread for each of `enqueue_ops`, filling `queue`. The last to reach its end closes the queue.

    An op is an iterable of elements, or a function that is called until it raises `OutOfRange` or `StopIteration`.
    Whatever it gives is enqueued, except None, so it may also do the enqueueing itself. Any other error stops every
    thread, and is raised to the consumer once the queue is drained.
    """

    def __init__(
        self,
        queue: Queue,
        enqueue_ops: Sequence[Iterable[Any] | Callable[[], Any]],
        close_op: object = None,
        cancel_op: object = None,
        queue_closed_exception_types: ErrorTypes | None = None,
    ) -> None:
        self.queue = queue
        self.enqueue_ops = source_list("enqueue_ops", enqueue_ops)
        self._ends = tuple(queue_closed_exception_types or ())
        self._sources = iterators([_calls(op) if callable(op) else op for op in self.enqueue_ops])
        self._runner_threads: list[RunnerThread] = []

    @property
    def exceptions_raised(self) -> list[BaseException]:
        return [thread.error for thread in self._runner_threads if thread.error is not None]

    def create_threads(
        self, sess: object = None, coord: Coordinator | None = None, daemon: bool = True, start: bool = False
    ) -> list[threading.Thread]:
        """The threads, or none if they were made before. They never keep the program from exiting."""
        state, spec = self.queue._state, self.queue._spec
        sources, self._sources = self._sources, []
        threads = [
            RunnerThread(state, (None if value is None else spec.pack(value) for value in source), self._ends)
            for source in sources
        ]
        self._runner_threads += threads
        _register(threads, sess, coord)
        if start:
            for thread in threads:
                thread.start()
        return list(threads)


def add_queue_runner(qr: QueueRunner, collection: str | None = None) -> None:
    """Keep a runner for the next `start_queue_runners`."""
    _added.append(qr)


def start_queue_runners(
    sess: object = None,
    coord: Coordinator | None = None,
    daemon: bool = True,
    start: bool = True,
    collection: str | None = None,
) -> list[threading.Thread]:
    """Start the added runners. Return their threads and all that run with no coordinator, and put them under `coord`.

    Producers and batchers start by themselves, so they need this call only to be stopped by a coordinator.
    """
    running = [thread for thread in threading.enumerate() if isinstance(thread, RunnerThread) and thread.report is None]
    _register(running, sess, coord)
    threads: list[threading.Thread] = list(running)
    while _added:
        threads += _added.pop(0).create_threads(sess, coord, start=start)
    return threads


def source_list(name: str, sources: Sequence[Any]) -> list[Any]:
    if not isinstance(sources, list | tuple) or not sources:
        given = "an empty one" if isinstance(sources, list | tuple) else type(sources).__name__
        raise ConfigError(f"{name} must be a list with one source for each thread, not {given}")
    return list(sources)


def iterators(sources: Sequence[Iterable[Any]]) -> list[Iterator[Any]]:
    """An iterator for each source's thread. Threads that were given the same iterator take turns at it."""
    opened = [open_source(source) for source in sources]
    locked = {id(iterator): _Locked(iterator) for iterator in opened}
    return [locked[id(iterator)] for iterator in opened]


def is_columns(source: object) -> bool:
    """Whether `source` has an iterator for each component, as a graph's `[image, label]` has a tensor for each."""
    columns = list(source.values()) if isinstance(source, Mapping) else source
    if not isinstance(columns, list | tuple) or not columns:
        return False
    return all(isinstance(column, Iterator) for column in columns)


def open_source(source: Any) -> Iterator[Any]:
    if is_columns(source):
        if isinstance(source, Mapping):
            return (dict(zip(source, row, strict=True)) for row in zip(*source.values(), strict=False))
        return iter(source[0]) if len(source) == 1 else zip(*source, strict=False)
    if isinstance(source, dict | str | bytes) or not (isinstance(source, Iterable) or hasattr(source, "__getitem__")):
        raise ConfigError(f"a source must be an iterable that gives one element at a time, not {type(source).__name__}")
    return iter(source)


class _Locked:
    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator
        self._lock = threading.Lock()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        with self._lock:
            return next(self._iterator)


def _calls(function: Callable[[], Any]) -> Iterator[Any]:
    # Not a generator, which would turn the function's StopIteration into a RuntimeError.
    return itertools.starmap(function, itertools.repeat(()))


def _register(threads: list[RunnerThread], sess: object, coord: Coordinator | None) -> None:
    """With no session to pass, a coordinator may come first."""
    if isinstance(sess, Coordinator):
        coord = sess
    if coord:
        for thread in threads:
            coord.register_thread(thread)
