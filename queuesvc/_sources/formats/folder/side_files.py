"""Finds and parses the tables that lie beside a tree of pictures and name them."""

import contextlib
import copy
import fnmatch
import functools
import importlib.util
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from queuesvc._base.errors import ConfigError, DataLoss
from queuesvc._base.types import Array
from queuesvc._sources.formats.folder.matching import NO_MATCH, Matcher
from queuesvc._sources.formats.folder.matlab import read_matlab
from queuesvc._sources.formats.folder.tree import Branch, Tree
from queuesvc._sources.formats.manifest import roles
from queuesvc._sources.formats.manifest.table import (
    LIST_EXTENSIONS,
    TABLE_EXTENSIONS,
    TABLE_OPTIONS,
    find_image_column,
    has_extension,
    read_sheet,
)
from queuesvc._sources.formats.manifest.text import Sheet
from queuesvc._sources.index.columns import Texts
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext
from queuesvc._sources.splits import is_held_out, split_in, words
from queuesvc._storage import S3, is_remote

_UNRELATED_WORDS = frozenset(("submission", "predictions", "readme", "license"))
_MAX_FILES_IN_A_FOLDER = 64
_MAX_MATLAB_BYTES = 64 * 2**20
_MAX_LEVELS_ABOVE = 3


@dataclass(eq=False)
class SideTable:
    name: str
    """From the dataset's root, or a location if it lies outside."""
    sheet: Sheet
    image: str
    """The column that names the pictures."""
    context: ScanContext
    """Has the options that apply to this table, and keeps its warnings until it is used."""
    is_joined: bool = False
    """Whether it names the pictures by ids that another table explains."""
    holds_ids: bool = False
    """Whether it is that other table, and says nothing else."""

    @property
    def names(self) -> Texts:
        return self.sheet.columns[self.image]


def is_candidate(name: str) -> bool:
    is_table = has_extension(name, (*TABLE_EXTENSIONS, *LIST_EXTENSIONS, ".mat"))
    return is_table and _UNRELATED_WORDS.isdisjoint(words(name))


def suggests_splits(name: str) -> bool:
    return is_held_out(name.rpartition("/")[2]) or not {"split", "partition"}.isdisjoint(words(name))


def folder_of(name: str) -> str:
    return name[: name.rfind("/") + 1]


class SideFiles:
    def __init__(self, context: ScanContext, tree: Tree, branches: list[Branch], read: Callable[[str], bytes]) -> None:
        """`read` gives the content of one of the listing's other files."""
        self.context, self.images, self._tree, self._read = context, tree.listing.images, tree, read
        self.used: set[str] = set()
        self.matcher = self.matcher_of(np.arange(len(self.images)))
        self._failures: dict[str, str] = {}
        self._parsed: dict[str, SideTable | None] = {}
        self._is_detecting = context.options.get("format") != "folder"
        self.candidates = self._find_candidates(branches) if self._is_detecting else []

    def matcher_of(self, rows: Array) -> Matcher:
        return Matcher(self.images, rows, self.context.root)

    def use(self, table: SideTable) -> None:
        self.used.add(table.name)
        for warning in table.context.warnings:
            self.context.warn(warning)
        for reason in table.context.corrections:
            self.context.note_correction(reason)

    @functools.cached_property
    def found(self) -> list[SideTable]:
        """The candidates that name pictures. A file that cannot be read so is unrelated, and stops nothing."""
        if any(name.endswith(".mat") for name in self.candidates) and not importlib.util.find_spec("scipy"):
            files = [name for name in self.candidates if name.endswith(".mat")]
            self.context.warn(f"{some(files)} may hold labels or splits; to read them, pip install 'queuesvc[matlab]'")
        tables = [table for name in self.candidates if (table := self._try(name))]
        naming = [table for table in tables if self._names_pictures(table)]
        return naming + [table for table in tables if table not in naming and _join(table, naming)]

    def given(self, option: str) -> list[SideTable]:
        """The tables that an option names: by location, or by a name or pattern inside the dataset."""
        value = self.context.options.get(option, [])
        patterns = [value] if isinstance(value, str) else value
        if not isinstance(patterns, list) or not all(isinstance(pattern, str) for pattern in patterns):
            raise ConfigError(f"{option} must be the path of a file, or a list of them, not {value!r}")
        tables = [self._parse(name, option) for pattern in patterns for name in self._expand(option, pattern)]
        for table in tables:
            if not self._names_pictures(table) and not _join(table, [t for t in self.found if not t.is_joined]):
                raise ConfigError(
                    f"{table.sheet.place(0)}: {table.names[0]!r} is no picture of {self.context.location!r}, nor are "
                    "the names in other rows; set image if another column names them"
                )
        return tables

    def above(self, split: str) -> list[SideTable]:
        """Tables that name this split and lie in the folders above the source, as Kaggle's ImageNet has them."""
        context, folder = self.context, self.context.root
        if not context.is_folder or is_remote(folder) or not self._is_detecting:
            return []
        backend = context.storage.at(folder)
        for _ in range(_MAX_LEVELS_ABOVE):
            folder = folder_of(folder[:-1])
            with contextlib.suppress(ConfigError):
                names = [name for name in backend.children(folder) if is_candidate(name) and split_in(name) == split]
                tables = [self._try(folder + name) for name in names if not name.endswith(".json")]
                if found := [table for table in tables if table and self._names_pictures(table)]:
                    return found
        return []

    def _expand(self, option: str, pattern: str) -> list[str]:
        others = self._tree.listing.others
        if pattern.startswith(("/", S3)) and self.context.storage.at(pattern).kind(pattern) == "file":
            inside = pattern.removeprefix(self.context.root)
            return [inside if inside in others else pattern]
        names = fnmatch.filter(others, pattern) or fnmatch.filter(others, "*/" + pattern)
        if not names:
            raise ConfigError(f"{option}: there is no file {pattern!r}, here or in {self.context.location!r}")
        return names

    def _find_candidates(self, branches: list[Branch]) -> list[str]:
        """Files in the folders from the root down to the pictures, and in their subfolders that hold no pictures."""
        homes = {folder for branch in branches for folder in _down_to(branch.prefix + branch.holder)}
        by_folder: dict[str, list[str]] = {}
        for name, length in self._tree.listing.others.items():
            folder = folder_of(name)
            # In a folder of its own, a JSON file holds annotations, often gigabytes of them.
            is_beside = folder_of(folder[:-1]) in homes and not name.endswith(".json")
            too_large = name.endswith(".mat") and length > _MAX_MATLAB_BYTES
            if (
                (folder in homes or is_beside)
                and not too_large
                and is_candidate(name)
                and (length or suggests_splits(name))
            ):
                by_folder.setdefault(folder, []).append(name)
        candidates = []
        for folder, names in by_folder.items():
            if len(names) > _MAX_FILES_IN_A_FOLDER:
                names = [name for name in names if has_extension(name, TABLE_EXTENSIONS)]
            if len(names) <= _MAX_FILES_IN_A_FOLDER and (folder in homes or not self._tree.has_images(folder)):
                candidates += names
        # A file with a picture's stem holds its caption or its boxes.
        stems = [posixpath.basename(name).rpartition(".")[0] for name in candidates]
        is_sidecar = self.matcher.match(stems) != NO_MATCH if len(stems) > 1 else [False] * len(stems)
        return [
            name
            for name, sidecar in zip(candidates, is_sidecar, strict=True)
            if not sidecar or has_extension(name, TABLE_EXTENSIONS)
        ]

    def _try(self, name: str) -> SideTable | None:
        if name not in self._parsed:
            try:
                self._parsed[name] = self._parse(name, None)
            except (ConfigError, DataLoss) as error:
                self._parsed[name] = None
                self._failures[name] = str(error)
        return self._parsed[name]

    def failure(self, name: str) -> str | None:
        """Why a candidate could not be parsed."""
        return self._failures.get(name)

    def _parse(self, name: str, option: str | None) -> SideTable:
        own = copy.copy(self.context)
        own.warnings, own.corrections = [], []
        if "label_file" in own.options and option != "label_file":
            own.options = {k: v for k, v in own.options.items() if k not in TABLE_OPTIONS or k.startswith("split")}
        if name.startswith(("/", S3)):
            where, data = name, self.context.read_side_file(name)
        else:
            where, data = self.context.root + name, self._read(name)
        if name.endswith(".mat"):
            sheet = read_matlab(data, where, self.images)
        else:
            sheet = read_sheet(data, where, own, self.matcher.count)
        try:
            image = find_image_column(sheet, own, self.matcher.count)
        except ConfigError:
            if "image" in own.options or any(self.matcher.count(roles.sample(sheet, name)) for name in sheet.columns):
                raise
            image = next(iter(sheet.columns))  # It may hold ids.
        return SideTable(name, sheet, image, own)

    def _names_pictures(self, table: SideTable) -> bool:
        cells = roles.sample(table.sheet, table.image)
        count = self.matcher.count(cells)
        if all(map(str.isdigit, cells)):
            return 2 * count > len(cells)  # A few such names may match by chance.
        return count > 0 or (len(table.names) > len(self.images) and self.matcher.count(list(table.names)) > 0)


def _join(table: SideTable, naming: list[SideTable]) -> bool:
    """Replaces a table's ids by file names, if another table has the same ids beside the names, as CUB's does."""
    for other in naming:
        if len(other.names) != len(table.names):
            continue
        for column, ids in other.sheet.columns.items():
            files = dict(zip(ids, other.names, strict=True)) if column != other.image else {}
            if len(files) == len(table.names) > 1 and files.keys() == set(table.names):
                table.sheet.columns[table.image] = Texts.of(files[cell] for cell in table.names)
                table.is_joined, other.holds_ids = True, len(other.sheet.columns) == 2
                return True
    return False


def _down_to(folder: str) -> Iterator[str]:
    yield ""
    yield from (folder[: at + 1] for at, character in enumerate(folder) if character == "/")
