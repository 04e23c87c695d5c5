"""From a manifest's file to a table of records."""

import os
from collections.abc import Iterable, Mapping
from typing import ClassVar

import numpy as np

from queuesvc._base.errors import ConfigError, DataLoss
from queuesvc._base.types import Array
from queuesvc._sources.format import SPLITS, Access, Format, Reader, Table
from queuesvc._sources.formats.manifest import roles
from queuesvc._sources.formats.manifest.delimited import read_delimited
from queuesvc._sources.formats.manifest.json_lines import read_json
from queuesvc._sources.formats.manifest.paths import Finder, words_of
from queuesvc._sources.formats.manifest.text import Sheet, open_text
from queuesvc._sources.formats.manifest.values import Values
from queuesvc._sources.formats.tree import Branch
from queuesvc._sources.index.columns import Named
from queuesvc._sources.index.files import PATHS, FileReader, whole_files
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext
from queuesvc._storage.base import MISSING

_TABLES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson")
_MAYBE_TABLES = (".txt", ".lst", ".list", ".json", ".manifest")
_MAX_CANDIDATES = 16
_NEVER_LABELS = ("submission", "predictions", "readme", "license")


def _has_extension(name: str, extensions: tuple[str, ...]) -> bool:
    return name.lower().removesuffix(".gz").endswith(extensions)


def _splits_in(name: str) -> set[str]:
    """The splits that a file's name mentions."""
    return {word.removesuffix("ing") for word in words_of(os.path.basename(name)) if word in SPLITS}


class ManifestFormat(Format):
    name = "manifest"
    options: ClassVar[Mapping[str, str]] = {
        "root": "where a manifest's paths start; default: its own folder",
        "image": "the column or feature that holds the images",
        "label": "the column or feature that holds the labels, or a list of them",
        "columns": "names for the columns of a manifest that has no header",
        "delimiter": "the character between a manifest's cells, where it should not be detected",
        "decimal": 'a manifest\'s decimal mark, "." or ",", where its numbers leave doubt',
        "encoding": "a manifest's encoding, if it is not UTF-8, UTF-16, UTF-32 or Windows-1252",
    }

    def select(self, context: ScanContext) -> list[str]:
        if len(context.listing.images):
            return []
        return [
            name for name in context.files if _has_extension(name, _TABLES + _MAYBE_TABLES * (not context.is_folder))
        ]

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        splits = {split: name for name in files for split in _splits_in(name) if len(_splits_in(name)) == 1}
        if len(files) == 1:
            splits = {"train": files[0]}
        elif not files or len(splits) != len(files):
            raise ConfigError(
                f"{context.location!r} must be one manifest, or one for each split, such as train.csv and val.csv"
                + (f", but has {some(files)}" if files else "")
            )
        root = context.option("root", str)
        if root is not None and context.storage.at(root).kind(root) != "folder":
            raise ConfigError(f"the root of {context.location!r}, {root!r}, is not a folder")
        manifests = {split: _Manifest(context, name, root and root.rstrip("/") + "/") for split, name in splits.items()}
        return {split: manifest.table(manifest.root()) for split, manifest in manifests.items()}

    def reader(self, table: Table, access: Access) -> Reader:
        return FileReader(table, access)


class _Manifest:
    def __init__(self, context: ScanContext, name: str, root: str | None) -> None:
        self._context = context
        shard = context.open(name)
        self.finder = Finder(context, shard.location.rpartition("/")[0] + "/", root)
        with open_text(shard, context.option("encoding", str)) as text:
            head = text.read(4096).lstrip("\ufeff \t\r\n")
            text.seek(0)
            if "".join(head.split()).startswith(('{"', '[{"')) or _has_extension(name, (".jsonl", ".ndjson", ".json")):
                self.sheet = read_json(text, shard.location, context)
            else:
                self.sheet = read_delimited(text, shard.location, context, self._count_files)
        if not self.sheet.lines:
            raise ConfigError(f"{shard.location!r} has no rows")
        self._image = roles.image_column(self.sheet, context.options.get("image"), self._count_files)
        self.names = roles.sample(self.sheet, self._image)

    def _count_files(self, cells: list[str]) -> int:
        return max(self.finder.roots(cells).values(), default=0)

    def root(self) -> str:
        return self.finder.choose_root(self.names, self.sheet.where)

    def table(self, root: str) -> Table:
        sheet, context = self.sheet, self._context
        keys = sheet.columns[self._image]
        if (empty := keys.offsets[1:] == keys.offsets[:-1]).any():
            raise ConfigError(f"{sheet.place(int(empty.argmax()))}: the row names no image; fill it in or remove it")
        values = Values(sheet, context.option("decimal", str), context.warn)
        wanted = context.options.get("label")
        chosen = roles.label_columns(sheet, self._image, wanted, context.warn)
        labels: Array | Named | None = None
        if chosen:
            labels = values.targets(chosen) if isinstance(wanted, list | tuple) else values.label(chosen[0])
        columns = {}
        for name in (name for name in sheet.columns if name != self._image and name not in chosen):
            plain = roles.plain_name(name)
            column = values.controls(name) if plain == "control" else values.field(name)
            columns[plain if plain in roles.SPECIAL_NAMES else name] = column
        _warn_of_split_column(sheet, context)
        lengths, paths = self.finder.find_all(root, sheet, keys)
        _report_missing(sheet, keys[int((lengths == MISSING).argmax())], lengths, root, context)
        places = {} if paths is None else {PATHS: paths}
        return Table(keys, lengths, labels, columns=columns, places={**places}, meta=whole_files(root))


def _warn_of_split_column(sheet: Sheet, context: ScanContext) -> None:
    for name, cells in sheet.columns.items():
        if roles.plain_name(name) in ("split", "set", "subset", "dataset", "partition"):
            splits = sorted(cell for cell in Named.of(cells).names if cell.lower() in SPLITS)
            if len(splits) > 1:
                context.warn(
                    f"the column {name!r} of {sheet.where!r} is only a field, so the rows of {some(splits)} are all "
                    "in one dataset; to keep them apart, save a manifest for each"
                )


def _report_missing(sheet: Sheet, first: str, lengths: Array, root: str, context: ScanContext) -> None:
    missing = lengths == MISSING
    place = sheet.place(int(missing.argmax()))
    if missing.all():
        raise ConfigError(
            f"{place}: there is no {first!r} in {root!r}, nor any other file that is listed; "
            "set root to the folder where the paths start"
        )
    if missing.any():
        context.warn(f"{missing.sum()} listed files are missing, and are bad records; the first is {first!r} ({place})")


def labels_beside(context: ScanContext, split: str, branch: Branch) -> Table | None:
    """For images that no class folders label: the table of the one manifest beside them that labels most of them."""
    folders = [context.root + branch.prefix + branch.holder] if branch.holder else []
    found = {}
    for name in _candidates(context, split, branch.prefix):
        warnings = list(context.warnings)
        # Ids start again in each split, so a file that does not say which it is for speaks of the training images.
        own = split == "train" or split in _splits_in(name) or "/" in name
        table = _try(context, name, [context.root + branch.prefix, *folders] if own else [])
        if table and table.labels is not None and len(branch.rows) < 2 * len(_listed(context, table, branch)):
            found[name] = table
        else:
            context.warnings[:] = warnings
        context.opened.discard(name)
    if len(found) != 1:
        if found:
            context.warn(f"{some(found)} all label the images of {split!r}, so none is used; give the path of one")
        return None
    ((name, table),) = found.items()
    context.opened.add(name)
    context.warn(f'the labels of {split!r} come from {name!r}; set format = "folder" to do without it')
    for row in np.setdiff1d(branch.rows, _listed(context, table, branch)).tolist():
        context.ignore(context.listing.images[row], "not listed in the manifest")
    return table


def warn_of_unused(context: ScanContext, files: Iterable[str], folders: set[str], advice: str) -> None:
    """Names the tables directly in these folders that gave no labels, for the user may think that they did."""
    unused = [
        name
        for name in files
        if name[: name.rfind("/") + 1] in folders
        and _has_extension(name, _TABLES)
        and name not in context.opened
        and words_of(name).isdisjoint(_NEVER_LABELS)
    ]
    if unused and "format" not in context.options:
        context.warn(f"no labels are taken from {some(unused)}; to use such a table, {advice}")


def _candidates(context: ScanContext, split: str, prefix: str) -> list[str]:
    near = [name for name in context.files if name[: name.rfind("/") + 1] in ("", prefix)]
    names = [name for name in near if _has_extension(name, _TABLES + _MAYBE_TABLES)]
    if len(names) > _MAX_CANDIDATES:
        # These are captions or annotations, one for each image.
        names = [name for name in near if _has_extension(name, _TABLES)]
    return [
        name
        for name in names
        if len(names) <= _MAX_CANDIDATES
        and words_of(name).isdisjoint(_NEVER_LABELS)
        and (not prefix or "/" in name or _splits_in(name) in (set(), {split}))
    ]


def _try(context: ScanContext, name: str, roots: list[str]) -> Table | None:
    """A file that cannot be read as a list of these images is unrelated, and must not stop the scan."""
    try:
        manifest = _Manifest(context, name, context.root)
    except (ConfigError, DataLoss):
        return None
    for root in (*roots, context.root):
        if 2 * manifest.finder.count(root, manifest.names) > len(manifest.names):
            try:
                return manifest.table(root)
            except ConfigError as error:
                context.ignore(name, f"unusable as labels ({error})")
    return None


def _listed(context: ScanContext, table: Table, branch: Branch) -> Array:
    """Which of a branch's images a table lists."""
    paths = table.places.get(PATHS, [""] * len(table.keys))
    root = table.meta["anchor"][len(context.root) :]
    listed = {os.path.normpath(root + (path or key)) for key, path in zip(table.keys, paths, strict=True)}
    names = branch.names(context.listing)
    return branch.rows[np.fromiter((branch.prefix + name in listed for name in names), bool, len(branch.rows))]
