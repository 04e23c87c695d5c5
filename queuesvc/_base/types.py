"""Type names used across the project."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
JsonDict = dict[str, Any]
"""A dict of strings, numbers, lists and such dicts: it can be written as JSON or msgpack."""
