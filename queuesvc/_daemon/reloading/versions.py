"""Keeps every child supplied with the versions of datasets that are in use, and releases the others."""

import dataclasses
import gc
import logging
import os
import weakref
from typing import NamedTuple

from queuesvc._base import system
from queuesvc._config.catalog import Catalog
from queuesvc._daemon.monitoring.counters import Counters
from queuesvc._daemon.worker_pool import WorkerPool
from queuesvc._sources.base import Handle, Source
from queuesvc._wire import children as wire

log = logging.getLogger("queuesvc")

_MAX_DEAD_SHARE = 0.25
"""Of what the decoded cache holds. It cannot evict, so an empty one takes its place when more is of no use."""
_COLLECT_EVERY_S = 5.0


class _Version(NamedTuple):
    name: str
    handle: Handle
    source: weakref.ref[Source]


class Versions:
    def __init__(self, catalog: Catalog, pool: WorkerPool, counters: Counters) -> None:
        self._catalog, self._pool, self._counters = catalog, pool, counters
        self._versions: dict[int, _Version] = {}
        self._dead_cache_bytes = 0
        self._jobs_at_collection: set[int] | None = None
        self._collect_at = 0.0
        self.catalog_changed()

    @property
    def retired(self) -> int:
        """How many versions are held for earlier streams alone."""
        return len(self._versions.keys() - {dataset.number for dataset in self._catalog.datasets.values()})

    def catalog_changed(self) -> None:
        self._pool.broadcast(wire.ExtendPath(self._catalog.python_path))
        for name, dataset in self._catalog.datasets.items():
            if dataset.number not in self._versions:
                handle = dataset.handle
                self._versions[dataset.number] = _Version(name, handle, weakref.ref(dataset.source))
                self._pool.broadcast(wire.Attach(dataset.number, handle.params, list(handle.fds)), handle.fds)
        self._jobs_at_collection = None
        self._update_setup()

    def release_unused(self, now: float, jobs: set[int]) -> None:
        """Call it a few times a second, with the numbers of the jobs that exist."""
        if not self.retired:
            return
        unused = [number for number, version in self._versions.items() if version.source() is None]
        for number in unused:
            self._release(number)
        if unused:
            self._renew_cache_if_wasted()
            self._update_setup()
        elif jobs != self._jobs_at_collection and now >= self._collect_at:
            # The traceback of an error can hold a source in a cycle, and an idle daemon seldom collects by itself.
            self._jobs_at_collection, self._collect_at = jobs, now + _COLLECT_EVERY_S
            gc.collect()

    def _release(self, number: int) -> None:
        version = self._versions.pop(number)
        self._pool.broadcast(wire.Detach(number))
        version.handle.close()
        self._dead_cache_bytes += self._counters.cached_bytes.pop(number, 0)
        log.info("dataset %r: an earlier version is released, since no stream uses it", version.name)

    def _renew_cache_if_wasted(self) -> None:
        setup, counters = self._pool.setup, self._counters
        if setup.cache_fd is None or self._dead_cache_bytes <= _MAX_DEAD_SHARE * counters.counters["cache_bytes"]:
            return
        with open(system.shared_file("cache", setup.cache_bytes), "rb") as empty:
            os.dup2(empty.fileno(), setup.cache_fd, inheritable=False)
        self._pool.broadcast(wire.RenewCache(), [setup.cache_fd])
        self._dead_cache_bytes = counters.counters["cache_bytes"] = 0
        counters.cached_bytes.clear()
        log.info("the decoded cache is emptied, since much of it belonged to released data")

    def _update_setup(self) -> None:
        """For the children that start from now on."""
        handles = {number: version.handle for number, version in self._versions.items()}
        self._pool.dataset_fds = [fd for handle in handles.values() for fd in handle.fds]
        self._pool.setup = dataclasses.replace(
            self._pool.setup,
            # An open stream may still run the Python of a recipe that has been removed.
            path=self._catalog.python_path or self._pool.setup.path,
            datasets=[handles[number].params if number in handles else None for number in range(max(handles) + 1)],
            recipes=[recipe.steps for recipe in self._catalog.recipes.values()],
        )
