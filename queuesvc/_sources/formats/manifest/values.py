"""Gives a manifest's columns their types. A column is numbers only if every cell is a number or a missing value."""

import json
import re
import unicodedata
from collections.abc import Callable

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array
from queuesvc._sources.formats.manifest.text import Sheet
from queuesvc._sources.index.columns import Column, Named, Texts
from queuesvc._sources.scan_context import ScanContext

_GROUP_MARKS = " '\xa0\u202f\u2019"


def _number_form(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"(?:0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[{other}{_GROUP_MARKS[1:]}][0-9]{{3}})+)"
    fraction = rf"(?:{whole}[{mark}][0-9]*|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    # A bare 1e5 is as likely to be a name or a hash as a number.
    return re.compile(rf"[-+\u2212]?(?:{fraction}|{whole}(?:[eE][-+][0-9]+)?)")


_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]*)")
_FORMS = {".": _number_form(".", ","), ",": _number_form(",", ".")}
_TO_PYTHON = {
    ".": str.maketrans("\u2212", "-", "," + _GROUP_MARKS),
    ",": str.maketrans("\u2212,", "-.", "." + _GROUP_MARKS),
}
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_MISSING = frozenset(
    {"na", "n/a", "n.a.", "nan", "+nan", "-nan", "null", "none", "nil", "missing", "undefined", "<na>", "\\n"}
    | {"#n/a", "#na", "#null!", "#value!", "#div/0!", "#num!", "#ref!", "?", "-", "--", ".", "\u2013", "\u2014"}
)
_PLURALS = ("labels", "classes", "targets", "tags", "categories")
_SEVERAL = "for several classes an image, give each a column of 0 and 1, and set label to the list of those columns"


def is_number(cell: str) -> bool:
    return bool(_FORMS["."].fullmatch(cell) or _FORMS[","].fullmatch(cell))


def is_missing(cell: str) -> bool:
    """Whether a cell is how R, pandas, SQL or a spreadsheet writes that a number is missing."""
    return cell.strip().lower() in _MISSING


def _is_word(cell: str) -> bool:
    return not is_number(cell) and not (cell.isascii() and cell.isdigit())


def _first_row(cells: Texts, wanted: Callable[[str], object]) -> int | None:
    """The first row that is not empty and is wanted."""
    start = 0
    for chunk in cells.chunks():
        if found := {cell for cell in set(chunk) if cell and wanted(cell)}:
            return start + next(row for row, cell in enumerate(chunk) if cell in found)
        start += len(chunk)
    return None


def _empty(cells: Texts) -> Array:
    return cells.offsets[1:] == cells.offsets[:-1]


class Values:
    """Changes the sheet: missing values among numbers become empty cells."""

    def __init__(self, sheet: Sheet, context: ScanContext) -> None:
        decimal = context.option("decimal", str)
        if decimal is not None and decimal not in _FORMS:
            raise ConfigError(f'the option \'decimal\' of {sheet.where!r} must be "." or ",", not {decimal!r}')
        self._sheet, self._decimal, self._warn = sheet, decimal, context.warn
        self._context = context

    def _blank_missing(self, name: str, is_label: bool = False) -> None:
        """`NA` among names is a name, and so is one that the imposed classes list."""
        sheet, cells = self._sheet, self._sheet.columns[name]
        row = None if name in sheet.strings else _first_row(cells, is_missing)
        if row is None or _first_row(cells, lambda cell: _is_word(cell) and not is_missing(cell)) is not None:
            return
        if is_label and cells[row] in (self._context.classes or ()):
            return
        if not is_label and _first_row(cells, lambda cell: not is_missing(cell)) is None:
            return
        sheet.columns[name] = Texts.of("" if is_missing(cell) else cell for cell in cells)
        self._context.note_correction(f"it took {cells[row]!r} in {name!r} for text, and the numbers beside it too")
        advice = "; if it is a class, list it in classes" if is_label else ""
        self._warn(f"{sheet.place(row)}: {cells[row]!r} in {name!r} is not a number, so the value is missing{advice}")

    def field(self, name: str) -> Column:
        """int64, or float64 with NaN for an empty cell, or else the text as it is."""
        self._blank_missing(name)
        sheet, cells = self._sheet, self._sheet.columns[name]
        if name in sheet.lists:
            vectors = self._vectors(name)
            return cells if isinstance(vectors, int) else vectors
        numbers = None if name in sheet.strings and name.lower() != "weight" else self._numbers(name)
        if numbers is None and name.lower() == "weight":
            self._warn_of_words(name, "the column cannot weigh samples")
        return cells if numbers is None else numbers

    def controls(self, name: str) -> Array:
        self._blank_missing(name)
        cells = self._sheet.columns[name]
        row = _first_row(cells, lambda cell: not re.fullmatch(r"\+?[0-9]{1,18}(?:[.,]0{1,2})?", cell))
        if row is not None:
            raise ConfigError(f"{self._sheet.place(row)}: a control is a whole number, 0 or more, not {cells[row]!r}")
        return np.fromiter((int(cell.replace(",", ".").partition(".")[0] or 0) for cell in cells), np.int64, len(cells))

    def label(self, name: str) -> Array | Named:
        self._blank_missing(name, is_label=True)
        sheet, cells = self._sheet, self._sheet.columns[name]
        if name in sheet.lists:
            if isinstance(vectors := self._vectors(name), int):
                raise ConfigError(
                    f"{sheet.place(vectors)}: a list of labels must be numbers, as many in every row, not "
                    f"{cells[vectors]}; for several classes an image, give each class a 0 or a 1"
                )
            return vectors.astype(np.float32)
        if name not in sheet.strings and cells[0].startswith("[") and not isinstance(lists := self._vectors(name), int):
            return lists.astype(np.float32)
        empty = _empty(cells)
        if empty.any():
            self._warn(f"{empty.sum()} rows have no label, the first at {sheet.place(int(empty.argmax()))}")
        distinct = Named.of(cells)
        if name in sheet.strings:
            return self._names(name, distinct)
        whole = all(map(_INTEGER.fullmatch, distinct.names))
        if whole and all(len(cell) < 12 and abs(int(cell)) < 2**31 for cell in distinct.names):
            if set(distinct.names) == {"-1", "1"}:
                self._warn(f"{name!r} holds -1 and 1, and -1 means no label; for 0 and 1, set classes = [-1, 1]")
            return np.array([*map(int, distinct.names), -1], np.int32)[distinct.codes]
        # Whole numbers too large for a label are identifiers, so they are class names.
        numbers = None if whole else self._numbers(name)
        if numbers is not None and np.array_equal(numbers, np.round(numbers), equal_nan=True):
            self._warn(f"the labels of {sheet.where!r} are floats, such as {cells[0]}; write 3, not 3.0, for a class")
        if numbers is not None and sheet.delimiter == "," and not self._decimal and name.lower() in _PLURALS:
            self._refuse_lists(name)
        return self._names(name, distinct) if numbers is None else numbers

    def _refuse_lists(self, name: str) -> None:
        """Under a plural such as "labels", 1,2 is as likely to be two classes as one number."""
        cells = self._sheet.columns[name]
        if (
            _first_row(cells, lambda cell: "." in cell) is None
            and (row := _first_row(cells, lambda c: "," in c)) is not None
        ):
            raise ConfigError(
                f"{self._sheet.place(row)}: {cells[row]!r} in {name!r} may be one number or several classes; "
                f'for a number, set decimal to ","; {_SEVERAL}'
            )

    def _warn_of_lists(self, name: str, classes: list[str]) -> None:
        known = set(classes)
        for cell in classes:
            parts = re.findall(r"[^\s,;|\[\]'\"]+", cell)
            if len(parts) > 1 and (known.issuperset(parts) or all(map(str.isdigit, parts))):
                self._warn(f"{cell!r} in {name!r} of {self._sheet.where!r} is read as one class; {_SEVERAL}")
                return

    def targets(self, names: list[str]) -> Array:
        """float32 (N, k), from k columns."""
        return np.column_stack([self._target(name) for name in names]).astype(np.float32)

    def _target(self, name: str) -> Array:
        self._blank_missing(name)
        sheet, cells = self._sheet, self._sheet.columns[name]
        numbers = self._numbers(name)
        if numbers is None:
            row = _first_row(cells, lambda cell: cell.lower() not in _TRUTH)
            if row is not None:
                row = _first_row(cells, lambda cell: not is_number(cell)) or row
                raise ConfigError(f"{sheet.place(row)}: the label {name!r} must be a number, not {cells[row]!r}")
            numbers = np.fromiter((_TRUTH.get(cell.lower(), np.nan) for cell in cells), np.float64, len(cells))
        if (empty := _empty(cells)).any():
            self._warn(f"{name!r} is empty, and so NaN, in {empty.sum()} rows, from {sheet.place(int(empty.argmax()))}")
        return numbers

    def _names(self, name: str, written: Named) -> Named:
        sheet = self._sheet
        composed = Named.of(unicodedata.normalize("NFC", cell) for cell in written.names)
        labels = Named(np.append(composed.codes, np.int32(-1))[written.codes], composed.names)
        self._warn_of_lists(name, labels.names)
        if 0 < 2 * sum(map(_is_word, labels.names)) < len(labels.names):
            self._warn_of_words(name, "all labels are read as class names")
        spellings: dict[str, str] = {}
        for label in labels.names:
            if (other := spellings.setdefault(label.casefold(), label)) != label and len(label) > 1:
                self._warn(f"{sheet.where!r} has both {other!r} and {label!r}, which are two classes")
                break
        return labels

    def _warn_of_words(self, name: str, outcome: str) -> None:
        cells = self._sheet.columns[name]
        if (row := _first_row(cells, _is_word)) is not None:
            self._warn(f"{self._sheet.place(row)}: {cells[row]!r} in {name!r} is not a number, so {outcome}")

    def _numbers(self, name: str) -> Array | None:
        cells = self._sheet.columns[name]
        if not len(cells.data):
            return None
        if _first_row(cells, lambda cell: not _INTEGER.fullmatch(cell)) is None:
            if _first_row(cells, lambda cell: len(cell) > 20 or abs(int(cell)) >> 63) is not None:
                return None
            if not _empty(cells).any():
                return np.fromiter(map(int, cells), np.int64, len(cells))
        mark = self._decimal_mark(name)
        if mark is None:
            return None
        table = _TO_PYTHON[mark]
        return np.fromiter((float(cell.translate(table) or "nan") for cell in cells), np.float64, len(cells))

    def _decimal_mark(self, name: str) -> str | None:
        """The column's decimal mark, or None if it is text."""
        sheet, cells = self._sheet, self._sheet.columns[name]
        if _first_row(cells, lambda cell: not is_number(cell)) is not None:
            return None
        not_point = _first_row(cells, lambda cell: not _FORMS["."].fullmatch(cell))
        not_comma = _first_row(cells, lambda cell: not _FORMS[","].fullmatch(cell))
        if self._decimal:
            return self._decimal if (not_point if self._decimal == "." else not_comma) is None else None
        if not_point is not None and not_comma is not None:
            raise ConfigError(
                f"{sheet.place(not_point)}: {cells[not_point]!r} has a decimal comma, but {cells[not_comma]!r} on line "
                f"{sheet.lines[not_comma]} has a point; use one of them in all of {name!r}"
            )
        if not_point is not None or not_comma is not None:
            return "." if not_point is None else ","
        row = _first_row(cells, lambda cell: "," in cell or (sheet.delimiter == ";" and "." in cell))
        if row is not None:
            raise ConfigError(
                f"{sheet.place(row)}: the mark in {cells[row]!r} may be a decimal one or set off thousands; "
                'set decimal to "," or "."'
            )
        return "."

    def _vectors(self, name: str) -> Array | int:
        """(N, k) numbers, or else the first row that is not such a list."""
        cells = self._sheet.columns[name]
        vectors, whole = None, True
        for row, cell in enumerate(cells):
            try:
                values = json.loads(cell)
            except ValueError:
                return row
            if not isinstance(values, list) or not all(isinstance(value, int | float) for value in values):
                return row
            vectors = np.empty((len(cells), len(values))) if vectors is None else vectors
            if len(values) != vectors.shape[1] or not values or max(map(abs, values)) > 2**53:
                return row
            vectors[row] = values
            whole = whole and "." not in cell and all(isinstance(value, int) for value in values)
        return 0 if vectors is None else vectors.astype(np.int64) if whole else vectors
