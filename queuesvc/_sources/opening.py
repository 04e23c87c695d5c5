"""Opens a dataset's table in the configuration as handles, from a saved index if one is still valid."""

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from queuesvc._base.errors import ConfigError
from queuesvc._base.limits import Limits
from queuesvc._base.system import shared_file
from queuesvc._base.text import parse_bytes, printable, unknown
from queuesvc._base.types import JsonDict
from queuesvc._sources import build, first_release, saved
from queuesvc._sources.annotations import layouts, store
from queuesvc._sources.base import Handle, Source
from queuesvc._sources.index import index_file
from queuesvc._sources.index.indexed import IndexedSource
from queuesvc._sources.index.kept_copy import open_copy
from queuesvc._sources.index.shards import COPIES
from queuesvc._sources.registry import FORMATS, UNINDEXED_SOURCES
from queuesvc._sources.scan_context import ScanContext, key_of
from queuesvc._storage import locate
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc._version import __version__

DATASET_OPTIONS: Mapping[str, str] = {
    **build.COMMON_OPTIONS,
    **{key: text for kind in UNINDEXED_SOURCES.values() for key, text in kind.options.items()},
    **{key: text for form in reversed(FORMATS) for key, text in form.options.items()},
}
"""Every key that a dataset's table may have, with a line of help."""


def open_datasets(
    name: str | None,
    table: JsonDict,
    *,
    base: Path,
    cache: CacheFolder,
    limits: Limits,
    classes: list[str] | None = None,
    progress: bool = False,
) -> dict[str, Handle]:
    """One dataset for each split of a source or, given a name, that one alone. The caller owns the descriptors.

    `classes` is a class map to use in place of the source's own. The source's warnings come with the first handle.
    """
    if kind := _unindexed_kind(name, table):
        return {name or "train": UNINDEXED_SOURCES[kind].open(table, base, classes, limits)}
    with (
        contextlib.closing(_scan_context(table, base, cache, limits, progress)) as context,
        contextlib.ExitStack() as stack,
    ):
        saved_as, fds = _find_or_build_index(context, classes, cache)
        for fd in fds.values():
            stack.callback(os.close, fd)
        index = index_file.unpack(fds["index_fd"])
        chosen = _choose_splits(name, table.get("split"), list(index["splits"]), context.location)
        warnings = [printable(warning) for warning in index["warnings"]]
        kept = _kept_copies(context, cache, {split: index["splits"][split] for split in chosen.values()}, warnings)
        handles: dict[str, Handle] = {}
        for dataset, split in chosen.items():
            own_fds = {key: os.dup(fd) for key, fd in fds.items()}
            if split in kept:
                own_fds["kept_fd"] = kept[split]
            if layouts.may_have_annotations(index, split):
                own_fds[store.FD] = shared_file("annotations", 0)
            params = {
                "format": index["format"],
                "split": split,
                "corrections": [printable(reason) for reason in index.get("corrections", ())],
                "identity": _digest(*_location_and_options(context), split),
                "saved": key_of(str(cache.file(index_file.INDEXES, saved_as))),
                "cache": [os.fspath(cache.path), cache.limit_bytes],
            }
            handles[dataset] = Handle(params | own_fds, tuple(own_fds.values()), () if handles else tuple(warnings))
        return handles


def attach(params: JsonDict, limits: Limits) -> Source:
    """The dataset of a handle, in a process that has the handle's descriptors."""
    if params["format"] in UNINDEXED_SOURCES:
        return UNINDEXED_SOURCES[params["format"]].attach(params, limits)
    return IndexedSource(params, build.format_named(params["format"]), limits)


def ignored_files(table: JsonDict, *, base: Path, cache: CacheFolder, limits: Limits) -> dict[str, str]:
    """Why each file of a source that gives no record was left out, by name. It scans the source again."""
    if _unindexed_kind(None, table):
        return {}
    with contextlib.closing(_scan_context(table, base, cache, limits, progress=False)) as context:
        build.scan(context)
        return {key_of(name): reason for name, reason in sorted(context.ignored.items())}


def _unindexed_kind(name: str | None, table: JsonDict) -> str | None:
    """Checks the table's keys, and gives the name of its kind of source if that has no files."""
    where = f"the dataset {name!r}" if name else "the dataset"
    if misspelt := table.keys() - DATASET_OPTIONS.keys():
        raise unknown("option", min(misspelt), DATASET_OPTIONS, where)
    kinds = [key for key in ("path", *UNINDEXED_SOURCES) if key in table]
    if len(kinds) != 1:
        raise ConfigError(f"{where} needs exactly one of " + " and ".join(("path", *UNINDEXED_SOURCES)))
    (kind,) = kinds
    if kind == "path":
        return None
    if unused := table.keys() - UNINDEXED_SOURCES[kind].options.keys():
        raise ConfigError(f"the option {min(unused)!r} does not apply to {where}, which is a {kind} source")
    return kind


def _scan_context(table: JsonDict, base: Path, cache: CacheFolder, limits: Limits, progress: bool) -> ScanContext:
    options = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in table.items()}
    for key in ("path", "root"):
        if key in options:
            if not isinstance(options[key], str) or not options[key]:
                raise ConfigError(f"{key} must be a path or an s3:// URL, not {options[key]!r}")
            options[key] = locate(options[key], base)
    build.locate_side_files(options, base)
    if "keep_copy" in options:
        options["keep_copy"] = parse_bytes(options["keep_copy"], "keep_copy")
    return ScanContext(options["path"], options, base, cache, limits, progress)


def _find_or_build_index(
    context: ScanContext, classes: list[str] | None, cache: CacheFolder
) -> tuple[str, dict[str, int]]:
    """The index's name in the cache folder, and its descriptors."""
    name = _digest(__version__, build.READING_VERSION, *_location_and_options(context), classes)
    if fds := saved.load(cache, name, context.storage):
        return name, fds
    old_name = _digest(first_release.VERSION, *_location_and_options(context), classes)
    # That release kept no checksum of an unpacked copy, so it is unpacked again, in the room that the old copy frees.
    cache.remove(COPIES, old_name)
    if fds := saved.load(cache, old_name, context.storage, first_release.was_read_right):
        return old_name, fds
    return name, saved.build_and_save(context, classes, cache, name)


def _location_and_options(context: ScanContext) -> tuple[str, JsonDict]:
    """All the splits of a source share one index, so `split` is left out."""
    return context.location, {key: value for key, value in context.options.items() if key != "split"}


def _digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=repr).encode()).hexdigest()[:32]


def _choose_splits(name: str | None, wanted: object, splits: list[str], where: str) -> dict[str, str]:
    """The split behind each dataset."""
    if wanted is None and name is None:
        return {split: split for split in sorted(splits, key=lambda split: (split != "train", split))}
    if wanted is None and len(splits) == 1:
        return {name or splits[0]: splits[0]}
    split = name if wanted is None else wanted
    if not isinstance(split, str) or split not in splits:
        raise ConfigError(f"{unknown('split', split, splits, repr(where))} (the option split chooses one)")
    return {name or split: split}


def _kept_copies(context: ScanContext, cache: CacheFolder, splits: JsonDict, warnings: list[str]) -> dict[str, int]:
    """The file of each split's local copy, while the room that was asked for lasts."""
    room = min(context.options.get("keep_copy", 0), cache.limit_bytes * 9 // 10)
    kept = {}
    for name, split in splits.items():
        if not room:
            break
        size = min(room, int(split["slots"][-1]))
        fd = open_copy(cache, _digest(*_location_and_options(context), name, split["fingerprint"]), size)
        if fd is None:
            warnings.append(f"the cache folder has no room for a copy of {name!r}, so all of it is read remotely")
        else:
            kept[name] = fd
            room -= size
    return kept
