"""Results that are worked out once for each version of a dataset, and forgotten with it."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from queuesvc._config.catalog import Dataset

Result = TypeVar("Result")


class DatasetFutures(Generic[Result]):
    """A result must not refer to its dataset, or that would never be released."""

    def __init__(self) -> None:
        self._futures: dict[int, Future[Result]] = {}

    def get(self, dataset: Dataset, start: Callable[[Dataset, Future[Result]], None]) -> Future[Result]:
        """`start` sets about completing a new future: the first time, and after a failure."""
        number = dataset.number
        if (future := self._futures.get(number)) is None:
            future = Future()
            # An error is not kept, since its traceback refers to the dataset.
            future.add_done_callback(lambda done: done.exception() and self._futures.pop(number, None))
            dataset.when_released(self._futures.pop, number, None)
            self._futures[number] = future
            try:
                start(dataset, future)
            except Exception as error:
                future.set_exception(error)
        return future
