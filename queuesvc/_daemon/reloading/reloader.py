"""Runs one reload at a time beside the collector's loop, and puts its result in place."""

import dataclasses
import itertools
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from queuesvc._base.errors import Error, Unavailable
from queuesvc._base.types import JsonDict
from queuesvc._config.catalog import Catalog
from queuesvc._config.changes import describe_changes, restart_notice
from queuesvc._config.config import Config
from queuesvc._daemon.reloading.next_catalog import prepare
from queuesvc._daemon.reloading.versions import Versions
from queuesvc._wire.messages import Failure, Reloaded

log = logging.getLogger("queuesvc")

_MAX_WAITING = 256

_Request = tuple[bytes, int]
"""A peer, and the id that its reply must have."""
_Result = tuple[Catalog, JsonDict] | Failure


class Reloader:
    def __init__(
        self, catalog: Catalog, versions: Versions, read_config: Callable[[], Config], signalled: Callable[[], bool]
    ) -> None:
        self._catalog, self._versions = catalog, versions
        self._read_config, self._signalled = read_config, signalled
        self._numbers = itertools.count(len(catalog.datasets))
        self._running: Future[_Result] | None = None
        self._served: list[_Request] = []
        """Those that the running reload will answer."""
        self._waiting: list[_Request] = []
        """Those that came after it had read the file. They share the next."""
        self._succeeded = self._failed = 0
        self._last: JsonDict | None = None

    @property
    def has_finished(self) -> bool:
        return self._running is not None and self._running.done()

    def waiting_peers(self) -> set[bytes]:
        return {peer for peer, _ in self._served + self._waiting}

    def request(self, peer: bytes, request_id: int) -> None:
        if len(self._waiting) >= _MAX_WAITING:
            raise Unavailable(f"{_MAX_WAITING} requests wait for the running reload to end; try again after it")
        self._waiting.append((peer, request_id))

    def start_if_wanted(self) -> None:
        if self._running is None and (self._signalled() or self._waiting):
            log.info("reloading the configuration")
            self._running, self._served, self._waiting = Future(), self._waiting, []
            threading.Thread(target=self._prepare, args=(self._running,), name="queuesvc-reload", daemon=True).start()

    def finish(self) -> list[tuple[bytes, Any]]:
        """Once `has_finished`: put the new catalog in place, unless the reload failed. Gives each peer's reply."""
        running, served = self._running, self._served
        self._running, self._served = None, []
        assert running is not None
        if isinstance(result := running.result(), Failure):
            self._failed, self._last = self._failed + 1, {"time": time.time(), "error": result.message}
            return [(peer, dataclasses.replace(result, id=request_id)) for peer, request_id in served]
        catalog, changes = result
        self._catalog.adopt(catalog)
        self._versions.catalog_changed()
        self._succeeded, self._last = self._succeeded + 1, {"time": time.time(), "error": None, **changes}
        log.info("reloaded: %s", "; ".join(describe_changes(changes)))
        self._catalog.log({*changes["datasets_added"], *changes["data_changed"], *changes["recipe_changed"]})
        if changes["needs_restart"]:
            log.warning("%s", restart_notice(changes))
        return [(peer, Reloaded(request_id, changes)) for peer, request_id in served]

    def report(self) -> JsonDict:
        """The `reloads` of the daemon's status."""
        return {
            "succeeded": self._succeeded,
            "failed": self._failed,
            "running": self._running is not None,
            "last": self._last,
            "last_failed": bool(self._last and self._last["error"] is not None),
            "retired_datasets": self._versions.retired,
        }

    def _prepare(self, future: Future[_Result]) -> None:
        try:
            future.set_result(prepare(self._catalog, self._read_config(), self._numbers))
        except Exception as error:
            cause = None if isinstance(error, Error) else error
            log.error("the reload failed, and nothing has changed: %s", error, exc_info=cause)
            # Not the error itself, whose traceback would keep the new indexes mapped.
            future.set_result(Failure.of(error, None))
