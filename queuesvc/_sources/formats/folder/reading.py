"""Folders of images: flat, by class, or by split and class, with labels and splits in side files or without."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array
from queuesvc._sources.format import Access, Format, Reader, Table
from queuesvc._sources.formats.folder import side_splits
from queuesvc._sources.formats.folder.side_files import SideFiles, folder_of, is_candidate, suggests_splits
from queuesvc._sources.formats.folder.side_labels import Records, SideLabels
from queuesvc._sources.formats.folder.tree import Branch, Tree, is_holder
from queuesvc._sources.formats.manifest.table import TABLE_EXTENSIONS, TABLE_OPTIONS, has_extension
from queuesvc._sources.index.columns import Named, Texts, TextsBuilder
from queuesvc._sources.index.files import PATHS, FileReader, whole_files
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext
from queuesvc._sources.splits import TRAIN, split_named
from queuesvc._storage import is_remote
from queuesvc._storage.base import MISSING

FOLDER_OPTIONS = {
    "class_folders": 'which folders are the classes: "top" (the default), "innermost" or "none"',
    "label_file": "the table that labels a folder's or an archive's pictures, or a list of them; default: detected",
    "split_file": "the table that gives the pictures' splits, or a list for each split; default: detected",
    **TABLE_OPTIONS,
}


class FolderFormat(Format):
    name = "folder"
    options: ClassVar[Mapping[str, str]] = FOLDER_OPTIONS

    def select(self, context: ScanContext) -> list[str]:
        return []

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        tree = Tree(context.listing, context)
        splits = read_tree(
            context, tree, tree.root_of_splits(), lambda name: context.read_side_file(context.root + name)
        )
        if len(splits) == 1:
            _warn_of_split_files_above(context)
        return {split: with_paths(context, records) for split, records in splits.items()}

    def reader(self, table: Table, access: Access) -> Reader:
        return FileReader(table, access)


def read_tree(context: ScanContext, tree: Tree, top: str, read: Callable[[str], bytes]) -> dict[str, Records]:
    """The records of each split under `top`. `read` gives the content of a file that is not a picture."""
    branches = tree.branches(top)
    side = SideFiles(context, tree, list(branches.values()), read)
    given = context.options.keys() & {"label_file", "split_file"}
    if not (side.candidates or given) and (unused := context.options.keys() & TABLE_OPTIONS.keys() - {"split_column"}):
        raise ConfigError(
            f"the option {min(unused)!r} does not apply to {context.location!r}, which has no table beside its "
            "images; label_file names one"
        )
    if TRAIN in branches and (divided := side_splits.divide(side, branches[TRAIN], branches.keys() - {TRAIN})):
        whole = tree.inside_holder(branches.pop(TRAIN))
        branches |= {split: whole.take(rows) for split, rows in divided.items()}
    if len(branches) == 1 and TRAIN in branches:
        tree.warn_of_hidden_splits(branches[TRAIN])
    labels = SideLabels(side, branches, tree.lengths)
    splits = _label_splits(context, tree, branches, labels)
    if _is_table_chosen(context):
        _require_labels(context, side, labels)
    _warn_of_unused(context, side, labels, all_in_train=branches.keys() == {TRAIN})
    context.opened.update(side.used)
    return splits


def _is_table_chosen(context: ScanContext) -> bool:
    return bool(context.options.get("label_file") or context.options.get("label"))


def _label_splits(
    context: ScanContext, tree: Tree, branches: dict[str, Branch], labels: SideLabels
) -> dict[str, Records]:
    """Class folders come before a side file, unless the user names the file or its column."""
    is_chosen = _is_table_chosen(context)
    by_folders = [branch.labels for branch in branches.values() if branch.has_classes and branch.labels]
    folder_classes = {name for named in by_folders for name in named.names}
    splits = {}
    for split, branch in branches.items():
        records = None
        if is_chosen or not branch.has_classes:
            records = labels.records(split, look_above=bool(folder_classes) and split != "test")
        if records is None and not is_chosen and "class_folders" not in context.options:
            records = _innermost_classes(context, tree, split, branch, labels)
        if records is None:
            tree.warn_of_doubtful_classes(branch)
        splits[split] = records or Records(branch.table(tree.listing), branch.rows)
    _name_by_innermost_folders(tree, branches, splits)
    _unlabel_numbers_among_names(context, splits)
    return splits


def _innermost_classes(
    context: ScanContext, tree: Tree, split: str, branch: Branch, labels: SideLabels
) -> Records | None:
    """A side file wins over the top folders where it gives each innermost folder a class of its own, as in Places."""
    if not branch.has_classes or not tree.is_deeper_than_classes(branch):
        return None
    found = labels.candidates(split)
    if len(found) != 1 or not _folder_names_by_label(tree, branch, found[0]):
        return None
    context.note_correction("it took the top folders for the classes, and not the innermost")
    return labels.records(split)


def _folder_names_by_label(tree: Tree, branch: Branch, records: Records) -> list[str]:
    """The innermost folders in the order of their pictures' labels, if those count them from 0; else nothing."""
    numbers = records.table.labels
    if not isinstance(numbers, np.ndarray) or numbers.ndim != 1 or numbers.dtype.kind != "i":
        return []
    present = records.rows >= 0
    folders = tree.innermost(branch.prefix + branch.holder, records.rows[present])
    pairs = np.unique(np.column_stack([numbers[present], folders.codes]), axis=0)
    one_to_one = len(pairs) == len(folders.names) > 1 and np.array_equal(pairs[:, 0], np.arange(len(pairs)))
    return [folders.names[code] for code in pairs[:, 1]] if one_to_one and (pairs[:, 1] >= 0).all() else []


def _name_by_innermost_folders(tree: Tree, branches: dict[str, Branch], splits: dict[str, Records]) -> None:
    """Numbers from a side file get the names of the folders that they stand for, if the classes are nested."""
    if TRAIN in splits and tree.is_deeper_than_classes(tree.inside_holder(branches[TRAIN])):
        names = _folder_names_by_label(tree, branches[TRAIN], splits[TRAIN])
        if any("/" in name for name in names):
            for records in splits.values():
                records.table.classes = names


def _unlabel_numbers_among_names(context: ScanContext, splits: dict[str, Records]) -> None:
    """Nothing says which class folder a number in a side file stands for, unless folders are numbers too."""
    names = [name for table, _ in splits.values() if isinstance(table.labels, Named) for name in table.labels.names]
    if context.classes is not None or all(map(str.isdecimal, names)):
        return
    for split, (table, _) in splits.items():
        if isinstance(table.labels, np.ndarray) and table.labels.dtype.kind == "i" and (table.labels >= 0).any():
            table.labels = None
            context.warn(
                f"the labels of {split!r} are not used: they are numbers, but the classes are names such as "
                f"{names[0]!r}; set classes to the names in the order of those numbers"
            )


def _require_labels(context: ScanContext, side: SideFiles, labels: SideLabels) -> None:
    if not labels.labelled:
        problems = [f"{name!r}: {problem}" for name, problem in labels.problems.items()]
        problems += [problem for name in side.candidates if (problem := side.failure(name))]
        cause = "; ".join(problems[:3]) or "label_file names the one to use"
        raise ConfigError(f"no single table labels the pictures of {context.location!r}: {cause}")


def _warn_of_unused(context: ScanContext, side: SideFiles, labels: SideLabels, all_in_train: bool) -> None:
    """Names the tables that gave nothing, since the user may think that they did."""
    unused = [name for name in side.candidates if name not in side.used]
    for name in unused:
        problem = labels.problems.get(name) or side.failure(name)
        if name in labels.problems and not labels.labelled:
            context.warn(f"no labels are taken from {name!r}: {problem}")
        elif problem and (all_in_train or not labels.labelled) and suggests_splits(name):
            context.warn(f"{name!r} may list held-out pictures, but cannot be read: {problem}")
        elif all_in_train and suggests_splits(name) and context.options.get("split_column") is not False:
            context.warn(f"{name!r} may list held-out pictures, but gives no splits; all are served as 'train'")
    if all_in_train and context.options.keys().isdisjoint(("split_file", "split_column", "format")):
        # These lie too deep to be searched, as VOC's `ImageSets/Main/val.txt` does.
        lists = [name for name in context.listing.others if _is_held_out_list(name) and name not in side.candidates]
        if lists:
            context.warn(f"{some(lists)} may list held-out pictures, but all are served as 'train'; set split_file")
    for table in side.found:
        if table.name in unused:
            for warning in table.context.warnings:
                if "name no splits" in warning:
                    context.warn(warning)
    if tables := [name for name in unused if has_extension(name, TABLE_EXTENSIONS) and name not in labels.problems]:
        context.warn(
            f"no labels are taken from {some(tables)}; to use such a table, set label_file to it, and label if its "
            "columns leave doubt"
        )


def _is_held_out_list(name: str) -> bool:
    return name.endswith(".txt") and split_named(name[len(folder_of(name)) : -4]) not in (None, TRAIN)


def _warn_of_split_files_above(context: ScanContext) -> None:
    """Serving `food-101/images` hides `food-101/meta/test.txt`, and would train on the pictures that it lists."""
    parent = folder_of(context.root[:-1])
    if not context.is_folder or is_remote(parent) or not is_holder(context.root[len(parent) : -1]):
        return
    if context.options.keys() & {"split_file", "split_column", "format"}:
        return
    with contextlib.suppress(ConfigError):
        children = context.storage.at(parent).children
        names = children(parent)
        folders = [name for name in names if name.lower() in ("meta/", "labels/", "splits/", "lists/", "annotations/")]
        names += [folder + name for folder in folders for name in children(parent + folder)]
        found = [name for name in names if is_candidate(name) and suggests_splits(name)]
        if found:
            context.warn(
                f"{some(found)} in {parent!r} may list held-out pictures, but all are served as 'train'; "
                "serve that folder, or set split_file"
            )


def with_paths(context: ScanContext, records: Records) -> Table:
    """Keys are joined to one folder, and only the records that this does not find get a path of their own."""
    table, rows = records
    images = context.listing.images
    first = int(np.argmax(rows >= 0))
    path, key = images[int(rows[first])], table.keys[first]
    folder = path.removesuffix(key) if ("/" + path).endswith("/" + key) else ""
    paths = _paths_from(folder, images, rows, table.keys)
    if paths is None:
        folder, paths = "", _paths_from("", images, rows, table.keys)
    table = replace(table, meta=whole_files(context.root + folder))
    table.places = {PATHS: paths} if paths is not None and len(paths.data) else {}
    if len(broken := np.flatnonzero((table.lengths == MISSING) & (rows >= 0))):
        context.warn(f"links whose files are missing are bad records: {some(table.keys.take(broken))}")
    return table


def _paths_from(folder: str, images: Texts, rows: Array, keys: Texts) -> Texts | None:
    """Each record's path from `folder`, or "" where that is its key. None if some lie outside the folder."""
    paths, start = TextsBuilder(), 0
    for chunk in keys.chunks():
        part = rows[start : start + len(chunk)]
        start += len(chunk)
        found = zip(images.take(part), chunk, part.tolist(), strict=True)
        names = [folder if row < 0 or path == folder + key else path for path, key, row in found]
        if not all(name.startswith(folder) for name in names):
            return None
        paths.extend([name[len(folder) :] for name in names])
    return paths.finish()
