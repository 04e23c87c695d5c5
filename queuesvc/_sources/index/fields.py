"""Fields that stay on disk, in the indexes of their shards, and are read when a record is."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from queuesvc._base.types import Array
from queuesvc._sources.index.cells import ColumnType
from queuesvc._sources.index.columns import Column, join_columns
from queuesvc._sources.index.shard_index import ShardIndex, read_row


@dataclass
class StoredFields:
    types: dict[str, ColumnType]
    row_offsets: Array
    """For each record, where its cells lie in the store."""
    first_rows: Array
    """For each shard, its first record."""
    index_starts: Array
    """For each shard, where its index lies in the store."""
    layout_numbers: Array
    """For each shard, its place in `layouts`."""
    layouts: list[list[str]]
    """The names of a record's cells. Most shards share one such list."""
    fd: int = -1
    """Of the `ShardStore`, in this process."""

    def to_list(self) -> list[Any]:
        """For the index file."""
        arrays = self.row_offsets, self.first_rows, self.index_starts, self.layout_numbers
        return [list(self.types.items()), *arrays, self.layouts]

    @classmethod
    def from_list(cls, types: list[Any], *rest: Any) -> "StoredFields":
        return cls({name: ColumnType(*facts) for name, facts in types}, *rest)

    def take(self, indices: Array) -> dict[str, Array | list[str]]:
        """Every field of these records, at one small read for each."""
        rows = self.cells(indices)
        return {name: kind.field([row.get(name) for row in rows]) for name, kind in self.types.items()}

    def cells(self, indices: Array) -> list[dict[str, Any]]:
        """What each record has in each column: None, one value or a list."""
        shards = np.searchsorted(self.first_rows, indices, "right") - 1
        rows = []
        for shard, offset in zip(shards.tolist(), self.row_offsets[indices].tolist(), strict=True):
            names = self.layouts[self.layout_numbers[shard]]
            rows.append(dict(zip(names, read_row(self.fd, offset), strict=True)) if names else {})
        return rows

    def pieces(self, name: str) -> Iterator[Column]:
        """One column, a shard at a time."""
        for start in self.index_starts.tolist():
            yield self.types[name].column(ShardIndex(self.fd, start).cells(name))

    def column(self, name: str) -> Column:
        return join_columns(list(self.pieces(name)))
