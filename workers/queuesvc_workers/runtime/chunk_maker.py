"""Makes one chunk: reads its records, runs the recipe, and applies `on_error` to those that fail."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, groupby, repeat

import numpy as np

from queuesvc._base.errors import BadRecord, StorageError
from queuesvc._base.seeding import call_seeded
from queuesvc._base.types import Array
from queuesvc._decoders.base import DecodeOptions
from queuesvc._order import draws
from queuesvc._sample.parts import SampleParts
from queuesvc._sample.samples import MASKED_LABEL, Fault, Samples
from queuesvc._sources.base import Stamp
from queuesvc._sources.python.source import PythonSource
from queuesvc._wire import children as wire
from queuesvc_workers.decode.pictures import Fetched, Pictures
from queuesvc_workers.runtime.jobs import Job
from queuesvc_workers.runtime.mosaic import MAX_SUBSTITUTES, RowRecords, has_mosaic, partners_of
from queuesvc_workers.runtime.program import WorkerStatus, describe
from queuesvc_workers.runtime.read_ahead import ReadAhead, with_retries
from queuesvc_workers.runtime.slot import Slot
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.pipeline import Pipeline, Plan
from queuesvc_workers.transforms.sample import Sample
from queuesvc_workers.transforms.targets import make_targets
from queuesvc_workers.transforms.targets.base import Annotated, Target

Read = tuple[int, int, DecodeOptions]
"""The arguments of `Pictures.fetch`."""


def stamp_of(stamps: Iterable[Stamp | None]) -> bytes | None:
    stamps = list(stamps)
    return None if None in stamps else hashlib.blake2b(repr(stamps).encode(), digest_size=16).digest()


@dataclass(frozen=True)
class Tools:
    """What a worker keeps from one chunk to the next."""

    status: WorkerStatus
    pictures: Pictures
    reader: ReadAhead[Read, Fetched]
    later_reads: Callable[[], Iterator[Read]]
    """The reads of the chunks that are waiting behind this one."""


@dataclass
class ChunkMaker:
    tools: Tools
    job: Job
    pipeline: Pipeline
    task: wire.Task
    memory: Array
    bucket_pipelines: Sequence[Pipeline] = ()
    """With buckets, `pipeline` is set to the one of the row that is being made."""
    faults: list[Fault] = field(default_factory=list)
    stamps: list[list[Stamp | None]] = field(default_factory=list)
    """For each row, of all its records."""

    def __post_init__(self) -> None:
        task = self.task
        self._positions = task.span.positions()
        self._known_bad = {entry.record: entry.reason for entry in task.known_bad}
        self._buckets = self.job.order.buckets(self._positions) if self.bucket_pipelines else None
        self._labels: dict[int, object] = {}
        self._has_read_masks = False

    @property
    def stamp(self) -> bytes | None:
        """None keeps the chunk from later streams. A stamp does not cover a mask's file."""
        if self.faults or not self.stamps or self._has_read_masks:
            return None
        return stamp_of(chain.from_iterable(self.stamps))

    def make(self) -> Samples:
        """As many rows as fit, and at least one."""
        plan = self._plan(slice(None), self.task.indices)
        whole = None if self.task.one_by_one or self._known_bad or self.bucket_pipelines else self._as_stack(plan)
        return whole if whole is not None else self._row_by_row(plan)

    def _plans_by_bucket(self, buckets: Array) -> Iterator[tuple[Plan, int]]:
        """Each row's plan, and its row in that."""
        start = 0
        for bucket, run in groupby(buckets.tolist()):
            rows, self.pipeline = slice(start, start + len(list(run))), self.bucket_pipelines[bucket]
            yield from zip(repeat(self._plan(rows, self.task.indices[rows])), range(rows.stop - start))
            start = rows.stop

    def _plan(self, rows: slice, records: Array) -> Plan:
        return _plan_of(self.job, self.task, self.pipeline, rows, records)

    def _as_stack(self, plan: Plan) -> Samples | None:
        source, indices = self.job.source, self.task.indices
        self.tools.status.show(wire.COMPUTING)
        try:
            images = with_retries(source.read_stack, indices)
            parts = (
                None if images is None else self.pipeline.run_stack(plan, images, self.memory, self.job.spec.targets)
            )
        except (BadRecord, StorageError):
            return None  # One at a time, the fault gets a name.
        if parts is None or source.labels is None or sum(part.nbytes for part in parts.values()) > len(self.memory):
            return None
        return Samples(indices, source.labels[indices], parts, fields=source.fields(indices))

    def _row_by_row(self, plan: Plan) -> Samples:
        slot, reader = Slot(self.memory, len(self._positions)), self.tools.reader
        records = self.task.indices.tolist()
        reads = reads_of(self.job, self.task, self.pipeline, plan)
        plans = zip(repeat(plan), count()) if self._buckets is None else self._plans_by_bucket(self._buckets[:, 0])
        for row, record in enumerate(records):
            if reads and reader.active and reader.runs_low:
                self.tools.status.show(wire.READING)
                reader.expect(chain(chain.from_iterable(reads[row:]), self.tools.later_reads()))
            elif reads and reader.is_empty:
                ahead = chain.from_iterable(reads[row:])
                reader.burst(ahead, lambda read: self.tools.status.show(wire.READING, self.job.record_at(*read[:2])))
            sample = self._attempt(*next(plans), row, record, slot)
            if sample is None and self.job.spec.on_error == "substitute":
                sample, records[row] = self._substitute(row, record, slot)
            # After storage has failed, the scheduler decides when to try again.
            if not slot.add(sample) or slot.is_full or (sample is None and self.faults[-1].kind == "storage"):
                break
        return self._described(slot, np.array(records[: len(slot.samples)], np.int64))

    def _attempt(self, plan: Plan, planned_row: int, row: int, record: int, slot: Slot) -> SampleParts | None:
        """The sample, or None once its fault has been noted. Bad partners are substituted here."""
        records = RowRecords([record, *plan.partners.get(planned_row, ())], self.tools.status)
        while True:
            try:
                return self._sample(plan, planned_row, row, records, slot)
            except Exception as error:
                key = self.job.source.keys(np.array([records.current]))[0]
                self.faults.append(Fault(row, key, describe(error), _kind_of(error)))
            if plan.partners:
                self.tools.reader.rest()  # The row's other reads would stay at the head of the queue.
            substitutes = self.job.spec.on_error == "substitute" and self.faults[-1].kind == "record"
            if not (substitutes and records.substitute_partner(self.job, int(self._positions[row]))):
                return None

    def _sample(self, plan: Plan, planned_row: int, row: int, records: RowRecords, slot: Slot) -> SampleParts:
        if self.job.spec.items and isinstance(self.job.source, PythonSource):
            self._begin(records, 0, wire.COMPUTING)
            self.stamps.append([None])
            return call_seeded(self._seed(row, 0), self.job.source.read_whole, records.current)
        fetched, other_values = self._fetch(row, records, 0)
        picture, targets = self.tools.pictures.open(fetched), self._targets(records, 0, fetched)
        stamps, partners = [fetched.stamp], []
        for place in range(1, len(records)):
            other, _ = self._fetch(row, records, place)
            image = Canvas(records.watched(self.tools.pictures.open(other)), self.pipeline.limits)
            partners.append(Sample(image, self._targets(records, place, other)))
            stamps.append(other.stamp)
        if partners:
            records.show(wire.COMPUTING, 0)
        sample = self.pipeline.run(plan, planned_row, picture, slot.free, targets, partners, slot.rooms)
        self.stamps.append(stamps)
        if fetched.label is not None:
            self._labels[row] = self.job.label(records[0], fetched.label)
        return sample | other_values

    def _fetch(self, row: int, records: RowRecords, place: int) -> tuple[Fetched, SampleParts]:
        """One of the row's records, and the other values of a Python source's item."""
        dataset, index = self.job.locate(records[place])
        source, options = self.job.datasets[dataset], self.pipeline.decode
        if isinstance(source, PythonSource):
            self._begin(records, place, wire.COMPUTING)
            read, other_values = call_seeded(self._seed(row, place), source.read_with_fields, index)
            return Fetched(dataset, index, options, *read), other_values
        self._begin(records, place, wire.READING)
        fetched = self.tools.reader.take((dataset, index, options))
        records.show(wire.COMPUTING, place)
        return fetched, {}

    def _begin(self, records: RowRecords, place: int, phase: int) -> None:
        records.show(phase, place)
        if records.current in self._known_bad:
            raise BadRecord(self._known_bad[records.current])

    def _seed(self, row: int, place: int) -> int:
        """For the draws that a Python source makes itself."""
        return int(draws.bits(draws.key(self.job.spec.seed, "source", place), self._positions[[row]])[0, 0])

    def _targets(self, records: RowRecords, place: int, fetched: Fetched) -> list[Target]:
        spec = self.job.spec
        if not spec.targets:
            return []
        annotated = None
        if spec.target_options and (annotations := self.job.source.annotations()):
            annotated = Annotated(annotations, records[place], spec.target_options, self.pipeline.limits)
        origin = self.tools.pictures.origin(fetched)
        if annotated and annotated.reads_files(spec.targets):
            self._has_read_masks = True
            records.show(wire.READING, place)  # So that storage which hangs does not make it a bad record.
        targets = make_targets(spec.targets, origin, fetched.options, annotated)
        records.show(wire.COMPUTING, place)
        return targets

    def _substitute(self, row: int, record: int, slot: Slot) -> tuple[SampleParts | None, int]:
        tried = {record}
        for attempt in range(MAX_SUBSTITUTES):
            if self.faults[-1].kind != "record":
                break
            other = self.job.order.substitute(int(self._positions[row]), record, attempt)
            if other not in tried:
                tried.add(other)
                sample = self._attempt(self._plan(slice(row, row + 1), np.array([other])), 0, row, other, slot)
                if sample is not None:
                    return sample, other
        return None, record

    def _described(self, slot: Slot, indices: Array) -> Samples:
        rows, source = len(indices), self.job.source
        del self.stamps[rows:]
        self.faults = [fault for fault in self.faults if fault.row < rows]
        labels = self._labels_of(indices)
        labels[[row for row, sample in enumerate(slot.samples) if sample is None]] = MASKED_LABEL
        buckets = None if self._buckets is None else self._buckets[:rows]
        return Samples(indices, labels, slot.parts(), self.faults, source.fields(indices), buckets)

    def _labels_of(self, indices: Array) -> Array:
        known = self.job.source.labels
        given = {row: label for row, label in self._labels.items() if row < len(indices)}
        if not given:
            return np.full(len(indices), -1, np.int32) if known is None else known[indices]
        values = np.array(list(given.values()))
        integers = values.ndim == 1 and values.dtype.kind in "iub"
        labels = np.full((len(indices), *values.shape[1:]), -1, np.int32 if integers else np.float32)
        if known is not None and (others := known[indices]).shape == labels.shape:
            labels[:] = others  # A mixture has rows of other datasets too.
        labels[list(given)] = values
        return labels


def _plan_of(job: Job, task: wire.Task, pipeline: Pipeline, rows: slice, records: Array) -> Plan:
    controls, positions = np.full(len(records), job.spec.control, np.int64), task.span.positions()[rows]
    if job.source.controls is not None:
        controls |= job.source.controls[records]
    if task.span.controls is not None:
        controls |= task.span.controls[rows]
    plan = pipeline.plan(job.spec.seed, positions, controls)
    plan.partners = partners_of(job, pipeline, plan, positions)
    return plan


def records_of(job: Job, task: wire.Task, pipeline: Pipeline, plan: Plan | None = None) -> list[list[int]]:
    """For each row, its record and any partners."""
    if plan is None and has_mosaic(pipeline):
        plan = _plan_of(job, task, pipeline, slice(None), task.indices)
    partners = plan.partners if plan else {}
    return [[record, *partners.get(row, ())] for row, record in enumerate(task.indices.tolist())]


def reads_of(job: Job, task: wire.Task, pipeline: Pipeline, plan: Plan | None = None) -> list[list[Read]]:
    """What may be read ahead for each row. Nothing if a worker has died on the task: a crash must name its record."""
    if job.source.runs_user_code or task.one_by_one or task.stamp:
        return []
    rows = records_of(job, task, pipeline, plan)
    if not {entry.record for entry in task.known_bad}.isdisjoint(chain.from_iterable(rows)):
        return []
    return [[(*job.locate(record), pipeline.decode) for record in records] for records in rows]


def _kind_of(error: Exception) -> str:
    return "record" if isinstance(error, BadRecord) else "storage" if isinstance(error, StorageError) else "code"
