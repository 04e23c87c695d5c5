"""What is wrong with a dataset's annotations: what its readers found, and what shows only beside the pictures."""

from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from queuesvc._base.errors import BadRecord, Error
from queuesvc._base.limits import Limits
from queuesvc._base.types import Array, JsonDict
from queuesvc._decoders.origin import read_origin
from queuesvc._sources.annotations.base import BOXES, Rle
from queuesvc._sources.annotations.builder import CLASS_MASKS, OBJECT_MASKS
from queuesvc._sources.annotations.mask_decoding import values_of
from queuesvc._sources.annotations.problems import Kind, Problem, reach_outside, show_box
from queuesvc._sources.annotations.table import AnnotationTable
from queuesvc._sources.base import Source

_RECORDS_AT_ONCE = 1024
_MAX_MASK_VALUES = 256


def check_annotations(source: Source, sides: Array, limits: Limits, threads: int) -> JsonDict | None:
    """`sides` has each upright picture's height and width, or zeros if it is bad. None without annotations."""
    try:
        table = source.annotations()
    except Error as error:
        return {"targets": [], "problems": [_plain(Problem(Kind.UNREADABLE, "all records", str(error)))]}
    if not isinstance(table, AnnotationTable):
        return None
    inspection = _Inspection(table, source, sides, limits)
    problems, good = table.problems(), np.flatnonzero(sides[:, 0]).tolist()
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(good), _RECORDS_AT_ONCE):
            found = pool.map(lambda index: list(inspection.problems(index)), good[start : start + _RECORDS_AT_ONCE])
            problems += [problem for own in found for problem in own]
    return {
        "targets": table.summary.targets,
        "object_classes": table.summary.object_classes,
        "objects": table.object_count,
        "mask_values": sorted(inspection.mask_values)[:_MAX_MASK_VALUES],
        "problems": list(map(_plain, problems)),
    }


def count_errors(annotations: Iterable[JsonDict | None]) -> int:
    """Of several datasets. A fault in a file that they share counts once."""
    counts: Counter[tuple[str, str]] = Counter()
    for own in filter(None, annotations):
        counts |= Counter((problem["place"], problem["detail"]) for problem in own["problems"] if problem["is_error"])
    return counts.total()


def _plain(problem: Problem) -> JsonDict:
    kind = problem.kind
    return {"problem": kind.value[0], "place": problem.place, "detail": problem.detail, "is_error": kind.is_error}


class _Inspection:
    def __init__(self, table: AnnotationTable, source: Source, sides: Array, limits: Limits) -> None:
        self._table, self._source, self._sides, self._limits = table, source, sides, limits
        self.mask_values: set[int] = set()

    def problems(self, index: int) -> Iterator[Problem]:
        if BOXES in self._table.summary.targets:
            yield from self._of_objects(index)
        for part, read in ((CLASS_MASKS, self._table.class_mask), (OBJECT_MASKS, self._table.object_mask)):
            if not (file := self._table.mask_file(part, index)):
                continue
            try:
                mask = read(index)
            except BadRecord as error:
                yield Problem(Kind.UNREADABLE, repr(file), str(error))
                continue
            yield from self._of_size(index, repr(file), mask.shape)
            if part == CLASS_MASKS:
                self.mask_values.update(values_of(mask))
        if self._table.has_caption_field:
            try:
                self._table.captions(index)
            except BadRecord as error:
                yield Problem(Kind.MISSING_CAPTION, repr(self._source.keys(np.array([index]))[0]), str(error))

    def _of_objects(self, index: int) -> Iterator[Problem]:
        table = self._table
        try:
            objects = table.objects(index, regions=True)
        except BadRecord:
            return  # Its reader has reported it.
        if objects.size:
            key = self._source.keys(np.array([index]))[0]
            yield from self._of_size(index, f"{table.object_file(index)!r}, about {key!r}", objects.size)
        elif not objects.normalized:
            for number in np.flatnonzero(reach_outside(objects.boxes, self._sides[[index]])).tolist():
                yield Problem(Kind.BOX_OUTSIDE, table.object_place(index, number), show_box(objects.boxes[number]))
        for number, region in enumerate(objects.regions or ()):
            if isinstance(region, Rle):
                yield from self._of_size(index, table.object_place(index, number), (region.height, region.width))

    def _of_size(self, index: int, place: str, stated: tuple[int, ...]) -> Iterator[Problem]:
        size = tuple(self._sides[index].tolist())
        # Annotations may belong to the stored picture, whose sides EXIF may swap.
        if stated != size and (
            stated != size[::-1] or stated != read_origin(self._source.read(index).data, self._limits)[:2]
        ):
            yield Problem(Kind.OTHER_SIZE, place, "it is {} x {}, and the picture {} x {}".format(*stated, *size))
