"""From a manifest's file to a table of records."""

import os
from collections.abc import Iterable, Mapping
from typing import ClassVar

import numpy as np

from queuesvc._errors import ConfigError, DataLoss
from queuesvc._sources.columns import Named
from queuesvc._sources.files import PATHS, FileReader, whole_files
from queuesvc._sources.format import SPLITS, Access, Format, Reader, Table
from queuesvc._sources.labels import some
from queuesvc._sources.manifest import roles
from queuesvc._sources.manifest.delimited import read_delimited
from queuesvc._sources.manifest.json_lines import read_json
from queuesvc._sources.manifest.paths import Finder, words_of
from queuesvc._sources.manifest.text import Sheet, opened
from queuesvc._sources.manifest.values import Values
from queuesvc._sources.survey import Survey
from queuesvc._sources.tree import Branch
from queuesvc._storage.base import MISSING
from queuesvc._types import Array

_TABLES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson")
_MAYBE_TABLES = (".txt", ".lst", ".list", ".json", ".manifest")
_MOST_CANDIDATES = 16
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

    def select(self, survey: Survey) -> list[str]:
        if len(survey.listing.images):
            return []
        return [name for name in survey.files if _has_extension(name, _TABLES + _MAYBE_TABLES * (not survey.is_folder))]

    def scan(self, survey: Survey, files: list[str]) -> dict[str, Table]:
        splits = {split: name for name in files for split in _splits_in(name) if len(_splits_in(name)) == 1}
        if len(files) == 1:
            splits = {"train": files[0]}
        elif not files or len(splits) != len(files):
            raise ConfigError(
                f"{survey.location!r} must be one manifest, or one for each split, such as train.csv and val.csv"
                + (f", but has {some(files)}" if files else "")
            )
        root = survey.option("root", str)
        if root is not None and survey.storage.at(root).kind(root) != "folder":
            raise ConfigError(f"the root of {survey.location!r}, {root!r}, is not a folder")
        manifests = {split: _Manifest(survey, name, root and root.rstrip("/") + "/") for split, name in splits.items()}
        return {split: manifest.table(manifest.root()) for split, manifest in manifests.items()}

    def reader(self, table: Table, access: Access) -> Reader:
        return FileReader(table, access)


class _Manifest:
    def __init__(self, survey: Survey, name: str, root: str | None) -> None:
        self._survey = survey
        shard = survey.open(name)
        self.finder = Finder(survey, shard.location.rpartition("/")[0] + "/", root)
        with opened(shard, survey.option("encoding", str)) as text:
            head = text.read(4096).lstrip("\ufeff \t\r\n")
            text.seek(0)
            if "".join(head.split()).startswith(('{"', '[{"')) or _has_extension(name, (".jsonl", ".ndjson", ".json")):
                self.sheet = read_json(text, shard.location, survey)
            else:
                self.sheet = read_delimited(text, shard.location, survey, self._count_files)
        if not self.sheet.lines:
            raise ConfigError(f"{shard.location!r} has no rows")
        self._image = roles.image_column(self.sheet, survey.options.get("image"), self._count_files)
        self.names = roles.sample(self.sheet, self._image)

    def _count_files(self, cells: list[str]) -> int:
        return max(self.finder.roots(cells).values(), default=0)

    def root(self) -> str:
        return self.finder.choose_root(self.names, self.sheet.where)

    def table(self, root: str) -> Table:
        sheet, survey = self.sheet, self._survey
        keys = sheet.columns[self._image]
        if (empty := keys.offsets[1:] == keys.offsets[:-1]).any():
            raise ConfigError(f"{sheet.place(int(empty.argmax()))}: the row names no image; fill it in or remove it")
        values = Values(sheet, survey.option("decimal", str), survey.warn)
        wanted = survey.options.get("label")
        chosen = roles.label_columns(sheet, self._image, wanted, survey.warn)
        labels: Array | Named | None = None
        if chosen:
            labels = values.targets(chosen) if isinstance(wanted, list | tuple) else values.label(chosen[0])
        columns = {}
        for name in (name for name in sheet.columns if name != self._image and name not in chosen):
            plain = roles.plain_name(name)
            column = values.controls(name) if plain == "control" else values.field(name)
            columns[plain if plain in roles.SPECIAL_NAMES else name] = column
        _warn_of_split_column(sheet, survey)
        lengths, paths = self.finder.find_all(root, sheet, keys)
        _report_missing(sheet, keys[int((lengths == MISSING).argmax())], lengths, root, survey)
        places = {} if paths is None else {PATHS: paths}
        return Table(keys, lengths, labels, columns=columns, places={**places}, meta=whole_files(root))


def _warn_of_split_column(sheet: Sheet, survey: Survey) -> None:
    for name, cells in sheet.columns.items():
        if roles.plain_name(name) in ("split", "set", "subset", "dataset", "partition"):
            splits = sorted(cell for cell in Named.of(cells).names if cell.lower() in SPLITS)
            if len(splits) > 1:
                survey.warn(
                    f"the column {name!r} of {sheet.where!r} is only a field, so the rows of {some(splits)} are all "
                    "in one dataset; to keep them apart, save a manifest for each"
                )


def _report_missing(sheet: Sheet, first: str, lengths: Array, root: str, survey: Survey) -> None:
    missing = lengths == MISSING
    place = sheet.place(int(missing.argmax()))
    if missing.all():
        raise ConfigError(
            f"{place}: there is no {first!r} in {root!r}, nor any other file that is listed; "
            "set root to the folder where the paths start"
        )
    if missing.any():
        survey.warn(f"{missing.sum()} listed files are missing, and are bad records; the first is {first!r} ({place})")


def labels_beside(survey: Survey, split: str, branch: Branch) -> Table | None:
    """For images that no class folders label: the table of the one manifest beside them that labels most of them."""
    folders = [survey.root + branch.prefix + branch.holder] if branch.holder else []
    found = {}
    for name in _candidates(survey, split, branch.prefix):
        warnings = list(survey.warnings)
        # Ids start again in each split, so a file that does not say which it is for speaks of the training images.
        own = split == "train" or split in _splits_in(name) or "/" in name
        table = _try(survey, name, [survey.root + branch.prefix, *folders] if own else [])
        if table and table.labels is not None and len(branch.rows) < 2 * len(_listed(survey, table, branch)):
            found[name] = table
        else:
            survey.warnings[:] = warnings
        survey.opened.discard(name)
    if len(found) != 1:
        if found:
            survey.warn(f"{some(found)} all label the images of {split!r}, so none is used; give the path of one")
        return None
    ((name, table),) = found.items()
    survey.opened.add(name)
    survey.warn(f'the labels of {split!r} come from {name!r}; set format = "folder" to do without it')
    for row in np.setdiff1d(branch.rows, _listed(survey, table, branch)).tolist():
        survey.ignore(survey.listing.images[row], "not listed in the manifest")
    return table


def warn_of_unused(survey: Survey, files: Iterable[str], folders: set[str], advice: str) -> None:
    """Names the tables directly in these folders that gave no labels, for the user may think that they did."""
    unused = [
        name
        for name in files
        if name[: name.rfind("/") + 1] in folders
        and _has_extension(name, _TABLES)
        and name not in survey.opened
        and words_of(name).isdisjoint(_NEVER_LABELS)
    ]
    if unused and "format" not in survey.options:
        survey.warn(f"no labels are taken from {some(unused)}; to use such a table, {advice}")


def _candidates(survey: Survey, split: str, prefix: str) -> list[str]:
    near = [name for name in survey.files if name[: name.rfind("/") + 1] in ("", prefix)]
    names = [name for name in near if _has_extension(name, _TABLES + _MAYBE_TABLES)]
    if len(names) > _MOST_CANDIDATES:
        # These are captions or annotations, one for each image.
        names = [name for name in near if _has_extension(name, _TABLES)]
    return [
        name
        for name in names
        if len(names) <= _MOST_CANDIDATES
        and words_of(name).isdisjoint(_NEVER_LABELS)
        and (not prefix or "/" in name or _splits_in(name) in (set(), {split}))
    ]


def _try(survey: Survey, name: str, roots: list[str]) -> Table | None:
    """A file that cannot be read as a list of these images is clutter, and clutter stops nothing."""
    try:
        manifest = _Manifest(survey, name, survey.root)
    except (ConfigError, DataLoss):
        return None
    for root in (*roots, survey.root):
        if 2 * manifest.finder.count(root, manifest.names) > len(manifest.names):
            try:
                return manifest.table(root)
            except ConfigError as error:
                survey.ignore(name, f"unusable as labels ({error})")
    return None


def _listed(survey: Survey, table: Table, branch: Branch) -> Array:
    """Which of a branch's images a table lists."""
    paths = table.places.get(PATHS, [""] * len(table.keys))
    root = table.meta["anchor"][len(survey.root) :]
    listed = {os.path.normpath(root + (path or key)) for key, path in zip(table.keys, paths, strict=True)}
    names = branch.names(survey.listing)
    return branch.rows[np.fromiter((branch.prefix + name in listed for name in names), bool, len(branch.rows))]
