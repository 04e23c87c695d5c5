"""Folders of images: flat, by class, or by split and class."""

import numpy as np

from queuesvc._sources.columns import Texts
from queuesvc._sources.files import PATHS, FileReader, whole_files
from queuesvc._sources.format import Access, Format, Reader, Table
from queuesvc._sources.labels import some
from queuesvc._sources.manifest import labels_beside, warn_of_unused
from queuesvc._sources.survey import Survey, key_of
from queuesvc._sources.tree import Branch, Tree
from queuesvc._storage.base import MISSING


class FolderFormat(Format):
    name = "folder"

    def select(self, survey: Survey) -> list[str]:
        return []

    def scan(self, survey: Survey, files: list[str]) -> dict[str, Table]:
        branches = Tree(survey.listing, survey).branches()
        tables = {split: _table(split, branch, survey) for split, branch in branches.items()}
        folders = {"", *(branch.prefix for branch in branches.values())}
        warn_of_unused(survey, survey.files, folders, "give its path, and set label if its columns leave doubt")
        return tables

    def reader(self, table: Table, access: Access) -> Reader:
        return FileReader(table, access)


def _table(split: str, branch: Branch, survey: Survey) -> Table:
    unlabelled = branch.labels is None or len(branch.labels.names) == 1
    if unlabelled and "format" not in survey.options and (listed := labels_beside(survey, split, branch)):
        return listed
    table = branch.table(survey.listing)
    table.meta = whole_files(survey.root + branch.prefix)
    if ord("\\") in table.keys.data:
        names = branch.names(survey.listing)
        table.places[PATHS] = Texts.of("" if key_of(name) == name else name for name in names)
    if len(broken := np.flatnonzero(table.lengths == MISSING)):
        survey.warn(f"links whose files are missing are bad records: {some(table.keys.take(broken))}")
    return table
