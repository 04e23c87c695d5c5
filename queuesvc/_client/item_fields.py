"""The columns that a Python source's other values make in an ordinary batch."""

import sys
from typing import Any

import numpy as np

from queuesvc._base.types import Array
from queuesvc._sample import items

_NUMPY_LACKS = ("bfloat", "float8")


def item_fields(rows: list[Array | None]) -> dict[str, Array]:
    """A column for each name that any row has. `rows` are those of the part `ITEM_FIELDS`."""
    decoded = {number: items.decode(row) for number, row in enumerate(rows) if row is not None}
    names = dict.fromkeys(name for values in decoded.values() for name in values)
    return {name: _column({row: values.get(name) for row, values in decoded.items()}, len(rows)) for name in names}


def _column(values: dict[int, Any], rows: int) -> Array:
    """Numbers, and arrays of one shape, are stacked, with zeros for masked rows. The rest is an array of objects."""
    arrays = [array for array in map(_as_numbers, values.values()) if array is not None]
    if len(arrays) < len(values) or len({array.shape for array in arrays}) > 1:
        return np.fromiter(map(values.get, range(rows)), object, rows)
    column = np.zeros((rows, *arrays[0].shape), np.result_type(*{array.dtype for array in arrays}))
    column[list(values)] = arrays
    return column


def _as_numbers(value: Any) -> Array | None:
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        value = (value.float() if items.dtype_name(value).startswith(_NUMPY_LACKS) else value).numpy()
    if not isinstance(value, int | float | np.ndarray | np.generic) and not hasattr(value, "getbands"):
        return None
    array = np.asarray(value)
    return array if array.dtype.kind in "biuf" else None
