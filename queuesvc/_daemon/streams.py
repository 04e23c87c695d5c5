"""The open streams: checks what clients ask for, and hands it to the scheduler."""

import itertools
import json
from dataclasses import asdict, dataclass, replace

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError
from queuesvc._base.limits import Limits
from queuesvc._config.bucket_recipes import bucket_recipes
from queuesvc._config.catalog import Catalog, Dataset
from queuesvc._config.mixtures import Mixture, dataset_of, recipe_of
from queuesvc._config.targets import target_options
from queuesvc._daemon.annotation_loader import fingerprint_for
from queuesvc._daemon.scheduler.chunks import Job, Workload
from queuesvc._daemon.scheduler.scheduler import Scheduler
from queuesvc._daemon.scheduler.stream_state import StreamState
from queuesvc._order.buckets import buckets_digest
from queuesvc._order.mixture import make_mixture
from queuesvc._order.samplers import bucket_sizes, check_sampler, group_of, make_order
from queuesvc._order.sharding import MAX_POSITION, Sharding, Span
from queuesvc._recipes import Recipe
from queuesvc._wire.children import Define, SharedTables
from queuesvc._wire.messages import MAX_REQUESTS, ON_ERROR, Fetch, Find, Open, Opened

_REMEMBERED_WORKLOADS = 256
_MAX_STRIDE = 2**20
_MAX_GROUP = 2**24


@dataclass(eq=False)
class Stream:
    peer: bytes
    number: int
    """The client's name for it."""
    serial: int
    """The daemon's, which is unique among all clients."""
    dataset: Dataset
    state: StreamState
    asked_for: str | None = None
    """The dataset's name in the request."""
    shared_memory: bool = False
    rows_taken: int = 0
    waited_s: float = 0.0


class Streams:
    def __init__(self, scheduler: Scheduler, catalog: Catalog, limits: Limits, tables_fd: int) -> None:
        self._tables_fd = tables_fd
        self._scheduler, self._catalog, self._limits = scheduler, catalog, limits
        self.by_peer: dict[bytes, dict[int, Stream]] = {}
        self.by_state: dict[StreamState, Stream] = {}
        self.definitions: dict[Job, Define] = {}
        self.datasets: dict[Job, Dataset] = {}
        """This keeps a job's data attached after a reload has replaced it."""
        self._jobs: dict[str, Job] = {}
        self._workloads: dict[str, Workload] = {}
        self._serials = itertools.count(1)

    def get(self, peer: bytes, number: int) -> Stream | None:
        return self.by_peer.get(peer, {}).get(number)

    def recipes(self, dataset: Dataset, request: Open) -> list[Recipe]:
        """The stream's recipe or, with buckets, its recipe at each size."""
        if sizes := bucket_sizes(check_sampler(request.sampler)):
            return bucket_recipes(lambda size: recipe_of(self._catalog, dataset, request, size), sizes, request.size)
        return [recipe_of(self._catalog, dataset, request, request.size)]

    def dataset_for(self, peer: bytes, request: Find) -> Dataset:
        """The data whose indices the peer needs: its stream's, which a reload may since have replaced."""
        if request.for_stream is not None and (stream := self.get(peer, request.for_stream)):
            return stream.dataset
        # A client of the first release does not say which stream it asks for.
        for stream in reversed(self.by_peer.get(peer, {}).values()):
            if stream.asked_for == request.dataset:
                return stream.dataset
        return self._catalog.dataset(request.dataset)

    def open(self, peer: bytes, request: Open, tables: SharedTables, pixel_version: str) -> Opened:
        dataset = dataset_of(self._catalog, request)
        members, weights = (dataset.members, dataset.weights) if isinstance(dataset, Mixture) else ([], [])
        if request.evaluation and not request.shuffle:
            weights = []  # Each record counts once.
        recipe, *_ = recipes = self.recipes(dataset, request)
        if request.items and not dataset.source.runs_user_code:
            raise ConfigError(
                f"dataset {dataset.name!r} is not a Python source, so it has no items and takes no collate_fn; "
                "use an ordinary stream, with dynamic_pad=True if its samples differ in size"
            )
        options = target_options(recipe, dataset.source, request.evaluation, request.mask_fill, request.flip_pairs)
        sampler = check_sampler(request.sampler)
        mapped, has_buckets = tables.map(self._tables_fd), bool(bucket_sizes(sampler))
        if members:
            sources = [member.source for member in members]
            order = make_mixture(sources, weights, request.seed, request.shuffle, sampler, mapped)
        else:
            order = make_order(dataset.source, request.seed, request.shuffle, sampler, mapped)
        sharding = Sharding(
            validation.integer("world_size", request.stride, 1, _MAX_STRIDE),
            validation.integer("people x images", group_of(sampler), 1, _MAX_GROUP),
        )
        control = validation.integer("control", request.control)
        on_error = validation.choice("on_error", request.on_error, ON_ERROR)
        start = validation.integer("start", request.start, 0, MAX_POSITION)
        job = self._job(
            Define(
                0,
                dataset.number,
                recipe.steps,
                control,
                request.seed,
                request.shuffle,
                sampler,
                tables,
                on_error,
                recipe.targets,
                bool(request.items),
                options,
                mixture=[member.number for member in members],
                weights=weights,
                bucket_steps=[each.steps for each in recipes] if has_buckets else [],
            )
        )
        self.datasets[job] = dataset
        if recipe.image_bytes and job.workload.row_bytes is None:
            job.workload.row_bytes = max(each.image_bytes or 1 for each in recipes)
        state = self._scheduler.stream_opened(job, sharding, start)
        stream = Stream(
            peer, request.id, next(self._serials), dataset, state, request.dataset, bool(request.shared_memory)
        )
        self.by_state[state] = stream
        self.by_peer.setdefault(peer, {})[request.id] = stream
        return Opened(
            request.id,
            dataset.name,
            dataset.source.size,
            order.epoch_size,
            dataset.source.fingerprint,
            recipe.steps,
            pixel_version,
            list(recipe.shape) if recipe.shape and not has_buckets else None,
            recipe.can_end_uint8,
            recipe.targets or None,
            corrections=dataset.handle.params.get("corrections") or None,
            keypoint_count=(options.keypoint_count or None) if options else None,
            annotations=fingerprint_for(dataset, recipe.targets),
            dataset_sizes=[member.source.size for member in members] or None,
            buckets=buckets_digest(mapped),
            view_shapes=[list(view.shape or ()) for view in recipe.views] or None,
        )

    def fetch(self, stream: Stream, request: Fetch) -> None:
        state = stream.state
        first = validation.integer("first", request.first, 0, MAX_POSITION)
        count = validation.integer("count", request.count, 1, MAX_POSITION)
        validation.integer("the last position", state.sharding.advance(first, count - 1), 0, MAX_POSITION)
        if len(state.requests) >= MAX_REQUESTS:
            raise ConfigError(f"a stream may have at most {MAX_REQUESTS} fetches unfinished")
        indices = controls = None
        if request.indices is not None and self.definitions[state.job].bucket_steps:
            raise ConfigError("the buckets sampler chooses the records, so a fetch cannot name indices")
        if request.indices is not None:
            indices = validation.record_indices("indices", request.indices, stream.dataset.source.size)
            controls = None if request.controls is None else validation.controls(request.controls)
            if len(indices) != count or (controls is not None and len(controls) != count):
                raise ConfigError(f"a fetch of {count} rows needs as many indices and controls")
            queued = sum(other.span.indices.nbytes for other in state.requests if other.span.indices is not None)
            if queued > self._limits.max_request_bytes:
                raise ConfigError("the stream's unfinished fetches are over max_request_bytes; wait for their rows")
        self._scheduler.rows_requested(state, request.id, Span(first, count, state.sharding, indices, controls))

    def close(self, stream: Stream) -> None:
        if self.by_state.pop(stream.state, None) is None:
            return
        del self.by_peer[stream.peer][stream.number]
        if not self.by_peer[stream.peer]:
            del self.by_peer[stream.peer]
        self._scheduler.stream_closed(stream.state)

    def close_peer(self, peer: bytes) -> None:
        for stream in list(self.by_peer.get(peer, {}).values()):
            self.close(stream)

    def forget_unused_jobs(self) -> set[int]:
        """Returns the numbers of the jobs that remain."""
        # Rows are kept for streams to come, and none can come for data that a reload has replaced.
        current = {dataset.number for dataset in self._catalog.datasets.values()}
        retired = {job for job, define in self.definitions.items() if not {define.dataset, *define.mixture} <= current}
        if unread := {job for job in retired if not self._scheduler.streams_of(job)}:
            self._scheduler.store.evict_kept(unread)
        used = self._scheduler.jobs_in_use()
        self._jobs = {key: job for key, job in self._jobs.items() if job in used}
        self.definitions = {job: define for job, define in self.definitions.items() if job in used}
        self.datasets = {job: dataset for job, dataset in self.datasets.items() if job in used}
        return {job.number for job in used}

    def _job(self, define: Define) -> Job:
        """Equal subsets have the same tables, so a definition is small, and can be its own key."""
        key = json.dumps(asdict(define), sort_keys=True)
        if (job := self._jobs.get(key)) is None:
            job = self._jobs[key] = Job(next(self._serials), self._workload(define))
            self.definitions[job] = replace(define, job=job.number)
        return job

    def _workload(self, define: Define) -> Workload:
        key = json.dumps(
            [define.dataset, define.mixture, define.bucket_steps or define.steps, define.targets, define.items],
            sort_keys=True,
        )
        workload = self._workloads.pop(key, Workload())
        self._workloads[key] = workload  # At the end, as the most recently used.
        if len(self._workloads) > _REMEMBERED_WORKLOADS:
            del self._workloads[next(iter(self._workloads))]
        return workload
