"""A sample is a set of named parts. These types hold one part of several consecutive samples."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from queuesvc._base.types import Array

IMAGE = "image"
"""The name of the part that holds the pixels."""

_MAX_AXES = 4  # of an array on the wire


def view_part(number: int, name: str) -> str:
    """The name of one view's part, such as `view0/image`."""
    return f"view{number}/{name}"


def split_view_part(name: str) -> tuple[int | None, str]:
    """The reverse of `view_part`. A part that belongs to no view has no number."""
    match = re.fullmatch(r"view(\d+)/(.*)", name)
    return (int(match[1]), match[2]) if match else (None, name)


class Values(NamedTuple):
    """One sample's array, with at least one axis. uint8 pixels have a float32 scale and offset, (channels,) or (1,)."""

    array: Array
    scale: Array | None = None
    offset: Array | None = None


SampleParts = dict[str, Values | str]
"""One finished sample: its parts by name."""


@dataclass(frozen=True)
class Arrays:
    """An array for each row."""

    values: Array
    """(rows, ...), or, with `shapes`, every row's values end to end."""
    scale: Array | None = None
    offset: Array | None = None
    """float32 (rows, channels) or (rows, 1), where `values` stand for `values * scale + offset`."""
    shapes: list[list[int]] | None = None
    """Each row's shape, if the rows are ragged. A row that has no sample has an empty one."""

    @classmethod
    def of(cls, rows: Sequence[Values | None], values: Array) -> "Arrays":
        """These rows, whose arrays lie end to end in the flat `values`. None is a row that has no sample."""
        shapes = [() if row is None else row.array.shape for row in rows]
        if 0 < len(shapes[0]) < _MAX_AXES and shapes.count(shapes[0]) == len(rows):
            return cls(values.reshape(len(rows), *shapes[0]), *_scales_and_offsets(rows))
        return cls(values, *_scales_and_offsets(rows), [list(shape) for shape in shapes])

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def cut(self, start: int, stop: int) -> "Arrays":
        rows = slice(start, stop)
        scale, offset = (None if numbers is None else numbers[rows] for numbers in (self.scale, self.offset))
        if self.shapes is None:
            return Arrays(self.values[rows], scale, offset)
        edges = _edges(self.shapes[:stop])
        return Arrays(self.values[edges[start] : edges[-1]], scale, offset, self.shapes[rows])

    def rows(self) -> list[Array | None]:
        """A view of each row's array, or None where it has no sample."""
        if self.shapes is None:
            return list(self.values)
        spans = zip(self.shapes, itertools.pairwise(_edges(self.shapes)), strict=True)
        return [self.values[start:stop].reshape(shape) if shape else None for shape, (start, stop) in spans]

    def lacks(self, row: int) -> bool:
        return self.shapes is not None and not self.shapes[row]


@dataclass(frozen=True)
class Texts:
    """A text for each row, or None where it has no sample."""

    texts: list[str | None]

    @property
    def nbytes(self) -> int:
        """Texts travel in a message's header, and take no shared memory."""
        return 0

    def cut(self, start: int, stop: int) -> "Texts":
        return Texts(self.texts[start:stop])

    def rows(self) -> list[str | None]:
        return self.texts

    def lacks(self, row: int) -> bool:
        return self.texts[row] is None


Part = Arrays | Texts


def _edges(shapes: list[list[int]]) -> list[int]:
    """Where each row starts in the flat values, and where the last one ends."""
    return list(itertools.accumulate((math.prod(shape) if shape else 0 for shape in shapes), initial=0))


def _scales_and_offsets(rows: Sequence[Values | None]) -> tuple[Array | None, Array | None]:
    """They are zero for rows that have no sample."""
    if all(row is None or row.scale is None for row in rows):
        return None, None
    zero = np.zeros(1, np.float32)
    numbers = [zero if row is None or row.scale is None else row.scale for row in rows]
    numbers += [zero if row is None or row.offset is None else row.offset for row in rows]
    if len(widths := set(map(len, numbers))) > 1:
        numbers = [np.broadcast_to(each, max(widths)) for each in numbers]
    table = np.concatenate(numbers).reshape(2, len(rows), -1)
    return table[0], table[1]
