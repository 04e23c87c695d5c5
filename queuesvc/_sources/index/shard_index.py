"""The index of one shard: where its records lie, and their keys and cells.

It is stored as the length and CRC-32 of a JSON header, the header, and the arrays that the header lists, each with its
own CRC-32. Cells are stored twice: by column, for fingerprints and whole columns, and by record, so that all of a
record's fields take one read.
"""

import array
import itertools
import json
import os
import struct
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import deflate
import msgpack
import numpy as np

from queuesvc._base.errors import StorageError
from queuesvc._base.types import Array, JsonDict
from queuesvc._sources.index.cells import ROWS_AT_ONCE, TEXT, Cells, CellsBuilder, ColumnType
from queuesvc._sources.index.columns import Texts, TextsBuilder
from queuesvc._storage.local import read_at

MAX_COLUMNS = 256
TOO_MANY_COLUMNS = f"only the first {MAX_COLUMNS} columns are fields"

_FRAME = struct.Struct("<II")
"""The length and the CRC-32 of what follows: the header, or one record's cells as a msgpack list."""
_USUAL_FRAME_BYTES = 2048


class DamagedIndex(StorageError):
    def __init__(self) -> None:
        super().__init__("the index of a shard in the cache folder is damaged; the next start makes it again")


class ShardIndexBuilder:
    """Takes what a format finds in one shard."""

    def __init__(self, labels: str | Collection[str] | None) -> None:
        self.labels = [labels] if isinstance(labels, str) else labels or ()
        """The columns that may become the label. They may hold any number of values."""
        self.meta: JsonDict = {}
        """Whatever else the format wants to remember about the shard."""
        self._keys = TextsBuilder()
        self._places = array.array("q")
        self._columns: dict[str, CellsBuilder] = {}
        self._pending: list[Mapping[str, object]] = []
        self._warnings: dict[str, None] = {}
        self._ignored: dict[str, str] = {}

    def add(self, key: str, place: Sequence[int], values: Mapping[str, object]) -> None:
        """One record. `key` follows the shard's name; `place` is its offset, its length and any more numbers."""
        self._keys.append(key)
        self._places.extend(place)
        self._pending.append(values)
        if len(self._pending) == ROWS_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        first_row = len(self._keys) - len(self._pending)
        for name in dict.fromkeys(itertools.chain.from_iterable(self._pending)):
            if name not in self._columns:
                if len(self._columns) >= MAX_COLUMNS and name not in self.labels:
                    self.warn(TOO_MANY_COLUMNS)
                    continue
                self._columns[name] = CellsBuilder(name in self.labels)
            self._columns[name].extend(first_row, [values.get(name) for values in self._pending])
        self._pending.clear()

    def discard(self, name: str) -> None:
        """Leaves a column out, once every record has been added."""
        self._flush()
        self._columns.pop(name, None)

    def warn(self, message: str) -> None:
        self._warnings[message] = None

    def ignore(self, name: str, reason: str) -> None:
        self._ignored.setdefault(name, reason)

    def encode(self) -> list[Array]:
        """The stored form, as consecutive arrays of bytes. This uses the builder up."""
        self._flush()
        size = len(self._keys)
        keys = self._keys.finish()
        arrays = {"keys": keys.data, "key_offsets": keys.offsets}
        arrays["places"] = np.frombuffer(self._places, np.int64).reshape(size, -1 if size else 2)
        types, columns = {}, {}
        for name in list(self._columns):
            types[name], cells = self._columns.pop(name).finish(size)
            if cells is None:
                continue
            columns[name] = cells
            if not types[name].is_regular:
                arrays[f"counts:{name}"] = cells.counts
            if isinstance(cells.values, Texts):
                arrays[f"values:{name}"], arrays[f"offsets:{name}"] = cells.values.data, cells.values.offsets
            else:
                arrays[f"values:{name}"] = cells.values
        rows, row_offsets = bytearray(), np.zeros(size, np.int64)
        packer = msgpack.Packer()
        for row, cells_of_row in enumerate(zip(*(cells.by_record() for cells in columns.values()), strict=True)):
            row_offsets[row] = len(rows)
            rows += _framed(packer.pack(cells_of_row))
        arrays["rows"], arrays["row_offsets"] = np.frombuffer(rows, np.uint8), row_offsets
        header = {
            "size": size,
            "types": types,
            "row_columns": list(columns),
            "meta": self.meta,
            "warnings": list(self._warnings),
            "ignored": self._ignored,
        }
        return _encode(header, arrays)


def _encode(header: JsonDict, arrays: dict[str, Array]) -> list[Array]:
    listed, contents, start = {}, [], 0
    for name, values in arrays.items():
        content = values.reshape(-1).view(np.uint8)
        listed[name] = values.dtype.str, values.shape, start, len(content), deflate.crc32(content.data)
        contents.append(content)
        start += len(content)
    return [np.frombuffer(_framed(json.dumps(header | {"arrays": listed}).encode()), np.uint8), *contents]


def _framed(content: bytes) -> bytes:
    return _FRAME.pack(len(content), deflate.crc32(content)) + content


def _read(fd: int, offset: int, length: int) -> bytes:
    try:
        return read_at(fd, offset, length)
    except OSError as error:
        raise StorageError(f"cannot read the index of a shard in the cache folder: {error.strerror}") from None


def _read_frame(fd: int, offset: int) -> bytes:
    head = _read(fd, offset, _USUAL_FRAME_BYTES).ljust(_FRAME.size, b"\0")
    length, checksum = _FRAME.unpack_from(head)
    content = head[_FRAME.size : _FRAME.size + length]
    if len(content) < length <= os.fstat(fd).st_size - offset:
        content = _read(fd, offset + _FRAME.size, length)
    if not content or deflate.crc32(content) != checksum:
        raise DamagedIndex
    return content


def read_row(fd: int, offset: int) -> list[Any]:
    """One record's cells, in the order of `ShardIndex.row_columns`, from one of `ShardIndex.row_offsets`."""
    return msgpack.unpackb(_read_frame(fd, offset))


class ShardIndex:
    """A stored index. Only its header is held in memory. Reading it may raise `DamagedIndex`."""

    def __init__(self, fd: int, start: int) -> None:
        self.fd, self.start = fd, start
        encoded = _read_frame(fd, start)
        header = json.loads(encoded)
        self.size: int = header["size"]
        self.types = {name: ColumnType(*facts) for name, facts in header["types"].items()}
        self.row_columns: list[str] = header["row_columns"]
        self.meta: JsonDict = header["meta"]
        self.warnings: list[str] = header["warnings"]
        self.ignored: dict[str, str] = header["ignored"]
        self._arrays: JsonDict = header["arrays"]
        self._arrays_start = start + _FRAME.size + len(encoded)

    def verify(self) -> None:
        for name in self._arrays:
            self._array(name)

    def keys(self) -> Texts:
        return Texts(self._array("keys"), self._array("key_offsets"))

    def places(self) -> Array:
        """A row for each record, as it was given to `ShardIndexBuilder.add`."""
        return self._array("places")

    def row_offsets(self) -> Array:
        """Where in the file each record's cells lie."""
        _, _, rows_start, _, _ = self._arrays["rows"]
        return self._array("row_offsets") + (self._arrays_start + rows_start)

    def cells(self, name: str) -> Cells:
        own = self.types.get(name, ColumnType())
        counts = np.full(self.size, own.max_count, np.uint32) if own.is_regular else self._array(f"counts:{name}")
        if own.kind == TEXT:
            return Cells(counts, Texts(self._array(f"values:{name}"), self._array(f"offsets:{name}")))
        return Cells(counts, self._array(f"values:{name}") if own.kind else np.empty(0, np.int64))

    def _array(self, name: str) -> Array:
        dtype, shape, start, length, checksum = self._arrays[name]
        content = _read(self.fd, self._arrays_start + start, length)
        if len(content) != length or deflate.crc32(content) != checksum:
            raise DamagedIndex
        return np.frombuffer(content, dtype).reshape(shape)
