"""The manifest format: a table is the source, and its rows are the records."""

import os
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._sources.format import Access, Format, Reader, Table
from queuesvc._sources.formats.manifest import roles
from queuesvc._sources.formats.manifest.paths import Finder
from queuesvc._sources.formats.manifest.split_column import read_splits
from queuesvc._sources.formats.manifest.table import (
    LIST_EXTENSIONS,
    TABLE_EXTENSIONS,
    TABLE_OPTIONS,
    find_image_column,
    has_extension,
    read_sheet,
    take_rows,
    to_table,
)
from queuesvc._sources.formats.manifest.text import Sheet
from queuesvc._sources.index.files import PATHS, FileReader, whole_files
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext
from queuesvc._sources.splits import TRAIN, split_in
from queuesvc._storage.base import MISSING


class ManifestFormat(Format):
    name = "manifest"
    options: ClassVar[Mapping[str, str]] = {
        "root": "where a manifest's paths start; default: its own folder",
        **TABLE_OPTIONS,
    }

    def select(self, context: ScanContext) -> list[str]:
        if len(context.listing.images):
            return []
        extensions = TABLE_EXTENSIONS if context.is_folder else TABLE_EXTENSIONS + LIST_EXTENSIONS
        return [name for name in context.files if has_extension(name, extensions)]

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        splits = {split: name for name in files if (split := split_in(os.path.basename(name)))}
        if len(files) != 1 and (not files or len(splits) != len(files)):
            raise ConfigError(
                f"{context.location!r} must be one manifest, or one for each split, such as train.csv and val.csv"
                + (f", but has {some(files)}" if files else "")
            )
        root = context.option("root", str)
        if root is not None:
            if context.storage.at(root).kind(root) != "folder":
                raise ConfigError(f"the root of {context.location!r}, {root!r}, is not a folder")
            root = root.rstrip("/") + "/"
        if len(files) == 1:
            return _by_split_column(context, *_read(context, files[0], root))
        return {split: _read(context, name, root)[0] for split, name in splits.items()}

    def reader(self, table: Table, access: Access) -> Reader:
        return FileReader(table, access)


def _read(context: ScanContext, name: str, fixed_root: str | None) -> tuple[Table, Sheet, str]:
    """A manifest's table, its sheet, and the name of its image column."""
    shard = context.open(name)
    finder = Finder(context, shard.location.rpartition("/")[0] + "/", fixed_root)

    def count_files(cells: list[str]) -> int:
        return max(finder.roots(cells).values(), default=0)

    sheet = read_sheet(shard.read(0, shard.size), shard.location, context, count_files)
    image = find_image_column(sheet, context, count_files)
    root = finder.choose_root(roles.sample(sheet, image), sheet.where)
    table = to_table(sheet, image, context)
    table.lengths, paths = finder.find_all(root, sheet, table.keys)
    table.meta = whole_files(root)
    if paths is not None:
        table.places[PATHS] = paths
    missing = table.lengths == MISSING
    first, place = table.keys[int(missing.argmax())], sheet.place(int(missing.argmax()))
    if missing.all():
        raise ConfigError(
            f"{place}: there is no {first!r} in {root!r}, nor any other file that is listed; "
            "set root to the folder where the paths start"
        )
    if missing.any():
        context.warn(f"{missing.sum()} listed files are missing, and are bad records; the first is {first!r} ({place})")
    return table, sheet, image


def _by_split_column(context: ScanContext, table: Table, sheet: Sheet, image: str) -> dict[str, Table]:
    splits = read_splits(sheet, image, context)
    if splits is None:
        return {TRAIN: table}
    context.note_correction(f"it served the rows of {some(splits.names)} as one dataset")
    if (unassigned := splits.codes < 0).any():
        context.warn(
            f"{unassigned.sum()} rows name no split and are left out, the first at "
            f"{sheet.place(int(unassigned.argmax()))}; split_column = false serves all rows as one dataset"
        )
    return {name: take_rows(table, np.flatnonzero(splits.codes == code)) for code, name in enumerate(splits.names)}
