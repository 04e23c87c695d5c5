"""The records of a mosaic: which they are, which one the worker is on, and what replaces a bad one."""

from collections.abc import Iterator
from dataclasses import dataclass

from queuesvc._base.types import Array
from queuesvc._decoders.base import Patch, Picture
from queuesvc._wire import children as wire
from queuesvc_workers.runtime.jobs import Job
from queuesvc_workers.runtime.program import WorkerStatus
from queuesvc_workers.transforms.detection import Mosaic
from queuesvc_workers.transforms.pipeline import Pipeline, Plan

MAX_SUBSTITUTES = 100


def has_mosaic(pipeline: Pipeline) -> bool:
    return any(isinstance(step, Mosaic) for step in pipeline.steps)


def partners_of(job: Job, pipeline: Pipeline, plan: Plan, positions: Array) -> dict[int, list[int]]:
    """The other records of each row that is a mosaic. They follow from its position, as its own record does."""
    partners: dict[int, list[int]] = {}
    for step, active, drawn in zip(pipeline.steps, plan.active, plan.draws, strict=True):
        if isinstance(step, Mosaic) and active.any():
            chosen = job.order.partners(positions[active], drawn[active, -Mosaic.PARTNERS :])
            partners.update(zip(active.nonzero()[0].tolist(), chosen.tolist(), strict=True))
    return partners


class RowRecords:
    """A row's own record, followed by any partners. An error or a crash counts against the one that was shown last."""

    def __init__(self, records: list[int], status: WorkerStatus) -> None:
        self._records, self._status = records, status
        self._place = 0
        self._substitutes: dict[int, Iterator[int]] = {}
        self._bad: set[int] = set()

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, place: int) -> int:
        return self._records[place]

    @property
    def current(self) -> int:
        return self._records[self._place]

    def show(self, phase: int, place: int) -> None:
        self._place = place
        self._status.show(phase, self._records[place])

    def watched(self, picture: Picture) -> Picture:
        """The current record's picture, which is shown again whenever it is decoded."""
        return _Watched(picture, self, self._place)

    def substitute_partner(self, job: Job, position: int) -> bool:
        """Replace the current record, which is bad. False if it is the row's own, or if no other is left to try."""
        if not self._place:
            return False
        bad = self.current
        self._bad.add(bad)
        fresh = (job.order.substitute(position, bad, attempt) for attempt in range(MAX_SUBSTITUTES))
        for other in self._substitutes.setdefault(self._place, fresh):
            if other not in self._bad:
                self._records[self._place] = other
                return True
        return False


@dataclass(frozen=True)
class _Watched:
    picture: Picture
    row: RowRecords
    place: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.picture.shape

    def patch(self, top: int, left: int, height: int, width: int) -> Patch:
        self.row.show(wire.COMPUTING, self.place)
        patch = self.picture.patch(top, left, height, width)
        self.row.show(wire.COMPUTING, 0)
        return patch
