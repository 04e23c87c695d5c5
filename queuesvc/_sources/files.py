"""Reads records that are whole files, for folders and manifests."""

from queuesvc._sources.base import Record, Stamp
from queuesvc._sources.columns import Texts
from queuesvc._sources.format import Access, Reader, Table
from queuesvc._storage import S3
from queuesvc._types import Plain

PATHS = "paths"
"""In `Table.places`, if any record's file is not named by its key: that file's name, and "" for the others."""


def whole_files(root: str) -> Plain:
    """The `Table.meta` of files whose names start at `root`."""
    return {"whole_files": True, "anchor": root}


class FileReader(Reader):
    def __init__(self, table: Table, access: Access) -> None:
        paths = table.places.get(PATHS)
        self._keys = table.keys
        self._paths = paths if isinstance(paths, Texts) else None
        self._root: str = table.meta["anchor"]
        self._at = access.storage.at
        self._most_bytes = access.limits.max_image_bytes

    def read(self, index: int) -> Record:
        location = self._location(index)
        return Record(*self._at(location).read(location, self._most_bytes))

    def stamp(self, index: int) -> Stamp:
        location = self._location(index)
        return self._at(location).stat(location)

    def _location(self, index: int) -> str:
        name = (self._paths is not None and self._paths[index]) or self._keys[index]
        return name if name.startswith(("/", S3)) else self._root + name
