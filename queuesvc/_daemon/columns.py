"""Reads whole columns off the collector's loop, since they may lie on disk."""

import threading
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from queuesvc._base.futures import complete, when_all_done
from queuesvc._sources.base import Source
from queuesvc._sources.index.columns import Texts
from queuesvc._sources.index.indexed import IndexedSource
from queuesvc._wire import messages as wire


class Columns:
    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        threading.Thread(target=self._serve, name="queuesvc-columns", daemon=True).start()

    def get(self, source: Source, request: wire.Column, needed: list[Future[Any]]) -> Future[wire.Numbers]:
        """It is read once the `needed` futures are done, and fails if one of them does."""
        future: Future[wire.Numbers] = Future()
        when_all_done(needed, lambda: self._queue.put((future, _reply, source, request, needed)))
        return future

    def _serve(self) -> None:
        while True:
            complete(*self._queue.get())


def _reply(source: Source, request: wire.Column, needed: list[Future[Any]]) -> wire.Numbers:
    for future in needed:
        future.result()
    name = request.name
    column = source.whole_column(name, side_tables=True) if isinstance(source, IndexedSource) else source.column(name)
    if isinstance(column, Texts):
        return wire.Numbers(request.id, column.data, column.offsets)
    return wire.Numbers(request.id, column)
