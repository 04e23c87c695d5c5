"""Divides the training pictures as side files say: by a table with a column of splits, or by a list for each split."""

import posixpath
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array
from queuesvc._sources.formats.folder.matching import AMBIGUOUS, Matcher
from queuesvc._sources.formats.folder.side_files import SideFiles, SideTable
from queuesvc._sources.formats.folder.tree import Branch
from queuesvc._sources.formats.manifest.split_column import read_splits
from queuesvc._sources.labels import some
from queuesvc._sources.splits import SPLIT_WORDS, TRAIN, split_in, split_role, words


class Division(NamedTuple):
    tables: list[SideTable]
    rows: dict[str, Array]
    """For each split, its pictures' rows in the listing."""


def divide(side: SideFiles, branch: Branch, taken: Collection[str]) -> dict[str, Array] | None:
    """The rows of each split, if side files give any. `taken` are the splits that have folders of their own."""
    context = side.context
    if context.options.get("split_column") is False:
        return None
    given = side.given("split_file")
    tables = given or [*side.given("label_file"), *side.found]
    if not tables:
        return None
    matcher = side.matcher_of(branch.rows) if taken else side.matcher
    divisions = [found for table in tables if (found := _by_column(table, matcher, bool(given)))]
    divisions = divisions or _by_lists(tables, matcher, branch, taken)
    divisions = [found for found in divisions if found.rows.keys() - {TRAIN} and found.rows.keys().isdisjoint(taken)]
    if not divisions:
        if given:
            raise ConfigError(
                f"split_file: {some(table.name for table in given)} must have a column of splits, or be a list for "
                "each split, with a name such as train.txt or test.txt"
            )
        return None
    chosen = divisions[0]
    names = some(table.name for table in chosen.tables)
    context.warn(f"the splits come from {names}; split_column = false does without them")
    context.note_correction(f"it did not read the splits in {names}")
    if others := [table.name for found in divisions if not _same(found, chosen) for table in found.tables]:
        context.warn(f"{some(others)} divide the pictures in other ways, and are not used; split_file chooses")
    for table in chosen.tables:
        side.use(table)
    return _without_overlap(side, chosen.rows, branch)


def _by_column(table: SideTable, matcher: Matcher, is_given: bool) -> Division | None:
    try:
        splits = read_splits(table.sheet, table.image, table.context, only_splits=is_given and not _listed_split(table))
    except ConfigError:
        if is_given or "split_names" in table.context.options:
            raise
        return None
    if splits is None:
        return None
    rows = _match(table, matcher)
    by_split = {name: rows[(splits.codes == code) & (rows >= 0)] for code, name in enumerate(splits.names)}
    return Division([table], {name: found for name, found in by_split.items() if len(found)})


def _by_lists(tables: list[SideTable], matcher: Matcher, branch: Branch, taken: Collection[str]) -> list[Division]:
    """Lists whose names differ only in the split belong together. `train1` and `test1` are the first of ten folds."""
    groups: dict[tuple[str, ...], dict[str, tuple[SideTable, Array]]] = {}
    for table in sorted(tables, key=lambda table: "trainval" in table.name.lower()):
        split = _listed_split(table)
        if split is None or split_role(split) in map(split_role, taken):
            continue
        rows = _match(table, matcher)
        # A list of everything divides nothing, and one of other pictures may match a few by chance.
        if 2 * np.count_nonzero(rows >= 0) > len(rows) or not table.names[0].isdigit():
            rows = np.unique(rows[rows >= 0])
            if 0 < len(rows) < len(branch.rows):
                rest = [word for word in words(_stem(table)) if word not in SPLIT_WORDS and word != "trainval"]
                groups.setdefault(tuple(word.zfill(8) for word in rest), {}).setdefault(split, (table, rows))
    sets = [groups[key] for key in sorted(groups, key=lambda key: (len(key), key)) if len(groups[key]) > 1]
    if not sets:
        sets = [{split: listed for key in sorted(groups, reverse=True) for split, listed in groups[key].items()}]
    return [
        Division([table for table, _ in lists.values()], {split: rows for split, (_, rows) in lists.items()})
        for lists in sets
    ]


def _stem(table: SideTable) -> str:
    return posixpath.basename(table.name).partition(".")[0]


def _listed_split(table: SideTable) -> str | None:
    return TRAIN if "trainval" in words(_stem(table)) else split_in(_stem(table))


def _match(table: SideTable, matcher: Matcher) -> Array:
    rows = matcher.match_column(table.names)
    if (doubtful := rows == AMBIGUOUS).any():
        row = int(doubtful.argmax())
        raise ConfigError(
            f"{table.sheet.place(row)}: {table.names[row]!r} could be any of several pictures; write its whole path, "
            "or set split_column = false to do without this file"
        )
    return rows


def _same(a: Division, b: Division) -> bool:
    return a.rows.keys() == b.rows.keys() and all(not len(np.setxor1d(a.rows[name], b.rows[name])) for name in a.rows)


def _without_overlap(side: SideFiles, listed: dict[str, Array], branch: Branch) -> dict[str, Array]:
    """No held-out picture is trained on. Where nothing lists the training pictures, they are all the others."""
    rows = {split: np.unique(found) for split, found in listed.items()}
    held_out = np.concatenate([found for split, found in rows.items() if split != TRAIN])
    if TRAIN in rows and len(both := np.intersect1d(rows[TRAIN], held_out)):
        side.context.warn(f"pictures listed as held out too are left out of 'train': {some(side.images.take(both))}")
    rows[TRAIN] = np.setdiff1d(rows.get(TRAIN, branch.rows), held_out)
    unlisted = side.images.take(np.setdiff1d(branch.rows, np.concatenate(list(rows.values()))))
    for name in unlisted:
        side.context.ignore(name, "in none of the splits")
    return {split: found for split, found in rows.items() if len(found)}
