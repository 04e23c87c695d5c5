"""What can be wrong with annotations. `check` lists every case, and the daemon logs each kind once."""

import enum
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from queuesvc._base.types import Array

# Exporters round their coordinates, so boxes that touch an edge often pass it by a little.
_SLACK_PIXELS = 1.0
_SLACK_SHARE = 0.01


class Kind(enum.Enum):
    """The value says what the problem is, and what serving does about it."""

    BOX_OUTSIDE = "a box that reaches outside its picture", "clipped to it"
    BOX_WITHOUT_AREA = "a box of no area", "dropped in training, and kept in evaluation"
    THIN_BOX = "a box with a side under one pixel", "dropped in training, unless the recipe enlarges it"
    SINGLE_PIXEL = "a box of no area between its corners", "served one pixel wide or high, as VOC counts both ends"
    UNKNOWN_CLASS = "a class that has no name", "served with its number"
    UNREADABLE = "an annotation that cannot be read", "its picture is a bad record in streams that need it"
    MISSING_PICTURE = "an annotation whose picture is missing", "left out"
    MISSING_MASK = "a picture without a mask", "it is a bad record in streams that need one"
    MISSING_CAPTION = "a picture without a caption", "it is a bad record in streams that need one"
    OTHER_SIZE = "an annotation of another size than its picture", "found only by `queuesvc check`"
    NOT_ANNOTATED = "a picture that no annotation names", "served as having no objects"
    MISSING_REGION = "an object without a polygon or mask", "its mask is empty"
    EMPTY_CAPTION = "an empty caption", "served as it is"
    NOT_UTF_8 = "a file that is not valid UTF-8", "read as Windows-1252"

    @property
    def is_error(self) -> bool:
        """The others are common in sound datasets, and do not fail `check`."""
        return self not in (Kind.THIN_BOX, Kind.NOT_ANNOTATED, Kind.MISSING_REGION, Kind.EMPTY_CAPTION, Kind.NOT_UTF_8)


class Problem(NamedTuple):
    kind: Kind
    place: str
    """The file and, where there is one, the line."""
    detail: str


def summarize(problems: Iterable[Problem]) -> list[str]:
    """One line for each kind."""
    by_kind: dict[Kind, list[Problem]] = {}
    for problem in problems:
        by_kind.setdefault(problem.kind, []).append(problem)
    return [
        f"{kind.value[0]}, {_times(len(found))}: {kind.value[1]}. The first is at {found[0].place}: {found[0].detail}. "
        "`queuesvc check` lists them"
        for kind, found in by_kind.items()
    ]


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def reach_outside(boxes: Array, sizes: Array | None) -> Array:
    """`sizes` has a height and width for each box, or is None for boxes in fractions."""
    ends, slack = (1, _SLACK_SHARE) if sizes is None else (sizes[:, ::-1], _SLACK_PIXELS)
    return np.asarray(((boxes[:, :2] < -slack) | (boxes[:, 2:] > ends + slack)).any(axis=1))


def show_box(box: Array) -> str:
    return "its corners are ({:g}, {:g}) and ({:g}, {:g})".format(*box.tolist())
