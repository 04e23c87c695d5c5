"""A mixture of the catalog's datasets, as one dataset with one recipe."""

from dataclasses import dataclass
from typing import Any

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array
from queuesvc._config.catalog import Catalog, Dataset
from queuesvc._order.mixture import check_weights
from queuesvc._recipes import Recipe
from queuesvc._sources.base import Handle
from queuesvc._sources.mixed import MixedSource
from queuesvc._wire.messages import Describe, Open


@dataclass(frozen=True)
class Mixture(Dataset):
    """Its `number` and `entry` are those of its first dataset."""

    members: list[Dataset]
    weights: list[float]


def members_of(dataset: Dataset) -> list[Dataset]:
    return dataset.members if isinstance(dataset, Mixture) else [dataset]


def dataset_of(catalog: Catalog, request: Open | Describe) -> Dataset:
    if request.mixture is None:
        return catalog.dataset(request.dataset)
    weights = check_weights({share.dataset: share.weight for share in request.mixture})
    if len(weights) < len(request.mixture):
        raise ConfigError("a mixture can name each dataset only once")
    first, *_ = members = [catalog.dataset(name) for name in weights]
    _check_labels(members)
    source = MixedSource([member.source for member in members])
    return Mixture(first.number, " + ".join(weights), Handle({}), source, first.entry, members, list(weights.values()))


def recipe_of(catalog: Catalog, dataset: Dataset, request: Open, size: Any) -> Recipe:
    """The stream's recipe at this size, with its targets."""
    members = members_of(dataset)
    recipes = [catalog.recipe(member, request.recipe, size, request.evaluation) for member in members]
    first, *_ = recipes = [recipe.with_targets(request.targets) for recipe in recipes]
    for member, recipe in zip(members, recipes, strict=True):
        if recipe != first:
            raise ConfigError(
                f"a mixture has one recipe, but {members[0].name!r} would get {first.describe()} and {member.name!r} "
                f"would get {recipe.describe()}; pass recipe and size"
            )
    return first


def _check_labels(members: list[Dataset]) -> None:
    forms = {_form_of(each.source.labels): each.name for each in members if each.source.labels is not None}
    if len(forms) > 1:
        (one, first), (other, second), *_ = forms.items()
        raise ConfigError(
            f"cannot mix {first!r}, whose label is {one}, with {second!r}, whose label is {other}; "
            "if you need no labels, give label = [] to the datasets whose labels are a table's"
        )
    # A vector of labels has a place for each class, and is not rearranged.
    vectors = [each for each in members if each.source.labels is not None and each.source.labels.ndim > 1]
    if other_classes := [each.name for each in vectors if each.source.classes != vectors[0].source.classes]:
        raise ConfigError(
            f"cannot mix {vectors[0].name!r} with {other_classes[0]!r}: their labels are vectors over different classes"
        )


def _form_of(labels: Array) -> str:
    if labels.ndim > 1:
        return f"{labels.shape[1]} numbers"
    return "a class" if labels.dtype.kind == "i" else "a number"
