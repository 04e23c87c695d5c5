"""Annotations in the columns of a manifest, a CSV file or a `metadata.jsonl`: captions, objects and masks."""

import ast
import contextlib
import io
import json
import posixpath
from collections.abc import Iterable
from typing import Any

from queuesvc._base.errors import BadRecord, ConfigError, DataLoss
from queuesvc._sources.annotations.builder import CAPTIONS, CLASS_MASKS, MaskFile
from queuesvc._sources.annotations.discovery import NUMBERED_CAPTION, head_of
from queuesvc._sources.annotations.options import (
    CAPTION_NAMES,
    CORNERS,
    MASK_NAMES,
    OBJECTS,
    OPEN_CLIP_COLUMNS,
    is_named_for_captions,
    is_numbered_caption,
)
from queuesvc._sources.annotations.problems import Kind
from queuesvc._sources.annotations.readers import captions, objects
from queuesvc._sources.annotations.readers.job import Job, find_pictures, read_text
from queuesvc._sources.formats.manifest import roles
from queuesvc._sources.formats.manifest.json_lines import read_json
from queuesvc._sources.formats.manifest.table import find_image_column, read_sheet
from queuesvc._sources.formats.manifest.text import Sheet
from queuesvc._sources.scan_context import ScanContext, is_image
from queuesvc._sources.splits import split_of_file, split_role
from queuesvc._storage import is_remote
from queuesvc._storage.base import MISSING

_CLASS_COLUMNS = ("class", "classname", "labelname", *map(roles.plain_name, objects.LABEL_KEYS))


def choose_column(names: Iterable[str], usual: Iterable[str], wanted: str | None = None) -> str | None:
    by_plain_name = {roles.plain_name(name): name for name in names}
    choices = usual if wanted is None else [roles.plain_name(wanted)]
    return next((by_plain_name[name] for name in choices if name in by_plain_name), None)


def masks_in_table(context: ScanContext, file: str) -> set[str]:
    """The locations of the masks that a table names, which are then no pictures. Its faults show when it is used."""
    with contextlib.suppress(ConfigError, DataLoss):
        sheet = read_sheet(context.read_side_file(file), file, context, lambda cells: sum(map(is_image, cells)))
        if name := _mask_column(context, sheet, list(sheet.columns)):
            pictures = [context.root + image for image in context.listing.images]
            return set(filter(None, find_pictures(pictures, list(sheet.columns[name]), file)))
    return set()


def _mask_column(context: ScanContext, sheet: Sheet, names: list[str]) -> str | None:
    files = [name for name in names if any(map(is_image, roles.sample(sheet, name)))]
    return choose_column(files, MASK_NAMES, context.options.get("masks"))


def read_tables(job: Job, files: dict[str, set[str]]) -> None:
    rows: list[objects.Row] = []
    box_tables = []
    # A file of boxes comes before a table of the same boxes.
    wants_objects = not job.builder.has_objects
    for file, contents in files.items():
        table = PictureTable(job, file)
        table.add_captions(is_expected="captions" in contents)
        table.add_masks()
        rows += table.object_rows() if wants_objects else []
        box_tables += [table] if wants_objects and "corners" in contents else []
    form = None if rows else "xyxy"
    if rows := rows or _box_rows(job, box_tables):
        objects.add_objects(job, rows, form)
        for record in sorted(set(range(job.builder.size)).difference(row.record for row in rows)):
            job.builder.report(Kind.NOT_ANNOTATED, repr(job.pictures[record]), "no row names it")


def _box_rows(job: Job, tables: list["PictureTable"]) -> list[objects.Row]:
    """Of tables with a row for each box. One of all splits may repeat the others, so a picture's first table counts."""
    classes = [table.box_classes() for table in tables]
    names = set().union(*classes) - {""}
    kind = int if all(map(str.isdecimal, names)) else str
    job.builder.names.update(names if kind is str else ())
    rows: list[objects.Row] = []
    for table, labels in zip(tables, classes, strict=True):
        sheet, taken = table.sheet, {row.record for row in rows}
        corners = [sheet.columns[roles.column_named(sheet, name)] for name in CORNERS]
        for row, record in table.rows:
            if record not in taken:
                box = [_parsed(column[row].strip()) for column in corners]
                entries = [] if box == [""] * 4 else [{"bbox": box, "class": labels[row] and kind(labels[row])}]
                rows.append(objects.Row(record, sheet.where, sheet.lines[row], entries, table.size(row)))
    return rows


class PictureTable:
    """A table whose rows name pictures."""

    def __init__(self, job: Job, file: str) -> None:
        self._job, self._builder, self._file = job, job.builder, file
        self.sheet, self._image = self._read()
        self.others = [name for name in self.sheet.columns if name != self._image]
        self._sides = [choose_column(self.others, [side]) for side in ("height", "width")]
        self.rows = self._match()

    def _read(self) -> tuple[Sheet, str]:
        context, file = self._job.context, self._file
        if NUMBERED_CAPTION.search(head_of(context, file)) and (
            sheet := captions.read_numbered(read_text(context, file), file)
        ):
            return sheet, "image"

        def count_files(cells: list[str]) -> int:
            return sum(records is not None for records in self._job.find(cells, file))

        try:
            data = context.read_side_file(file)
            sheet = (
                read_json(_as_json_lines(data, file), file, context)
                if file.endswith(".parquet")
                else read_sheet(data, file, context, count_files)
            )
        except BadRecord as error:
            raise ConfigError(f"cannot read {file!r}: {error}") from None
        if file.endswith(".parquet") and {"key", "url"} <= sheet.columns.keys():
            return sheet, "key"  # img2dataset names the files that it saves by their keys.
        return sheet, find_image_column(sheet, context, count_files)

    def _match(self) -> list[tuple[int, int]]:
        """Each row with its record. Where a manifest makes a record of every row, each gets only its own."""
        job, names = self._job, list(self.sheet.columns[self._image])
        split = split_of_file(self._file.removeprefix(job.context.root))
        roles_served = set(map(split_role, job.tables))
        if split and split_role(split) in roles_served - {split_role(job.split)}:
            return []
        by_picture: dict[tuple[int, ...], list[int]] = {}
        found = job.find(names, self._file)
        for row, records in enumerate(found if any(found) else ()):
            if records is None:
                self._builder.report(Kind.MISSING_PICTURE, self.sheet.place(row), f"it is {names[row]!r}")
            elif records:
                by_picture.setdefault(tuple(records), []).append(row)
        pairs: list[tuple[int, int]] = []
        are_boxes = set(map(roles.plain_name, self.others)).issuperset(CORNERS)
        for own, rows in by_picture.items():
            one_each = len(own) == len(rows) and not are_boxes
            pairs += zip(rows, own, strict=True) if one_each else ((row, record) for row in rows for record in own)
        return pairs

    def add_captions(self, is_expected: bool) -> None:
        sheet, names = self.sheet, self._caption_columns()
        if is_expected and not names and not sheet.headed and len(self.others) > 1:
            reason = f"no header fits its rows; put quotes around a caption that holds {sheet.delimiter!r}"
            for _, record in self.rows:
                self._builder.fail(record, CAPTIONS, repr(sheet.where), reason)
        if names and any(record in self._builder.captions for _, record in self.rows):
            self._job.context.warn(f"{sheet.where!r} adds captions to another file's; annotations chooses one")
        for row, record in self.rows if names else ():
            values = [self._caption_cell(name, row) for name in names]
            # Of numbered columns, a picture with fewer captions leaves the last ones empty.
            value = values[0] if len(names) == 1 else list(filter(None, values))
            place = f"{sheet.place(row)} ({sheet.columns[self._image][row]!r})"
            captions.add_captions(self._builder, record, value, place)

    def _caption_columns(self) -> list[str]:
        wanted = self._job.context.options.get("caption")
        is_open_clips = roles.plain_name(self._image) == OPEN_CLIP_COLUMNS[0]
        name = choose_column(self.others, CAPTION_NAMES + OPEN_CLIP_COLUMNS[1:] * is_open_clips, wanted)
        if name or wanted:
            return [name] if name else []
        numbered = [name for name in self.others if is_numbered_caption(roles.plain_name(name))]
        return numbered or (self.others if len(self.others) == 1 and is_named_for_captions(self._file) else [])

    def _caption_cell(self, name: str, row: int) -> object:
        sheet, cell = self.sheet, self.sheet.columns[name][row]
        if sheet.delimiter:
            return captions.list_in(cell.strip())
        if not cell:
            return cell if row in sheet.empty_texts.get(name, ()) else None
        value = _parsed(cell) if name in sheet.lists else cell
        return value if isinstance(value, list) else cell

    def add_masks(self) -> None:
        sheet, job = self.sheet, self._job
        name = _mask_column(job.context, sheet, self.others)
        for row, record in self.rows if name else ():
            if cell := sheet.columns[name or ""][row].replace("\\", "/"):
                # Masks' paths start where the pictures' do.
                start = job.pictures[record].removesuffix(sheet.columns[self._image][row].replace("\\", "/"))
                start = start if start.endswith("/") else posixpath.dirname(self._file) + "/"
                file = cell if cell[0] == "/" or is_remote(cell) else start + cell.removeprefix("./")
                backend = job.context.storage.at(file)
                job.context.depend(file, backend.version(file))
                if (length := backend.lengths("", [file])[0]) == MISSING:
                    self._builder.fail(record, CLASS_MASKS, sheet.place(row), f"the mask {file!r} is missing")
                else:
                    self._builder.masks[CLASS_MASKS][record] = MaskFile(file, length)

    def object_rows(self) -> list[objects.Row]:
        sheet = self.sheet
        if not (name := choose_column(self.others, [OBJECTS])):
            return []
        cells = [_parsed(cell) if cell else None for cell in sheet.columns[name]]
        if not any(isinstance(cell, dict | list) for cell in cells):
            return []
        self._builder.names.update(*map(objects.names_in, cells))
        return [objects.Row(own, self._file, sheet.lines[row], cells[row], self.size(row)) for row, own in self.rows]

    def size(self, row: int) -> Any:
        return tuple(side and _parsed(self.sheet.columns[side][row]) for side in self._sides)

    def box_classes(self) -> list[str]:
        if name := choose_column(self.others, _CLASS_COLUMNS):
            return [cell.strip() for cell in self.sheet.columns[name]]
        self._job.context.warn(f"no column of {self._file!r} is called class, so all its boxes have the class 0")
        return ["0"] * len(self.sheet.lines)


def _as_json_lines(parquet: bytes, where: str) -> io.StringIO:
    """A Parquet file's rows, one a line."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise ConfigError(f"to read {where!r}, pip install 'queuesvc[parquet]'") from None
    try:
        rows = pyarrow.parquet.ParquetFile(io.BytesIO(parquet)).read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise ConfigError(f"cannot read {where!r}: {error}") from None
    return io.StringIO("\n".join(json.dumps(row, default=str) for row in rows))


def _parsed(cell: str) -> Any:
    """JSON, or a Python literal, which is how pandas writes lists into CSV. Anything else stays text."""
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(cell)
    return cell
