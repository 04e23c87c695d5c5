"""A worker's state between chunks, and its answers to the daemon."""

import dataclasses
import functools
import json
import mmap
import time
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from queuesvc._base.errors import Error, StorageError
from queuesvc._decoders import pixel_version
from queuesvc._sample.shared import split_shared
from queuesvc._sources.base import Source
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc._storage.local import roots_kept_open
from queuesvc._wire import children as wire
from queuesvc_workers.decode import mask_png
from queuesvc_workers.decode.pictures import Fetched, Pictures
from queuesvc_workers.runtime.chunk_maker import ChunkMaker, Read, Tools, reads_of, records_of, stamp_of
from queuesvc_workers.runtime.jobs import Jobs
from queuesvc_workers.runtime.program import Inbox, WorkerStatus, describe
from queuesvc_workers.runtime.read_ahead import ReadAhead
from queuesvc_workers.runtime.sources import collect_garbage
from queuesvc_workers.transforms.pipeline import Pipeline
from queuesvc_workers.transforms.targets import prepare_targets
from queuesvc_workers.transforms.views import make_pipeline


class Worker:
    def __init__(self, setup: wire.Setup, status: WorkerStatus, inbox: Inbox) -> None:
        self._jobs, self._inbox = Jobs(setup), inbox
        self._arena = np.frombuffer(mmap.mmap(setup.arena_fd, 0), np.uint8)
        kept = setup.cache_folder
        folder = CacheFolder(Path(kept["path"]), kept["limit_bytes"], kept["named"]) if kept else None
        pictures = Pictures([], self._jobs.limits, setup.cache_fd, setup.cache_bytes, folder, setup.cache_fill_share)
        pictures.use(self._jobs.sources)
        reader: ReadAhead[Read, Fetched] = ReadAhead(
            lambda read: pictures.fetch(*read),
            lambda fetched: len(fetched.data) if isinstance(fetched.data, bytes) else 0,
        )
        self._tools = Tools(status, pictures, reader, self._later_reads)
        self._prepared = functools.lru_cache(maxsize=64)(self._prepare)
        self._pipelines: dict[int, Pipeline] = {}
        self._bucket_pipelines: dict[int, list[Pipeline]] = {}
        self._reported: Counter[str] = Counter()
        self._prepared_datasets: set[int] = set()
        if not setup.is_replacement:
            for dataset in self._jobs.sources:
                self._prepare_dataset(dataset)
        for steps in setup.recipes:
            self._prepared(json.dumps(steps))

    def ready(self) -> wire.Ready:
        return wire.Ready(pixel_version())

    def answer(self, message: wire.Define | wire.Forget | wire.Task | wire.Update) -> object:
        if isinstance(message, wire.Update):
            self._update(message)
            return None
        if not isinstance(message, wire.Task):
            self._jobs.apply(message)
            self._pipelines.pop(message.job, None)
            self._bucket_pipelines.pop(message.job, None)
            return None
        self._tools.status.begin(message.chunk)
        with roots_kept_open():
            return self._check(message) if message.stamp else self._make(message)

    def rest(self) -> None:
        self._tools.reader.rest()

    def _update(self, message: wire.Update) -> None:
        self._tools.status.show(wire.PREPARING)
        self._tools.reader.rest()
        self._jobs.apply_update(message, self._inbox)
        self._tools.pictures.use(self._jobs.sources)
        if isinstance(message, wire.RenewCache):
            self._tools.pictures.map_cache()
        collect_garbage(message)

    def _prepare(self, steps: str) -> Pipeline:
        self._tools.status.show(wire.PREPARING)
        pipeline = make_pipeline(json.loads(steps), self._jobs.limits)
        pipeline.prepare()
        return pipeline

    def _prepare_dataset(self, dataset: int) -> None:
        source, status = self._jobs.sources[dataset], self._tools.status
        status.show(wire.PREPARING)
        source.prepare()
        status.show(wire.READING)
        if not _holds_arrays(source):
            status.show(wire.PREPARING)
            self._tools.pictures.prepare()
        self._prepared_datasets.add(dataset)

    def _pipeline_of(self, task: wire.Task) -> Pipeline:
        if task.job not in self._pipelines:
            spec = self._jobs[task.job].spec
            self._bucket_pipelines[task.job] = [self._prepared(json.dumps(steps)) for steps in spec.bucket_steps]
            self._pipelines[task.job] = self._prepared(json.dumps(spec.steps))
            self._tools.status.show(wire.PREPARING)
            prepare_targets(spec.targets)
            if {"masks", "segmentation"}.intersection(spec.targets):
                mask_png.prepare()
        return self._pipelines[task.job]

    def _make(self, task: wire.Task) -> wire.Made | wire.Unreadable:
        job, reader = self._jobs[task.job], self._tools.reader
        for dataset in job.datasets.keys() - self._prepared_datasets:
            try:
                self._prepare_dataset(dataset)
            except Error as error:
                # A Python source that could be built when the daemon started has most likely lost its files.
                return wire.Unreadable(-1, describe(error))
        pipeline = self._pipeline_of(task)
        began, waited_before_s = time.perf_counter(), reader.waited_s
        memory = self._arena[task.offset : task.offset + task.size]
        maker = ChunkMaker(self._tools, job, pipeline, task, memory, self._bucket_pipelines[task.job])
        try:
            samples = maker.make()
        except StorageError as error:  # Not from a record's own read: from its fields, which lie in the cache folder.
            reader.rest()
            return wire.Unreadable(-1, str(error))
        rows, last_fault = len(samples), samples.faults[-1] if samples.faults else None
        if last_fault and last_fault.kind == "storage":
            rows, samples = last_fault.row, dataclasses.replace(samples, faults=samples.faults[:-1])
        if rows < task.span.count or not reader.active:
            reader.rest()
        if last_fault and not rows:
            return wire.Unreadable(int(task.indices[0]), last_fault.reason)
        waited_s = reader.waited_s - waited_before_s
        busy_s = time.perf_counter() - began - waited_s
        totals = Counter(self._tools.pictures.counters)
        counters, self._reported = dict(totals - self._reported), totals
        return wire.Made(*split_shared(samples, self._arena), rows, maker.stamp, busy_s, waited_s, counters)

    def _check(self, task: wire.Task) -> wire.Checked:
        job, stamps = self._jobs[task.job], []
        rows = records_of(job, task, self._pipeline_of(task))
        try:
            for record in chain.from_iterable(rows):
                self._tools.status.show(wire.READING, record)
                stamps.append(job.source.stamp(record))
        except Error:
            return wire.Checked(False)
        return wire.Checked(stamp_of(stamps) == task.stamp)

    def _later_reads(self) -> Iterator[Read]:
        self._inbox.poll()
        for message in self._inbox.waiting:
            if isinstance(message, wire.Task) and message.job in self._pipelines:
                yield from chain.from_iterable(reads_of(self._jobs[message.job], message, self._pipelines[message.job]))


def _holds_arrays(source: Source) -> bool:
    """Whether the source never needs a decoder."""
    try:
        return source.read_stack(np.zeros(1, np.int64)) is not None
    except Error:
        return False
