"""Collates samples that have several views: each view as a batch of its own, which are then put side by side."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from queuesvc._base.types import Array
from queuesvc._client.batch import Batch
from queuesvc._client.collation import Collator, fields_of
from queuesvc._client.image_collation import ImageCollator
from queuesvc._sample.parts import Part, split_view_part
from queuesvc._sample.samples import Samples
from queuesvc._sample.targets import SHARED_PARTS
from queuesvc._wire.messages import Opened


@dataclass
class ViewCollator(Collator):
    views: list[Collator] = field(default_factory=list)

    @classmethod
    def of(cls, collator: Collator, opened: Opened) -> "ViewCollator":
        """With the options of `collator`, for a stream that has views."""
        whole, options = cls(**vars(collator)), collator.images
        for shape in opened.view_shapes or ():
            images = ImageCollator(options.dtype, options.channels_first, options.dynamic_pad)
            view = replace(collator, images=images, targets=replace(collator.targets))
            view.expect(replace(opened, shape=shape), options.max_bytes)
            whole.views.append(view)
        return whole

    def allocate_with(self, allocate: Callable[[tuple[int, ...], np.dtype[Any]], Array]) -> None:
        for view in self.views:
            view.allocate_with(allocate)

    def check_size(self, rows: int, values_per_row: float) -> None:
        known = sum(math.prod(view.images.shape or (0,)) for view in self.views)
        super().check_size(rows, max(values_per_row, known))

    def batch(self, chunks: Sequence[Samples], positions: Array, next_position: int) -> Batch:
        split = [_split(chunk, len(self.views)) for chunk in chunks]
        batches = [
            view.batch([views[number] for views in split], positions, next_position)
            for number, view in enumerate(self.views)
        ]
        first = batches[0]
        lists: dict[str, Any] = {
            name: None if getattr(first, name) is None else [getattr(batch, name) for batch in batches]
            for name in ("sizes", "scale", "offset")
        }
        lists["parts"] = {
            name: part if name in SHARED_PARTS else [batch.parts[name] for batch in batches]
            for name, part in first.parts.items()
        }
        lists["fields"] = fields_of(chunks) | {
            name: [batch.fields.get(name) for batch in batches] for batch in batches for name in batch.fields
        }
        images: Any = [batch.images for batch in batches]
        return Batch(images, first.labels, **(vars(first) | lists))

    def clear_targets(self, parts: dict[str, Any], first_row: int) -> None:
        for number, view in enumerate(self.views):
            view.clear_targets({name: parts[name][number] for name in parts.keys() - SHARED_PARTS}, first_row)


def _split(chunk: Samples, count: int) -> list[Samples]:
    """The chunk as it would be if each view were the only one, without the fields that all views share."""
    views: list[dict[str, Part]] = [{} for _ in range(count)]
    for name, part in chunk.parts.items():
        number, own_name = split_view_part(name)
        if number is not None:
            views[number][own_name] = part
        elif name in SHARED_PARTS:
            views[0][name] = part
    # A chunk in which no row has a sample has only an empty image, which then stands for every view's.
    return [replace(chunk, parts=parts or chunk.parts, fields={}) for parts in views]
