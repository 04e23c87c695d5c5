"""Translates a whole dataset, and says in words what runs where."""

from typing import Any, NamedTuple

import numpy as np

from queuesvc._base.types import Array, JsonDict
from queuesvc._recipes import Recipe
from queuesvc._sample.translated import Files, NativeDataset, NativePlan
from queuesvc._torch.translation.datasets import records_of
from queuesvc._torch.translation.names import Untranslatable, exact_name
from queuesvc._torch.translation.transforms import Translation, name_of, names_of, translate_transform


class Rest(NamedTuple):
    """What is left to Python of a translated dataset."""

    transforms: list[Any]
    target_transform: Any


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
        recipes = [each.steps[1:] for each in self._datasets]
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
        name = type(dataset).__name__
        try:
            images, labels = records_of(dataset)
            translation = translate_transform(dataset.transform, 3 if isinstance(images, Files) else images.shape[3])
            if not translation.translated:
                if not translation.rest:
                    raise Untranslatable("it has no transform")
                raise Untranslatable(f"its first transform, {name_of(translation.rest[0])}, {translation.reason}")
        except Untranslatable as error:
            self.explanation.append(f"{name} runs as Python, because {error}.")
            return None
        rest = Rest(translation.tabulated_rest(), dataset.target_transform)
        ends_in_python = bool(rest.transforms) or rest.target_transform is not None
        self._datasets.append(
            NativeDataset(images, labels, translation.steps, translation.form, translation.table(), ends_in_python)
        )
        self.rests.append(rest)
        self.explanation += [f"{name} is translated: its {len(labels)} records are read by built-in code."]
        self.explanation += explained(translation)
        if rest.target_transform is not None:
            self.explanation.append(f"  Its target_transform, {name_of(rest.target_transform)}, runs as Python.")
        return np.full(len(labels), len(self._datasets) - 1, np.int32), np.arange(len(labels))


def explained(translation: Translation) -> list[str]:
    lines = [f"  Built in: {Recipe(translation.steps).describe()}"]
    if translation.translated:
        lines.append(f"  In place of: {names_of(translation.translated)}")
    if translation.rest:
        lines.append(f"  Then, as Python: {translation.describe_rest()}.")
    return lines
