"""Turns the rows that came over the wire into a batch, part by part."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from queuesvc._base import validation
from queuesvc._base.types import Array
from queuesvc._client.batch import Batch
from queuesvc._client.image_collation import ImageCollator, floats_only
from queuesvc._client.item_fields import item_fields
from queuesvc._client.target_collation import TargetCollator, rows_of
from queuesvc._order.mixture import Numbering
from queuesvc._sample.items import ITEM_FIELDS, STEP_FIELDS
from queuesvc._sample.parts import IMAGE, Arrays
from queuesvc._sample.samples import Samples
from queuesvc._sample.scaling import IMAGE_DTYPES
from queuesvc._wire.messages import Opened


@dataclass
class Collator:
    images: ImageCollator
    targets: TargetCollator = field(default_factory=TargetCollator)
    mixture: Numbering | None = None
    bucket_sizes: list[list[int]] = field(default_factory=list)
    _channels: int = 3

    @classmethod
    def checked(cls, dtype: Any, layout: object, dynamic_pad: object) -> "Collator":
        name = getattr(dtype, "__name__", str(dtype).removeprefix("torch."))
        return cls(
            ImageCollator(
                IMAGE_DTYPES[validation.choice("dtype", name, tuple(IMAGE_DTYPES))],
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
        self.mixture = Numbering(opened.dataset_sizes) if opened.dataset_sizes else None
        self._channels = opened.recipe[0].get("channels") or 3
        self.targets.expect(opened, max_batch_bytes)

    def check_size(self, rows: int, values_per_row: float) -> None:
        self.images.check_size(rows, values_per_row)

    def allocate_with(self, allocate: Callable[[tuple[int, ...], np.dtype[Any]], Array]) -> None:
        """Take the memory of later batches' images from this function."""
        self.images.allocate = allocate

    def clear_targets(self, parts: dict[str, Any], first_row: int) -> None:
        self.targets.clear(parts, first_row)

    def batch(self, chunks: Sequence[Samples], positions: Array, next_position: int) -> Batch:
        """Rows at position -1 are padding."""
        indices = _joined([chunk.indices for chunk in chunks], np.int64)
        datasets, indices = self.mixture.split(indices) if self.mixture else (None, indices)
        buckets = [chunk.buckets for chunk in chunks if chunk.buckets is not None]
        # A group whose every record is bad has its bucket's size too.
        expected = (*self.bucket_sizes[buckets[0][0, 0]], self._channels) if buckets else None
        images = self.images.collate([cast(Arrays, chunk.parts[IMAGE]) for chunk in chunks], indices, expected)
        valid = positions >= 0
        valid[images.missing] = False
        if buckets:
            valid &= np.concatenate(buckets)[:, 1] == 0
        rows = {name: rows_of(chunks, name) for name in self.targets.part_types}
        return Batch(
            images.values,
            _joined([chunk.labels for chunk in chunks], np.int32),
            indices=indices,
            datasets=datasets,
            positions=positions,
            valid=valid,
            fields=fields_of(chunks),
            sizes=images.sizes,
            scale=images.scale,
            offset=images.offset,
            parts=self.targets.collate(rows, images.shape[:2], images.sizes),
            next_position=next_position,
        )


def _joined(arrays: list[Array], dtype_if_none: type) -> Array:
    if len(arrays) <= 1:
        return arrays[0].copy() if arrays else np.empty(0, dtype_if_none)
    widest = max(arrays, key=lambda array: (array.ndim, array.dtype.kind == "f"))
    if any(array.ndim < widest.ndim for array in arrays):
        # A Python source's labels have no known shape in a chunk whose every row is bad.
        arrays = [a if a.ndim == widest.ndim else np.repeat(a[:, None], widest.shape[1], 1) for a in arrays]
    return np.concatenate(arrays, dtype=widest.dtype)


def fields_of(chunks: Sequence[Samples]) -> dict[str, Array]:
    fields = {name: _column([chunk.fields[name] for chunk in chunks]) for one in chunks[:1] for name in one.fields}
    for part in (ITEM_FIELDS, STEP_FIELDS):
        if any(part in chunk.parts for chunk in chunks):
            fields |= item_fields(rows_of(chunks, part))
    return fields


def _column(pieces: list[Any]) -> Array:
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    return np.array([text for piece in pieces for text in piece], object)
