"""Answers each request of a client."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError, Error
from queuesvc._base.limits import Limits
from queuesvc._base.types import JsonDict
from queuesvc._config.catalog import Catalog
from queuesvc._daemon.scheduler.scheduler import Scheduler
from queuesvc._daemon.streams import Stream, Streams
from queuesvc._daemon.worker_pool import WorkerPool
from queuesvc._sample.targets import TARGETS
from queuesvc._version import __version__
from queuesvc._wire import messages as wire

log = logging.getLogger("queuesvc")


@dataclasses.dataclass(frozen=True)
class RequestHandler:
    catalog: Catalog
    streams: Streams
    scheduler: Scheduler
    pool: WorkerPool
    limits: Limits
    status: Callable[[], JsonDict]

    def answer(self, peer: bytes, request: Any) -> Any:
        """The reply, or None if the request needs none. No request can bring the daemon down."""
        about_stream = hasattr(request, "stream")
        stream = self.streams.get(peer, request.stream) if about_stream else None
        try:
            return self._about(stream, request) if about_stream else self._general(peer, request)
        except Exception as error:
            if not isinstance(error, Error):
                log.exception("cannot answer a %s request", type(request).__name__)
            if stream is not None:
                self.streams.close(stream)
            return wire.Failure.of(error, request.stream if about_stream else request.id)

    def _about(self, stream: Stream | None, request: Any) -> wire.Failure | None:
        if stream is None:
            forgotten = wire.Failure(wire.UNKNOWN_STREAM, f"stream {request.stream} is not open", request.stream)
            return forgotten if isinstance(request, wire.Fetch) else None
        match request:
            case wire.Credit():
                self.scheduler.rows_acknowledged(stream.state, request.messages)
                if 0 <= request.waited_s < 1e12 and request.rows_taken >= 0:
                    stream.rows_taken, stream.waited_s = request.rows_taken, request.waited_s
            case wire.Fetch():
                self.streams.fetch(stream, request)
            case wire.Cancel():
                self.scheduler.rows_cancelled(stream.state, set(request.fetches))
            case wire.Close():
                self.streams.close(stream)
        return None

    def _general(self, peer: bytes, request: Any) -> Any:
        match request:
            case wire.Hello():
                return wire.Welcome(
                    request.id, __version__, len(self.pool.children) - 1, vars(self.limits), wire.FEATURES
                )
            case wire.Open():
                return self.streams.open(peer, request, self.pool.pixel_version)
            case wire.Status():
                return wire.Report(request.id, self.status())
        dataset = self.catalog.dataset(request.dataset)
        source = dataset.source
        match request:
            case wire.Keys():
                indices = validation.record_indices("indices", _few(request.indices), source.size)
                return wire.KeyList(request.id, source.keys(indices))
            case wire.Find():
                return wire.Numbers(request.id, source.find(_few(request.keys)))
            case wire.Labels():
                return wire.Numbers(request.id, source.labels)
        steps = self.catalog.recipes[dataset.name].steps
        return wire.Description(
            request.id, dataset.name, source.size, source.classes, source.fingerprint, steps, list(TARGETS)
        )


def _few(records: Any) -> Any:
    if len(records) > wire.MAX_KEYS:
        raise ConfigError(f"one request may name at most {wire.MAX_KEYS} records, not {len(records)}")
    return records
