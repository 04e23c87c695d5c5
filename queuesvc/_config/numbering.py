"""Datasets of one daemon whose class names overlap share their numbers, or the user is told."""

from collections.abc import Iterator, Mapping

import numpy as np

from queuesvc._sources.base import Source
from queuesvc._sources.splits import TRAIN, is_held_out, split_in


def shared_classes(name: str, sources: Mapping[str, Source]) -> tuple[str, list[str]] | None:
    """The dataset whose numbering `name` should take, and the classes that it then has. None if it keeps its own.

    A training set is never renumbered, since a model's outputs depend on it, and neither is an unrelated dataset.
    """
    own = _class_names(sources[name])
    if split_in(name) == TRAIN or not own:
        return None
    for other in sorted(
        sources, key=lambda other: (other != TRAIN, split_in(other) != TRAIN, -len(sources[other].classes))
    ):
        classes = sources[other].classes
        if other == name or not classes or (split_in(other) != TRAIN and (is_held_out(other) or not is_held_out(name))):
            continue
        known = set(classes)
        extra = [label for label in own if label not in known]
        if not extra or (is_held_out(name) and 2 * len(extra) <= len(own) and sources[name].classes):
            return (other, classes + extra) if _first_difference(own, classes + extra) else None
    return None


def disagreements(name: str, sources: Mapping[str, Source]) -> Iterator[str]:
    """A warning for each earlier dataset that gives one of this one's classes another number."""
    own = _class_names(sources[name])
    for other in sources:
        if other == name:
            return
        if difference := _first_difference(own, sources[other].classes):
            label, number = difference
            yield (
                f"the class {label!r} has label {own[label]} in {name!r} but {number} in {other!r}; if one model sees "
                f'both, set classes_from = "{other}" in {name!r}, or the same classes in both'
            )


def _class_names(source: Source) -> dict[str, int]:
    """Each class's label. Plain numbers count as names, since another dataset may have folders called 1, 10 and 2."""
    if source.classes or source.labels is None or source.labels.dtype.kind != "i":
        return {name: number for number, name in enumerate(source.classes)}
    return {str(number): number for number in np.unique(source.labels).tolist() if number >= 0}


def _first_difference(own: dict[str, int], classes: list[str]) -> tuple[str, int] | None:
    last = {name: number for number, name in enumerate(classes)}
    return next(((name, number) for name, number in last.items() if own.get(name, number) != number), None)
