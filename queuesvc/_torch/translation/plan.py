"""Translates a whole dataset, and says in words what runs where."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from queuesvc._base.types import Array, JsonDict
from queuesvc._recipes import Recipe
from queuesvc._sample.translated import Files, NativeDataset, NativePlan
from queuesvc._torch.translation.coco import COCO_TYPES, Coco
from queuesvc._torch.translation.datasets import records_of
from queuesvc._torch.translation.names import Untranslatable, exact_name
from queuesvc._torch.translation.timm_policies import POLICIES, with_built_in_warps
from queuesvc._torch.translation.transforms import Translation, name_of, names_of, translate_transform


class Rest(NamedTuple):
    """What is left to Python of a translated dataset."""

    transforms: list[Any]
    make_item: Callable[[Any, int], Any] | None
    """From the transformed image and the record's label. Without it, those two are the item."""


class TranslatedDataset:
    def __init__(self, dataset: Any) -> None:
        self._datasets: list[NativeDataset] = []
        self._seen: dict[int, tuple[Array, Array] | None] = {}
        self.rests: list[Rest] = []
        """For each of the plan's datasets."""
        self.explanation: list[str] = []
        places = self._places(dataset)
        self.plan = None if places is None else NativePlan(self._datasets, *places)

    @property
    def steps(self) -> list[JsonDict]:
        """The built-in steps. Of datasets that have the same, they are listed once."""
        recipes = [each.steps[1:] for each in self._datasets if self.plan]
        return [step for place, steps in enumerate(recipes) if steps not in recipes[:place] for step in steps]

    def _places(self, dataset: Any) -> tuple[Array, Array] | None:
        """As `NativePlan.dataset_of` and `record_of`, or None if all of it is left to Python."""
        if id(dataset) not in self._seen:
            wrappers = {"torch.Subset": self._subset, "torch.ConcatDataset": self._concatenation}
            self._seen[id(dataset)] = wrappers.get(exact_name(dataset), self._single)(dataset)
        return self._seen[id(dataset)]

    def _subset(self, subset: Any) -> tuple[Array, Array] | None:
        if (places := self._places(subset.dataset)) is None:
            return None
        indices, size = np.asarray(subset.indices), len(places[0])
        if indices.dtype.kind not in "iu" or indices.ndim != 1 or not size:
            self.explanation.append("But its Subset runs as Python, because it is empty or has other than integers.")
            return None
        # An index out of range is left to the dataset, which has its own error for it.
        inside = (indices >= 0) & (indices < size)
        indices = np.where(inside, indices, 0)
        return np.where(inside, places[0][indices], -1), places[1][indices]

    def _concatenation(self, joined: Any) -> tuple[Array, Array] | None:
        members = [self._places(each) for each in joined.datasets]
        sizes = [len(each) for each in joined.datasets]
        if not any(members) or np.cumsum(sizes).tolist() != list(joined.cumulative_sizes):
            return None
        columns = [places or (np.full(size, -1, np.int32),) * 2 for places, size in zip(members, sizes, strict=True)]
        dataset_of, record_of = map(np.concatenate, zip(*columns, strict=True))
        return dataset_of, record_of

    def _single(self, dataset: Any) -> tuple[Array, Array] | None:
        name, translate = type(dataset).__name__, _coco if exact_name(dataset) in COCO_TYPES else _labelled
        try:
            images, labels, translation, make_item, notes = translate(dataset)
        except Untranslatable as error:
            self.explanation.append(f"{name} runs as Python, because {error}.")
            return None
        rest = Rest(with_built_in_warps(translation.tabulated_rest()), make_item)
        ends_in_python = bool(rest.transforms) or make_item is not None
        self._datasets.append(
            NativeDataset(images, labels, translation.steps, translation.form, translation.table(), ends_in_python)
        )
        self.rests.append(rest)
        self.explanation += [f"{name} is translated: its {len(labels)} records are read by built-in code."]
        policies = [each for each in translation.rest if exact_name(each) in POLICIES]
        notes = [f"{name_of(each)} rotates, shears and shifts with built-in code." for each in policies] + notes
        self.explanation += explained(translation) + [f"  {note}" for note in notes]
        return np.full(len(labels), len(self._datasets) - 1, np.int32), np.arange(len(labels))


class _Single(NamedTuple):
    """The translation of a dataset that is not made of others."""

    images: Files | Array
    labels: Array
    translation: Translation
    make_item: Callable[[Any, int], Any] | None
    notes: list[str]


def _labelled(dataset: Any) -> _Single:
    images, labels = records_of(dataset)
    translation = _leading_steps(dataset.transform, 3 if isinstance(images, Files) else images.shape[3])
    if dataset.target_transform is None:
        return _Single(images, labels, translation, None, [])
    note = f"Its target_transform, {name_of(dataset.target_transform)}, runs as Python."
    return _Single(images, labels, translation, partial(_with_target, dataset.target_transform), [note])


def _with_target(target_transform: Callable[[int], Any], image: Any, label: int) -> tuple[Any, Any]:
    return image, target_transform(label)


def _coco(dataset: Any) -> _Single:
    """Each record's label is its own number, by which the dataset finds the target."""
    coco, notes = Coco(dataset), ["Its targets are made by its own code, as Python."]
    files = coco.files()
    records = np.arange(len(files))
    try:
        return _Single(files, records, _leading_steps(coco.image_transform(), 3), coco.item_from_transformed, notes)
    except Untranslatable as error:
        if dataset.transforms is not None:
            notes.append(f"Its transforms run as Python, because {error}.")
        return _Single(files, records, translate_transform(None, 3), coco.item_from_picture, notes)


def _leading_steps(transform: Any, channels: int) -> Translation:
    """Raises `Untranslatable` if not even the first transform has a built-in step."""
    translation = translate_transform(transform, channels)
    if translation.translated:
        return translation
    if not translation.rest:
        raise Untranslatable("it has no transform")
    raise Untranslatable(f"its first transform, {name_of(translation.rest[0])}, {translation.reason}")


def explained(translation: Translation) -> list[str]:
    lines = [f"  Built in: {Recipe(translation.steps).describe()}"]
    if translation.translated:
        lines.append(f"  In place of: {names_of(translation.translated)}")
    if translation.rest:
        lines.append(f"  Then, as Python: {translation.describe_rest()}.")
    return lines
