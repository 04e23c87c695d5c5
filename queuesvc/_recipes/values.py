"""Checks of single values. Each returns the value in its one resolved form, or raises `Expected`.

A check accepts its own output, and that output can be written as JSON or msgpack.
"""

import math
import numbers
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Check = Callable[[Any], Any]

LARGEST = 2**31 - 1
_DEEPEST = 16
# Pillow's numbers, and torchvision's name for Pillow's nearest.
_FILTERS: dict[object, str] = {
    **dict(enumerate(("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"))),
    "nearest-exact": "nearest",
    "nearest_exact": "nearest",
}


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


def _is_real(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _span(low: float, high: float) -> str:
    if high == LARGEST:
        return "" if low == -LARGEST else f" of at least {low:g}"
    return f" from {low:g} to {high:g}" if high < LARGEST else f" from {low} to {high}"


def boolean(value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise Expected("true or false")
    return bool(value)


def integer(low: int = 0, high: int = LARGEST) -> Check:
    def check(value: Any) -> int:
        if not (_is_real(value) and low <= value <= high and value == int(value)):
            too_large = _is_real(value) and value > high
            raise Expected(f"a whole number{f' from {low} to {high}' if too_large else _span(low, high)}")
        return int(value)

    return check


def number(low: float = -LARGEST, high: float = LARGEST) -> Check:
    def check(value: Any) -> float:
        if not (_is_real(value) and low <= value <= high):
            huge = _is_real(value) and abs(value) > LARGEST
            raise Expected(f"a number{f' from {low:g} to {high:g}' if huge else _span(low, high)}")
        return float(value) + 0.0  # Adding zero turns -0.0 into 0.0.

    return check


def positive(value: Any) -> float:
    if not (_is_real(value) and 1 / LARGEST <= value <= LARGEST):
        raise Expected("a number above 0")
    return float(value)


def choice(*names: str) -> Check:
    def check(value: object) -> str:
        if not (isinstance(value, str) and value in names):
            raise Expected("one of " + ", ".join(map(repr, names)))
        return str(value)

    return check


def interpolation(*names: str) -> Check:
    """One of these filters, also as torchvision and Pillow spell it."""
    one_of = choice(*names)

    def check(value: Any) -> Any:
        if isinstance(value, str):
            value = value.lower()
        return one_of(_FILTERS.get(value, value) if isinstance(value, str) or _is_real(value) else value)

    return check


def optional(check: Check) -> Check:
    return lambda value: None if value is None else check(value)


def several(check: Check, lengths: tuple[int, ...] | range, form: str) -> Check:
    """A list of one of these lengths, described as `form`. Where 1 is allowed, a bare value is a list of one."""

    def check_all(value: Any) -> list[Any]:
        items = value if is_list(value) else [value]
        if len(items) not in lengths:
            raise Expected(form)
        try:
            return [check(item) for item in items]
        except Expected as error:
            raise Expected(f"{form}, each {error}") from None

    return check_all


def per_channel(check: Check) -> Check:
    """One value for all channels or one for each, as a list."""
    return several(check, range(1, 4097), "one value or a list with one for each channel")


def interval(check: Check) -> Check:
    """[least, greatest]."""
    pair = several(check, (2,), "[least, greatest]")

    def check_order(value: object) -> list[Any]:
        low, high = pair(value)
        if low > high:
            raise Expected("[least, greatest], in that order")
        return [low, high]

    return check_order


def size(value: object) -> list[int]:
    """[height, width], from that or from the side of a square."""
    sides = several(integer(1), (1, 2), "one side or [height, width]")(value)
    return [sides[0], sides[-1]]


def plain(value: Any, depth: int = 0) -> Any:
    """Any nest of tables, lists, text and numbers."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str) and not any("\ud800" <= c <= "\udfff" for c in value):
        return str(value)
    if isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**63:
        return int(value)
    if isinstance(value, float | np.floating) and math.isfinite(value):
        return float(value)
    if depth < _DEEPEST and is_list(value):
        return [plain(item, depth + 1) for item in value]
    if depth < _DEEPEST and isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {plain(key): plain(value[key], depth + 1) for key in sorted(value)}
    raise Expected("made of tables, lists, text, true, false and finite numbers")
