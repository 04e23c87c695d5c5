"""Builds samplers' tables and streams' subsets: once, off the collector's loop, in memory that the children map."""

import hashlib
import mmap
import os
import threading
import weakref
from collections.abc import Hashable
from concurrent.futures import Future
from queue import SimpleQueue

from queuesvc._base import system
from queuesvc._base.types import Array, JsonDict
from queuesvc._config.catalog import Dataset
from queuesvc._order.samplers import Tables, build_tables, tables_key
from queuesvc._wire.children import SharedTables, TableLayout

MAX_ROWS_ON_THE_LOOP = 100_000
"""Tables of so many rows take about 10 ms. They are built at once, so that they never queue behind large ones."""
_ALIGNMENT = 64

_Arguments = tuple[Dataset, JsonDict | None, Array | None]


class SamplerTables:
    def __init__(self) -> None:
        self.fd = system.shared_file("tables", 0)
        """A sparse file. Tables are appended, and their pages are given back when the last job has let go of them."""
        self._end = 0
        self._end_lock = threading.Lock()
        self._of_datasets: dict[Hashable, SharedTables] = {}
        self._of_subsets: weakref.WeakValueDictionary[Hashable, SharedTables] = weakref.WeakValueDictionary()
        self._queue: SimpleQueue[tuple[Future[SharedTables], _Arguments]] = SimpleQueue()
        # NumPy and hashlib release the GIL. An executor's thread would hold up the daemon's exit.
        threading.Thread(target=self._serve, name="queuesvc-tables", daemon=True).start()

    def get(self, dataset: Dataset, sampler: JsonDict | None, indices: Array | None) -> Future[SharedTables]:
        """The future is done already unless there is slow work to do. The tables last while they are referred to."""
        if indices is not None:
            rows = max(indices.size, dataset.source.size if sampler else 0)
        elif sampler is None or (dataset.number, tables_key(sampler)) in self._of_datasets:
            rows = 0
        else:
            rows = dataset.source.size
        future: Future[SharedTables] = Future()
        if rows > MAX_ROWS_ON_THE_LOOP:
            self._queue.put((future, (dataset, sampler, indices)))
        else:
            self._complete(future, (dataset, sampler, indices))
        return future

    def _serve(self) -> None:
        while True:
            self._complete(*self._queue.get())

    def _complete(self, future: Future[SharedTables], arguments: _Arguments) -> None:
        try:
            future.set_result(self._find_or_build(*arguments))
        except Exception as error:
            future.set_exception(error)

    def _find_or_build(self, dataset: Dataset, sampler: JsonDict | None, indices: Array | None) -> SharedTables:
        key: Hashable = (dataset.number, tables_key(sampler))
        if indices is not None:
            key = (key, indices.dtype, indices.shape, hashlib.sha256(indices.data).digest())
        built = self._of_datasets if indices is None else self._of_subsets
        if (tables := built.get(key)) is None:
            tables = built[key] = self._share(build_tables(dataset.source, sampler, indices))
        return tables

    def _share(self, tables: Tables) -> SharedTables:
        layout, size = {}, 0
        for name, array in tables.items():
            layout[name] = TableLayout(array.dtype.str, size, len(array))
            size += array.nbytes + -array.nbytes % _ALIGNMENT
        if not size:
            return SharedTables()
        with self._end_lock:
            offset = self._end
            self._end += size + -size % mmap.ALLOCATIONGRANULARITY
            os.ftruncate(self.fd, self._end)
        shared = SharedTables(offset, size, layout)
        weakref.finalize(shared, self._release, offset, size).atexit = False
        for name, view in shared.map(self.fd, mmap.ACCESS_WRITE).items():
            view[:] = tables[name]
        return shared

    def _release(self, offset: int, size: int) -> None:
        with mmap.mmap(self.fd, size, offset=offset) as pages:
            system.release_pages(pages)
