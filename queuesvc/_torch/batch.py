"""A batch of tensors.

Lightning, Accelerate and DistributedDataParallel all take a batch apart and build a new one. The only type that they
all preserve is a named tuple, and they give it nothing but its items. So what is known of a batch's rows is stored
under its two tensors, and is found again by any batch that still has one of them. Targets are never stored that way:
code that rebuilt the batch has not moved or changed them, and they would no longer fit its images. They belong to the
batch itself, and go with it through `to`, which Lightning and Accelerate call. The second element, which
holds the objects or the class maps, is made of plain lists, dicts and tensors, so any such code moves it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from queuesvc._base.types import Array
from queuesvc._client.batch import Batch as ArrayBatch
from queuesvc._client.batch import second_element
from queuesvc._sample.scaling import BFLOAT16, dtype_name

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
    datasets: Tensor | None = None


class Batch(NamedTuple):
    """An `(images, labels)` tuple with the attributes of `queuesvc.Batch`, as tensors on the same device."""

    images: Tensor
    labels: Tensor

    @property
    def indices(self) -> Tensor:
        """int64: the record in each row."""
        return rows_of(self).indices

    @property
    def datasets(self) -> Tensor | None:
        """In a mixture, int64: the place of each row's dataset in the dict. `indices` are that dataset's."""
        return rows_of(self).datasets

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
    def objects(self) -> Any:
        """A dict of tensors for each row or, with `max_objects`, one dict of padded tensors. None without boxes."""
        return None if isinstance(self[1], Tensor) or _is_class_map(self[1]) else self[1]

    @property
    def segmentation(self) -> Tensor | None:
        """With that target, int64 class ids as (rows, height, width)."""
        return self[1] if _is_class_map(self[1]) else self.parts.get("segmentation")

    @property
    def captions(self) -> list[str] | None:
        """With the `caption` target, a text for each row."""
        return self.parts.get("captions")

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
        return with_rows, (self.images, _own_labels(self), _find(self), getattr(self, "_parts", None))


class BatchWithTargets(Batch):
    """Unlike a plain named tuple, it has attributes of its own."""

    _parts: dict[str, Any]
    _labels: Tensor

    @property
    def labels(self) -> Tensor:  # type: ignore[override]
        """Each record's own label. A batch that was rebuilt has only its second element."""
        return _own_labels(self)

    @property
    def parts(self) -> dict[str, Any]:
        if not hasattr(self, "_parts"):
            raise AttributeError(
                "this batch was rebuilt from its images and labels, so it has lost its targets; "
                "read them before that, or move a batch with batch.to(device)"
            )
        return self._parts


def with_rows(images: Tensor, labels: Tensor, rows: Rows | None, parts: dict[str, Any] | None = None) -> Batch:
    batch = Batch(images, labels)
    if parts:
        batch = BatchWithTargets(images, second_element(parts, labels))
        batch._parts, batch._labels = parts, labels
    if rows is not None:
        for tensor in _keys(batch):
            _ROWS[tensor] = rows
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
    images, labels = _map(batch.images, np.ndarray, _image_tensor), torch.from_numpy(batch.labels)
    arrays = batch.indices, batch.positions, batch.valid, batch.sizes, batch.scale, batch.offset
    indices, positions, valid, sizes, scale, offset = _map(list(arrays), np.ndarray, torch.from_numpy)
    fields = _map(batch.fields, np.ndarray, lambda a: torch.from_numpy(a) if a.dtype.kind in "biuf" else a.tolist())
    datasets = None if batch.datasets is None else torch.from_numpy(batch.datasets)
    rows = Rows(indices, positions, valid, sizes, scale, offset, fields, next_position, datasets)
    parts = _with_long_classes(_map(batch.parts, np.ndarray, torch.from_numpy))
    return with_rows(images, labels if labels.is_floating_point() else labels.long(), rows, parts)


def _image_tensor(images: Array) -> Tensor:
    owner: Any = images
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, Tensor) and owner.nbytes == images.nbytes > 0:
        # From `Transfer.empty_pinned`. PyTorch tracks the copies out of pinned memory by its storage.
        return owner.view(getattr(torch, dtype_name(images.dtype))).view(images.shape)
    if images.dtype == BFLOAT16:
        return torch.from_numpy(images.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(images)


def mapped(batch: Batch, change: Callable[[Tensor], Tensor]) -> Batch:
    """The batch with `change` applied to every tensor that it has."""
    rows = _find(batch)
    moved = _map(
        [batch.images, _own_labels(batch), rows and vars(rows), getattr(batch, "_parts", None)], Tensor, change
    )
    images, labels, attributes, parts = moved
    return with_rows(images, labels, rows and Rows(**attributes), parts)


def _map(value: Any, leaf: type, change: Callable[[Any], Any]) -> Any:
    """A copy of nested dicts and lists, with `change` applied to each value of the type `leaf`."""
    if isinstance(value, dict):
        return {name: _map(item, leaf, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_map(item, leaf, change) for item in value]
    return change(value) if isinstance(value, leaf) else value


def _with_long_classes(value: Any, name: str = "") -> Any:
    """Object labels and class maps as int64, which losses need."""
    if isinstance(value, dict):
        return {key: _with_long_classes(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_long_classes(item, name) for item in value]
    return value.long() if name in ("labels", "segmentation") else value


def _own_labels(batch: Batch) -> Tensor:
    return getattr(batch, "_labels", batch[1])


def _keys(batch: Batch) -> list[Tensor]:
    """The tensors under which its rows are stored. Of objects, that is the first labels, which no cast replaces."""
    second = _first_of(batch[1])
    if isinstance(second, dict):
        second = second.get("labels")
    return [item for item in (second, _first_of(batch[0])) if isinstance(item, Tensor)]


def _first_of(value: Any) -> Any:
    """The first view's or row's value, or the value itself if it is no list."""
    return _first_of(value[0]) if isinstance(value, list) and value else value


def _is_class_map(value: Any) -> bool:
    first = _first_of(value)
    return isinstance(first, Tensor) and first.ndim == 3


def _find(batch: Batch) -> Rows | None:
    return next((_ROWS[tensor] for tensor in _keys(batch) if tensor in _ROWS), None)
