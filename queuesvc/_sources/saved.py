"""A source's index in the cache folder: found again while it still holds, and otherwise built and saved.

An index may come with two more files, the unpacked shards and the shards' own indexes. Each is passed on as an open
descriptor, by the name that it has in a handle: `index_fd`, `copies_fd` and `fields_fd`.
"""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from queuesvc._base.types import JsonDict
from queuesvc._sources import build
from queuesvc._sources.base import Handle
from queuesvc._sources.format import Table
from queuesvc._sources.index import index_file
from queuesvc._sources.index.files import seem_unchanged
from queuesvc._sources.index.shard_store import SHARD_INDEXES, identity_of
from queuesvc._sources.index.shards import COPIES, checksum
from queuesvc._sources.scan_context import ScanContext, are_current
from queuesvc._storage import Storage
from queuesvc._storage.cache_folder import CacheFolder

_ADVICE = "to keep the result, give --cache-dir a folder with room, and --cache-dir-size if it needs over 20 GB"


def build_and_save(context: ScanContext, classes: list[str] | None, cache: CacheFolder, name: str) -> dict[str, int]:
    content = build.content(context, classes)
    copies, store = context.copies, context.store
    has_stored_fields = any(split["table"]["fields"] for split in content["splits"].values())
    can_save = True
    if copies and not copies.keep(name):
        content["warnings"].append(f"{context.location!r} is unpacked anew at every start; {_ADVICE}")
        can_save = False
    if store and has_stored_fields and not store.is_kept:
        content["warnings"].append(f"{context.location!r} is indexed anew at every start; {_ADVICE}")
        can_save = False
    fds = {}
    content["copies"] = checksum(copies.fd) if copies and can_save else None
    if copies:
        fds["copies_fd"] = os.dup(copies.fd)
    if store and has_stored_fields:
        content["store"] = {"name": store.name, "identity": identity_of(store.fd), "size": os.fstat(store.fd).st_size}
        fds["fields_fd"] = os.dup(store.fd)
    fds["index_fd"] = index_file.pack(content)
    if can_save:
        index_file.save(fds["index_fd"], cache, name)
    return fds


def load(
    cache: CacheFolder, name: str, storage: Storage, accept: Callable[[JsonDict], bool] = bool
) -> dict[str, int] | None:
    """None unless the saved index is whole, `accept` takes it, and nothing that it was made from has changed."""
    index_fd = index_file.load(cache, name)
    if index_fd is None:
        return None
    fds = {"index_fd": index_fd}
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, index_fd)

        def open_kept(key: str, kind: str, file_name: str) -> bool:
            try:
                fds[key] = os.open(cache.file(kind, file_name), os.O_RDONLY)
            except OSError:
                return False
            stack.callback(os.close, fds[key])
            cache.touch(cache.file(kind, file_name))
            return True

        index = index_file.unpack(index_fd)
        if not accept(index) or not _is_current(index, storage):
            return None
        mark, store = index["copies"], index.get("store")
        if mark and not (open_kept("copies_fd", COPIES, name) and checksum(fds["copies_fd"]) == mark):
            return None
        if store and not (open_kept("fields_fd", SHARD_INDEXES, store["name"]) and _is_store(fds["fields_fd"], store)):
            return None
        stack.pop_all()
    return fds


def _is_current(index: JsonDict, storage: Storage) -> bool:
    if not are_current(index, storage):
        return False
    return all(seem_unchanged(Table(**split["table"]), storage) for split in index["splits"].values())


def _is_store(fd: int, store: JsonDict) -> bool:
    return identity_of(fd) == store["identity"] and os.fstat(fd).st_size >= store["size"]


def saved_files(handle: Handle, cache: CacheFolder) -> list[Path] | None:
    """The files that a later start needs to open this dataset without a scan. None if they were not kept."""
    if "index_fd" not in handle.params:
        return []
    index = index_file.unpack(handle.params["index_fd"])
    name = Path(handle.params["saved"]).name
    files = [cache.file(index_file.INDEXES, name)]
    if index["copies"]:
        files.append(cache.file(COPIES, name))
    if "store" in index:
        files.append(cache.file(SHARD_INDEXES, index["store"]["name"]))
    is_kept = index_file.is_copy(files[0], handle.params["index_fd"]) and all(path.is_file() for path in files)
    return files if is_kept else None
