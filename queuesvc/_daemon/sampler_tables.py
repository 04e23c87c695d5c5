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
from queuesvc._base.errors import ConfigError
from queuesvc._base.futures import complete, when_all_done
from queuesvc._base.types import Array, JsonDict
from queuesvc._config.catalog import Dataset
from queuesvc._config.mixtures import Mixture, members_of
from queuesvc._daemon.image_sizes import ImageSizes
from queuesvc._order.mixture import Numbering, join_tables
from queuesvc._order.order import Tables
from queuesvc._order.samplers import bucket_sizes, build_tables, tables_key
from queuesvc._wire.children import SharedTables, TableLayout

MAX_ROWS_ON_THE_LOOP = 100_000
"""Tables of so many rows take about 10 ms. They are built at once, so that they never queue behind large ones."""
_ALIGNMENT = 64

_Arguments = tuple[Dataset, JsonDict | None, Array | None, list[Future[Array]]]
"""A dataset, its sampler, its subset and, for buckets, the image sizes of each of its members."""


class SamplerTables:
    def __init__(self, image_sizes: ImageSizes) -> None:
        self.image_sizes = image_sizes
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
        future: Future[SharedTables] = Future()
        if bucket_sizes(sampler):
            sizes = [self.image_sizes.get(member) for member in members_of(dataset)]
            # The thread must not wait for them itself: they can take an hour.
            when_all_done(sizes, lambda: self._queue.put((future, (dataset, sampler, indices, sizes))))
            return future
        if indices is not None:
            rows = max(indices.size, dataset.source.size if sampler else 0)
        elif sampler is None or _key(dataset, sampler) in self._of_datasets:
            rows = 0
        else:
            rows = dataset.source.size
        if rows > MAX_ROWS_ON_THE_LOOP:
            self._queue.put((future, (dataset, sampler, indices, [])))
        else:
            complete(future, self._find_or_build, dataset, sampler, indices, [])
        return future

    def _serve(self) -> None:
        while True:
            self._complete_next()

    def _complete_next(self) -> None:
        """A method of its own, so that nothing refers to the tables while the thread waits."""
        future, arguments = self._queue.get()
        complete(future, self._find_or_build, *arguments)

    def _find_or_build(
        self, dataset: Dataset, sampler: JsonDict | None, indices: Array | None, sizes: list[Future[Array]]
    ) -> SharedTables:
        key = _key(dataset, sampler)
        if indices is not None:
            key = (key, indices.dtype, indices.shape, hashlib.sha256(indices.data).digest())
        # Clients can name any number of subsets, buckets and mixtures, so those tables are not kept for ever.
        is_lasting = indices is None and not sizes and not isinstance(dataset, Mixture)
        built = self._of_datasets if is_lasting else self._of_subsets
        if (tables := built.get(key)) is None:
            tables = built[key] = self._share(_build(dataset, sampler, indices, [each.result() for each in sizes]))
            if is_lasting:
                dataset.when_released(built.pop, key, None)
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


def _key(dataset: Dataset, sampler: JsonDict | None) -> Hashable:
    numbers = tuple(member.number for member in dataset.members) if isinstance(dataset, Mixture) else dataset.number
    return numbers, tables_key(sampler)


def _build(dataset: Dataset, sampler: JsonDict | None, indices: Array | None, sizes: list[Array]) -> Tables:
    if not isinstance(dataset, Mixture):
        return build_tables(dataset.source, sampler, indices, *sizes)
    tables, subsets = [], Numbering([member.source.size for member in dataset.members]).subsets(indices)
    for place, member in enumerate(dataset.members):
        try:
            tables.append(build_tables(member.source, sampler, subsets[place], sizes[place] if sizes else None))
        except ConfigError as error:
            raise ConfigError(f"dataset {member.name!r} of the mixture: {error}") from None
    return join_tables(tables)
