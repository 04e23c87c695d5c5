"""The trainer's end of a feed: waits for rows, applies `on_error`, and makes batches of them."""

import logging
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from queuesvc._base import validation
from queuesvc._base.errors import SampleError, Unavailable
from queuesvc._base.text import printable
from queuesvc._client.batch import Batch
from queuesvc._client.collation import Collator, floats_only
from queuesvc._client.network import Network
from queuesvc._client.prefetcher import Prefetcher
from queuesvc._client.reorder_buffer import Run
from queuesvc._order.sharding import Sharding
from queuesvc._sample.samples import Fault, Samples
from queuesvc._wire.messages import Open

log = logging.getLogger("queuesvc")

_WORTH_A_THREAD = 1 << 20

Maker = Callable[[Sequence[Samples]], Batch]


class _Early(NamedTuple):
    """A batch that is being finished while the trainer computes."""

    key: object
    batch: Future[Batch]


class BatchReader:
    def __init__(
        self,
        network: Network,
        request: Open,
        sharding: Sharding,
        assembler: Collator,
        prefetch: int | None,
        max_errors: int | None,
    ) -> None:
        prefetch = None if prefetch is None else validation.integer("prefetch", prefetch)
        max_errors = None if max_errors is None else validation.integer("max_errors", max_errors)
        self.network, self.assembler = network, assembler
        self.feed = Prefetcher(request, sharding, prefetch, network.lock)
        self._finaliser = weakref.finalize(self, network.close_feed, self.feed)
        self._finisher: ThreadPoolExecutor | None = None
        self._early: _Early | None = None
        self._bad: set[str] = set()
        self.is_torn = False
        """Whether an exception, such as Ctrl-C's, came between two changes that belong together. `replan` mends it."""
        try:
            self.opened = network.open(self.feed)
            if assembler.dtype.kind == "u" and not self.opened.uint8:
                raise floats_only()
        except BaseException:
            self.close()
            raise
        self._max_errors = max(10, self.opened.size // 100) if max_errors is None else max_errors
        assembler.most_bytes = network.limits.max_batch_bytes
        assembler.shape = tuple(self.opened.shape) if self.opened.shape else None

    def check_size(self, rows: int) -> None:
        """Refuse a batch that is too large, as soon as anything is known of a sample's size."""
        shape, row_bytes = self.opened.shape, self.feed.row_bytes
        self.assembler.check_size(rows, math.prod(shape) if shape else (row_bytes or 4) / 4)

    def replan(self, runs: Iterable[Run]) -> None:
        self.network.check_process()
        with self.network.lock:
            self.is_torn = True
            self.feed.disown_requests()
            self.feed.pieces.replan(runs)
            self._early, self.is_torn = None, False

    def extend(self, run: Run) -> None:
        self.network.check_process()
        with self.network.lock:
            self.feed.pieces.extend(run)
        self.network.wake(self.feed)

    def take(self, count: int, batch_rows: int, make: Maker, consumed: Callable[[], None], key: object = None) -> Batch:
        """The batch that `make` makes of the next `count` rows. `consumed` is called once they are used up.

        A `SampleError` uses them up too. Any other error leaves them to be asked for again.
        """
        parts = self._rows(count, batch_rows)
        early, self._early = self._early, None
        outcome = self._failure(parts) or (early.batch.result() if early and early.key == key else make(parts))
        with self.network.lock:
            self.network.check_open(self.feed)
            self.is_torn = True
            self.feed.pieces.drop(count)
            self.feed.rows_taken += count
            consumed()
            self.is_torn = False
            if self.feed.needs_service:
                self.network.wake(self.feed)
        if isinstance(outcome, SampleError):
            raise outcome
        return outcome

    def is_ahead(self, count: int) -> bool:
        """Whether the next batch's rows are here already, and are work enough to hand to another thread."""
        if count * (self.feed.row_bytes or 0) < _WORTH_A_THREAD:
            return False
        with self.network.lock:
            return self.feed.pieces.ready(count) == count

    def finish_early(self, count: int, make: Maker, key: object) -> None:
        """Start on the next batch in the background. `take` uses it if it is given the same key."""
        with self.network.lock:
            parts = self.feed.pieces.peek(count)
        if sum(map(len, parts)) == count and not any(part.faults for part in parts):
            self._finisher = self._finisher or ThreadPoolExecutor(1, "queuesvc-finish")
            try:
                self._early = _Early(key, self._finisher.submit(make, parts))
            except RuntimeError:
                return  # The interpreter is exiting, and starts no more work on threads.

    def close(self) -> None:
        self._finaliser()
        self._early = None
        if self._finisher is not None:
            self._finisher.shutdown(wait=False, cancel_futures=True)

    def _rows(self, count: int, batch_rows: int, again: bool = False) -> list[Samples]:
        parts = self._wait_for(count, batch_rows)
        fault = next((fault for part in parts for fault in part.faults if fault.kind == "storage"), None)
        if fault is None:
            return parts
        with self.network.lock:
            self.feed.pieces.forget_rows()
            self.feed.disown_requests()
        if again:
            raise Unavailable(f"cannot read {self._named(fault)}")
        # These rows may have been fetched long ago, during a failure that has since passed.
        return self._rows(count, batch_rows, again=True)

    def _wait_for(self, count: int, batch_rows: int) -> list[Samples]:
        feed = self.feed

        def arrived() -> bool:
            self.check_size(count)
            return feed.pieces.ready(count) == count

        self.network.check_process()
        with self.network.lock:
            feed.batch_rows, feed.wanted = batch_rows, count
            try:
                if feed.needs_service:
                    self.network.wake(feed)
                self.network.wait(feed.changed, arrived, feed, timed=True)
            finally:
                feed.wanted = 0
            return feed.pieces.peek(count)

    def _failure(self, parts: Sequence[Samples]) -> SampleError | None:
        """Bad records are counted in the order in which the trainer meets them, so every run ends alike."""
        policy, failure = self.feed.request.on_error, None
        for part, fault in ((each, fault) for each in parts for fault in each.faults):
            problem = None
            if policy == "raise" or fault.kind != "record":
                problem = f"cannot use {self._named(fault)}"
            else:
                if fault.key not in self._bad:
                    self._bad.add(fault.key)
                    verb = "masking" if policy == "mask" else "substituting"
                    log.warning("%s", printable(f"{verb} the bad record {self._named(fault)}", keep="\n"))
                if len(self._bad) > self._max_errors:
                    problem = f"over max_errors ({self._max_errors}) bad records; the latest is {self._named(fault)}"
                elif policy == "substitute" and part.shapes and not part.shapes[fault.row]:
                    problem = f"found no good record to substitute for {self._named(fault)}"
            failure = failure or (SampleError(problem, fault.key) if problem else None)
        return failure

    def _named(self, fault: Fault) -> str:
        return f"{fault.key!r} of dataset {self.opened.dataset!r}: {fault.reason}"
