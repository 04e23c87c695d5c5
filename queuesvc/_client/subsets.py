"""The forms of `indices`: numbers, a boolean mask, or for a mixture a dict of either."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._base.types import Array
from queuesvc._order.mixture import Numbering, check_weights

DatasetArgument = str | Mapping[str, float] | None
SizeOf = Callable[[str | None], int]
"""Asks the daemon how many records a dataset has."""


def without_masks(dataset: DatasetArgument, indices: Any, size_of: SizeOf) -> Any:
    """A checked copy of `indices` that holds record numbers: None, an array, or for a mixture a dict of arrays."""
    if indices is None:
        return None
    if not isinstance(dataset, Mapping):
        return _numbers("indices", dataset, indices, size_of)
    names, subsets = check_weights(dataset), {}
    if not isinstance(indices, Mapping):
        raise ConfigError("the indices of a mixture must be a dict, with a subset for any of its datasets")
    for name, given in indices.items():
        if name not in names:
            raise unknown("dataset", name, names, "the indices of this mixture")
        what = f"indices[{name!r}]"
        subsets[name] = validation.record_indices(what, _numbers(what, name, given, size_of), size_of(name))
        if not len(subsets[name]):
            raise ConfigError(f"{what} is empty, so that dataset has nothing to stream")
    return subsets or None


def as_sent(dataset: DatasetArgument, subset: Any, size_of: SizeOf, max_bytes: int) -> Array:
    """The `indices` of a request, from the result of `without_masks`."""
    if isinstance(dataset, Mapping):
        starts = dict(zip(dataset, Numbering([size_of(name) for name in dataset]).starts, strict=False))
        subset = np.concatenate([starts[name] + subset[name] for name in dataset if name in subset])
    if subset.size and subset.max() < 2**31:
        subset = subset.astype(np.int32)
    if subset.nbytes > max_bytes:
        raise ConfigError(f"indices takes {subset.nbytes} bytes, over the daemon's max_request_bytes ({max_bytes})")
    return subset


def _numbers(what: str, dataset: str | None, given: Any, size_of: SizeOf) -> Array:
    values = validation.array(what, given)
    if values.dtype != bool:
        return validation.record_indices(what, values)
    if values.shape != (size := size_of(dataset),):
        raise ConfigError(
            f"{what} must be integers, or a mask of the dataset's {size} records; it has shape {values.shape}"
        )
    return np.flatnonzero(values)
