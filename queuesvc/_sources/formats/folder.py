"""Folders of images: flat, by class, or by split and class."""

import numpy as np

from queuesvc._sources.format import Access, Format, Reader, Table
from queuesvc._sources.formats.manifest import labels_beside, warn_of_unused
from queuesvc._sources.formats.tree import Branch, Tree
from queuesvc._sources.index.columns import Texts
from queuesvc._sources.index.files import PATHS, FileReader, whole_files
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext, key_of
from queuesvc._storage.base import MISSING


class FolderFormat(Format):
    name = "folder"

    def select(self, context: ScanContext) -> list[str]:
        return []

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        branches = Tree(context.listing, context).branches()
        tables = {split: _table(split, branch, context) for split, branch in branches.items()}
        folders = {"", *(branch.prefix for branch in branches.values())}
        warn_of_unused(context, context.files, folders, "give its path, and set label if its columns leave doubt")
        return tables

    def reader(self, table: Table, access: Access) -> Reader:
        return FileReader(table, access)


def _table(split: str, branch: Branch, context: ScanContext) -> Table:
    unlabelled = branch.labels is None or len(branch.labels.names) == 1
    if unlabelled and "format" not in context.options and (listed := labels_beside(context, split, branch)):
        return listed
    table = branch.table(context.listing)
    table.meta = whole_files(context.root + branch.prefix)
    if ord("\\") in table.keys.data:
        names = branch.names(context.listing)
        table.places[PATHS] = Texts.of("" if key_of(name) == name else name for name in names)
    if len(broken := np.flatnonzero(table.lengths == MISSING)):
        context.warn(f"links whose files are missing are bad records: {some(table.keys.take(broken))}")
    return table
