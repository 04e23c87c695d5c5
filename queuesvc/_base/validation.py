"""Checks of single arguments, each giving the value in its plain form or a `ConfigError` that names it."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._base.types import Array

INT64_MAX = 2**63 - 1


def integer(name: str, value: object, low: int = 0, high: int = INT64_MAX) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ConfigError(f"{name} must be an integer, not {value!r}")
    if not low <= int(value) <= high:
        raise ConfigError(f"{name} must be {f'at least {low}' if int(value) < low else f'at most {high}'}, not {value}")
    return int(value)


def size(name: str, value: Any) -> int | list[int]:
    """One side, or a height and a width."""
    if not isinstance(value, list | tuple | np.ndarray):
        return integer(name, value, 1)
    if len(value) not in (1, 2):
        raise ConfigError(f"{name} must be one side, or a height and a width, not {value!r}")
    sides = [integer(name, side, 1) for side in value]
    return sides if len(sides) == 2 else sides[0]


def seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or math.isnan(value) or float(value) <= 0:
        raise ConfigError(f"{name} must be a positive number of seconds, not {value!r}")
    return float(value)


def boolean(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_ | int) or value not in (0, 1):
        raise ConfigError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def choice(name: str, value: object, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise unknown(name, value, choices)
    return value


def array(name: str, values: Any, dtype: type | None = None) -> Array:
    try:
        return np.asarray(values, dtype)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{name} must be an array, or a list with rows of one length: {error}") from None


def record_indices(name: str, values: Any, size: int | None = None) -> Array:
    """A flat int64 copy of `values`, each of which must be below `size` if that is known."""
    span = "" if size is None else f", which has records 0 to {size - 1}"
    return _naturals(name, values, INT64_MAX if size is None else size, f"is outside the dataset{span}")


def controls(values: Any) -> Array:
    return _naturals("controls", values, INT64_MAX, "is not a combination of flags")


def _naturals(name: str, values: Any, stop: int, complaint: str) -> Array:
    given = array(name, values)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise ConfigError(f"{name} must be a flat list of integers, not {given.dtype} of shape {given.shape}")
    wide = given.astype(np.int64)
    outside = given[(wide < 0) | (wide >= stop)]
    if outside.size:
        raise ConfigError(f"{name} holds {outside[0]}, which {complaint}")
    return wide
