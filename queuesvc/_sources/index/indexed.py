"""A dataset that is read through its index."""

import contextlib
import hashlib
import json
import logging
import os
import zlib
from collections.abc import Sequence
from itertools import repeat

import numpy as np

from queuesvc._base.errors import BadRecord, ConfigError, StorageError
from queuesvc._base.limits import Limits
from queuesvc._base.text import unknown
from queuesvc._base.types import Array, JsonDict
from queuesvc._sources.base import Record, Stamp
from queuesvc._sources.format import Access, Format, Table
from queuesvc._sources.index import index_file
from queuesvc._sources.index.columns import Column, Texts
from queuesvc._sources.index.files import location_of
from queuesvc._sources.index.kept_copy import CopyingReader
from queuesvc._sources.index.shards import Changed, Shard
from queuesvc._storage import Storage, is_remote
from queuesvc._storage.base import too_large

CONTROL = "control"
_MAX_NAMED = 10

log = logging.getLogger("queuesvc")


def _hashes(keys: Sequence[str] | Texts) -> Array:
    """Each key's CRC-32, in the high half of 64 bits."""
    checksums = map(zlib.crc32, map(str.encode, keys, repeat("utf-8"), repeat("surrogatepass")))
    return np.fromiter(checksums, np.uint64, len(keys)) << np.uint64(32)


def key_finder(keys: Texts) -> Array:
    """Hashes with their indices in the low half, sorted: one search finds a key's first record."""
    finder = _hashes(keys)
    finder |= np.arange(len(keys), dtype=np.uint64)
    finder.sort()
    return finder


def fingerprint(table: Table) -> str:
    names = sorted(table.columns, key=lambda name: (name.lower(), name))
    words = [table.classes, table.meaning, [name.lower() for name in names]]
    digest = hashlib.sha256(json.dumps(words, sort_keys=True).encode())

    def add(column: Column) -> None:
        for array in (column.offsets, column.data) if isinstance(column, Texts) else (column,):
            little = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
            digest.update(f"{little.dtype.str}{little.shape}".encode())
            digest.update(little.reshape(-1).view(np.uint8).data)

    for column in (table.keys, table.lengths, np.asarray(table.labels), *(table.columns[name] for name in names)):
        add(column)
    return digest.hexdigest()[:32]


class IndexedSource:
    runs_user_code = False

    def __init__(self, plain: JsonDict, form: Format, limits: Limits) -> None:
        index = index_file.unpack(plain["index_fd"])
        split = index["splits"][plain["split"]]
        table = self._table = Table(**split["table"])
        self.size = len(table.keys)
        self.classes = table.classes
        self.fingerprint: str = split["fingerprint"]
        self.identity: str = plain["identity"]
        self.default_recipe = form.default_recipe
        self.labels: Array | None = np.asarray(table.labels)
        self.controls = self.column(CONTROL) if CONTROL in table.columns else None
        self._finder: Array = split["finder"]
        self._lengths = table.lengths.data
        self._most_bytes = limits.max_image_bytes
        self._anchor: str = table.meta.get("anchor") or index["anchor"]
        self._saved: str | None = plain["saved"]
        self._whole_files = bool(table.meta.get("whole_files"))
        self._rewritten: set[int] = set()
        storage = self._storage = Storage()
        shards = [
            Shard(number, location, (size, time), storage, copy and (plain["copies_fd"], *copy))
            for number, (location, size, time, copy) in enumerate(index["shards"])
        ]
        self._all_shards_remote = all(is_remote(shard.location) and not shard.copy for shard in shards)
        self._reader = form.reader(table, Access(shards, storage, limits))
        self._kept: CopyingReader | None = None
        if "kept_fd" in plain:
            self._reader = self._kept = CopyingReader(self._reader, plain["kept_fd"], split["slots"])

    def prepare(self) -> None:
        """Nothing is slow here."""

    def files(self) -> Array | None:
        return self._reader.files()

    def keys(self, indices: Array) -> list[str]:
        return self._table.keys.take(np.asarray(indices, np.int64))

    def find(self, keys: Sequence[str]) -> Array:
        found = np.full(len(keys), -1, np.int64)
        hashes = _hashes(keys)
        waiting, places = np.arange(len(keys)), np.searchsorted(self._finder, hashes)
        while waiting.size:
            entries = self._finder[np.minimum(places, self.size - 1)]
            alike = (places < self.size) & (entries >> np.uint64(32) == hashes[waiting] >> np.uint64(32))
            waiting, places, indices = waiting[alike], places[alike], entries[alike].astype(np.uint32)
            pairs = zip(waiting.tolist(), self._table.keys.take(indices), strict=True)
            equal = np.array([keys[row] == key for row, key in pairs], bool)
            found[waiting[equal]] = indices[equal]
            waiting, places = waiting[~equal], places[~equal] + 1
        return found

    def column(self, name: str) -> Array:
        columns = self._table.columns
        column = columns.get(name, next((columns[key] for key in columns if key.lower() == name.lower()), None))
        if column is None:
            raise unknown("column", name, columns)
        if isinstance(column, Texts):
            raise ConfigError(f"the column {name!r} holds text; every row must have a number")
        return column

    def fields(self, indices: Array) -> dict[str, Array | list[str]]:
        return {
            name: column.take(indices) if isinstance(column, Texts) else column[indices]
            for name, column in self._table.columns.items()
            if name != CONTROL
        }

    def is_remote(self, index: int) -> bool:
        if self._kept and self._kept.has_slot(index):
            return False
        return is_remote(location_of(self._table, index)) if self._whole_files else self._all_shards_remote

    def read(self, index: int) -> Record:
        length = self._lengths[index]
        if length > self._most_bytes and not self._whole_files:
            raise too_large(length, self._most_bytes)
        try:
            record = self._reader.read(index)
        except BadRecord as error:
            self._examine(error)
            raise
        if self._whole_files and record.stamp and record.stamp[0] != length:
            self._note_rewritten(index, record.stamp[0])
        return record

    def stamp(self, index: int) -> Stamp | None:
        try:
            return self._reader.stamp(index)
        except BadRecord as error:
            self._examine(error)
            raise

    def read_block(self, indices: Array) -> Array | None:
        try:
            return self._reader.read_block(indices)
        except BadRecord as error:
            self._examine(error)
            raise

    def _examine(self, error: BadRecord) -> None:
        """A record is not to blame if the whole dataset is gone, as when its disk is unmounted."""
        if isinstance(error, Changed):
            self._forget_saved()
        elif not self._storage.at(self._anchor).present(self._anchor):
            raise StorageError(f"{self._anchor!r} is gone, empty or unreadable; is its storage mounted?") from None

    def _note_rewritten(self, index: int, length: int) -> None:
        self._forget_saved()
        if index not in self._rewritten and len(self._rewritten) < _MAX_NAMED:
            self._rewritten.add(index)
            log.warning(
                "%r in %r has changed since it was indexed, and now has %d bytes. Its new content is served; "
                "the next start indexes again and gives the dataset a new fingerprint%s",
                self._table.keys[index],
                self._anchor,
                length,
                ". Further changed files are not named" if len(self._rewritten) == _MAX_NAMED else "",
            )

    def _forget_saved(self) -> None:
        """A write in place leaves its folder's times alone, so the next start would not notice it otherwise."""
        saved, self._saved = self._saved, None
        if saved:
            with contextlib.suppress(OSError):
                os.unlink(saved)
