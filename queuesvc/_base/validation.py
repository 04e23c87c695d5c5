"""The rules for single values, the same for options, arguments and the steps of a recipe.

A whole number may be written 3 or 3.0, and a boolean also 0 or 1. A boolean is never a number.

An `as_*` check returns the value in its plain form, or raises `Expected`. The other functions also take the value's
name, and raise a `ConfigError` that has it.
"""

import numbers
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._base.types import Array

INT64_MAX = 2**63 - 1

Value = TypeVar("Value")


class Expected(Exception):
    """A value is wrong. The message completes "NAME must be ..."."""


def shown(value: object) -> str:
    """A short form of any value, for a message."""
    try:
        return reprlib.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return f"a huge {type(value).__name__}"


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)


def is_real(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def as_boolean(value: object) -> bool:
    if not isinstance(value, np.bool_ | numbers.Integral) or value not in (0, 1):
        raise Expected("true or false")
    return bool(value)


def as_integer(value: Any, low: int = 0, high: int = INT64_MAX) -> int:
    if not is_real(value) or abs(value) == float("inf") or value % 1 != 0:
        raise Expected("a whole number")
    if int(value) < low:
        raise Expected(f"at least {low}")
    if int(value) > high:
        raise Expected(f"at most {high}")
    return int(value)


def as_list(value: Any, check: Callable[[Any], Value], lengths: Sequence[int], form: str) -> list[Value]:
    """A list of one of these lengths, described as `form`. Where 1 is allowed, a bare value is a list of one."""
    items = value if is_list(value) else [value]
    if len(items) not in lengths:
        raise Expected(form)
    try:
        return [check(item) for item in items]
    except Expected as error:
        raise Expected(f"{form}, each {error}") from None


def as_sides(value: object, high: int = INT64_MAX) -> list[int]:
    """[side] or [height, width]."""
    return as_list(value, lambda side: as_integer(side, 1, high), (1, 2), "one side or [height, width]")


def checked(name: str, value: object, check: Callable[..., Value], *arguments: object) -> Value:
    try:
        return check(value, *arguments)
    except Expected as error:
        plain = value.item() if isinstance(value, np.generic) else value
        raise ConfigError(f"{name} must be {error}, not {shown(plain)}") from None


def integer(name: str, value: object, low: int = 0, high: int = INT64_MAX) -> int:
    return checked(name, value, as_integer, low, high)


def boolean(name: str, value: object) -> bool:
    return checked(name, value, as_boolean)


def size(name: str, value: object) -> int | list[int]:
    """One side, or a height and a width."""
    sides = checked(name, value, as_sides)
    return sides if len(sides) == 2 else sides[0]


def seconds(name: str, value: Any) -> float:
    if not (is_real(value) and value > 0):
        raise ConfigError(f"{name} must be a positive number of seconds, not {shown(value)}")
    return float(value)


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
    return _non_negative(name, values, INT64_MAX if size is None else size, f"is outside the dataset{span}")


def controls(values: Any) -> Array:
    return _non_negative("controls", values, INT64_MAX, "is not a combination of flags")


def _non_negative(name: str, values: Any, stop: int, problem: str) -> Array:
    given = array(name, values)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise ConfigError(f"{name} must be a flat list of integers, not {given.dtype} of shape {given.shape}")
    wide = given.astype(np.int64)
    outside = given[(wide < 0) | (wide >= stop)]
    if outside.size:
        raise ConfigError(f"{name} holds {outside[0]}, which {problem}")
    return wide
