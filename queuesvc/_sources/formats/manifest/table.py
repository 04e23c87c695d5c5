"""From a file to a sheet, and from a sheet to a table of records. Manifests and side files share both steps."""

import heapq
import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array
from queuesvc._sources.format import Table
from queuesvc._sources.formats.manifest import roles
from queuesvc._sources.formats.manifest.delimited import read_delimited
from queuesvc._sources.formats.manifest.json_lines import read_json
from queuesvc._sources.formats.manifest.text import Sheet, open_text
from queuesvc._sources.formats.manifest.values import Values, is_number
from queuesvc._sources.index.columns import Column, Named, Texts
from queuesvc._sources.scan_context import ScanContext

TABLE_EXTENSIONS = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson")
LIST_EXTENSIONS = (".txt", ".lst", ".list", ".json", ".manifest")
"""Of files that may be tables, but often are not."""
TABLE_OPTIONS = {
    "image": "the column or feature that holds the images",
    "label": "the column or feature that holds the labels, or a list of them",
    "columns": "names for the columns of a manifest that has no header",
    "delimiter": "the character between a manifest's cells, where it should not be detected",
    "decimal": 'a manifest\'s decimal mark, "." or ",", where its numbers leave doubt',
    "encoding": "a manifest's encoding, if it is not UTF-8, UTF-16, UTF-32 or Windows-1252",
    "split_column": "the column that gives each row's split, or false to keep all rows in one dataset",
    "split_names": 'names for the numbers in that column, from the lowest, such as ["train", "val", "test"]',
}

CountFiles = Callable[[list[str]], int]
"""How many of some cells name a picture that exists."""

_CLASS_WITH_BOX = re.compile(r"([^\W\d]\S*)(?: -?[\d.]+){4}(?: \S+(?: -?[\d.]+){4})*")


def has_extension(name: str, extensions: tuple[str, ...]) -> bool:
    return name.lower().removesuffix(".gz").endswith(extensions)


def read_sheet(data: bytes, where: str, context: ScanContext, count_files: CountFiles) -> Sheet:
    with open_text(data, where, context.option("encoding", str), context.warn) as text:
        head = "".join(text.read(4096).lstrip("\ufeff").split())
        text.seek(0)
        if head.startswith(('{"', '[{"')) or has_extension(where, (".jsonl", ".ndjson", ".json")):
            sheet = read_json(text, where, context)
        else:
            sheet = read_delimited(text, where, context, count_files)
    if not sheet.lines:
        # Every row may look like a comment, as where all have the class "#".
        _insert_rows(sheet, sorted(row for row in sheet.skipped if count_files(row[1])))
        restored = set(sheet.lines)
        sheet.skipped = [row for row in sheet.skipped if row[0] not in restored]
    if not sheet.lines:
        raise ConfigError(f"{where!r} has no rows")
    return sheet


def find_image_column(sheet: Sheet, context: ScanContext, count_files: CountFiles) -> str:
    """The column that names the pictures. Skipped rows that name one in it are records, and return to the sheet."""
    image = roles.image_column(sheet, context.options.get("image"), count_files)
    if not sheet.skipped:
        return image
    place, width = sheet.places[image], max(sheet.places.values()) + 1
    records = [
        (line, cells) for line, cells in sheet.skipped if place < len(cells) <= width and count_files([cells[place]])
    ]
    if left_out := sorted({line for line, _ in sheet.skipped} - {line for line, _ in records}):
        context.warn(
            f"{len(left_out)} lines of {sheet.where!r} name no picture, and are left out as titles, comments, "
            f"repeated headers or totals; the first is line {left_out[0]}"
        )
    if records:
        context.note_correction(f"it took {len(records)} rows of {sheet.where!r} for comments or totals")
        _insert_rows(sheet, sorted(records))
    sheet.skipped = []
    return image


def _insert_rows(sheet: Sheet, rows: list[tuple[int, list[str]]]) -> None:
    for name, column in sheet.columns.items():
        place = sheet.places.get(name, 0)
        added = [(line, cells[place] if place < len(cells) else "") for line, cells in rows]
        sheet.columns[name] = Texts.of(cell for _, cell in heapq.merge(zip(sheet.lines, column, strict=True), added))
    sheet.lines = sorted([*sheet.lines, *(line for line, _ in rows)])


def to_table(sheet: Sheet, image: str, context: ScanContext) -> Table:
    """The rows' keys, labels and fields. Their lengths are left to the caller, who finds the files."""
    keys = sheet.columns[image]
    if (empty := keys.offsets[1:] == keys.offsets[:-1]).any():
        raise ConfigError(f"{sheet.place(int(empty.argmax()))}: the row names no image; fill it in or remove it")
    sheet = replace(sheet, columns=dict(sheet.columns))
    values = Values(sheet, context)
    wanted = context.options.get("label")
    chosen = roles.label_columns(sheet, image, wanted, context.warn)
    labels: Array | Named | None = None
    if chosen and isinstance(wanted, list | tuple):
        labels = values.targets(chosen)
    elif chosen:
        _drop_boxes(sheet, chosen[0], context)
        labels = values.label(chosen[0])
    columns = {}
    for name in [name for name in sheet.columns if name != image and name not in chosen]:
        plain = roles.plain_name(name)
        column = values.controls(name) if plain == "control" else values.field(name)
        columns[plain if plain in roles.SPECIAL_NAMES else name] = column
    return Table(keys, np.zeros(len(keys), np.int64), labels, columns=columns)


def _drop_boxes(sheet: Sheet, name: str, context: ScanContext) -> None:
    """A cell such as `n01440764 12 3 80 95`, a class with a box for each object, stands for its first class."""
    cells = [cell.strip() for cell in roles.sample(sheet, name) if cell]
    if cells and all(_CLASS_WITH_BOX.fullmatch(cell) and not is_number(cell) for cell in cells):
        sheet.columns[name] = Texts.of(cell.strip().partition(" ")[0] for cell in sheet.columns[name])
        context.note_correction(f"it took the boxes in {name!r} of {sheet.where!r} for parts of the class names")


def take_rows(table: Table, rows: Array) -> Table:
    """A table of some of another's records."""
    if len(rows) == len(table.keys):
        return table

    def take(column: Column) -> Column:
        return Texts.of(column.take(rows)) if isinstance(column, Texts) else column[rows]

    labels = table.labels
    if labels is not None:
        labels = Named(labels.codes[rows], labels.names) if isinstance(labels, Named) else labels[rows]
    return replace(
        table,
        keys=Texts.of(table.keys.take(rows)),
        lengths=table.lengths[rows],
        labels=labels,
        columns={name: take(column) for name, column in table.columns.items()},
        places={name: take(column) for name, column in table.places.items()},
    )
