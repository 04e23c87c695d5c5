"""Reads records that are whole files, for folders and manifests."""

import numpy as np

from queuesvc._base.types import JsonDict
from queuesvc._sources.base import Record, Stamp
from queuesvc._sources.format import Access, Reader, Table
from queuesvc._sources.index.columns import Texts
from queuesvc._storage import S3, Storage, is_remote
from queuesvc._storage.local import LocalFiles

PATHS = "paths"
"""In `Table.places`, if any record's file is not named by its key: that file's name, and "" for the others."""
_SPOT_CHECKS = 256


def whole_files(root: str) -> JsonDict:
    """The `Table.meta` of files whose names start at `root`."""
    return {"whole_files": True, "anchor": root}


def location_of(table: Table, row: int) -> str:
    paths = table.places.get(PATHS)
    name = (isinstance(paths, Texts) and paths[row]) or table.keys[row]
    return name if name.startswith(("/", S3)) else table.meta["anchor"] + name


def seem_unchanged(table: Table, storage: Storage) -> bool:
    """Whether files from all along a table still have their lengths. Asking for every one would cost a whole scan."""
    if not table.meta.get("whole_files"):
        return True
    size = len(table.keys)
    for row in np.linspace(0, size - 1, min(size, _SPOT_CHECKS)).round().astype(np.int64).tolist():
        location = location_of(table, row)
        if storage.at(location).lengths("", [location])[0] != table.lengths[row]:
            return False
    return True


class FileReader(Reader):
    def __init__(self, table: Table, access: Access) -> None:
        self._table = table
        self._at = access.storage.at
        self._local = LocalFiles(root=table.meta["anchor"])
        self._max_bytes = access.limits.max_image_bytes

    def read(self, index: int) -> Record:
        location = location_of(self._table, index)
        return Record(*self._at(location).read(location, self._max_bytes))

    def stamp(self, index: int) -> Stamp:
        location = location_of(self._table, index)
        return (self._at(location) if is_remote(location) else self._local).stat(location)
