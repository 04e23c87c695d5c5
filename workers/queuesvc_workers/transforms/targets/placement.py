"""Where an annotation's own picture lies in a sample, and drawing its masks there."""

from typing import NamedTuple

import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.types import Array
from queuesvc._decoders.base import DecodeOptions
from queuesvc._decoders.origin import Origin
from queuesvc._sources.annotations.base import Objects, Region, Rle
from queuesvc_workers.kernels import masks
from queuesvc_workers.kernels.boxes import Entries
from queuesvc_workers.transforms.targets.base import Matrix, affine
from queuesvc_workers.transforms.targets.transform import Transform


def entries(matrix: Matrix, size: tuple[int, int]) -> Entries:
    return tuple(map(float, (*matrix[0], *matrix[1], *matrix[2], *size)))


class Placement(NamedTuple):
    """The moves so far. They are composed when a mask is drawn, so that it is sampled once."""

    size: tuple[int, int]
    """Of the picture that the annotation belongs to."""
    moves: tuple[Entries, ...]

    @classmethod
    def unmoved(cls, size: tuple[int, int]) -> "Placement":
        return cls(size, (entries(affine(), size),))

    @classmethod
    def decoded(cls, stated: tuple[int, int] | None, origin: Origin, options: DecodeOptions) -> "Placement":
        """On the decoded picture. An annotation belongs to the upright one, unless it states the stored size."""
        upright, stored = origin.upright_size, (origin.height, origin.width)
        if origin.orientation == 1 and origin.reduction(options.min_side) == 1:
            return cls.unmoved(upright)
        path, size = Transform(origin), stored if stated == stored else upright
        if size != upright:
            path.height, path.width = size
            path.orient(origin.orientation)
        path.decode(options)
        return cls(size, (entries(path.matrix, (path.height, path.width)),))

    @property
    def sample_size(self) -> tuple[int, int]:
        return int(self.moves[-1][-2]), int(self.moves[-1][-1])

    def moved(self, move: Entries) -> "Placement":
        return Placement(self.size, (*self.moves, move))

    def mapping(self) -> masks.Mapping:
        return masks.mapping(np.array(self.moves))

    def check(self, what: str, size: tuple[int, ...]) -> None:
        if size != self.size:
            raise BadRecord(f"its {what} is {size[0]} x {size[1]}, but the picture is {self.size[0]} x {self.size[1]}")


def stated_size(objects: Objects) -> tuple[int, int] | None:
    return None if objects.normalized else objects.size


def regions_in_pixels(objects: Objects, placement: Placement) -> list[Region]:
    regions = objects.regions or []
    for region in regions:
        if isinstance(region, Rle):
            placement.check("run-length mask", (region.height, region.width))
    if not objects.normalized:
        return regions
    scale = np.array(placement.size[::-1], np.float64)
    return [region if isinstance(region, Rle) else [points * scale for points in region] for region in regions]


def draw(region: Region, size: tuple[int, int], where: masks.Mapping, out: Array, value: int) -> None:
    if isinstance(region, Rle):
        masks.draw_runs(region.counts, size, where, out, value)
        return
    for points in region:
        if not masks.draw_polygon(points, size, where, out, value):
            raise BadRecord(f"a polygon has a corner that is no number, or beyond {masks.MAX_COORDINATE:.0f} pixels")
