"""Reads whole columns off the collector's loop, since they may lie on disk."""

import threading
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from queuesvc._base.futures import complete
from queuesvc._sources.base import Source
from queuesvc._sources.index.columns import Texts
from queuesvc._sources.index.indexed import IndexedSource
from queuesvc._wire import messages as wire


class Columns:
    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        threading.Thread(target=self._serve, name="queuesvc-columns", daemon=True).start()

    def get(self, source: Source, request: wire.Column) -> Future[wire.Numbers]:
        future: Future[wire.Numbers] = Future()
        self._queue.put((future, _reply, source, request))
        return future

    def _serve(self) -> None:
        while True:
            complete(*self._queue.get())


def _reply(source: Source, request: wire.Column) -> wire.Numbers:
    name = request.name
    column = source.whole_column(name, side_tables=True) if isinstance(source, IndexedSource) else source.column(name)
    if isinstance(column, Texts):
        return wire.Numbers(request.id, column.data, column.offsets)
    return wire.Numbers(request.id, column)
