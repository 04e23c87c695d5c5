"""The targets that a stream can ask for, and the parts that each one adds to a sample."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError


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


TARGETS: dict[str, dict[str, PartType]] = {
    "transform": {"transform": PartType(np.float64, (3, 3), math.nan), "source_sizes": PartType(np.int32, (2,))},
}


def check_targets(targets: object) -> list[str]:
    """The names, once each and in the order of `TARGETS`, so that equal choices compare equal."""
    names = [targets] if isinstance(targets, str) else targets
    if not isinstance(names, list | tuple | set | frozenset):
        raise ConfigError(f"targets must be a list of names, such as ['transform'], not {type(targets).__name__}")
    chosen = {validation.choice("target", name, list(TARGETS)) for name in names}
    return [name for name in TARGETS if name in chosen]


def part_types(targets: Iterable[str]) -> dict[str, PartType]:
    """A target that this release does not know, from a newer daemon's recipe, adds nothing."""
    return {name: part_type for target in targets for name, part_type in TARGETS.get(target, {}).items()}
