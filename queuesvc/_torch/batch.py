"""A batch of tensors.

Lightning, Accelerate and DistributedDataParallel all take a batch apart and build a new one. The only type that they
all preserve is a named tuple, and they give it nothing but its items. So what is known of a batch's rows is stored
under its two tensors, and is found again by any batch that still has one of them. Targets are never stored that way:
code that rebuilt the batch has not moved or changed them, and they would no longer fit its images. They belong to the
batch itself, and go with it through `to`, which Lightning and Accelerate call.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from queuesvc._client.batch import Batch as ArrayBatch

_ROWS = WeakIdKeyDictionary()


@dataclass(frozen=True)
class Rows:
    indices: Tensor
    positions: Tensor
    valid: Tensor
    sizes: Tensor | None
    scale: Tensor | None
    offset: Tensor | None
    fields: dict[str, Tensor | list[str]]
    next_position: int


class Batch(NamedTuple):
    """An `(images, labels)` tuple with the attributes of `queuesvc.Batch`, as tensors on the same device."""

    images: Tensor
    labels: Tensor

    @property
    def indices(self) -> Tensor:
        """int64: the record in each row."""
        return rows_of(self).indices

    @property
    def positions(self) -> Tensor:
        """int64: each row's position in the stream, or -1 for padding."""
        return rows_of(self).positions

    @property
    def valid(self) -> Tensor:
        """bool: False for padding and for masked bad records."""
        return rows_of(self).valid

    @property
    def fields(self) -> dict[str, Tensor | list[str]]:
        """The dataset's other columns, by name. Text comes as lists."""
        return rows_of(self).fields

    @property
    def sizes(self) -> Tensor | None:
        """With `dynamic_pad`, each sample's own height and width."""
        return rows_of(self).sizes

    @property
    def scale(self) -> Tensor | None:
        """With `dtype="uint8"`, `images * scale + offset` is exactly the float32 batch."""
        return rows_of(self).scale

    @property
    def offset(self) -> Tensor | None:
        return rows_of(self).offset

    @property
    def next_position(self) -> int:
        """The loader's position once this batch has been taken."""
        return rows_of(self).next_position

    @property
    def parts(self) -> dict[str, Any]:
        """What the loader's targets add to a sample, by name."""
        return {}

    @property
    def transform(self) -> Tensor | None:
        """With that target, float64 (rows, 3, 3): takes (x, y, 1) of the upright picture to the sample, or is NaN."""
        return self.parts.get("transform")

    @property
    def source_sizes(self) -> Tensor | None:
        """With the `transform` target, the upright picture's height and width."""
        return self.parts.get("source_sizes")

    def to(self, device: Any, non_blocking: bool = False) -> "Batch":
        """The batch with every tensor on `device`."""
        target = torch.device(device)

        def move(tensor: Tensor) -> Tensor:
            if target.type == "mps" and tensor.dtype == torch.float64:  # which Apple's GPUs lack
                tensor = tensor.float()
            return tensor.to(target, non_blocking=non_blocking)

        return mapped(self, move)

    def pin_memory(self) -> "Batch":
        return mapped(self, Tensor.pin_memory)

    def __reduce__(self) -> tuple[Any, ...]:
        return with_rows, (*self, _find(self), getattr(self, "_parts", None))


class BatchWithTargets(Batch):
    """Unlike a plain named tuple, it has attributes of its own."""

    _parts: dict[str, Any]

    @property
    def parts(self) -> dict[str, Any]:
        if not hasattr(self, "_parts"):
            raise AttributeError(
                "this batch was rebuilt from its images and labels, so it has lost its targets; "
                "read them before that, or move a batch with batch.to(device)"
            )
        return self._parts


def with_rows(images: Tensor, labels: Tensor, rows: Rows | None, parts: dict[str, Any] | None = None) -> Batch:
    if rows is not None:
        _ROWS[images] = _ROWS[labels] = rows
    if not parts:
        return Batch(images, labels)
    batch = BatchWithTargets(images, labels)
    batch._parts = parts
    return batch


def rows_of(batch: Batch) -> Rows:
    if (rows := _find(batch)) is None:
        raise AttributeError(
            "this batch was rebuilt from new images and new labels, so nothing more is known of its rows; "
            "read valid, indices and fields before that, or move a batch with batch.to(device)"
        )
    return rows


def from_arrays(batch: ArrayBatch, next_position: int) -> Batch:
    """Shares the images' memory."""
    images, labels = map(torch.from_numpy, batch)
    arrays = batch.indices, batch.positions, batch.valid, batch.sizes, batch.scale, batch.offset
    indices, positions, valid, sizes, scale, offset = (None if a is None else torch.from_numpy(a) for a in arrays)
    fields = {name: torch.from_numpy(a) if a.dtype.kind in "biuf" else a.tolist() for name, a in batch.fields.items()}
    rows = Rows(indices, positions, valid, sizes, scale, offset, fields, next_position)
    return with_rows(
        images,
        labels if labels.is_floating_point() else labels.long(),
        rows,
        _map(batch.parts, np.ndarray, torch.from_numpy),
    )


def mapped(batch: Batch, change: Callable[[Tensor], Tensor]) -> Batch:
    """The batch with `change` applied to every tensor that it has."""
    rows = _find(batch)
    moved = _map([*batch, rows and vars(rows), getattr(batch, "_parts", None)], Tensor, change)
    images, labels, attributes, parts = moved
    return with_rows(images, labels, rows and Rows(**attributes), parts)


def _map(value: Any, leaf: type, change: Callable[[Any], Any]) -> Any:
    """A copy of nested dicts and lists, with `change` applied to each value of the type `leaf`."""
    if isinstance(value, dict):
        return {name: _map(item, leaf, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_map(item, leaf, change) for item in value]
    return change(value) if isinstance(value, leaf) else value


def _find(batch: Batch) -> Rows | None:
    return next((_ROWS[item] for item in reversed(batch) if isinstance(item, Tensor) and item in _ROWS), None)
