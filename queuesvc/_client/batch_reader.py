"""The trainer's side of a prefetcher: waits for rows, applies `on_error`, and has batches collated."""

import contextlib
import logging
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from queuesvc._base import validation
from queuesvc._base.errors import SampleError, Unavailable
from queuesvc._base.text import printable
from queuesvc._client.batch import Batch
from queuesvc._client.collation import Collator
from queuesvc._client.network import Network
from queuesvc._client.prefetcher import Prefetcher
from queuesvc._client.reorder_buffer import Chunks, ReorderBuffer
from queuesvc._client.view_collation import ViewCollator
from queuesvc._order.mixture import Numbering
from queuesvc._order.sharding import Span
from queuesvc._sample.samples import Fault, Samples
from queuesvc._wire.messages import Open

log = logging.getLogger("queuesvc")

_MIN_BACKGROUND_BYTES = 1 << 20  # A smaller batch is collated faster than it is handed to a thread.

Collate = Callable[[Sequence[Samples]], Batch]


class BatchReader:
    def __init__(
        self, network: Network, request: Open, collator: Collator, prefetch: int | None, max_errors: int | None
    ) -> None:
        prefetch = None if prefetch is None else validation.integer("prefetch", prefetch)
        max_errors = None if max_errors is None else validation.integer("max_errors", max_errors)
        self.network, self.request, self.collator = network, request, collator
        self.prefetcher = Prefetcher(request, prefetch, network.lock)
        self._finaliser = weakref.finalize(self, network.close_stream, self.prefetcher)
        self._thread: ThreadPoolExecutor | None = None
        self._collated_ahead: dict[object, Future[Batch | None]] = {}
        """At most one batch, which is being collated while the trainer computes."""
        self.bad_keys: set[tuple[str, str]] = set()
        """The dataset and key of each bad record that has been met."""
        try:
            self.opened = network.open_stream(self.prefetcher)
            collator.expect(self.opened, network.limits.max_batch_bytes)
            if self.opened.view_shapes and not request.items:
                self.collator = ViewCollator.of(collator, self.opened)
        except BaseException:
            self.close()
            raise
        self._max_errors = max(10, self.opened.size // 100) if max_errors is None else max_errors

    def check_size(self, rows: int) -> None:
        """Refuse a batch that is too large, as soon as anything is known of a sample's size."""
        # Without a shape, assume four bytes a value, so that no batch is refused wrongly.
        shape, row_bytes = self.opened.shape, self.prefetcher.row_bytes
        self.collator.check_size(rows, math.prod(shape) if shape else (row_bytes or 4) / 4)

    def is_next(self, span: Span) -> bool:
        with self._locked():
            return self.prefetcher.buffer.starts_with(span)

    def replan(self, plan: Iterable[Span]) -> None:
        """Throw away what has been prefetched, and go on with these spans."""
        with self._locked():
            self._collated_ahead = {}
            self.prefetcher.buffer = ReorderBuffer(plan)

    def extend(self, span: Span) -> None:
        with self._locked():
            self.prefetcher.buffer.extend(span)
        self.network.wake(self.prefetcher)

    def take(self, count: int, batch_rows: int, collate: Collate, key: object = None) -> Batch | SampleError:
        """The batch of the next `count` rows, or the error that stands in its place. Either uses the rows up.

        An error that is raised leaves them to be taken again.
        """
        ahead = self._collated_ahead.get(key)
        self._collated_ahead = {}
        result: Batch | SampleError | None = ahead.result() if ahead else None
        while result is None:
            chunks = self._wait_for(count, batch_rows)
            if self._storage_fault(chunks):
                chunks = self._fetch_again(count, batch_rows)
            result = self._sample_error(chunks) or _collated(collate, chunks)
        with self._locked():
            self.network.check_open(self.prefetcher)
            self.prefetcher.rows_taken += count
            self.prefetcher.buffer.drop(count)
            if self.prefetcher.needs_refill:
                self.network.wake(self.prefetcher)
        return result

    def is_ahead(self, count: int) -> bool:
        """Whether the next `count` rows have arrived, and are enough work to hand to another thread."""
        if count * (self.prefetcher.row_bytes or 0) < _MIN_BACKGROUND_BYTES:
            return False
        with self._locked():
            return self.prefetcher.buffer.has(count)

    def collate_ahead(self, count: int, collate: Collate, key: object) -> None:
        """Collate the next rows, which have arrived, in the background, for a `take` with the same key."""
        with self._locked():
            chunks = self.prefetcher.buffer.peek(count)
        # Parts other than pixels are parsed, so lost rows would give an error and not merely a batch to throw away.
        if chunks and chunks.are_intact() and not any(chunk.faults for chunk in chunks):
            self._thread = self._thread or ThreadPoolExecutor(1, "queuesvc-collate")
            with contextlib.suppress(RuntimeError):  # An exiting interpreter starts no more work on threads.
                self._collated_ahead = {key: self._thread.submit(_collated, collate, chunks)}

    def close(self) -> None:
        self._finaliser()
        self._collated_ahead = {}
        if self._thread is not None:
            self._thread.shutdown(wait=False, cancel_futures=True)

    def _locked(self) -> contextlib.AbstractContextManager[bool]:
        self.network.check_process()  # After a fork, the lock may be held by a thread that is not there.
        return self.network.lock

    def _wait_for(self, count: int, batch_rows: int) -> Chunks:
        prefetcher = self.prefetcher

        def arrived() -> bool:
            self.check_size(count)
            if prefetcher.buffer.has(count) and not prefetcher.buffer.peek(count).are_intact():
                prefetcher.buffer.forget_lost()  # This process was stopped for longer than a lease lasts.
                self.network.wake(prefetcher)
            return prefetcher.buffer.has(count)

        with self._locked():
            prefetcher.batch_rows, prefetcher.wanted = batch_rows, count
            try:
                # A daemon that failed while the trainer was away may have recovered since.
                reopen = not prefetcher.buffer.has(count) and prefetcher.forget_refusals(Unavailable)
                if reopen or prefetcher.needs_refill:
                    self.network.wake(prefetcher)
                self.network.wait(prefetcher.changed, arrived, prefetcher, timed=True)
            finally:
                prefetcher.wanted = 0
            return prefetcher.buffer.peek(count)

    def _fetch_again(self, count: int, batch_rows: int) -> Chunks:
        """The rows may have been fetched long ago, during a storage failure that has since passed."""
        self._discard_rows()
        chunks = self._wait_for(count, batch_rows)
        if fault := self._storage_fault(chunks):
            self._discard_rows()
            raise Unavailable(f"cannot read {fault}")
        return chunks

    def _discard_rows(self) -> None:
        with self._locked():
            self.prefetcher.buffer = self.prefetcher.buffer.emptied()

    def _sample_error(self, chunks: Sequence[Samples]) -> SampleError | None:
        """Bad records are counted in the order in which the trainer meets them, so every run ends alike."""
        errors = [self._apply_on_error(chunk, fault) for chunk in chunks for fault in chunk.faults]
        return next(filter(None, errors), None)

    def _apply_on_error(self, chunk: Samples, fault: Fault) -> SampleError | None:
        policy, record = self.request.on_error, self._describe(chunk, fault)
        if policy == "raise" or fault.kind != "record":
            return SampleError(f"cannot use {record}", fault.key)
        if (key := (self._dataset_of(chunk, fault), fault.key)) not in self.bad_keys:
            self.bad_keys.add(key)
            verb = "masking" if policy == "mask" else "substituting"
            log.warning("%s", printable(f"{verb} the bad record {record}", keep="\n"))
        if len(self.bad_keys) > self._max_errors:
            return SampleError(f"over max_errors ({self._max_errors}) bad records; the latest is {record}", fault.key)
        if policy == "substitute" and chunk.lacks(fault.row):
            return SampleError(f"found no good record to substitute for {record}", fault.key)
        return None

    def _describe(self, chunk: Samples, fault: Fault) -> str:
        return f"{fault.key!r} of dataset {self._dataset_of(chunk, fault)!r}: {fault.reason}"

    def _dataset_of(self, chunk: Samples, fault: Fault) -> str:
        if not self.request.mixture:
            return self.opened.dataset
        place, _ = Numbering(self.opened.dataset_sizes or ()).split(chunk.indices[fault.row])
        return self.request.mixture[int(place)].dataset

    def _storage_fault(self, chunks: Sequence[Samples]) -> str | None:
        faults = ((chunk, fault) for chunk in chunks for fault in chunk.faults if fault.kind == "storage")
        return next((self._describe(*each) for each in faults), None)


def _collated(collate: Collate, chunks: Chunks) -> Batch | None:
    """None if rows left the daemon's arena while they were being read."""
    batch = collate(chunks)
    return batch if chunks.are_intact() else None
