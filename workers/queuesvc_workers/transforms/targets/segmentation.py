"""The `segmentation` target: a class id for each pixel."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from queuesvc._base.types import Array
from queuesvc._decoders.base import DecodeOptions
from queuesvc._decoders.origin import Origin
from queuesvc._sample.parts import SampleParts, Values
from queuesvc._sources.annotations.base import Objects, Region
from queuesvc_workers.decode import mask_png
from queuesvc_workers.kernels import masks
from queuesvc_workers.transforms.layers import check_size
from queuesvc_workers.transforms.targets import placement as placing
from queuesvc_workers.transforms.targets.base import Annotated, Matrix, Target, taken_array
from queuesvc_workers.transforms.targets.placement import Placement, entries

_BACKGROUND = np.zeros((1, 1), np.uint8)


class _Tile(NamedTuple):
    """One record's class map. There are several in a mosaic."""

    placement: Placement
    ids: Array
    """A picture of the placement's size, or `_BACKGROUND`, whose one pixel stands for all."""
    regions: Sequence[tuple[Region, int]] = ()
    """Painted over it in this order, each with its class id."""


class Segmentation(Target):
    def __init__(self, origin: Origin, options: DecodeOptions, annotated: Annotated) -> None:
        super().__init__(origin)
        annotations, index, target_options, self._limits = annotated
        self._fill = target_options.mask_fill
        if annotations.summary.has_class_masks:
            ids = annotations.class_mask(index, mask_png.quick_values)
            tile, fits = _Tile(Placement.decoded(ids.shape, origin, options), ids), ids.dtype == np.uint8
            tile.placement.check("mask", ids.shape)
        else:
            tile = _painted(annotations.objects(index, regions=True), origin, options)
            fits = len(annotations.summary.object_classes) <= 255
        self._tiles, self._fits_uint8 = [tile], fits and 0 <= self._fill <= 255
        self.height, self.width = tile.placement.sample_size

    @classmethod
    def start(cls, names: Sequence[str], origin: Origin, options: DecodeOptions, annotated: Annotated | None) -> Self:
        assert annotated is not None
        return cls(origin, options, annotated)

    @classmethod
    def prepare(cls, names: Sequence[str]) -> None:
        masks.prepare()

    def move(self, matrix: Matrix, size: tuple[int, int]) -> None:
        super().move(matrix, size)
        move = entries(matrix, size)
        self._tiles = [_Tile(placement.moved(move), ids, regions) for placement, ids, regions in self._tiles]

    def pad(self, padding: Sequence[int], mode: str, fill: Sequence[int]) -> None:
        if mode == "constant":
            super().pad(padding, mode, fill)
        else:  # The padding repeats the image's pixels, so it has their classes.
            left, top, right, bottom = padding
            numpy_mode: Any = mode
            self._start_from(np.pad(self._drawn(), ((top, bottom), (left, right)), numpy_mode))

    def join(self, tiles: Sequence[Self]) -> None:
        self._fits_uint8 = all(tile._fits_uint8 for tile in tiles)
        self._tiles = [each for tile in tiles for each in tile._tiles]

    def finish(self) -> SampleParts:
        return {"segmentation": Values(self._drawn())}

    def to_python(self) -> dict[str, Any]:
        return {"segmentation": self._drawn()}

    def from_python(self, values: dict[str, Any], size: tuple[int, int]) -> None:
        ids = taken_array(values, "segmentation", np.int32, size)
        self._fits_uint8 = self._fits_uint8 and ids.min() >= 0 and ids.max() <= 255
        self._start_from(ids.astype(np.uint8) if self._fits_uint8 else ids)

    def _start_from(self, ids: Array) -> None:
        self.height, self.width = ids.shape
        self._tiles = [_Tile(Placement.unmoved(ids.shape), ids)]

    def _drawn(self) -> Array:
        dtype = np.dtype(np.uint8 if self._fits_uint8 else np.int32)
        check_size(self.height, self.width, dtype.itemsize, self._limits)
        out = np.full((self.height, self.width), self._fill, dtype)
        for placement, ids, regions in self._tiles:
            where = placement.mapping()
            masks.sample(ids, where, out)
            for region, value in regions:
                placing.draw(region, placement.size, where, out, value)
        return out


def _painted(objects: Objects, origin: Origin, options: DecodeOptions) -> _Tile:
    """Where objects overlap, the one with the smaller box is on top: a tie shows on the person who wears it."""
    placement = Placement.decoded(placing.stated_size(objects), origin, options)
    regions, labels = placing.regions_in_pixels(objects, placement), objects.labels.tolist()
    areas = (objects.boxes[:, 2:] - objects.boxes[:, :2]).prod(axis=1)
    order = np.argsort(-areas, kind="stable").tolist()
    return _Tile(placement, _BACKGROUND, [(regions[number], labels[number] + 1) for number in order])
