"""Reads archives as the folder that unpacking them would give, with the side files in and beside them."""

import copy
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from queuesvc._base.errors import ConfigError
from queuesvc._sources.formats.folder.reading import read_tree
from queuesvc._sources.formats.folder.side_files import folder_of, is_candidate
from queuesvc._sources.formats.folder.side_labels import Records
from queuesvc._sources.formats.folder.tree import Tree
from queuesvc._sources.formats.manifest.table import TABLE_EXTENSIONS, has_extension
from queuesvc._sources.scan_context import Listing, ScanContext, is_image
from queuesvc._sources.splits import split_in, split_named, splits_of_files, words
from queuesvc._storage.base import hidden, raw, tree

Member = TypeVar("Member")

_EXTENSION = re.compile(r"\.(zip|tgz|tar(\.\w+)?)$", re.I)
_SHARD_WORDS = frozenset(("shard", "part", "chunk", "batch", "image", "images", "img", "photos", "data", "dataset"))
# Names that end with a number and yet are classes: WordNet ids, and `class3`.
_NUMBERED_CLASS = re.compile(r"n\d{8}|(class|label|category)[\W_]?\d+", re.I)


def archive_stem(file: str) -> str:
    return _EXTENSION.sub("", posixpath.basename(file))


def has_table(names: Iterable[str]) -> bool:
    return any(has_extension(name, TABLE_EXTENSIONS) and is_candidate(name) for name in names)


def are_named_for_classes(files: list[str]) -> bool:
    """Whether archives are named as in `cat.tar, dog.tar`, and not as shards or splits are."""
    stems = set(map(archive_stem, files))
    if len(stems) < 2 or any(map(_is_shard_name, stems)):
        return False
    # `train.tar` is a class among several others, such as `bus.tar` and `car.tar`.
    of_splits = sum(split_in(stem) is not None for stem in stems)
    return 2 * of_splits < len(stems)


def _is_shard_name(stem: str) -> bool:
    if _NUMBERED_CLASS.fullmatch(stem):
        return False
    return stem[-1:].isdigit() or not _SHARD_WORDS.isdisjoint(words(stem))


def merge(context: ScanContext, archives: Mapping[str, Mapping[str, Member]]) -> dict[str, Member]:
    """The members of several archives in one tree. An archive named for a split or a class gets a folder."""
    pictures = {file: _pictures(members) for file, members in archives.items()}
    splits = splits_of_files(file for file in archives if pictures[file])
    is_flat = not any("/" in name for names in pictures.values() for name in names)
    is_forced = context.options.get("class_folders") == "top"
    by_class = is_flat and (is_forced or are_named_for_classes(list(splits)))
    if by_class:
        by_folder = splits_of_files(map(folder_of, splits))
        splits = {file: by_folder[folder_of(file)] for file in splits}
        context.note_correction("it did not take the archives' names for classes")
    several_splits = len(set(splits.values()) - {None}) > 1
    merged: dict[str, Member] = {}
    folders: dict[str, str] = {}
    for file, members in archives.items():
        folder, split = "", splits.get(file)
        is_split = several_splits or (len(archives) > 1 and split_named(archive_stem(file)))
        if split and is_split and not _has_split_folder(pictures[file], split):
            folder = split + "/"
        if by_class and pictures[file]:
            folder += archive_stem(file) + "/"
        for name, member in members.items():
            if folder + name in merged and is_image(name) and not any(map(hidden, name.split("/"))):
                other = _holding(folder + name, folders, archives)
                raise ConfigError(f"{folder + name!r} is in both {other!r} and {file!r}; serve one of them")
            merged[folder + name] = member
        folders[file] = folder
    return merged


def _holding(name: str, folders: dict[str, str], archives: Mapping[str, Mapping[str, object]]) -> str:
    """The archive that a name in the merged tree came from."""
    return next(file for file, folder in folders.items() if name.removeprefix(folder) in archives[file])


def _pictures(names: Iterable[str]) -> list[str]:
    return [name for name in names if is_image(name) and not any(map(hidden, name.split("/")))]


def _has_split_folder(pictures: list[str], split: str) -> bool:
    folders = {folder_of(name) for name in pictures}
    return all(split in map(split_in, folder.split("/")) for folder in folders)


def read_unpacked(
    context: ScanContext, files: list[str], lengths: dict[str, int], read: Callable[[str], bytes]
) -> tuple[Listing, dict[str, Records]]:
    """The listing of the members, whose `lengths` are given by name, and the records of each split."""
    beside = {name: size for name, size in context.files.items() if is_candidate(name) and name not in lengths}
    lengths = lengths | beside
    listing = Listing(tree(((name, lengths[name]) for name in sorted(lengths, key=raw)), context))
    inner = copy.copy(context)
    inner.is_folder = False
    if len(files) == 1 and not beside:
        inner.root = f"{context.root}{files[0]}/"

    def read_any(name: str) -> bytes:
        return context.read_side_file(context.root + name) if name in beside else read(name)

    folders = Tree(listing, inner)
    splits = read_tree(inner, folders, folders.unwrapped(archive_stem(files[0])), read_any)
    for name in listing.others.keys() - context.opened - beside.keys():
        context.ignore(name, "not an image")
    if not context.opened.isdisjoint(listing.others):
        context.note_correction("it read no labels or splits from the tables in or beside an archive")
    return listing, splits
