"""The types of step arguments, built on `_base/validation.py`. A check returns the resolved value or raises `Expected`.

A check accepts its own output, and that output can be written as JSON or msgpack.
"""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from queuesvc._base import validation
from queuesvc._base.validation import Expected as Expected
from queuesvc._base.validation import is_list as is_list
from queuesvc._base.validation import is_real
from queuesvc._base.validation import shown as shown

Check = Callable[[Any], Any]

LARGEST = 2**31 - 1
_MAX_DEPTH = 16
_MAX_FILTERS = 8
# Pillow's numbers, and torchvision's name for Pillow's nearest.
_FILTERS: dict[object, str] = {
    **dict(enumerate(("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"))),
    "nearest-exact": "nearest",
    "nearest_exact": "nearest",
}


def _span(low: float, high: float) -> str:
    if high == LARGEST:
        return "" if low == -LARGEST else f" of at least {low:g}"
    return f" from {low:g} to {high:g}" if high < LARGEST else f" from {low} to {high}"


boolean = validation.as_boolean


def integer(low: int = 0, high: int = LARGEST) -> Check:
    return lambda value: validation.as_integer(value, low, high)


def number(low: float = -LARGEST, high: float = LARGEST) -> Check:
    def check(value: Any) -> float:
        if not (is_real(value) and low <= value <= high):
            huge = is_real(value) and abs(value) > LARGEST
            raise Expected(f"a number{f' from {low:g} to {high:g}' if huge else _span(low, high)}")
        return float(value) + 0.0  # Adding zero turns -0.0 into 0.0.

    return check


def positive(value: Any) -> float:
    if not (is_real(value) and 1 / LARGEST <= value <= LARGEST):
        raise Expected("a number above 0")
    return float(value)


def choice(*names: str) -> Check:
    def check(value: object) -> str:
        if not (isinstance(value, str) and value in names):
            raise Expected("one of " + ", ".join(map(repr, names)))
        return str(value)

    return check


def interpolation(*names: str) -> Check:
    """One of these filters, also as torchvision and Pillow spell it, or a list of them to choose from."""
    one_of = choice(*names)

    def check(value: Any) -> Any:
        if isinstance(value, str):
            value = value.lower()
        return one_of(_FILTERS.get(value, value) if isinstance(value, str) or is_real(value) else value)

    def check_all(value: Any) -> Any:
        if not is_list(value):
            return check(value)
        filters = several(check, range(1, _MAX_FILTERS + 1), f"a filter or a list of up to {_MAX_FILTERS}")(value)
        return filters if len(set(filters)) > 1 else filters[0]

    return check_all


def optional(check: Check) -> Check:
    return lambda value: None if value is None else check(value)


def several(check: Check, lengths: tuple[int, ...] | range, form: str) -> Check:
    return lambda value: validation.as_list(value, check, lengths, form)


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
    sides = validation.as_sides(value, LARGEST)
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
    if depth < _MAX_DEPTH and is_list(value):
        return [plain(item, depth + 1) for item in value]
    if depth < _MAX_DEPTH and isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {plain(key): plain(value[key], depth + 1) for key in sorted(value)}
    raise Expected("made of tables, lists, text, true, false and finite numbers")
