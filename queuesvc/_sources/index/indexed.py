"""A dataset that is read through its index."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from queuesvc._base.errors import BadRecord, ConfigError, StorageError
from queuesvc._base.limits import Limits
from queuesvc._base.text import unknown
from queuesvc._base.types import Array, JsonDict
from queuesvc._sources.annotations import store
from queuesvc._sources.annotations.base import CAPTION
from queuesvc._sources.annotations.table import AnnotationTable
from queuesvc._sources.base import Record, Stamp
from queuesvc._sources.format import CONTROL, DEFAULT_RECIPE, Access, Format, Table
from queuesvc._sources.formats.archive.unpacked import ArchiveFormat
from queuesvc._sources.formats.webdataset.members import JSON_PREFIX
from queuesvc._sources.index import index_file, key_finder
from queuesvc._sources.index.columns import Column, Texts
from queuesvc._sources.index.kept_copy import CopyingReader
from queuesvc._sources.index.shard_index import DamagedIndex
from queuesvc._sources.index.shards import Changed, Shard
from queuesvc._storage import Storage
from queuesvc._storage.base import Missing, too_large

_MAX_REWRITTEN_LOGGED = 10
_WITH_TABLES = ("folder", "manifest", "zip", "tar")

log = logging.getLogger("queuesvc")

Result = TypeVar("Result")


class IndexedSource:
    runs_user_code = False

    def __init__(self, params: JsonDict, form: Format, limits: Limits) -> None:
        index = index_file.unpack(params["index_fd"])
        split = index["splits"][params["split"]]
        table = self._table = Table(**split["table"])
        if table.fields:
            table.fields.fd = params["fields_fd"]
        self.size = len(table.keys)
        self.classes = table.classes
        self.fingerprint: str = split["fingerprint"]
        self.identity: str = params["identity"]
        self.default_recipe = table.meta.get(DEFAULT_RECIPE, form.default_recipe)
        self.labels: Array | None = np.asarray(table.labels)
        self.controls = self.column(CONTROL) if CONTROL in table.columns else None
        self._finder: Array = split["finder"]
        self._lengths = table.lengths.data
        self._max_bytes = limits.max_image_bytes
        self._saved_path: str | None = params["saved"]
        self._whole_files = bool(table.meta.get("whole_files"))
        self._root: str = (table.meta if self._whole_files else index)["anchor"]
        self._rewritten: set[int] = set()
        storage = self._storage = Storage()
        shards = [
            Shard(number, location, (size, time), storage, copy and (params["copies_fd"], *copy))
            for number, (location, size, time, copy) in enumerate(index["shards"])
        ]
        self._params, self._index, self._access = params, index, Access(shards, storage, limits)
        self._annotations: AnnotationTable | None = None
        self._annotations_lock = threading.Lock()
        self._reader = form.reader(table, self._access)
        if isinstance(form, ArchiveFormat) and index.get("members"):
            self._access = form.with_members(Table(**index["members"]), self._access)
        if "kept_fd" in params:
            self._reader = CopyingReader(self._reader, params["kept_fd"], split["slots"])

    def prepare(self) -> None:
        """An indexed source needs no preparing."""

    def annotations(self) -> AnnotationTable | None:
        if self._annotations is None and store.FD in self._params:
            with self._annotations_lock:
                self._annotations = store.open_table(self._params, self._index, self._all_splits(), self._access)
        return self._annotations if self._annotations and self._annotations.summary.targets else None

    def _all_splits(self) -> dict[str, Table]:
        return {name: Table(**split["table"]) for name, split in self._index["splits"].items()}

    def files(self) -> Array | None:
        return self._reader.files()

    def keys(self, indices: Array) -> list[str]:
        return self._table.keys.take(np.asarray(indices, np.int64))

    def find(self, keys: Sequence[str]) -> Array:
        return key_finder.find(self._finder, self._table.keys, keys)

    def column(self, name: str) -> Array:
        column = self.whole_column(name)
        if isinstance(column, Texts):
            raise ConfigError(f"the column {name!r} holds text; every row must have a number")
        return column

    def whole_column(self, name: str, *, side_tables: bool = False) -> Column:
        """A field of every record, as numbers or packed text. It may be read from disk, so keep the result.

        With `side_tables`, it may come from the annotations or a table, which the index does not hold.
        """
        if side_tables and name == CAPTION and (captions := self._first_captions()) is not None:
            return captions
        columns, stored = self._table.columns, self._table.fields
        names = [*columns, *(stored.types if stored else ())]
        alike = (known for known in names if known.lower() in (name.lower(), JSON_PREFIX + name.lower()))
        found = name if name in names else min(alike, key=len, default=None)
        if found is None and side_tables and self._index["format"] in _WITH_TABLES:
            return store.side_column(self._params, self._index, self._all_splits(), self._access, name, names)
        if found is None:
            raise unknown("column", name, names)
        if stored is None or found in columns:
            return columns[found]
        with self._rebuilding_if_damaged():
            return stored.column(found)

    def _first_captions(self) -> Texts | None:
        """None if the option `caption` has chosen them: a column may then have that name for other texts."""
        is_chosen = CAPTION in (self._index.get("annotations") or {}).get("options", ())
        table = None if is_chosen else self.annotations()
        with self._rebuilding_if_damaged():
            return table.first_captions(self.size) if table and CAPTION in table.summary.targets else None

    def fields(self, indices: Array) -> dict[str, Array | list[str]]:
        if self._table.fields and self._table.fields.types:
            with self._rebuilding_if_damaged():
                return self._table.fields.take(indices)
        return {
            name: column.take(indices) if isinstance(column, Texts) else column[indices]
            for name, column in self._table.columns.items()
            if name != CONTROL
        }

    @contextlib.contextmanager
    def _rebuilding_if_damaged(self) -> Iterator[None]:
        """The next start checks the indexes of the shards only if it finds no saved index."""
        try:
            yield
        except DamagedIndex:
            self._delete_saved_index()
            raise

    def read(self, index: int) -> Record:
        length = self._lengths[index]
        if length > self._max_bytes and not self._whole_files:
            raise too_large(length, self._max_bytes)
        record = self._diagnosed(self._reader.read, index)
        if self._whole_files and record.stamp and record.stamp[0] != length:
            self._log_rewritten(index, record.stamp[0])
        return record

    def stamp(self, index: int) -> Stamp | None:
        return self._diagnosed(self._reader.stamp, index)

    def read_stack(self, indices: Array) -> Array | None:
        return self._diagnosed(self._reader.read_stack, indices)

    def _diagnosed(self, read: Callable[[Any], Result], records: int | Array, is_retry: bool = False) -> Result:
        try:
            return read(records)
        except BadRecord as error:
            self._diagnose(error)
            if is_retry or not isinstance(error, Missing):
                raise
        # The root is there, but it may have been mounted again just after the read.
        return self._diagnosed(read, records, is_retry=True)

    def _diagnose(self, error: BadRecord) -> None:
        """A changed shard outdates the index. If the whole dataset is gone, storage has failed and not the record."""
        if isinstance(error, Changed):
            self._delete_saved_index()
        elif not self._storage.at(self._root).present(self._root):
            raise StorageError(f"{self._root!r} is gone, empty or unreadable; is its storage mounted?") from None

    def _log_rewritten(self, index: int, length: int) -> None:
        self._delete_saved_index()
        if index not in self._rewritten and len(self._rewritten) < _MAX_REWRITTEN_LOGGED:
            self._rewritten.add(index)
            log.warning(
                "%r in %r has changed since it was indexed, and now has %d bytes. Its new content is served; "
                "the next start indexes again and gives the dataset a new fingerprint%s",
                self._table.keys[index],
                self._root,
                length,
                ". Further changed files are not named" if len(self._rewritten) == _MAX_REWRITTEN_LOGGED else "",
            )

    def _delete_saved_index(self) -> None:
        """A write in place leaves its folder's times alone, so the next start would not notice it otherwise."""
        saved, self._saved_path = self._saved_path, None
        if saved:
            with contextlib.suppress(OSError):
                os.unlink(saved)
