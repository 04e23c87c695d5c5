"""Labels the pictures of a split from the side file that names most of them."""

import posixpath
from typing import NamedTuple

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array
from queuesvc._sources.format import Table
from queuesvc._sources.formats.folder.matching import AMBIGUOUS, NO_MATCH
from queuesvc._sources.formats.folder.side_files import SideFiles, SideTable, folder_of
from queuesvc._sources.formats.folder.tree import Branch
from queuesvc._sources.formats.manifest.split_column import is_split_table, read_splits
from queuesvc._sources.formats.manifest.table import take_rows, to_table
from queuesvc._sources.index.columns import Named
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import is_image
from queuesvc._sources.splits import TRAIN, split_role, splits_in
from queuesvc._storage.base import MISSING


class Records(NamedTuple):
    table: Table
    rows: Array
    """Each record's row in the listing, or `NO_MATCH` if its file is missing."""


class _Choice(NamedTuple):
    source: SideTable
    records: Records
    unmatched: Array
    """The table's rows that name no picture at all."""


class SideLabels:
    def __init__(self, side: SideFiles, branches: dict[str, Branch], lengths: Array) -> None:
        self._side, self._context, self._branches, self._lengths = side, side.context, branches, lengths
        self._given = side.given("label_file")
        self._tables: dict[SideTable, Table | None] = {}
        self.labelled: set[str] = set()
        """The splits that took their labels from a table."""
        self.problems: dict[str, str] = {}
        """Why a table that names the pictures gave no labels."""

    def records(self, split: str, look_above: bool = False) -> Records | None:
        side, branch = self._side, self._branches[split]
        if self._context.options.get("label_file") == []:
            return None
        choices = self._choices(split, self._given or side.found)
        if not choices and look_above and not self._given:
            choices = self._choices(split, side.above(split))
        # `trainval.txt` only repeats `train.txt` and `val.txt`.
        choices = [choice for choice in choices if "trainval" not in choice.source.name.lower()] or choices
        # A table right beside the pictures comes before one in a folder of its own.
        near = [c for c in choices if folder_of(c.source.name) in ("", branch.prefix) and not c.source.is_joined]
        choices = near or choices
        if len(choices) != 1:
            if choices:
                names = some(choice.source.name for choice in choices)
                self._context.warn(f"{names} all label the images of {split!r}, so none is used; label_file chooses")
            return None
        source, records, unmatched = choices[0]
        side.use(source)
        self.labelled.add(split)
        if not self._given:
            self._context.warn(f"the labels of {split!r} come from {source.name!r}; label_file = [] does without it")
        if not near or (not source.sheet.headed and len(source.sheet.columns) > 2):
            self._context.note_correction(f"it did not read the labels in {source.name!r}")
        if len(unmatched):
            outcome = "are bad records" if (records.rows == NO_MATCH).any() else "their rows are left out"
            row = int(unmatched[0])
            self._context.warn(
                f"{len(unmatched)} listed files are missing, and {outcome}; the first is {source.names[row]!r} "
                f"({source.sheet.place(row)})"
            )
        for name in side.images.take(np.setdiff1d(branch.rows, records.rows)):
            self._context.ignore(name, "not listed in the manifest")
        return records

    def candidates(self, split: str) -> list[Records]:
        """What each table that labels this split would give. Nothing is used or reported."""
        return [choice.records for choice in self._choices(split, self._side.found)]

    def _choices(self, split: str, tables: list[SideTable]) -> list[_Choice]:
        branch = self._branches[split]
        matcher = self._side.matcher_of(branch.rows) if len(self._branches) > 1 else self._side.matcher
        choices = []
        for source in tables:
            mentioned = {split_role(name) for name in splits_in(posixpath.basename(source.name))}
            is_other = (
                mentioned and split_role(split) not in mentioned and mentioned <= set(map(split_role, self._branches))
            )
            if (
                source.holds_ids
                or (is_split_table(source.sheet) and not self._given)
                or (is_other and self._own_folder(split))
            ):
                continue
            rows = matcher.match_column(source.names)
            if self._own_folder(split):
                is_own = split_role(split) in mentioned or source.name.startswith(branch.prefix)
                rows = self._without_namesakes(source, split, rows, is_own)
            if 2 * len(np.unique(rows[rows >= 0])) <= len(branch.rows) and not (self._given and (rows >= 0).any()):
                continue
            if (doubtful := rows == AMBIGUOUS).any():
                row = int(doubtful.argmax())
                self._refuse(source, f"{source.sheet.place(row)}: {source.names[row]!r} could be several pictures")
            elif table := self._table(source):
                choices.append(self._choice(source, table, rows))
        return choices

    def _own_folder(self, split: str) -> bool:
        prefix = self._branches[split].prefix
        return any(branch.prefix != prefix for branch in self._branches.values())

    def _without_namesakes(self, source: SideTable, split: str, rows: Array, is_own: bool) -> Array:
        """Ids start again in each split's folder, so a table that does not say which it is for is about `train`."""
        try:
            splits = read_splits(source.sheet, source.image, source.context)
        except ConfigError:
            splits = None
        if splits is not None and split in splits.names:
            return np.where(splits.codes == splits.names.index(split), rows, NO_MATCH)
        train = self._branches.get(TRAIN)
        if is_own or train is None or train.prefix == self._branches[split].prefix:
            return rows
        in_train = self._side.matcher_of(train.rows).match_column(source.names) != NO_MATCH
        return np.full_like(rows, NO_MATCH) if (in_train & (rows != NO_MATCH)).any() else rows

    def _table(self, source: SideTable) -> Table | None:
        """The whole table, if it has labels."""
        if source not in self._tables:
            self._tables[source] = None
            try:
                table = to_table(source.sheet, source.image, source.context)
            except ConfigError as error:
                self._refuse(source, str(error))
                return None
            if table.labels is None and source.context.options.get("label") != []:
                if columns := list(table.columns):
                    self.problems[source.name] = f"set label to one of its columns, {some(columns)}"
            elif not (isinstance(table.labels, Named) and all(map(is_image, table.labels.names))):
                self._tables[source] = table
        return self._tables[source]

    def _refuse(self, source: SideTable, problem: str) -> None:
        if self._given:
            raise ConfigError(problem)
        self.problems[source.name] = problem

    def _choice(self, source: SideTable, table: Table, rows: Array) -> _Choice:
        """Rows whose file is missing stay as bad records, unless the table is of more than these pictures."""
        missing = rows == NO_MATCH
        unmatched = np.flatnonzero(missing)
        if len(unmatched):
            unmatched = unmatched[self._side.matcher.match(source.names.take(unmatched)) == NO_MATCH]
        keep_missing = len(unmatched) == missing.sum() and 2 * len(unmatched) < len(rows)
        kept = np.arange(len(rows)) if keep_missing else np.flatnonzero(~missing)
        part = Table(**vars(take_rows(table, kept)))
        part.lengths = np.where(rows[kept] >= 0, self._lengths[rows[kept]], MISSING)
        return _Choice(source, Records(part, rows[kept]), unmatched)
