"""Reads a translated dataset's records, and runs its built-in steps on them.

It never judges a record. Whatever fails here is left to the dataset itself, which raises its own error,
skips the file, or reads what it can of it.
"""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders import open_picture
from queuesvc._pickling.packing import Stacked
from queuesvc._sample.parts import IMAGE, Arrays, Values
from queuesvc._sample.translated import Files, NativeDataset, NativePlan
from queuesvc._sources.base import Source
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc_workers.batches.image_files import ImageFiles
from queuesvc_workers.decode.pictures import Pictures
from queuesvc_workers.kernels import planes
from queuesvc_workers.transforms.pipeline import Pipeline, Plan

_NO_ROOM = np.empty(0, np.uint8)
_FINISHED_AT_ONCE = 1 << 17  # values, which then stay in the CPU's cache until they are written


class NativeItem(NamedTuple):
    dataset: int
    image: Any
    label: int


class _Rows(NamedTuple):
    """Samples of one shape, as (rows, height, width, channels)."""

    pixels: Array
    table: Array | None
    """The dataset's, which stands for the scale and offset of uint8 pixels."""

    def channels_first(self) -> Iterator[Array]:
        step = max(1, _FINISHED_AT_ONCE // self.pixels[0].size)
        for start in range(0, len(self.pixels), step):
            pixels = self.pixels[start : start + step]
            if self.table is not None and pixels.dtype == np.uint8:
                yield planes.look_up(pixels, self.table)
            else:
                yield np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))


class _Reader:
    """One dataset of the plan."""

    def __init__(self, dataset: NativeDataset, limits: Limits, folder: CacheFolder | None) -> None:
        self.dataset, self._limits = dataset, limits
        self._pipeline = Pipeline(dataset.steps, limits)
        self._pipeline.prepare()
        if isinstance(dataset.images, Files):
            self._pictures = Pictures([cast(Source, ImageFiles(dataset.images, limits))], limits, None, 0, folder)
            self._pictures.prepare()

    def plan(self, seed: int, first: int, count: int) -> Plan:
        return self._pipeline.plan(seed, first + np.arange(count), np.zeros(count, np.int64))

    def row(self, plan: Plan, row: int, record: int) -> _Rows | None:
        images, options = self.dataset.images, self._pipeline.decode
        try:
            if isinstance(images, Files):
                picture = self._pictures.open(self._pictures.fetch(0, record, options))
            else:
                picture = open_picture(images[record], options, self._limits)
            sample = cast(Values, self._pipeline.run(plan, row, picture, _NO_ROOM)[IMAGE])
        except Exception:
            return None
        return _Rows(sample.array[None], self.dataset.table)

    def stack(self, plan: Plan, records: Array) -> _Rows | None:
        """All rows at once, if the records are arrays and the steps allow it."""
        if isinstance(self.dataset.images, Files):
            return None
        try:
            stack = self._pipeline.run_stack(plan, self.dataset.images[records], _NO_ROOM)
        except Exception:
            return None
        return None if stack is None else _Rows(cast(Arrays, stack[IMAGE]).values, self.dataset.table)


class NativeItems:
    """`first` is the position of a batch's first item, which decides the draws together with `seed`."""

    def __init__(self, plan: NativePlan, limits: Limits, folder: CacheFolder | None) -> None:
        self._plan = plan
        self._readers = [_Reader(dataset, limits, folder) for dataset in plan.datasets]

    def images(self, indices: Sequence[Any], seed: int, first: int) -> Iterator[NativeItem | None]:
        """Each image as the translated transforms would have left it, or None to ask the dataset for the item."""
        places = self._places(indices)
        for (number, record), rows in zip(places, self._rows(places, seed, first), strict=True):
            if rows is None:
                yield None
                continue
            dataset = self._plan.datasets[number]
            pixels = next(rows.channels_first()) if dataset.form.is_tensor else rows.pixels
            yield NativeItem(number, dataset.form.wrap(pixels[0]), int(dataset.labels[record]))

    def stacked(self, indices: Sequence[Any], seed: int, first: int) -> list[Stacked] | None:
        """What torch's default collation would make of the items, or None if that takes Python."""
        places = self._places(indices)
        numbers = {number for number, _ in places}
        datasets = [self._plan.datasets[number] for number in numbers]
        if not numbers or -1 in numbers or any(each.ends_in_python or not each.form.is_tensor for each in datasets):
            return None
        stack = None
        if len(numbers) == 1:
            reader = self._readers[places[0][0]]
            stack = reader.stack(reader.plan(seed, first, len(places)), np.array([record for _, record in places]))
        groups = [stack] if stack else [rows for rows in self._rows(places, seed, first) if rows]
        shapes, floats = {rows.pixels.shape[1:] for rows in groups}, {each.form.is_float for each in datasets}
        if sum(len(rows.pixels) for rows in groups) < len(places) or len(shapes) > 1 or len(floats) > 1:
            return None
        (height, width, channels), as_floats = shapes.pop(), floats.pop()
        pieces = (piece for rows in groups for piece in rows.channels_first())
        labels = np.array([self._plan.datasets[number].labels[record] for number, record in places], np.int64)
        return [
            Stacked(pieces, "float32" if as_floats else "uint8", (len(places), channels, height, width)),
            Stacked(iter([labels]), "int64", labels.shape),
        ]

    def look_up(self, image: Any, table: Array) -> Array:
        """(channels, height, width) from a Pillow image in RGB."""
        return planes.look_up(np.asarray(image)[None], table)[0]

    def _rows(self, places: list[tuple[int, int]], seed: int, first: int) -> Iterator[_Rows | None]:
        numbers = {number for number, _ in places} - {-1}
        plans = {number: self._readers[number].plan(seed, first, len(places)) for number in numbers}
        for row, (number, record) in enumerate(places):
            yield None if number < 0 else self._readers[number].row(plans[number], row, record)

    def _places(self, indices: Sequence[Any]) -> list[tuple[int, int]]:
        """The dataset and record of each index. The dataset is -1 for whatever is not a plain index within range."""
        places = []
        for each in indices:
            try:
                index = operator.index(each)
            except TypeError:
                index = -1
            inside = 0 <= index < len(self._plan.dataset_of)
            places.append((self._plan.dataset_of.item(index), self._plan.record_of.item(index)) if inside else (-1, 0))
        return places
