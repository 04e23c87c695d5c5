"""The targets that a stream can ask for, and the parts that each one adds to a sample."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError
from queuesvc._sample.samples import MASKED_LABEL

DEFAULT_MASK_FILL = 255
GEOMETRIC_TARGETS = ("boxes", "masks", "keypoints", "segmentation")
"""Those that a step must be able to move. `transform` can say that no matrix holds."""


class PartType(NamedTuple):
    """How the rows of a part are collated."""

    dtype: Any
    """`str` for text, which a batch has as a list."""
    shape: tuple[int, ...] = ()
    """Of a row that has no sample. It is 0 along any axis whose length varies."""
    fill: Any = 0
    """The value in such a row, and in padding."""
    stacked: bool = True
    """Whether a batch has one array, with every row padded to the largest, rather than a list of arrays."""


_BOXES = {
    "boxes": PartType(np.float32, (0, 4), stacked=False),
    "object_labels": PartType(np.int32, (0,), MASKED_LABEL, stacked=False),
    "crowd": PartType(np.bool_, (0,), stacked=False),
    "ids": PartType(np.int64, (0,), -1, stacked=False),
}
OBJECT_KEYS = {name: name.removeprefix("object_") for name in (*_BOXES, "masks", "keypoints")}
"""The parts that a batch gathers in `objects`, and their keys there."""

SHARED_PARTS = {"captions", "source_sizes"}
"""Those that are the same in all views, so that a batch has them once."""

TARGETS: dict[str, dict[str, PartType]] = {
    "boxes": _BOXES,
    "masks": _BOXES | {"masks": PartType(np.uint8, (0, 0, 0), stacked=False)},
    "keypoints": _BOXES | {"keypoints": PartType(np.float32, (0, 0, 3), stacked=False)},
    "segmentation": {"segmentation": PartType(np.uint8, (0, 0), DEFAULT_MASK_FILL)},
    "caption": {"captions": PartType(str, fill="")},
    "transform": {"transform": PartType(np.float64, (3, 3), math.nan), "source_sizes": PartType(np.int32, (2,))},
}


@dataclass(frozen=True)
class TargetOptions:
    """What workers need to know of a stream, besides its recipe, to make the targets that come from annotations."""

    evaluation: bool = False
    mask_fill: int = DEFAULT_MASK_FILL
    keypoint_count: int = 0
    flip_pairs: list[list[int]] = field(default_factory=list)


def check_mask_fill(value: object) -> int:
    return validation.integer("mask_fill", value, -(2**31), 2**31 - 1)


def check_flip_pairs(value: Any, keypoint_count: int = 2**31) -> list[list[int]]:
    rows = value.tolist() if isinstance(value, np.ndarray) else value
    if not validation.is_list(rows) or not all(validation.is_list(pair) and len(pair) == 2 for pair in rows):
        raise ConfigError(f"flip_pairs must be a list of pairs, such as [[1, 2]], not {validation.shown(value)}")
    pairs = [[validation.integer("a keypoint in flip_pairs", n, 0, keypoint_count - 1) for n in pair] for pair in rows]
    if len({number for pair in pairs for number in pair}) < 2 * len(pairs):
        raise ConfigError(f"flip_pairs names a keypoint twice: {validation.shown(pairs)}")
    return pairs


def check_targets(targets: object) -> list[str]:
    """The names, once each and in the order of `TARGETS`, so that equal choices compare equal."""
    names = [targets] if isinstance(targets, str) else targets
    if not isinstance(names, list | tuple | set | frozenset):
        raise ConfigError(f"targets must be a list of names, such as ['boxes'], not {type(targets).__name__}")
    chosen = {validation.choice("target", name, list(TARGETS)) for name in names}
    return [name for name in TARGETS if name in chosen]


def part_types(targets: Iterable[str]) -> dict[str, PartType]:
    """A target that this release does not know, from a newer daemon's recipe, adds nothing."""
    return {name: part_type for target in targets for name, part_type in TARGETS.get(target, {}).items()}
