"""Gathers the values that come with each record, one record at a time, into packed columns and labels."""

import array
import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array
from queuesvc._sources.format import Table
from queuesvc._sources.index.columns import Column, Named, Texts, TextsBuilder
from queuesvc._sources.scan_context import ScanContext

MAX_TEXT_BYTES = 16384
_MAX_FIELD_VALUES = 256
_MAX_FIELDS = 256


class _Cells:
    """One column. Each row has any number of values, and all of them are text or all numbers."""

    def __init__(self, is_label: bool) -> None:
        self.fault: str | None = None
        """Why the column cannot be used. It then takes no more values."""
        self._is_label = is_label
        self._counts = array.array("I")
        self._texts = TextsBuilder()
        self._numbers: array.array[int] | array.array[float] = array.array("q")
        self._doubles = False

    def put(self, row: int, value: object) -> None:
        if self.fault or value is None:
            return
        values = value.ravel().tolist() if isinstance(value, np.ndarray) else value
        values = values if isinstance(values, list) else [values]
        self._counts.extend([0] * (row - len(self._counts)))
        self._counts.append(len(values))
        if len(values) > _MAX_FIELD_VALUES and not self._is_label:
            self.fault = f"has over {_MAX_FIELD_VALUES} values in a record"
        elif values and isinstance(values[0], str | bytes):
            self._put_texts(values)
        else:
            self._put_numbers(values, getattr(value, "dtype", None) == np.float32)
        if len(self._texts) and len(self._numbers):
            self.fault = "holds both text and numbers"

    def _put_texts(self, values: list[object]) -> None:
        for value in values:
            try:
                text = value.decode() if isinstance(value, bytes) else value
                if not isinstance(text, str) or len(text.encode()) > MAX_TEXT_BYTES:
                    raise UnicodeError
            except UnicodeError:
                self.fault = "holds something other than numbers or short text"
                return
            self._texts.append(text)

    def _put_numbers(self, values: list[Any], singles: bool) -> None:
        if any(isinstance(value, float) for value in values):
            self._doubles |= not singles
            if self._numbers.typecode == "q":
                self._numbers = array.array("d", self._numbers)
        try:
            self._numbers.extend(values)
        except (TypeError, OverflowError):
            self.fault = "holds something other than numbers or short text"

    def finish(self, rows: int) -> tuple[Array, Column]:
        """How many values each row has, and all the values end to end."""
        counts = np.zeros(rows, np.int64)
        counts[: len(self._counts)] = self._counts
        if len(self._texts):
            return counts, self._texts.finish()
        numbers = np.array(self._numbers)
        return counts, numbers.astype(np.float32) if numbers.dtype.kind == "f" and not self._doubles else numbers


def _field(counts: Array, values: Column) -> Column:
    """An array if every row has as many numbers; else text, with a list as JSON and nothing as ""."""
    if not isinstance(values, Texts) and counts.min() == counts.max():
        return values if counts[0] == 1 else values.reshape(len(counts), counts[0])
    spans = zip((np.cumsum(counts) - counts).tolist(), counts.tolist(), strict=True)
    if isinstance(values, Texts):
        rows = ([values[start + n] for n in range(count)] for start, count in spans)
    else:
        rows = (values[start : start + count].tolist() for start, count in spans)
    if counts.max() == 1:
        return Texts.of(str(row[0]) if row else "" for row in rows)
    return Texts.of(json.dumps(row, ensure_ascii=False) for row in rows)


class TableBuilder:
    """Collects a table whose records each lie at one offset of one shard."""

    def __init__(self, context: ScanContext) -> None:
        self._context = context
        self._keys = TextsBuilder()
        self._places = array.array("q")
        self._columns: dict[str, _Cells] = {}

    @property
    def names(self) -> Collection[str]:
        return self._columns.keys()

    def add(
        self, key: str, shard: int, offset: int, length: int, values: Mapping[str, object], labels: Collection[str]
    ) -> None:
        """A value is text, a number, a list or array of either, or None. Those named in `labels` may be long."""
        for name, value in values.items():
            if name not in self._columns:
                if len(self._columns) >= _MAX_FIELDS and name not in labels:
                    self._context.warn(f"only the first {_MAX_FIELDS} columns are fields")
                    continue
                self._columns[name] = _Cells(name in labels)
            self._columns[name].put(len(self._keys), value)
        self._keys.append(key)
        self._places.extend((shard, offset, length))

    def finish(self, label: str | list[str] | None) -> Table:
        keys = self._keys.finish()
        shards, offsets, lengths = np.array(self._places, np.int64).reshape(-1, 3).T
        table = Table(keys, lengths, places={"shards": shards.astype(np.int32), "offsets": offsets})
        names = [label] if isinstance(label, str) else label or []
        labels = [self._label(name, keys) for name in names]
        if isinstance(label, str):
            table.labels = labels[0]
        elif any(found is not None for found in labels):
            if not all(isinstance(found, np.ndarray) for found in labels):
                raise ConfigError(f"the labels {label} of {self._context.location!r} must all be numbers")
            table.labels = np.column_stack(labels).astype(np.float32)  # type: ignore[arg-type]
        for name, cells in self._columns.items():
            if cells.fault:
                self._context.warn(f"{name!r} is not among the fields, for it {cells.fault}")
            elif name not in names and (column := cells.finish(len(keys)))[0].any():
                table.columns[name] = _field(*column)
        return table

    def _label(self, name: str, keys: Texts) -> Array | Named | None:
        cells = self._columns.get(name, _Cells(True))
        if cells.fault:
            raise ConfigError(f"the label {name!r} of {self._context.location!r} {cells.fault}")
        counts, values = cells.finish(len(keys))
        if not counts.any():
            return None
        if isinstance(values, Texts):
            named = Named.of(values)
            return Named(self._one_each(name, keys, counts, named.codes), named.names)
        if counts.min() == counts.max():
            return _field(counts, values)  # type: ignore[return-value]
        if values.dtype.kind == "f":
            odd = int(np.argmax(counts != counts[0]))
            raise ConfigError(
                f"the label {name!r} has {counts[0]} values in {keys[0]!r} but {counts[odd]} in {keys[odd]!r}"
            )
        return self._one_each(name, keys, counts, values)

    def _one_each(self, name: str, keys: Texts, counts: Array, values: Array) -> Array:
        """A row with no value gets -1, and one that repeats a value, as for each object in a picture, gets that."""
        owners = np.repeat(np.arange(len(counts)), counts)
        labels = np.full(len(counts), -1, values.dtype)
        labels[owners] = values
        if (differing := np.flatnonzero(labels[owners] != values)).size:
            raise ConfigError(
                f"{keys[owners[differing[0]]]!r} has several values of {name!r}; "
                "a label must be one class, or equally many numbers in every record"
            )
        if not counts.all():
            first = keys[int(np.argmin(counts))]
            self._context.warn(
                f"{np.sum(counts == 0)} records have no {name!r}, so their label is -1; the first is {first!r}"
            )
        return labels
