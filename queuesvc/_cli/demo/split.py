"""Which records to learn from and which to hold out, in bounded numbers whatever the dataset's size."""

from dataclasses import dataclass

import numpy as np

from queuesvc._base.types import Array

MAX_CLASSES = 20
MAX_TRAINED, MAX_HELD_OUT = 10_000, 1_000
_MIN_PER_CLASS = 5
_HOLD_OUT_ONE_IN = 5


class NothingToLearn(Exception):
    """The message says why."""


@dataclass(frozen=True)
class Split:
    classes: Array
    """The labels that take part, in ascending order. The model knows each by its place here."""
    classes_in_all: int
    trained: Array
    """Small classes are repeated, until all are equal. The `balanced` sampler cannot serve every Python source."""
    held_out: Array
    """In shuffled order, so that any first part is a fair sample."""
    is_separate: bool
    """Whether `held_out` indexes the other dataset, and not the one that is trained on."""


def choose(labels: Array, other_labels: Array | None = None) -> Split:
    """Hold out the other dataset if it has every chosen class, and otherwise a fifth of each class."""
    classes, classes_in_all = _largest_classes(labels)
    rng = np.random.default_rng(0)
    members = [rng.permutation(np.flatnonzero(labels == label)) for label in classes]
    max_trained, max_held_out = MAX_TRAINED // len(classes), MAX_HELD_OUT // len(classes)
    if other_labels is not None and _are_classes(other_labels) and np.isin(classes, other_labels).all():
        held_out = [rng.permutation(np.flatnonzero(other_labels == label))[:max_held_out] for label in classes]
        is_separate = True
    else:
        held_out = [each[: min(len(each) // _HOLD_OUT_ONE_IN, max_held_out)] for each in members]
        members = [each[len(held) :] for each, held in zip(members, held_out, strict=True)]
        is_separate = False
    per_class = min(max(map(len, members)), max_trained)
    trained = np.concatenate([np.resize(each, per_class) for each in members])
    return Split(classes, classes_in_all, trained, rng.permutation(np.concatenate(held_out)), is_separate)


def _are_classes(labels: Array) -> bool:
    return labels.ndim == 1 and labels.dtype.kind in "iu"


def _largest_classes(labels: Array) -> tuple[Array, int]:
    if not _are_classes(labels):
        raise NothingToLearn("the labels are measurements, not classes, and the demo's model is a classifier")
    classes, counts = np.unique(labels[labels >= 0], return_counts=True)
    if not len(classes):
        raise NothingToLearn("the pictures have no labels; put each class in a folder of its own, or use a manifest")
    if len(classes) == 1:
        raise NothingToLearn("there is only one class, and it takes two to tell apart")
    largest = np.argsort(-counts, kind="stable")[:MAX_CLASSES]
    if counts[largest[1]] < _MIN_PER_CLASS:
        raise NothingToLearn(
            f"there are too few pictures a class: it takes two classes of at least {_MIN_PER_CLASS}, and the two "
            f"largest of the {len(classes):,} have {counts[largest[0]]:,} and {counts[largest[1]]}"
        )
    return np.sort(classes[largest[counts[largest] >= _MIN_PER_CLASS]]), len(classes)
