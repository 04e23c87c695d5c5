"""Answers each request of a client."""

import dataclasses
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError, Error, Unavailable
from queuesvc._base.limits import Limits
from queuesvc._base.types import JsonDict
from queuesvc._config.catalog import Catalog
from queuesvc._config.mixtures import dataset_of, members_of
from queuesvc._daemon.annotation_loader import AnnotationLoader, require_targets
from queuesvc._daemon.columns import Columns
from queuesvc._daemon.leases import Leases
from queuesvc._daemon.sampler_tables import SamplerTables
from queuesvc._daemon.scheduler.scheduler import Scheduler
from queuesvc._daemon.streams import Stream, Streams
from queuesvc._daemon.worker_pool import WorkerPool
from queuesvc._order.samplers import check_sampler
from queuesvc._sample.targets import TARGETS
from queuesvc._sources.annotations.base import ANNOTATED_TARGETS, CAPTION, Summary
from queuesvc._version import __version__
from queuesvc._wire import messages as wire
from queuesvc._wire import shared_memory
from queuesvc._wire.children import SharedTables

log = logging.getLogger("queuesvc")

_MAX_EARLY_REQUESTS = 16
_DESCRIBED = ("fingerprint", "object_classes", "category_ids", "segmentation_classes", "keypoint_names", "flip_pairs")


class _Opening(NamedTuple):
    """A request that waits for annotations or tables, with those about its stream that have come meanwhile."""

    request: Any
    awaited: Future[Any]
    resume: Callable[[Future[Any]], Any]
    """Gives the reply, or None if there is more to wait for."""
    later: list[Any]


@dataclasses.dataclass(frozen=True)
class RequestHandler:
    catalog: Catalog
    streams: Streams
    scheduler: Scheduler
    pool: WorkerPool
    tables: SamplerTables
    annotations: AnnotationLoader
    leases: Leases
    limits: Limits
    status: Callable[[], JsonDict]
    reload: Callable[[bytes, int], None]
    _opening: dict[tuple[bytes, int], _Opening] = dataclasses.field(default_factory=dict)
    _columns: Columns = dataclasses.field(default_factory=Columns)

    def answer(self, peer: bytes, request: Any) -> Any:
        """The reply. None if the request needs none, or if `late_replies` will give it."""
        if isinstance(request, wire.Release):
            self.leases.release(peer, request.lease)
            return None
        if isinstance(request, wire.Close):
            self.leases.release_all(peer, request.stream)
        number = request.stream if hasattr(request, "stream") else request.id
        is_about_stream = hasattr(request, "stream") or isinstance(request, wire.Open)
        stream = self.streams.get(peer, number) if is_about_stream else None
        try:
            if isinstance(request, wire.Describe):
                return self._describe(peer, request)
            if isinstance(request, wire.Column | wire.ImageSizes):
                return self._slow_query(peer, request)
            if not is_about_stream:
                return self._query(peer, request)
            if (peer, number) in self._opening:
                return self._defer(peer, number, request)
            if isinstance(request, wire.Open):
                return self._open(peer, request)
            return self._about(stream, request)
        except Exception as error:
            if stream is not None:
                self.streams.close(stream)
            return _failure(error, request, number)

    @property
    def is_waiting(self) -> bool:
        return bool(self._opening)

    def waiting_peers(self) -> set[bytes]:
        return {peer for peer, _ in self._opening}

    def late_replies(self) -> Iterator[tuple[bytes, Any]]:
        """Go on with the requests whose wait is over. Gives each reply with its peer."""
        for peer, number in [key for key, opening in self._opening.items() if opening.awaited.done()]:
            request, awaited, resume, later = self._opening.pop((peer, number))
            try:
                reply = resume(awaited)
            except Exception as error:
                reply = _failure(error, request, number)
            if reply is not None:
                yield peer, reply
            for request in later:
                if (reply := self.answer(peer, request)) is not None:
                    yield peer, reply

    def answer_waiting_again(self) -> Iterator[tuple[bytes, Any]]:
        """After a reload, since what a request waits for may belong to data that has been replaced."""
        for peer, number in list(self._opening):
            opening = self._opening.pop((peer, number))
            for request in (opening.request, *opening.later):
                if (reply := self.answer(peer, request)) is not None:
                    yield peer, reply

    def _open(self, peer: bytes, request: wire.Open) -> Any:
        if old := self.streams.get(peer, request.id):
            self.streams.close(old)
        if len(self.streams.by_state) + len(self._opening) >= self.limits.max_streams:
            raise Unavailable(f"the daemon has max_streams ({self.limits.max_streams}) streams open; close some")
        dataset = dataset_of(self.catalog, request)
        recipe, *_ = self.streams.recipes(dataset, request)
        wanted = [target for target in recipe.targets if target in ANNOTATED_TARGETS]
        if not wanted:
            return self._await_tables(peer, request)

        def with_annotations(summary: Future[Summary]) -> Any:
            joined = summary.result()
            for member in members_of(dataset):
                require_targets(member.name, self.annotations.load(member).result(), wanted)
            if unlike := [target for target in wanted if target not in joined.targets]:
                raise ConfigError(f"the datasets of {dataset.name!r} store {unlike[0]!r} in forms that cannot be mixed")
            return self._await_tables(peer, request)

        return self._after(peer, request, self.annotations.load(dataset), with_annotations)

    def _await_tables(self, peer: bytes, request: wire.Open) -> Any:
        tables = self.tables.get(dataset_of(self.catalog, request), check_sampler(request.sampler), request.indices)
        return self._after(peer, request, tables, lambda built: self._finish_opening(peer, request, built.result()))

    def _after(self, peer: bytes, request: Any, awaited: Future[Any], resume: Callable[[Future[Any]], Any]) -> Any:
        """The reply of `resume`. If that must wait, None, and `late_replies` calls it."""
        if awaited.done():
            return resume(awaited)
        self._opening[peer, request.id] = _Opening(request, awaited, resume, [])
        return None

    def _finish_opening(self, peer: bytes, request: wire.Open, tables: SharedTables) -> wire.Opened:
        return self.streams.open(peer, request, tables, self.pool.pixel_version)

    def _defer(self, peer: bytes, number: int, request: Any) -> None:
        later = self._opening[peer, number].later
        if len(later) >= _MAX_EARLY_REQUESTS:
            del self._opening[peer, number]
            raise ConfigError(f"at most {_MAX_EARLY_REQUESTS} requests about a stream may come before it has opened")
        later.append(request)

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

    def _slow_query(self, peer: bytes, request: wire.Column | wire.ImageSizes) -> Any:
        dataset = self.catalog.dataset(request.dataset)
        if (peer, request.id) in self._opening:
            return None  # It has been asked already.
        if len(self._opening) >= self.limits.max_streams:
            raise Unavailable(f"max_streams ({self.limits.max_streams}) requests are waiting already; ask again later")
        if isinstance(request, wire.Column):
            needed = [self.annotations.load(dataset)] if request.name == CAPTION else []
            return self._after(peer, request, self._columns.get(dataset.source, request, needed), Future.result)
        sizes = self.tables.image_sizes.get(dataset)
        return self._after(peer, request, sizes, lambda read: wire.Numbers(request.id, read.result()))

    def _query(self, peer: bytes, request: Any) -> Any:
        match request:
            case wire.Hello():
                offer = self.leases.offer
                features = [*wire.FEATURES, shared_memory.FEATURE] if offer else wire.FEATURES
                return wire.Welcome(request.id, __version__, self.pool.size, vars(self.limits), features, offer)
            case wire.Status():
                return wire.Report(request.id, self.status())
            case wire.Reload():
                return self.reload(peer, request.id)
            case wire.Find():
                source = self.streams.dataset_for(peer, request).source
                return wire.Numbers(request.id, source.find(_within_max_keys(request.keys)))
        dataset = self.catalog.dataset(request.dataset)
        source = dataset.source
        if isinstance(request, wire.Keys):
            indices = validation.record_indices("indices", _within_max_keys(request.indices), source.size)
            return wire.KeyList(request.id, source.keys(indices))
        return wire.Numbers(request.id, source.labels)

    def _describe(self, peer: bytes, request: wire.Describe) -> Any:
        dataset = dataset_of(self.catalog, request)
        source, steps = dataset.source, self.catalog.recipes[members_of(dataset)[0].name].steps
        always = [target for target in TARGETS if target not in ANNOTATED_TARGETS]
        plain = wire.Description(
            request.id, dataset.name, source.size, source.classes, source.fingerprint, steps, always
        )

        def with_annotations(loaded: Future[Summary]) -> wire.Description:
            if error := loaded.exception():
                return dataclasses.replace(plain, annotations={"error": str(error)})
            summary = loaded.result()
            facts = {key: getattr(summary, key) for key in _DESCRIBED} if summary.targets else None
            return dataclasses.replace(plain, targets=[*summary.targets, *always], annotations=facts)

        if not request.annotations:
            return plain
        if len(self._opening) >= self.limits.max_streams:
            raise Unavailable(f"max_streams ({self.limits.max_streams}) requests are waiting already; ask again later")
        return self._after(peer, request, self.annotations.load(dataset), with_annotations)


def _failure(error: Exception, request: Any, number: int) -> wire.Failure:
    if not isinstance(error, Error):
        log.error("cannot answer a %s request", type(request).__name__, exc_info=error)
    return wire.Failure.of(error, number)


def _within_max_keys(records: Any) -> Any:
    if len(records) > wire.MAX_KEYS:
        raise ConfigError(f"one request may name at most {wire.MAX_KEYS} records, not {len(records)}")
    return records
