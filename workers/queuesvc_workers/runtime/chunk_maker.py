"""Makes one chunk: reads its records, runs the recipe, and applies `on_error` to those that fail."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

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
from queuesvc_workers.runtime.program import WorkerStatus, describe
from queuesvc_workers.runtime.read_ahead import ReadAhead, with_retries
from queuesvc_workers.runtime.slot import Slot
from queuesvc_workers.transforms.pipeline import Pipeline, Plan
from queuesvc_workers.transforms.targets import make_targets
from queuesvc_workers.transforms.targets.base import Annotated, Target

Read = tuple[int, int, DecodeOptions]
"""The arguments of `Pictures.fetch`."""

_MAX_SUBSTITUTES = 100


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
    faults: list[Fault] = field(default_factory=list)
    stamps: list[Stamp | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        task = self.task
        self._positions = task.span.positions()
        self._known_bad = {entry.record: entry.reason for entry in task.known_bad}
        self._labels: dict[int, object] = {}

    @property
    def stamp(self) -> bytes | None:
        return None if self.faults or not self.stamps else stamp_of(self.stamps)

    def make(self) -> Samples:
        """As many rows as fit, and at least one."""
        plan = self._plan(slice(None), self.task.indices)
        whole = None if self.task.one_by_one or self._known_bad else self._as_block(plan)
        return whole if whole is not None else self._row_by_row(plan)

    def _plan(self, rows: slice, records: Array) -> Plan:
        spec, own = self.job.spec, self.job.source.controls
        controls = np.full(len(records), spec.control, np.int64)
        if own is not None:
            controls |= own[records]
        if self.task.span.controls is not None:
            controls |= self.task.span.controls[rows]
        return self.pipeline.plan(spec.seed, self._positions[rows], controls)

    def _as_block(self, plan: Plan) -> Samples | None:
        source, indices = self.job.source, self.task.indices
        self.tools.status.show(wire.COMPUTING)
        try:
            images = with_retries(source.read_block, indices)
            parts = (
                None if images is None else self.pipeline.run_block(plan, images, self.memory, self.job.spec.targets)
            )
        except (BadRecord, StorageError):
            return None  # One at a time, the fault gets a name.
        if parts is None or source.labels is None or sum(part.nbytes for part in parts.values()) > len(self.memory):
            return None
        return Samples(indices, source.labels[indices], parts, fields=source.fields(indices))

    def _row_by_row(self, plan: Plan) -> Samples:
        slot, reader = Slot(self.memory), self.tools.reader
        records = self.task.indices.tolist()
        reads = list(reads_of(self.job, self.task, self.pipeline))
        for row, record in enumerate(records):
            if reads and reader.active and reader.runs_low:
                self.tools.status.show(wire.READING)
                reader.expect(itertools.chain(reads[row:], self.tools.later_reads()))
            elif reads and reader.is_empty:
                reader.burst(reads[row:], lambda read: self.tools.status.show(wire.READING, read[1]))
            sample = self._attempt(plan, row, row, record, slot.free)
            if sample is None and self.job.spec.on_error == "substitute":
                sample, records[row] = self._substitute(row, record, slot.free)
            # After storage has failed, the scheduler decides when to try again.
            if not slot.add(sample) or slot.is_full or (sample is None and self.faults[-1].kind == "storage"):
                break
        return self._described(slot, np.array(records[: len(slot.samples)], np.int64))

    def _attempt(self, plan: Plan, planned_row: int, row: int, record: int, out: Array) -> SampleParts | None:
        """The sample, or None once its fault has been noted."""
        status, spec, source = self.tools.status, self.job.spec, self.job.source
        if record in self._known_bad:
            kind, reason = "record", self._known_bad[record]
        else:
            try:
                if isinstance(source, PythonSource):
                    status.show(wire.COMPUTING, record)
                    seed = int(draws.bits(draws.key(spec.seed, "source"), self._positions[[row]])[0, 0])
                    if spec.items:
                        self.stamps.append(None)
                        return call_seeded(seed, source.read_whole, record)
                    read, other_values = call_seeded(seed, source.read_with_fields, record)
                    fetched = Fetched(spec.dataset, record, self.pipeline.decode, *read)
                else:
                    status.show(wire.READING, record)
                    fetched, other_values = self.tools.reader.take((spec.dataset, record, self.pipeline.decode)), {}
                    status.show(wire.COMPUTING, record)
                sample = self._sample(plan, planned_row, record, fetched, out)
            except Exception as error:
                kind, reason = _kind_of(error), describe(error)
            else:
                self.stamps.append(fetched.stamp)
                if fetched.label is not None:
                    self._labels[row] = fetched.label
                return sample | other_values
        self.faults.append(Fault(row, self.job.source.keys(np.array([record]))[0], reason, kind))
        return None

    def _sample(self, plan: Plan, planned_row: int, record: int, fetched: Fetched, out: Array) -> SampleParts:
        picture = self.tools.pictures.open(fetched)
        return self.pipeline.run(plan, planned_row, picture, out, self._targets(record, fetched))

    def _targets(self, record: int, fetched: Fetched) -> list[Target]:
        spec = self.job.spec
        if not spec.targets:
            return []
        annotated = None
        if spec.target_options and (annotations := self.job.source.annotations()):
            annotated = Annotated(annotations, record, spec.target_options, self.pipeline.limits)
        return make_targets(spec.targets, self.tools.pictures.origin(fetched), fetched.options, annotated)

    def _substitute(self, row: int, record: int, out: Array) -> tuple[SampleParts | None, int]:
        tried = {record}
        for attempt in range(_MAX_SUBSTITUTES):
            if self.faults[-1].kind != "record":
                break
            other = self.job.order.substitute(int(self._positions[row]), record, attempt)
            if other not in tried:
                tried.add(other)
                sample = self._attempt(self._plan(slice(row, row + 1), np.array([other])), 0, row, other, out)
                if sample is not None:
                    return sample, other
        return None, record

    def _described(self, slot: Slot, indices: Array) -> Samples:
        rows, source = len(indices), self.job.source
        del self.stamps[rows:]
        self.faults = [fault for fault in self.faults if fault.row < rows]
        labels = self._labels_of(indices)
        labels[[row for row, sample in enumerate(slot.samples) if sample is None]] = MASKED_LABEL
        return Samples(indices, labels, slot.parts(), self.faults, source.fields(indices))

    def _labels_of(self, indices: Array) -> Array:
        known = self.job.source.labels
        given = {row: label for row, label in self._labels.items() if row < len(indices)}
        if not given:
            return np.full(len(indices), -1, np.int32) if known is None else known[indices]
        values = np.array(list(given.values()))
        integers = values.ndim == 1 and values.dtype.kind in "iub"
        labels = np.full((len(indices), *values.shape[1:]), -1, np.int32 if integers else np.float32)
        labels[list(given)] = values
        return labels


def reads_of(job: Job, task: wire.Task, pipeline: Pipeline) -> Iterator[Read]:
    """What may be read ahead for a task. Nothing if a worker has died on it: a crash must happen under its own name."""
    records = task.indices.tolist()
    known_bad = any(entry.record in records for entry in task.known_bad)
    if not (job.source.runs_user_code or task.one_by_one or known_bad or task.stamp):
        dataset, options = job.spec.dataset, pipeline.decode
        yield from ((dataset, record, options) for record in records)


def _kind_of(error: Exception) -> str:
    return "record" if isinstance(error, BadRecord) else "storage" if isinstance(error, StorageError) else "code"
