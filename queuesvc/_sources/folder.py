"""Folders of images: flat, by class, or by split and class."""

from queuesvc._sources.columns import Texts
from queuesvc._sources.files import PATHS, FileReader, whole_files
from queuesvc._sources.format import Access, Format, Reader, Table
from queuesvc._sources.survey import Survey, key_of
from queuesvc._sources.tree import Branch, Tree


class FolderFormat(Format):
    name = "folder"

    def select(self, survey: Survey) -> list[str]:
        return []

    def scan(self, survey: Survey, files: list[str]) -> dict[str, Table]:
        branches = Tree(survey.listing, survey).branches()
        return {split: _table(branch, survey) for split, branch in branches.items()}

    def reader(self, table: Table, access: Access) -> Reader:
        return FileReader(table, access)


def _table(branch: Branch, survey: Survey) -> Table:
    table = branch.table(survey.listing)
    table.meta = whole_files(survey.root + branch.prefix)
    if ord("\\") in table.keys.data:
        names = branch.names(survey.listing)
        table.places[PATHS] = Texts.of("" if key_of(name) == name else name for name in names)
    return table
