"""Reads the records of a table from `merge`: each is a run of bytes in a shard."""

import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.types import Array
from queuesvc._sources.base import Record, Stamp
from queuesvc._sources.format import Access, Reader, Table
from queuesvc._sources.index.shards import Shard

NOWHERE = -1
"""The offset of a record that has no image."""


class SpanReader(Reader):
    def __init__(self, table: Table, access: Access) -> None:
        self._shards = access.shards
        self._numbers, self._offsets = np.asarray(table.places["shards"]), np.asarray(table.places["offsets"])
        self._lengths = table.lengths

    def place(self, index: int) -> tuple[Shard, int, int]:
        return self._shards[self._numbers[index]], int(self._offsets[index]), int(self._lengths[index])

    def read(self, index: int) -> Record:
        shard, offset, length = self.place(index)
        if offset == NOWHERE:
            raise BadRecord("the record holds no image")
        return Record(shard.read(offset, length), shard.stamp)

    def stamp(self, index: int) -> Stamp:
        return self.place(index)[0].check()

    def files(self) -> Array:
        return self._numbers
