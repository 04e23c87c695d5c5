"""Objects in S3, or in a store that speaks its protocol, seen as files and folders."""

import contextlib
import hashlib
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from queuesvc._base.errors import ConfigError
from queuesvc._storage.base import MISSING, ListingObserver, Missing, Stamp, too_large, tree
from queuesvc._storage.s3_client import PastTheEnd, S3Client
from queuesvc._storage.s3_settings import Refused

_EVERYTHING = "**"
_PAGE = 1000

_Folder = dict[str, Stamp]
"""By name. The names of folders end with a slash."""
_FOLDER_STAMP = (0, 0)


def _stamp(meta: Any) -> Stamp:
    """Times are in whole seconds and differ between listings and reads, so the entity tag stands in for them."""
    tag = (meta["e_tag"] or "").strip('"') or str(int(meta["last_modified"].timestamp()))
    return meta["size"], _digest(tag.encode())


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=7).digest())


def _normalised(location: str) -> str:
    """Keys have no `.` or `..`, but the paths in a manifest may."""
    if "/." not in location and "//" not in location[5:]:
        return location
    return "s3://" + posixpath.normpath(location[5:]) + "/" * location.endswith("/")


class S3Objects:
    """Listings are cached for the life of the instance. Only a scan lists, and each scan has an instance of its own."""

    def __init__(self) -> None:
        self._client = S3Client()
        self._folders: dict[str, _Folder] = {}
        self._whole: dict[str, int] = {}
        """The versions of the folders that have been listed with all that is under them."""

    def kind(self, location: str) -> Literal["file", "folder"] | None:
        location = _normalised(location)
        if not location[5:]:
            raise ConfigError("an s3:// URL must name a bucket, as in s3://bucket/folder")
        try:
            if "/" in location[5:]:
                # A key that may read one object need not be allowed to list, and the reverse is reported below.
                with contextlib.suppress(Missing, Refused):
                    if self.stat(location)[0] or not self._has_objects(location + "/"):
                        return "file"
            return "folder" if self._has_objects(location + "/") or "/" not in location[5:] else None
        except Refused as error:
            raise ConfigError(str(error)) from None

    def present(self, location: str) -> bool:
        return self._has_objects(location) if location[-1] == "/" else self.version(location) != 0

    def _has_objects(self, folder: str) -> bool:
        return bool(self._client.call(folder, lambda store, key: next(store.list(key or None, chunk_size=1), None)))

    def expect(self, folder: str, observer: ListingObserver) -> None:
        if not _normalised(folder).startswith(tuple(self._whole)):
            observer.depend(folder + _EVERYTHING, self.version(folder + _EVERYTHING))

    def walk(self, folder: str, observer: ListingObserver) -> Iterator[tuple[str, int]]:
        self.expect(folder, observer)
        return tree(self._below(_normalised(folder), ""), observer)

    def _below(self, root: str, prefix: str) -> Iterator[tuple[str, int]]:
        for name, (length, _) in sorted(self._folder(root + prefix).items()):
            yield prefix + name, length
            if name[-1] == "/":
                yield from self._below(root, prefix + name)

    def children(self, folder: str) -> list[str]:
        return sorted(self._folder(_normalised(folder)))

    def lengths(self, folder: str, names: Sequence[str]) -> list[int]:
        parts = (_normalised(folder + name).rpartition("/") for name in names)
        return [self._folder(parent + "/").get(last, (MISSING,))[0] for parent, _, last in parts]

    def version(self, location: str) -> int:
        location = _normalised(location)
        if location.endswith("/" + _EVERYTHING):
            folder = location.removesuffix(_EVERYTHING)
            return self._whole[folder] if folder in self._whole else self._list_whole(folder)
        if location[-1] == "/":
            return _digest(repr(sorted(self._folder(location).items())).encode())
        parent, _, last = location.rpartition("/")
        try:
            return _digest(repr(self._folders.get(parent + "/", {}).get(last) or self.stat(location)).encode())
        except Missing:
            return 0

    def _folder(self, folder: str) -> _Folder:
        if folder not in self._folders:
            listed = folder.startswith(tuple(self._whole)) or len(folder) <= len("s3://")
            self._folders[folder] = {} if listed else self._list_level(folder)
        return self._folders[folder]

    def _list_level(self, folder: str) -> _Folder:
        level = self._client.call(folder, lambda store, key: store.list_with_delimiter(key or None))
        own = folder[5:].partition("/")[2]
        files = {meta["path"][len(own) :]: _stamp(meta) for meta in level["objects"] if len(meta["path"]) > len(own)}
        return files | {path[len(own) :] + "/": _FOLDER_STAMP for path in level["common_prefixes"]}

    def _list_whole(self, root: str) -> int:
        cut = len(root[5:].partition("/")[2])
        folders: dict[str, _Folder] = {root: {}}
        digest = hashlib.blake2b(digest_size=7)
        for meta in self._pages(root):
            if name := meta["path"][cut:]:
                stamp = _stamp(meta)
                digest.update(repr((name, stamp)).encode())
                _add_entry(folders, root + name, stamp)
        for folder, entries in folders.items():
            self._resolve_folder_markers(folder, entries)
        self._folders |= folders
        self._whole[root] = int.from_bytes(digest.digest())
        return self._whole[root]

    def _resolve_folder_markers(self, folder: str, entries: _Folder) -> None:
        """obstore drops the slash from the empty object that stands for a folder, so it looks like an empty file."""
        empty = [name for name, (length, _) in entries.items() if not length and name[-1] != "/"]
        if any(name + "/" not in entries for name in empty):
            entries |= {name: stamp for name, stamp in self._list_level(folder).items() if name[:-1] in empty}
        for name in empty:
            if name + "/" in entries:
                del entries[name]

    def _pages(self, folder: str) -> Iterator[Any]:
        """Every object under a folder. After a failure the listing goes on from the last key that it gave."""
        stream: Any = None
        last = None

        def page(store: Any, key: str) -> list[Any]:
            nonlocal stream
            current, stream = stream or store.list(key or None, offset=last, chunk_size=_PAGE), None
            objects: list[Any] = next(current, [])
            stream = current
            return objects

        while objects := self._client.call(folder, page):
            last = objects[-1]["path"]
            yield from objects

    def stat(self, location: str) -> Stamp:
        return self._client.call(_normalised(location), lambda store, key: _stamp(store.head(key)))

    def read(self, location: str, max_bytes: int) -> tuple[bytes, Stamp]:
        def request(store: Any, key: str) -> tuple[bytes, Stamp]:
            result = store.get(key)
            stamp = _stamp(result.meta)
            if stamp[0] > max_bytes:
                raise too_large(stamp[0], max_bytes)
            return _body(result, stamp[0]), stamp

        return self._client.call(_normalised(location), request)

    def read_range(self, location: str, offset: int, length: int) -> tuple[bytes, Stamp]:
        def request(store: Any, key: str) -> tuple[bytes, Stamp]:
            result = store.get(key, options={"range": (offset, offset + length)})
            stamp = _stamp(result.meta)
            return _body(result, min(length, stamp[0] - offset)), stamp

        try:
            return self._client.call(_normalised(location), request)
        except PastTheEnd:
            return b"", self.stat(location)


def _body(result: Any, length: int) -> bytes:
    data = bytes(result.bytes())
    if len(data) != length:
        raise ConnectionError(f"the reply has {len(data)} bytes of {length}")
    return data


def _add_entry(folders: dict[str, _Folder], location: str, stamp: Stamp) -> None:
    """Put a file or a folder in its parent, and that in its own, as far up as they are new."""
    parent = location[: location.rfind("/", 0, -1) + 1]
    if parent not in folders:
        folders[parent] = {}
        _add_entry(folders, parent, _FOLDER_STAMP)
    folders[parent][location[len(parent) :]] = stamp
