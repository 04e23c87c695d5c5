"""Joins the indexes of a split's shards into its table. It works a shard at a time, so only the result takes memory."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array
from queuesvc._sources.format import CONTROL, IRREGULAR, Table
from queuesvc._sources.index.cells import TEXT, ColumnType
from queuesvc._sources.index.columns import Column, Named, ShardKeys, Texts, join_columns
from queuesvc._sources.index.fields import StoredFields
from queuesvc._sources.index.shard_index import MAX_COLUMNS, TOO_MANY_COLUMNS, ShardIndex
from queuesvc._sources.index.shard_scan import IndexedShard
from queuesvc._sources.scan_context import ScanContext, key_of

_MAX_MEMORY_FIELD_BYTES = 24
"""Fields that are a few numbers stay in memory: a read for each record would slow the smallest pictures down."""


def column_names(shards: Sequence[IndexedShard]) -> list[str]:
    return list(dict.fromkeys(name for shard in shards for name in shard.index.types))


def merge(context: ScanContext, shards: Sequence[IndexedShard], label: str | list[str] | None) -> Table:
    """`places` gets each record's shard and offset, and under "more" any further numbers that the scan gave."""
    filled = [shard for shard in shards if shard.index.size]
    if not filled:
        return Table(Texts.of([]), np.empty(0, np.int64))
    merger = _Merger(context, filled)
    table = merger.addresses()
    label_names = [label] if isinstance(label, str) else label or []
    labels = [merger.labels(name, table.keys) for name in label_names]
    if isinstance(label, str):
        table.labels = labels[0]
    elif any(found is not None for found in labels):
        if not all(isinstance(found, np.ndarray) for found in labels):
            raise ConfigError(f"the labels {label} of {context.location!r} must all be numbers")
        table.labels = np.column_stack(labels).astype(np.float32)  # type: ignore[arg-type]
    merger.add_fields(table, label_names)
    return table


class _Merger:
    def __init__(self, context: ScanContext, shards: Sequence[IndexedShard]) -> None:
        self._context, self._shards = context, shards
        self._indexes = [shard.index for shard in shards]
        self._bounds = np.cumsum([0, *(index.size for index in self._indexes)])

    def addresses(self) -> Table:
        prefixes = [key_of(shard.job.name) + ":" for shard in self._shards]
        keys = ShardKeys(Texts.joined(index.keys() for index in self._indexes), prefixes, self._bounds)
        numbers = np.array([shard.job.shard.number for shard in self._shards], np.int32)
        table = Table(keys, self._gather(lambda index: _narrow(index.places()[:, 1])))
        table.places["shards"] = np.repeat(numbers, np.diff(self._bounds))
        table.places["offsets"] = self._gather(lambda index: _narrow(index.places()[:, 0]))
        if self._indexes[0].places().shape[1] > 2:
            table.places["more"] = self._gather(lambda index: _narrow(index.places()[:, 2:]))
        return table

    def add_fields(self, table: Table, label_names: list[str]) -> None:
        names = column_names(self._shards)
        if len(names) > MAX_COLUMNS:
            self._context.warn(TOO_MANY_COLUMNS)
        types, is_partly_text = {}, False
        for name in names[:MAX_COLUMNS]:
            kind = self._type(name)
            if kind.fault:
                self._context.warn(f"{name!r} is not among the fields, for it {kind.fault}")
                # It may still hold captions, and one odd record must not cost the others theirs.
                odd = [job.shard.number for job, index in self._shards if _kind(index, name) != TEXT]
                table.meta.setdefault(IRREGULAR, {})[name] = odd
                is_partly_text |= len(odd) < len(self._shards)
            elif kind.max_count and name not in label_names:
                types[name] = kind
                if kind.is_array and not kind.is_regular:
                    self._context.note_correction(f"it took the numbers in {name!r} for text, as some are missing")
        small = all(kind.is_array for kind in types.values()) and (
            sum(np.dtype(kind.dtype).itemsize * kind.max_count for kind in types.values()) <= _MAX_MEMORY_FIELD_BYTES
        )
        for name in [name for name in types if small or name == CONTROL]:
            table.columns[name] = self._column(name, types.pop(name))
        if types or is_partly_text:
            table.fields = self._stored_fields(types)

    def _stored_fields(self, types: dict[str, ColumnType]) -> StoredFields:
        layouts: dict[tuple[str, ...], int] = defaultdict(itertools.count().__next__)
        numbers = [layouts[tuple(index.row_columns)] for index in self._indexes]
        return StoredFields(
            types,
            row_offsets=self._gather(ShardIndex.row_offsets),
            first_rows=self._bounds[:-1],
            index_starts=np.array([index.start for index in self._indexes], np.int64),
            layout_numbers=np.array(numbers, np.int32),
            layouts=[list(names) for names in layouts],
            fd=self._indexes[0].fd,
        )

    def labels(self, name: str, keys: Texts) -> Array | Named | None:
        kind = self._type(name)
        if kind.fault:
            raise ConfigError(f"the label {name!r} of {self._context.location!r} {kind.fault}")
        if not kind.max_count:
            return None
        is_float = kind.kind.startswith("float")
        if is_float and kind.max_count > 1 and not kind.is_regular:
            counts = self._gather(lambda index: index.cells(name).counts)
            odd = int(np.argmax(counts != counts[0]))
            raise ConfigError(
                f"the label {name!r} has {counts[0]} values in {keys[0]!r} but {counts[odd]} in {keys[odd]!r}"
            )
        if not kind.min_count:
            lacking = self._gather(lambda index: index.cells(name).counts == 0)
            self._context.warn(
                f"{lacking.sum()} records have no {name!r}, so their label is {'NaN' if is_float else -1}; "
                f"the first is {keys[int(lacking.argmax())]!r}"
            )
        if kind.kind != TEXT and (kind.is_regular or is_float):
            return np.asarray(self._column(name, kind._replace(allows_nan=True)))
        codes: dict[str, int] = defaultdict(itertools.count().__next__, {"": -1})
        labels = np.concatenate(list(self._one_class_each(name, keys, codes)))
        return Named(labels.astype(np.int32), list(codes)[1:]) if kind.kind == TEXT else labels

    def _one_class_each(self, name: str, keys: Texts, codes: dict[str, int]) -> Iterator[Array]:
        """A record with no value gets -1, and one that repeats a value, as for each of its objects, gets that."""
        for index, first_row in zip(self._indexes, self._bounds.tolist(), strict=False):
            counts, values = index.cells(name)
            if isinstance(values, Texts):
                values = np.fromiter(map(codes.__getitem__, values), np.int32)
            owners = np.repeat(np.arange(index.size), counts)
            labels = np.full(index.size, -1, values.dtype)
            labels[owners] = values
            differing = owners[labels[owners] != values]
            if differing.size:
                raise ConfigError(
                    f"{keys[first_row + int(differing[0])]!r} has several values of {name!r}; "
                    "a label must be one class, or equally many numbers in every record"
                )
            yield labels

    def _type(self, name: str) -> ColumnType:
        return ColumnType.joined([index.types.get(name, ColumnType()) for index in self._indexes])

    def _column(self, name: str, kind: ColumnType) -> Column:
        return join_columns([kind.column(index.cells(name)) for index in self._indexes])

    def _gather(self, read: Callable[[ShardIndex], Array]) -> Array:
        return np.concatenate([read(index) for index in self._indexes])


def _kind(index: ShardIndex, name: str) -> str:
    return index.types.get(name, ColumnType()).kind


def _narrow(numbers: Array) -> Array:
    """A copy, in 32 bits if the numbers fit."""
    return numbers.astype(np.int32 if numbers.max() < 2**31 else np.int64)
