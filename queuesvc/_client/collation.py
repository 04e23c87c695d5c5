"""Turns the rows that came over the wire into a batch, part by part."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from queuesvc._base import validation
from queuesvc._base.types import Array
from queuesvc._client.batch import Batch
from queuesvc._client.image_collation import ImageCollator, floats_only
from queuesvc._client.item_fields import item_fields
from queuesvc._sample.items import ITEM_FIELDS
from queuesvc._sample.parts import IMAGE, Arrays
from queuesvc._sample.samples import Samples
from queuesvc._sample.targets import PartType, part_types
from queuesvc._wire.messages import Opened


@dataclass
class Collator:
    images: ImageCollator
    part_types: dict[str, PartType] = field(default_factory=dict)
    """Of the parts other than the image."""

    @classmethod
    def checked(cls, dtype: Any, layout: object, dynamic_pad: object) -> "Collator":
        name = getattr(dtype, "__name__", str(dtype).removeprefix("torch."))
        return cls(
            ImageCollator(
                np.dtype(validation.choice("dtype", name, ("float32", "float16", "uint8"))),
                validation.choice("layout", layout, ("NHWC", "NCHW")) == "NCHW",
                validation.boolean("dynamic_pad", dynamic_pad),
            )
        )

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.images.dtype

    @property
    def channels_first(self) -> bool:
        return self.images.channels_first

    def expect(self, opened: Opened, max_batch_bytes: int) -> None:
        """Take note of what the daemon said of the stream."""
        if self.dtype == np.uint8 and not opened.uint8:
            raise floats_only()
        self.images.max_bytes, self.images.shape = max_batch_bytes, tuple(opened.shape) if opened.shape else None
        self.part_types = part_types(opened.targets or ())

    def check_size(self, rows: int, values_per_row: float) -> None:
        self.images.check_size(rows, values_per_row)

    def batch(self, chunks: Sequence[Samples], positions: Array, next_position: int) -> Batch:
        """Rows at position -1 are padding."""
        indices = _joined([chunk.indices for chunk in chunks], np.int64)
        images = self.images.collate([cast(Arrays, chunk.parts[IMAGE]) for chunk in chunks], indices)
        valid = positions >= 0
        valid[images.missing] = False
        return Batch(
            images.values,
            _joined([chunk.labels for chunk in chunks], np.int32),
            indices=indices,
            positions=positions,
            valid=valid,
            fields=_fields(chunks),
            sizes=images.sizes,
            scale=images.scale,
            offset=images.offset,
            parts={name: collate(rows_of(chunks, name), part_type) for name, part_type in self.part_types.items()},
            next_position=next_position,
        )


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
    present = {number: row for number, row in enumerate(rows) if row is not None}
    largest = np.max([shape, *{row.shape for row in present.values()}], axis=0)
    values = np.full((len(rows), *largest), fill, np.result_type(dtype, *{row.dtype for row in present.values()}))
    for number, row in present.items():
        values[number][tuple(map(slice, row.shape))] = row
    return values


def _joined(arrays: list[Array], dtype_if_none: type) -> Array:
    if len(arrays) <= 1:
        return arrays[0].copy() if arrays else np.empty(0, dtype_if_none)
    widest = max(arrays, key=lambda array: (array.ndim, array.dtype.kind == "f"))
    if any(array.ndim < widest.ndim for array in arrays):
        # A Python source's labels have no known shape in a chunk whose every row is bad.
        arrays = [a if a.ndim == widest.ndim else np.repeat(a[:, None], widest.shape[1], 1) for a in arrays]
    return np.concatenate(arrays, dtype=widest.dtype)


def _fields(chunks: Sequence[Samples]) -> dict[str, Array]:
    fields = {name: _column([chunk.fields[name] for chunk in chunks]) for one in chunks[:1] for name in one.fields}
    if any(ITEM_FIELDS in chunk.parts for chunk in chunks):
        fields |= item_fields(rows_of(chunks, ITEM_FIELDS))
    return fields


def _column(pieces: list[Any]) -> Array:
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    return np.array([text for piece in pieces for text in piece], object)
