"""Collates the parts of a sample other than its image."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from threading import Event
from typing import Any

import numpy as np

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array
from queuesvc._sample.samples import Samples
from queuesvc._sample.targets import DEFAULT_MASK_FILL, OBJECT_KEYS, PartType, check_mask_fill, part_types
from queuesvc._wire.messages import Opened

log = logging.getLogger("queuesvc")

BOX_FORMATS = ("xyxy", "xywh", "cxcywh")

Rows = dict[str, list[Any]]
"""By part: each row's text or array, or None where it has none. The arrays are views of the messages."""


@dataclass
class TargetCollator:
    box_format: str = "xyxy"
    normalize_boxes: bool = False
    max_objects: int | None = None
    mask_fill: int = DEFAULT_MASK_FILL
    part_types: dict[str, PartType] = field(default_factory=dict)
    max_bytes: int = 0
    _warned: Event = field(default_factory=Event)
    """Copies share it, so that a stream with views warns once."""

    @classmethod
    def checked(
        cls, box_format: object, normalize_boxes: object, max_objects: object, mask_fill: object
    ) -> "TargetCollator":
        return cls(
            validation.choice("box_format", box_format, BOX_FORMATS),
            validation.boolean("normalize_boxes", normalize_boxes),
            None if max_objects is None else validation.integer("max_objects", max_objects, 1),
            check_mask_fill(mask_fill),
        )

    def expect(self, opened: Opened, max_batch_bytes: int) -> None:
        self.part_types, self.max_bytes = part_types(opened.targets or ()), max_batch_bytes
        if keypoints := self.part_types.get("keypoints"):
            self.part_types["keypoints"] = keypoints._replace(shape=(0, opened.keypoint_count or 0, 3))

    def collate(self, rows: Rows, size: tuple[int, ...], sizes: Array | None) -> dict[str, Any]:
        """`batch.parts`. `size` is the height and width of the batch, and `sizes` each row's own, if those differ."""
        parts: dict[str, Any] = {}
        for name, part_type in self.part_types.items():
            if name == "segmentation":
                dtype = np.uint8 if 0 <= self.mask_fill <= 255 else np.int32
                parts[name] = collate(rows[name], PartType(dtype, size, self.mask_fill))
            elif name not in OBJECT_KEYS:
                parts[name] = collate(rows[name], part_type)
        if "boxes" in self.part_types:
            objects = self._objects(rows, size, sizes)
            parts["objects"] = objects if self.max_objects is None else self._padded(objects, size)
        return parts

    def _objects(self, rows: Rows, size: tuple[int, ...], sizes: Array | None) -> list[dict[str, Array]]:
        columns = {
            OBJECT_KEYS[name]: collate(rows[name], part_type)
            for name, part_type in self.part_types.items()
            if name in OBJECT_KEYS and name != "masks"
        }
        if "masks" in self.part_types:
            columns["masks"] = [_masks(row, size) for row in rows["masks"]]
        if self.box_format != "xyxy" or self.normalize_boxes:
            for number, boxes in enumerate(columns["boxes"]):
                self._convert(boxes, *(size if sizes is None else sizes[number].tolist()))
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _convert(self, boxes: Array, height: int, width: int) -> None:
        corners, extents = boxes[:, :2], boxes[:, 2:]
        if self.box_format != "xyxy":
            extents -= corners
        if self.box_format == "cxcywh":
            corners += extents / 2
        if self.normalize_boxes:
            boxes /= np.array([width, height, width, height], np.float32)

    def _padded(self, objects: list[dict[str, Array]], size: tuple[int, ...]) -> dict[str, Array]:
        limit = self.max_objects or 0
        most = max((len(row["boxes"]) for row in objects), default=0)
        if most > limit and not self._warned.is_set():
            self._warned.set()
            log.warning("a sample has %d objects, over max_objects (%d); such samples keep their first", most, limit)
        padded = {}
        for name, (dtype, shape, fill, _) in self.part_types.items():
            if key := OBJECT_KEYS.get(name):
                shape = (len(objects), limit, *(size if key == "masks" else shape[1:]))
                if np.prod(shape, dtype=np.float64) * np.dtype(dtype).itemsize > self.max_bytes:
                    raise ConfigError(
                        f"{key} of shape {shape} would be over the daemon's max_batch_bytes ({self.max_bytes}); "
                        "use a smaller max_objects or batch_size"
                    )
                padded[key] = np.full(shape, fill, dtype) if fill else np.zeros(shape, dtype)
                for out, row in zip(padded[key], objects, strict=True):
                    out[: len(row[key])] = row[key][:limit]
        return padded

    def clear(self, parts: dict[str, Any], first_row: int) -> None:
        """Take the objects and classes out of rows that only pad an evaluation, so that no metric counts them."""
        if "segmentation" in parts:
            parts["segmentation"][first_row:] = self.mask_fill
        objects = parts.get("objects")
        if isinstance(objects, list):
            objects[first_row:] = [{key: array[:0] for key, array in row.items()} for row in objects[first_row:]]
        elif objects is not None:
            for name in OBJECT_KEYS.keys() & self.part_types.keys():
                objects[OBJECT_KEYS[name]][first_row:] = self.part_types[name].fill


def rows_of(chunks: Sequence[Samples], name: str) -> list[Any]:
    """Each row's text or array of one part, or None where it has none. The arrays are views of the messages."""
    return [
        row for chunk in chunks for row in (chunk.parts[name].rows() if name in chunk.parts else [None] * len(chunk))
    ]


def collate(rows: list[Any], part_type: PartType) -> Array | list[Any]:
    """One part of a batch, from `rows_of`, in memory of its own."""
    dtype, shape, fill, stacked = part_type
    if dtype is str:
        return [fill if row is None else row for row in rows]
    if not stacked:
        return [np.full(shape, fill, dtype) if row is None else row.copy() for row in rows]
    present = [row for row in rows if row is not None]
    largest = tuple(map(max, zip(shape, *{row.shape for row in present}, strict=True)))
    values = np.empty((len(rows), *largest), np.result_type(dtype, *{row.dtype for row in present}))
    for number, row in enumerate(rows):
        if row is None or row.shape != largest:
            values[number] = fill
        if row is not None:
            values[number][tuple(map(slice, row.shape))] = row
    return values


def _masks(row: Array | None, size: tuple[int, ...]) -> Array:
    if row is not None and row.shape[1:] == size:
        return row.copy()
    masks = np.zeros((0 if row is None else len(row), *size), np.uint8)
    if row is not None:
        masks[:, : row.shape[1], : row.shape[2]] = row
    return masks
