"""The values that come with the records of a shard, column by column, and the type that each column gets.

A cell is what one record has in one column: any number of values, all text or all numbers. A column's type depends on
its cells in every shard, so shards keep their cells as they found them, and `ColumnType` converts them later.
"""

import array
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from queuesvc._base.types import Array
from queuesvc._sources.index.columns import Column, Texts, TextsBuilder

MAX_TEXT_BYTES = 16384
MAX_FIELD_VALUES = 256
ROWS_AT_ONCE = 256
"""How many records' cells exist as Python objects at one time."""
TEXT = "text"

_NUMBER_KINDS = ("", "int64", "float32", "float64")
"""A column has the last of these that any of its shards has."""
_TEXT_TYPES = (str, bytes)
_MAX_EXACT_FLOAT = 2**53
_MIXED = "holds both text and numbers"
_UNSUPPORTED = "holds something other than numbers or short text"


class Cells(NamedTuple):
    """One column of one shard."""

    counts: Array
    """How many values each record has."""
    values: Column
    """All of them, end to end."""

    def by_record(self) -> Iterator[Any]:
        """For each record: None, its one value, or the list of its values."""
        values = itertools.chain.from_iterable(self._chunks())
        if (self.counts == 1).all():
            return values
        return (next(values) if count == 1 else list(itertools.islice(values, count)) or None for count in self.counts)

    def _chunks(self) -> Iterator[list[Any]]:
        for start in range(0, len(self.values), ROWS_AT_ONCE):
            rows = np.arange(start, min(start + ROWS_AT_ONCE, len(self.values)))
            yield self.values.take(rows) if isinstance(self.values, Texts) else self.values[rows].tolist()


class ColumnType(NamedTuple):
    """What is known of a column. The default describes a shard that lacks it.

    A column is an array if every record has equally many numbers, or one number or none (NaN). Otherwise it is text,
    with lists as JSON and nothing as "".
    """

    kind: str = ""
    """`TEXT`, the name of a NumPy type, or "" if there are no values."""
    min_count: int = 0
    max_count: int = 0
    allows_nan: bool = True
    """False if NaN would misstate it: it has empty lists, or integers that a float cannot hold."""
    fault: str | None = None
    """Why the column cannot be used."""

    @classmethod
    def joined(cls, types: Sequence["ColumnType"]) -> "ColumnType":
        """The type of a column over several shards."""
        kinds = {each.kind for each in types}
        faults = [each.fault for each in types if each.fault]
        if TEXT in kinds and kinds - {TEXT, ""}:
            faults.append(_MIXED)
        return cls(
            kind=TEXT if TEXT in kinds else max(kinds, key=_NUMBER_KINDS.index),
            min_count=min(each.min_count for each in types),
            max_count=max(each.max_count for each in types),
            allows_nan=all(each.allows_nan for each in types),
            fault=faults[0] if faults else None,
        )

    @property
    def is_regular(self) -> bool:
        return self.min_count == self.max_count

    @property
    def is_array(self) -> bool:
        return self.kind != TEXT and (self.is_regular or (self.max_count == 1 and self.allows_nan))

    @property
    def dtype(self) -> str:
        """Of the array."""
        return "float64" if self.kind == "int64" and not self.is_regular else self.kind

    def column(self, cells: Cells) -> Column:
        """One shard's share of the column."""
        counts, values = cells
        if self.kind == TEXT and self.max_count == 1 and isinstance(values, Texts):
            # A record without a value repeats the offset before it, which makes its text empty.
            return Texts(values.data, values.offsets[np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])])
        if not self.is_array or isinstance(values, Texts):
            return Texts.of(self._texts(cells.by_record()))
        if self.is_regular:
            shape = (len(counts),) if self.max_count == 1 else (len(counts), self.max_count)
            return values.astype(self.dtype, copy=False).reshape(shape)
        numbers = np.full(len(counts), np.nan, self.dtype)
        numbers[counts == 1] = values
        return numbers

    def field(self, cells: list[Any]) -> Array | list[str]:
        """The column's values for a few cells, given as by `Cells.by_record`."""
        if not self.is_array:
            return list(self._texts(cells))
        numbers = np.array(cells, self.dtype)
        return numbers if self.max_count == 1 else numbers.reshape(len(cells), self.max_count)

    def _texts(self, cells: Iterable[Any]) -> Iterable[str]:
        if self.kind.startswith("float"):  # a shard may have had only integers
            cells = (cell if cell is None else np.array(cell, self.kind).tolist() for cell in cells)
        if self.max_count == 1:
            return ("" if cell is None else str(cell) for cell in cells)
        lists = ([] if cell is None else cell if isinstance(cell, list) else [cell] for cell in cells)
        return (json.dumps(values, ensure_ascii=False) for values in lists)


class CellsBuilder:
    def __init__(self, is_label: bool) -> None:
        self._is_label = is_label
        self._fault: str | None = None
        self._counts = array.array("I")
        self._texts = TextsBuilder()
        self._numbers: array.array[int] | array.array[float] = array.array("q")
        self._has_doubles = False
        self._has_empty_lists = False

    def extend(self, row: int, cells: list[Any]) -> None:
        """The cells of the records from `row` on. Each is text, a number, a list or array of either, or None."""
        self._counts.extend([0] * (row - len(self._counts)))
        types = set(map(type, cells))
        if self._fault or types == {NoneType}:
            return
        if len(types) == 1 and self._extend_alike(cells, types.pop()):
            self._counts.extend([1] * len(cells))
            return
        for cell in cells:
            if cell is None:
                self._counts.append(0)
            elif isinstance(cell, np.ndarray):
                self._put_list(cell.ravel().tolist(), cell.dtype == np.float32)
            else:
                self._put_list(cell if isinstance(cell, list) else [cell], False)
            if self._fault:
                return

    def _extend_alike(self, values: list[Any], kind: type) -> bool:
        """Takes the usual kinds of column all at once, which is several times faster. False for any other."""
        if kind is str and max(map(len, values)) <= MAX_TEXT_BYTES and "".join(values).isascii():
            self._texts.extend(values)
        elif (kind is int and max(map(abs, values)) <= _MAX_EXACT_FLOAT) or (kind is float and self._has_doubles):
            self._numbers.extend(values)
        else:
            return False
        return True

    def _put_list(self, values: list[Any], is_float32: bool) -> None:
        self._counts.append(len(values))
        self._has_empty_lists |= not values
        if len(values) > MAX_FIELD_VALUES and not self._is_label:
            self._fault = f"has over {MAX_FIELD_VALUES} values in a record"
            return
        for value in values:
            self._put_value(value, is_float32)

    def _put_value(self, value: Any, is_float32: bool) -> None:
        try:
            if isinstance(value, _TEXT_TYPES):
                self._put_text(value if isinstance(value, str) else value.decode())
                return
            if isinstance(value, float):
                self._has_doubles |= not is_float32
                if self._numbers.typecode == "q":
                    self._numbers = array.array("d", self._numbers)
            self._numbers.append(value)
        except (TypeError, OverflowError, UnicodeError):
            self._fault = _UNSUPPORTED

    def _put_text(self, text: str) -> None:
        if len(text if text.isascii() else text.encode()) > MAX_TEXT_BYTES:
            self._fault = _UNSUPPORTED
        else:
            self._texts.append(text)

    def finish(self, rows: int) -> tuple[ColumnType, Cells | None]:
        """No cells come back for a column that has a fault or no values."""
        fault = _MIXED if len(self._texts) and len(self._numbers) else self._fault
        allows_nan = not self._has_empty_lists
        if fault or not (len(self._texts) or len(self._numbers)):
            return ColumnType(allows_nan=allows_nan, fault=fault), None
        counts = np.zeros(rows, np.uint32)
        counts[: len(self._counts)] = self._counts
        values: Column
        if len(self._texts):
            kind, values = TEXT, self._texts.finish()
        elif self._numbers.typecode == "q":
            kind, values = "int64", np.array(self._numbers, np.int64)
            allows_nan &= int(values.min()) >= -_MAX_EXACT_FLOAT and int(values.max()) <= _MAX_EXACT_FLOAT
        else:
            kind = "float64" if self._has_doubles else "float32"
            values = np.array(self._numbers, kind)
        return ColumnType(kind, int(counts.min()), int(counts.max()), allows_nan), Cells(counts, values)
