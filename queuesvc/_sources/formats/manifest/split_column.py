"""Reads which split each row belongs to, from a column of a manifest or side file."""

import os

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._sources.formats.manifest import roles
from queuesvc._sources.formats.manifest.text import Sheet
from queuesvc._sources.formats.manifest.values import is_missing
from queuesvc._sources.index.columns import Named
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext
from queuesvc._sources.splits import TRAIN, split_in, split_named, words

_COLUMN_NAMES = ("split", "splits", "set", "subset", "dataset", "partition", "usage", "phase", "stage", "mode", "fold")
_FILE_WORDS = frozenset(("split", "splits", "partition", "partitions"))
_FLAGS = {"0": False, "1": True, "false": False, "true": True, "no": False, "yes": True}
_MAX_SPLITS = 16


def is_split_table(sheet: Sheet) -> bool:
    """Whether the table says nothing but each picture's split, as `list_eval_partition.txt` does."""
    if len(sheet.columns) != 2:
        return False
    named_so = not _FILE_WORDS.isdisjoint(words(os.path.basename(sheet.where)))
    if sheet.headed:
        plain = set(map(roles.plain_name, sheet.columns))
        return not plain.isdisjoint(("split", "partition")) or (named_so and plain.isdisjoint(roles.LABEL_NAMES))
    # `train_split.txt` is the list of one split, and its second column holds labels.
    return named_so and ("partition" in sheet.where.lower() or split_in(os.path.basename(sheet.where)) is None)


def read_splits(sheet: Sheet, image: str, context: ScanContext, *, only_splits: bool = False) -> Named | None:
    """Each row's split, if a column gives several. `only_splits` says that the table is there for nothing else."""
    wanted = context.options.get("split_column")
    if wanted is False:
        return None
    others = [name for name in sheet.columns if name != image]
    is_sure = wanted is not None or (len(others) == 1 and (only_splits or is_split_table(sheet)))
    for name in others if wanted is None else [roles.column_named(sheet, wanted)]:
        is_flag = words(name)[:1] == ["is"] and split_in(name) is not None
        is_usual = roles.plain_name(name) in _COLUMN_NAMES or "split" in words(name)
        if name == context.options.get("label"):
            continue
        if sheet.headed and not (is_sure or is_flag or is_usual):
            _warn_if_splits(sheet, name, context)
            continue
        cells = Named.of(map(_plain_cell, sheet.columns[name]))
        if is_sure or is_flag or is_usual:
            names = _from_words(cells.names, wanted is not None)
        else:
            names = [split for cell in cells.names if (split := split_named(cell))]
            names = names if len(names) == len(cells.names) and TRAIN in names else []
        if not names and (is_sure or is_flag):
            names = _from_numbers(cells.names, name, sheet, context)
        if len(set(names)) > 1:
            merged = Named.of(names)
            return Named(np.append(merged.codes, np.int32(-1))[cells.codes], merged.names)
        if wanted is not None and not names:
            raise ConfigError(
                f"cannot tell which splits {some(cells.names)} in {name!r} of {sheet.where!r} stand for; "
                'set split_names to their names in order, as in ["train", "val", "test"]'
            )
        if len(cells.names) > 1 and not names and (is_sure or roles.plain_name(name) in ("split", "partition")):
            context.warn(
                f"the values {some(cells.names)} in {name!r} of {sheet.where!r} name no splits, so all rows are in one "
                "dataset; split_column and split_names keep them apart"
            )
    return None


def _warn_if_splits(sheet: Sheet, name: str, context: ScanContext) -> None:
    """A column such as `group` may hold `train` and `test`. Its name leaves doubt, so it divides nothing."""
    cells = sheet.columns[name]
    if roles.plain_name(name) in roles.LABEL_NAMES or not len(cells) or split_named(cells[0].strip()) is None:
        return
    values = Named.of(map(_plain_cell, cells)).names
    if {split_named(value) for value in values} - {None} > {TRAIN}:
        context.warn(
            f"the values {some(values)} in {name!r} of {sheet.where!r} look like splits, but all rows are in one "
            f'dataset; split_column = "{name}" keeps them apart'
        )


def _plain_cell(cell: str) -> str:
    """A missing value is no split. pandas writes 1 as 1.0 in a column that has one."""
    return "" if is_missing(cell) else cell.strip().lower().removesuffix(".0")


def _from_words(values: list[str], is_chosen: bool) -> list[str]:
    """A value such as `restval` beside `train` is a split too, under its own name."""
    known = [split_named(value) for value in values]
    mentioned = [split_in(value) for value in values]
    has_names = TRAIN in mentioned or sum(map(bool, known)) > 1
    if is_chosen:
        has_names = not all(value.isdigit() or value in _FLAGS for value in values)
    if not has_names or len(values) > _MAX_SPLITS:
        return []
    return [
        split or (mention if mention and mentioned.count(mention) == 1 else value)
        for value, split, mention in zip(values, known, mentioned, strict=True)
    ]


def _from_numbers(values: list[str], column: str, sheet: Sheet, context: ScanContext) -> list[str]:
    """A column such as `is_valid` says what 1 means. Other numbers follow the conventions of CUB and CelebA."""
    given = context.option("split_names", list)
    if given is not None:
        ordered = sorted(values, key=lambda value: (len(value), value))
        if len(given) != len(values) or not all(isinstance(name, str) and name for name in given):
            raise ConfigError(f"split_names must give a name for each of {some(ordered)} in {sheet.where!r}")
        return [given[ordered.index(value)] for value in values]
    is_flag = set(values) <= _FLAGS.keys()
    if is_flag and (flagged := split_in(column)):
        unflagged = "test" if flagged == TRAIN else TRAIN
        return [flagged if _FLAGS[value] else unflagged for value in values]
    if is_flag and {"train", "test"} <= set(words(os.path.basename(sheet.where))):
        names = [TRAIN if _FLAGS[value] else "test" for value in values]
    elif set(values) <= {"0", "1", "2"} and ("2" in values or "partition" in sheet.where.lower()):
        names = [(TRAIN, "val", "test")[int(value)] for value in values]
    else:
        return []
    meanings = ", ".join(f"{value} as {name!r}" for value, name in sorted(zip(values, names, strict=True)))
    context.warn(f"{sheet.where!r} is read with {meanings}; split_names gives the numbers other names")
    return names
