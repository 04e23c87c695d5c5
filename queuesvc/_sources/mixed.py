"""Several datasets as one source, with their records end to end and their class names joined."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array
from queuesvc._order.mixture import Numbering
from queuesvc._sources.annotations.base import KEYPOINTS, MASKS, SEGMENTATION, Annotations, FastPath, Objects, Summary
from queuesvc._sources.base import Record, Source, Stamp


def join_names(lists: Sequence[list[str]]) -> list[str]:
    """A list that has every name keeps its numbering. Otherwise the names are put in code-point order."""
    names = set().union(*lists)
    return next((each for each in lists if len(set(each)) == len(names)), None) or sorted(names)


class _Renumbering:
    """From each dataset's labels to those of the joined names. A label that has no name stays as it is."""

    def __init__(self, lists: Sequence[list[str]]) -> None:
        self.names = join_names(lists)
        numbers = {name: number for number, name in enumerate(self.names)}
        self._tables = [None if each == self.names else np.array([numbers[name] for name in each]) for each in lists]

    def apply(self, place: int, labels: Array) -> Array:
        table = self._tables[place]
        if table is None or not len(table) or labels.dtype.kind != "i":
            return labels
        is_named = (labels >= 0) & (labels < len(table))
        return np.where(is_named, table[np.where(is_named, labels, 0)], labels).astype(labels.dtype)


class _Column:
    """Stands in for an array with a row for each record, which every process would have to build."""

    def __init__(self, take: Callable[[Array], Array]) -> None:
        self._take = take

    def __getitem__(self, indices: Array) -> Array:
        return self._take(indices)


class MixedSource:
    """`labels` and `controls` can only be indexed by arrays. Samplers work on each dataset by itself."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.numbering = Numbering([source.size for source in sources])
        self.size = int(self.numbering.starts[-1])
        self.fingerprint = _digest(source.fingerprint for source in sources)
        self.identity = _digest(source.identity for source in sources)
        self.default_recipe = sources[0].default_recipe
        self.runs_user_code = any(source.runs_user_code for source in sources)
        self.labels = cast(Array | None, _Column(self._labels))
        has_controls = any(source.controls is not None for source in sources)
        self.controls = cast(Array | None, _Column(self._controls) if has_controls else None)

    @property
    def classes(self) -> list[str]:
        return self._classes.names

    def locate(self, index: int) -> tuple[int, int]:
        """The place of the record's dataset, and its index there."""
        place, own = self.numbering.split(index)
        return int(place), int(own)

    def joined_label(self, index: int, label: Any) -> Any:
        """For a label that came with its item."""
        return int(self._classes.apply(self.locate(index)[0], np.array(label))) if isinstance(label, int) else label

    def prepare(self) -> None:
        for source in self.sources:
            source.prepare()

    def annotations(self) -> Annotations | None:
        return self._annotations

    def files(self) -> None:
        return None

    def keys(self, indices: Array) -> list[str]:
        keys = np.empty(len(indices), object)
        for place, rows, own in self._by_dataset(indices):
            keys[rows] = self.sources[place].keys(own)
        return keys.tolist()

    def find(self, keys: Sequence[str]) -> Array:
        raise ConfigError("a key can be in several datasets of a mixture; look it up in one of them")

    def column(self, name: str) -> Array:
        raise ConfigError(f"a mixture has no column {name!r}; ask one of its datasets")

    def fields(self, indices: Array) -> dict[str, Array | list[str]]:
        fields = {name: np.repeat(missing, len(indices), 0) for name, missing in self._missing_fields.items()}
        for place, rows, own in self._by_dataset(indices):
            for name, values in self.sources[place].fields(own).items():
                if name in fields:
                    fields[name][rows] = list(map(str, values)) if fields[name].dtype == object else values
        return {name: values.tolist() if values.dtype == object else values for name, values in fields.items()}

    def read(self, index: int) -> Record:
        place, own = self.locate(index)
        record = self.sources[place].read(own)
        return record._replace(label=self.joined_label(index, record.label))

    def stamp(self, index: int) -> Stamp | None:
        place, own = self.locate(index)
        return self.sources[place].stamp(own)

    def read_stack(self, indices: Array) -> Array | None:
        pixels = None
        for place, rows, own in self._by_dataset(indices):
            if (stack := self.sources[place].read_stack(own)) is None:
                return None
            if pixels is None:
                pixels = np.empty((len(indices), *stack.shape[1:]), stack.dtype)
            elif (stack.shape[1:], stack.dtype) != (pixels.shape[1:], pixels.dtype):
                return None
            pixels[rows] = stack
        return pixels

    @cached_property
    def _classes(self) -> _Renumbering:
        return _Renumbering([source.classes for source in self.sources])

    @cached_property
    def _annotations(self) -> Annotations | None:
        found = [each for source in self.sources if (each := source.annotations()) is not None]
        return _MixedAnnotations(found, self.locate) if len(found) == len(self.sources) else None

    @cached_property
    def _missing_fields(self) -> dict[str, Array]:
        """For each field, one row of its type, with the value for a dataset that lacks it."""
        examples = [source.fields(np.zeros(1, np.int64)) for source in self.sources]
        missing = {}
        for name in dict.fromkeys(name for example in examples for name in example):
            columns = [example[name] for example in examples if name in example]
            arrays = [column for column in columns if isinstance(column, np.ndarray)]
            if len(arrays) < len(columns):
                missing[name] = np.array([""], object)
            elif len({array.shape for array in arrays}) == 1:
                is_everywhere = len(arrays) == len(examples)
                missing[name] = np.concatenate(arrays)[:1] if is_everywhere else np.full(arrays[0].shape, np.nan)
        return missing

    def _labels(self, indices: Array) -> Array:
        known = [source.labels[:0] for source in self.sources if source.labels is not None]
        none = np.concatenate(known) if known else np.empty(0, np.int32)
        labels = np.full((len(indices), *none.shape[1:]), -1, none.dtype)
        for place, rows, own in self._by_dataset(indices):
            if (all_own := self.sources[place].labels) is not None:
                labels[rows] = self._classes.apply(place, all_own[own])
        return labels

    def _controls(self, indices: Array) -> Array:
        controls = np.zeros(len(indices), np.int64)
        for place, rows, own in self._by_dataset(indices):
            if (all_own := self.sources[place].controls) is not None:
                controls[rows] = all_own[own]
        return controls

    def _by_dataset(self, indices: Array) -> Iterator[tuple[int, Array, Array]]:
        """Each dataset's place, which of the records are its own, and their indices there."""
        places, own = self.numbering.split(np.asarray(indices))
        for place in np.unique(places).tolist():
            rows = places == place
            yield place, rows, own[rows]


class _MixedAnnotations:
    """It has the targets that every dataset has, in the same form."""

    def __init__(self, annotations: Sequence[Annotations], locate: Callable[[int], tuple[int, int]]) -> None:
        self._annotations, self._locate = annotations, locate
        first, *others = summaries = [each.summary for each in annotations]
        self._classes = _Renumbering([each.object_classes for each in summaries])
        self.warnings = [warning for each in annotations for warning in each.warnings]
        self.summary: Summary = replace(
            first,
            targets=[name for name in first.targets if all(_has_alike(name, first, other) for other in others)],
            fingerprint=_digest(each.fingerprint for each in summaries),
            object_classes=self._classes.names,
            category_ids=first.category_ids if self._classes.names == first.object_classes else [],
            segmentation_classes=self._segmentation_classes(summaries),
        )

    def _segmentation_classes(self, summaries: list[Summary]) -> int | None:
        counts = [each.segmentation_classes or 0 for each in summaries]
        painted = 0 if summaries[0].has_class_masks else len(self._classes.names) + 1
        return max(*counts, painted) if all(counts) else None

    def objects(self, index: int, regions: bool = False) -> Objects:
        place, own = self._locate(index)
        objects = self._annotations[place].objects(own, regions)
        return objects._replace(labels=self._classes.apply(place, objects.labels))

    def captions(self, index: int) -> list[str]:
        place, own = self._locate(index)
        return self._annotations[place].captions(own)

    def class_mask(self, index: int, fast_path: FastPath | None = None) -> Array:
        place, own = self._locate(index)
        return self._annotations[place].class_mask(own, fast_path)

    def object_mask(self, index: int, fast_path: FastPath | None = None) -> Array:
        place, own = self._locate(index)
        return self._annotations[place].object_mask(own, fast_path)


def _has_alike(target: str, one: Summary, other: Summary) -> bool:
    def form(summary: Summary) -> object:
        keypoints = summary.keypoint_count, summary.flip_pairs
        forms = {KEYPOINTS: keypoints, MASKS: summary.has_object_masks, SEGMENTATION: summary.has_class_masks}
        return forms.get(target)

    return target in other.targets and form(one) == form(other)


def _digest(texts: Iterator[str]) -> str:
    return hashlib.sha256(" ".join(["mixture", *texts]).encode()).hexdigest()[:32]
