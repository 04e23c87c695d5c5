"""Reads archives as the folder that unpacking them would give, with the side files in and beside them."""

import abc
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from queuesvc._base.errors import BadRecord, ConfigError, DataLoss
from queuesvc._sources.format import Access, Format, Table
from queuesvc._sources.formats.archive.members import MemberReader, Members, WithMembers
from queuesvc._sources.formats.folder.reading import FOLDER_OPTIONS, FolderFormat, read_tree, with_paths
from queuesvc._sources.formats.folder.side_files import folder_of, is_candidate
from queuesvc._sources.formats.folder.tree import Tree
from queuesvc._sources.formats.manifest.table import TABLE_EXTENSIONS, has_extension
from queuesvc._sources.index.columns import Texts
from queuesvc._sources.index.files import location_of
from queuesvc._sources.scan_context import Listing, ScanContext, is_image
from queuesvc._sources.splits import split_in, split_named, splits_of_files, words
from queuesvc._storage.base import MISSING, hidden, raw, tree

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


class ArchiveFormat(Format):
    options: ClassVar[Mapping[str, str]] = FOLDER_OPTIONS
    places: ClassVar[Mapping[str, tuple[Any, int]]]
    """The type of each number that tells where a member is, and its value for one that the archive lacks."""

    @abc.abstractmethod
    def members(self, context: ScanContext, files: list[str]) -> Mapping[str, tuple[int, ...]]:
        """The length and then the places of each, by its name in the merged tree."""

    @abc.abstractmethod
    def reader(self, table: Table, access: Access) -> MemberReader: ...

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        folder = Unpacked(self, context, files)
        return folder.placed(folder.scan(folder.context, []))

    def with_members(self, members: Table, access: Access) -> Access:
        return replace(access, storage=WithMembers(access.storage, Members(members, self.reader(members, access))))


class InsideArchives(ScanContext):
    """Lists the members, and the tables beside them. It shares its messages with `outer`, which has the archives."""

    def __init__(self, outer: ScanContext, storage: WithMembers) -> None:
        vars(self).update(vars(outer))
        self.storage, self.root, self.is_folder = storage, storage.members.root, False
        entries = dict(storage.members.under(self.root))
        self.beside = {name: size for name, size in outer.files.items() if is_candidate(name) and name not in entries}
        self.listing = Listing(
            tree(iter(sorted((entries | self.beside).items(), key=lambda entry: raw(entry[0]))), self)
        )
        self.files = self.listing.others

    def list_files(self) -> None:
        """They are listed already."""

    def depend(self, location: str, version: int) -> None:
        if not isinstance(self.storage.at(location), Members):
            super().depend(location, version)


class Unpacked(FolderFormat):
    """Scan it with its own `context`, which gives tables of files. `placed` makes them tables of members."""

    def __init__(self, form: ArchiveFormat, outer: ScanContext, files: list[str]) -> None:
        members = form.members(outer, files)
        names = sorted(members, key=raw)
        self._rows, self._stem = {name: row for row, name in enumerate(names)}, archive_stem(files[0])
        # The last row is that of a file that a table lists but the archive lacks.
        columns = {"length": (np.int64, MISSING), **form.places}
        rows = [*map(members.__getitem__, names), tuple(absent for _, absent in columns.values())]
        packed = np.array(rows, [(name, kind) for name, (kind, _) in columns.items()])
        is_alone = len(files) == 1 and all(name in members for name in filter(is_candidate, outer.files))
        meta = {"anchor": f"{outer.root}{files[0]}/" if is_alone else outer.root, "is_archive": is_alone}
        places: dict[str, Any] = {name: packed[name].copy() for name in form.places}
        self.members = Table(Texts.of(names), packed["length"].copy(), places=places, meta=meta)
        reader = form.reader(self.members, Access(outer.shards, outer.storage, outer.limits))
        self.context = InsideArchives(outer, WithMembers(outer.storage, Members(self.members, reader)))

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        def read(name: str) -> bytes:
            try:
                return context.read_side_file(context.root + name)
            except BadRecord as error:
                raise DataLoss(f"cannot read {context.root + name!r}: {error}") from None

        folders = Tree(context.listing, context)
        splits = read_tree(context, folders, folders.unwrapped(self._stem), read)
        return {split: with_paths(context, records) for split, records in splits.items()}

    def placed(self, tables: dict[str, Table]) -> dict[str, Table]:
        context = self.context
        for table in tables.values():
            names = (location_of(table, row).removeprefix(context.root) for row in range(len(table.keys)))
            rows = np.fromiter((self._rows.get(name, -1) for name in names), np.int64)
            table.places |= {name: np.asarray(values)[rows] for name, values in self.members.places.items()}
            del table.meta["whole_files"]
        for name in context.files.keys() - context.opened - context.beside.keys():
            context.ignore(name, "not an image")
        if not context.opened.isdisjoint(context.files):
            context.note_correction("it read no labels or splits from the tables in or beside an archive")
        return tables
