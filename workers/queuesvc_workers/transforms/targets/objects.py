"""The `boxes`, `masks` and `keypoints` targets. They are one part, since an object is kept or dropped as a whole."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders.base import DecodeOptions
from queuesvc._decoders.origin import Origin
from queuesvc._sample.parts import SampleParts, Values
from queuesvc._sources.annotations.base import KEYPOINTS, MASKS, Region
from queuesvc_workers.decode import mask_png
from queuesvc_workers.kernels import boxes as box_kernels
from queuesvc_workers.kernels import masks as mask_kernels
from queuesvc_workers.transforms.targets import placement as placing
from queuesvc_workers.transforms.targets.base import Annotated, Matrix, Target, affine, taken_array
from queuesvc_workers.transforms.targets.placement import Placement, entries

_MIN_SIDE = 1 - 1e-9  # A side of exactly one pixel stays, whatever the rounding.
_ARRAYS = ("boxes", "shares", "labels", "crowd", "ids", "keypoints")
_WHOLE = np.empty(0)


class _Picture(NamedTuple):
    """An object's mask as the pixels that hold `value`."""

    ids: Array
    value: int


class _Mask(NamedTuple):
    tile: int
    """Which placement it has. There are several in a mosaic."""
    source: Region | _Picture


class Objects(Target):
    boxes: Array
    """float64 (k, 4): x1, y1, x2, y2 in the current image, clipped. Emptied boxes stay until the sample is finished."""
    shares: Array
    """(k,): how much of each box's area has survived clipping."""
    labels: Array
    crowd: Array
    ids: Array
    keypoints: Array | None = None
    _masks: list[_Mask] | None = None
    _tiles: Sequence[Placement] = ()

    def __init__(self, names: Sequence[str], origin: Origin, options: DecodeOptions, annotated: Annotated) -> None:
        super().__init__(origin)
        annotations, index, self._options, self._limits = annotated
        from_picture = MASKS in names and annotations.summary.has_object_masks
        objects = annotations.objects(index, regions=MASKS in names and not from_picture)
        placement = Placement.decoded(placing.stated_size(objects), origin, options)
        self.labels, self.crowd, self.ids = objects.labels, objects.crowd, objects.ids
        self.boxes, self.shares = np.array(objects.boxes, np.float64, order="C"), _WHOLE
        if KEYPOINTS in names:
            self.keypoints = np.array(objects.keypoints, np.float64, order="C")
        # Decoding scales by powers of two, so the size can join its matrix without changing the rounding.
        height, width = placement.size if objects.normalized else (1, 1)
        a, b, c, d, e, *rest = placement.moves[0]
        self._move_coordinates((a * width, b * height, c, d * width, e * height, *rest))
        self.height, self.width = placement.sample_size
        if from_picture:
            ids = annotations.object_mask(index, mask_png.quick_values)
            self._tiles = [Placement.decoded(ids.shape, origin, options)]
            self._tiles[0].check("object mask", ids.shape)
            self._masks = [_Mask(0, _Picture(ids, number + 1)) for number in range(len(self.boxes))]
        elif MASKS in names:
            self._tiles = [placement]
            self._masks = [_Mask(0, region) for region in placing.regions_in_pixels(objects, placement)]

    @classmethod
    def start(cls, names: Sequence[str], origin: Origin, options: DecodeOptions, annotated: Annotated | None) -> Self:
        assert annotated is not None
        return cls(names, origin, options, annotated)

    @classmethod
    def prepare(cls, names: Sequence[str]) -> None:
        box_kernels.prepare()
        if MASKS in names:
            mask_kernels.prepare()

    def move(self, matrix: Matrix, size: tuple[int, int]) -> None:
        super().move(matrix, size)
        move = entries(matrix, size)
        self._move_coordinates(move)
        self._tiles = [tile.moved(move) for tile in self._tiles]

    def keep(self, kept: Array) -> None:
        """Drop the objects for which the bool (k,) `kept` is False."""
        (rows,) = kept.nonzero()
        if len(rows) == len(kept):
            return
        for name in _ARRAYS:
            if (array := getattr(self, name)) is not None:
                setattr(self, name, array.take(rows, 0))
        if self._masks is not None:
            self._masks = [self._masks[row] for row in rows.tolist()]

    def filter(self, side: float, area: float = 0, share: float = 0, aspect_ratio: float = 0) -> None:
        """Keep the objects that are `box_kernels.passing`."""
        self.keep(box_kernels.passing(self.boxes, self.shares, *map(float, (side, area, share, aspect_ratio))))

    def join(self, tiles: Sequence[Self]) -> None:
        for name in _ARRAYS:
            if getattr(self, name) is not None:
                setattr(self, name, np.concatenate([getattr(tile, name) for tile in tiles]))
        if self._masks is not None:
            masks: list[_Mask] = []
            placements: list[Placement] = []
            for tile in tiles:
                masks += [_Mask(len(placements) + number, source) for number, source in tile._masks or ()]
                placements += tile._tiles
            self._masks, self._tiles = masks, placements

    def finish(self) -> SampleParts:
        arrays = self.to_python()
        arrays["object_labels"] = arrays.pop("labels")
        return {name: Values(array) for name, array in arrays.items()}

    def to_python(self) -> dict[str, Any]:
        if not self._options.evaluation:
            self.filter(_MIN_SIDE)
        arrays = {
            "boxes": self.boxes.astype(np.float32),
            "labels": self.labels.astype(np.int32),
            "crowd": self.crowd.astype(bool),
            "ids": self.ids.astype(np.int64),
        }
        if self._masks is not None:
            arrays["masks"] = self._drawn(self._masks, self._limits)
        if self.keypoints is not None:
            arrays["keypoints"] = self.keypoints.astype(np.float32)
        return arrays

    def from_python(self, values: dict[str, Any], size: tuple[int, int]) -> None:
        self.height, self.width = size
        self.boxes = taken_array(values, "boxes", np.float64, (None, 4))
        count = len(self.boxes)
        self.shares = _WHOLE
        self.labels = taken_array(values, "labels", np.int32, (count,))
        self.crowd = taken_array(values, "crowd", bool, (count,))
        self.ids = taken_array(values, "ids", np.int64, (count,))
        if self.keypoints is not None:
            self.keypoints = taken_array(values, "keypoints", np.float64, (count, self.keypoints.shape[1], 3))
        if self._masks is not None:
            masks = taken_array(values, "masks", bool, (count, *size)).view(np.uint8)
            self._masks, self._tiles = [_Mask(0, _Picture(mask, 1)) for mask in masks], [Placement.unmoved(size)]
        self._move_coordinates(entries(affine(), size))

    def _move_coordinates(self, move: box_kernels.Entries) -> None:
        self.boxes, self.shares = box_kernels.move_boxes(self.boxes, self.shares, move)
        if self.keypoints is not None:
            self.keypoints = box_kernels.move_keypoints(self.keypoints, move)
            if move[0] * move[4] < move[1] * move[3]:  # A mirror image, in which left is right.
                order = list(range(self.keypoints.shape[1]))
                for one, other in self._options.flip_pairs:
                    order[one], order[other] = other, one
                self.keypoints = self.keypoints.take(order, axis=1)

    def _drawn(self, masks: list[_Mask], limits: Limits) -> Array:
        if len(masks) * self.height * self.width > limits.max_image_bytes:
            raise BadRecord(
                f"its {len(masks)} masks of {self.height} x {self.width} are over max_image_bytes "
                f"({limits.max_image_bytes})"
            )
        drawn = np.zeros((len(masks), self.height, self.width), np.uint8)
        mappings = {tile: self._tiles[tile].mapping() for tile in {mask.tile for mask in masks}}
        for (tile, source), out in zip(masks, drawn, strict=True):
            if isinstance(source, _Picture):
                mask_kernels.sample((source.ids == source.value).view(np.uint8), mappings[tile], out)
            else:
                placing.draw(source, self._tiles[tile].size, mappings[tile], out, 1)
        return drawn
