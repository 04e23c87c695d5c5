"""Parses CSV, TSV and `path label` lines into a sheet, finding the delimiter and the header."""

import array
import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TextIO

from queuesvc._base.errors import ConfigError
from queuesvc._decoders.formats import IMAGE_EXTENSIONS
from queuesvc._sources.formats.manifest.roles import IMAGE_NAMES, LABEL_NAMES, SPECIAL_NAMES, plain_name
from queuesvc._sources.formats.manifest.text import Sheet
from queuesvc._sources.formats.manifest.values import is_number
from queuesvc._sources.index.columns import TextsBuilder
from queuesvc._sources.scan_context import ScanContext, is_image

SPACES = " "
# In order of preference: a comma may be a decimal one, or part of a name, and a space is often part of one.
_DELIMITERS = ("\t", ";", ",", "|", SPACES)
_SAMPLE_LINES = 300
_MAX_TITLE_ROWS = 30
# Small enough that rows are freed before the garbage collector has to look at them.
_ROWS_AT_ONCE = 256
_BLANKS = " \t\r\n\xa0\ufeff\u200b\u202f\x1a\0"
_EXTENSIONS = "|".join(sorted(IMAGE_EXTENSIONS))
_PATH_FIRST = re.compile(rf"""(".*?"|'.*?'|.*?\.(?:{_EXTENSIONS})|\S+)(?:\s+(.*))?""", re.I)
_NUMBERED_PATH = re.compile(rf"[0-9]+ +([^\t,;|]*\.(?:{_EXTENSIONS}))", re.I)
_MAX_CELL_CHARS = 2**24
_TOTALS = ("total", "totals", "grandtotal", "sum")

_Row = tuple[int, list[str]]
"""A line's number and its cells."""


def read_delimited(text: TextIO, where: str, context: ScanContext, count_files: Callable[[list[str]], int]) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARS))
    head = list(itertools.islice(text, _SAMPLE_LINES))
    if head:
        head[0] = head[0].removeprefix("\ufeff")
    delimiter = context.option("delimiter", str)
    if head and (declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*\r?\n?', head[0], re.I)):
        delimiter, head[0] = delimiter or declared[1], "\n"
    is_numbered = delimiter in (None, SPACES) and _is_numbered_list(head, count_files)
    if is_numbered:
        delimiter = SPACES
    delimiter = delimiter or max(_DELIMITERS, key=lambda delimiter: _score_delimiter(head, delimiter))
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ConfigError(f"the delimiter of {where!r} must be one character, not {delimiter!r}")
    lines = itertools.chain(head, text)
    rows = _split_off_numbers(lines) if is_numbered else _rows(lines, delimiter, where)
    skipped: list[_Row] = []
    top = list(itertools.islice(_clean_rows(rows, skipped), _SAMPLE_LINES))
    if not top:
        raise ConfigError(f"{where!r} is empty")
    given = context.option("columns", list)
    if given is not None and not (given and all(isinstance(name, str) for name in given)):
        raise ConfigError(f"the option 'columns' of {where!r} must be a list of names, not {given!r}")
    start, header = _HeaderFinder(top, where, context, count_files).split()
    if header is None and start and not given:
        header = _header_without_first_name(top[start - 1][1], top[start:], delimiter)
    if header is None:
        skipped += top[:start]
    elif above := [line for line, _ in (*top[: start - 1], *skipped) if line < top[start - 1][0]]:
        # No row above a header is a record, so only their lines are kept, to be counted.
        skipped = [(line, []) for line in above] + [row for row in skipped if row[0] > top[start - 1][0]]
    body = context.progress(itertools.chain(top[start:], rows), "reading", "rows")
    names = given or header or [""] * _usual_width(top[start:])
    sheet = _sheet(where, names, header, body, delimiter, skipped)
    sheet.headed = bool(given or header)
    return sheet


def _is_numbered_list(lines: list[str], count_files: Callable[[list[str]], int]) -> bool:
    """Lines such as `12 birds/a.jpg` give a number and a path, unless the files' names begin with those numbers."""
    filled = [line.strip(_BLANKS) for line in lines if line.strip(_BLANKS)]
    paths = [match[1] for line in filled if (match := _NUMBERED_PATH.fullmatch(line))]
    return 2 * len(paths) > len(filled) and count_files(paths[:10]) > count_files(filled[:10])


def _split_off_numbers(lines: Iterable[str]) -> Iterator[_Row]:
    for number, line in enumerate(lines, 1):
        bare = line.strip(_BLANKS)
        yield number, [bare] if bare.startswith("#") else bare.split(maxsplit=1)


def _header_without_first_name(above: list[str], rows: list[_Row], delimiter: str) -> list[str] | None:
    """R and CelebA name every column of numbers, but not the first, which holds the file names."""
    names = " ".join(above).split() if delimiter == SPACES else above
    first = rows[0][1] if rows else []
    if len(first) < 3 or not is_image(first[0]) or not all(map(is_number, first[1:])) or any(map(is_number, names)):
        return None
    if len(set(names)) != len(names):
        return None
    if len(names) == len(first) - 1:
        return ["image", *names]
    return names if len(names) == len(first) else None


def _rows(lines: Iterable[str], delimiter: str, where: str | None) -> Iterator[_Row]:
    """Without `where`, open quotes are not reported."""
    return _split_on_spaces(lines) if delimiter == SPACES else _split_on_delimiter(lines, delimiter, where)


def _clean_rows(rows: Iterable[_Row], comments: list[_Row]) -> Iterator[_Row]:
    """Leaves out blank rows, comments, the space around cells, and empty cells at a row's end."""
    for number, cells in rows:
        cells = [cell.strip(_BLANKS) for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells and cells[0].startswith(("#", "```")) and _is_comment(cells):
            comments.append((number, cells))
        elif cells:
            yield number, cells


def _is_comment(cells: list[str]) -> bool:
    """A file, a class or a header's first name may begin with # too."""
    if len(cells) > 1 and any(plain_name(cell) in IMAGE_NAMES for cell in cells[:2]):
        return False
    return cells[0].startswith("# ") or not any(map(is_image, cells))


def _split_on_delimiter(lines: Iterable[str], delimiter: str, where: str | None) -> Iterator[_Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    done = 0
    try:
        for cells in reader:
            if reader.line_num > done + 1 and where and any(_swallows_rows(cell, delimiter) for cell in cells):
                raise ConfigError(f"{where!r}, line {done + 1}: a quote is not closed; close it, or double it")
            yield done + 1, cells
            done = reader.line_num
    except csv.Error as error:
        raise ConfigError(f"{where!r}, line {done + 1}: {error}; is a quote left open?") from None


def _swallows_rows(cell: str, delimiter: str) -> bool:
    """A cell may hold line breaks, but not lines that are rows themselves."""
    rows = [line.split(delimiter) for line in cell.splitlines()[1:]]
    return any(is_image(part.strip(' "')) for row in rows for part in row) or (
        bool(rows) and all(len(row) > 1 and " " not in row[0] for row in rows)
    )


def _split_on_spaces(lines: Iterable[str]) -> Iterator[_Row]:
    """A path, which may have spaces if it is quoted or has an extension, and then one name or any numbers."""
    for number, line in enumerate(lines, 1):
        line = line.strip(_BLANKS)
        cells = line.split()
        if line.startswith("# ") and not (len(cells) > 2 and plain_name(cells[1]) in IMAGE_NAMES):
            match = _PATH_FIRST.fullmatch(line)
            yield number, [match[1], *(match[2] or "").split()] if match and is_image(match[1]) else [line]
            continue
        uncommented = cells[1:] if cells[:1] == ["#"] else cells
        if len(cells) > 2 and plain_name(uncommented[0]) in IMAGE_NAMES and not any(map(is_image, cells)):
            yield number, uncommented
        elif (len(cells) == 2 and is_image(cells[0])) or not (match := _PATH_FIRST.fullmatch(line)):
            yield number, list(map(_unquoted, cells))
        else:
            rest = (match[2] or "").split()
            yield number, [_unquoted(match[1]), *(rest if all(map(is_number, rest)) else [_unquoted(match[2])])]


def _unquoted(cell: str) -> str:
    return cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "\"'" else cell


def _usual_width(rows: list[_Row]) -> int:
    """Where widths are equally common, the larger: rows lose empty cells from their ends."""
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


class _DelimiterScore(NamedTuple):
    """Compared field by field, the most telling first."""

    finds_file_names: bool
    finds_header: bool
    splits_most_rows: bool
    rows_with_file_names: int
    is_not_space: bool
    rows_of_usual_width: int


def _score_delimiter(lines: list[str], delimiter: str) -> _DelimiterScore:
    """How well a delimiter explains some lines: it should leave file names whole and rows equally wide."""
    rows: list[_Row] = []
    with contextlib.suppress(ConfigError):
        rows.extend(_clean_rows(_rows(lines, delimiter, None), []))
    split_rows = [cells for _, cells in rows if len(cells) > 1]
    has_image_column = any(plain_name(cell) in IMAGE_NAMES for cells in split_rows[:20] for cell in cells)
    with_files = sum(any(map(is_image, cells)) for _, cells in rows)
    width = _usual_width(rows)
    return _DelimiterScore(
        finds_file_names=with_files > 0,
        finds_header=has_image_column and width > 1,
        splits_most_rows=2 * len(split_rows) > len(rows),
        rows_with_file_names=with_files,
        is_not_space=delimiter != SPACES,
        rows_of_usual_width=sum(len(cells) == width for cells in split_rows),
    )


class _HeaderFinder:
    """The first rows of a file: perhaps a title, perhaps a header, and then data."""

    def __init__(
        self, rows: list[_Row], where: str, context: ScanContext, count_files: Callable[[list[str]], int]
    ) -> None:
        self._rows = [cells for _, cells in rows]
        self._lines = [line for line, _ in rows]
        self._where, self._count_files = where, count_files
        self._named = "columns" in context.options
        wanted = context.options.get("image")
        self._image_names = {plain_name(str(wanted)), *IMAGE_NAMES} if wanted else set(IMAGE_NAMES)
        self._known = self._image_names.union(LABEL_NAMES, SPECIAL_NAMES)
        self._min_width = min(_usual_width(rows), 2)

    def split(self) -> tuple[int, list[str] | None]:
        """Where the data starts, and the header if there is one."""
        rows = self._rows
        first_file = next((at for at, cells in enumerate(rows) if any(map(is_image, cells))), None)
        searched = range(min(len(rows) if first_file is None else first_file, _MAX_TITLE_ROWS))
        above = [at for at in searched if sum(map(bool, rows[at])) >= self._min_width]
        scores = {at: sum(plain_name(cell) in self._known for cell in rows[at]) for at in above}
        known = [at for at in above if scores[at] and self._is_named_header(at)]
        if known:
            best = max(known, key=lambda at: (scores[at], len(rows[at])))
            return best + 1, rows[best]
        if first_file is None:
            width = _usual_width(list(enumerate(rows)))
            start = next(at for at, cells in enumerate(rows) if len(cells) >= width)
            return (start, None) if self._is_data(start, sure=False) else (start + 1, rows[start])
        start = next((at for at in above if self._count_files(rows[at][:1])), first_file)
        while start - 1 in above and self._is_data(start - 1, sure=True):
            start -= 1
        fits = start - 1 in above and len(rows[start - 1]) >= len(rows[start])
        return start, rows[start - 1] if fits else None

    def _is_named_header(self, at: int) -> bool:
        """A class may be called "photo" or "target", and a title may hold such a word."""
        cells = self._rows[at]
        if all(plain_name(cell) in self._known for cell in cells if cell):
            return True
        wide = len(cells) >= _usual_width(list(enumerate(self._rows[at + 1 :])))
        if len(cells) > 2 and any(plain_name(cell) in self._image_names for cell in cells):
            return wide  # In `id,0,1,2`, the numbers are names of columns even if there is a 1.jpg.
        return wide and not self._count_files(cells)

    def _is_data(self, at: int, sure: bool) -> bool:
        """Whether a row with no file extension in it is data. `sure`: its neighbours have one, so no doubt is left."""
        cells, below = self._rows[at], self._rows[at + 1 :]
        columns = [[row[place] for row in below if place < len(row) and row[place]] for place in range(len(cells))]
        if self._count_files(cells[:1]) or (self._named and not sure):
            return True
        if sure and cells == list(map(str, range(len(cells)))):  # pandas numbers the columns that have no names
            return False
        pairs = [(cell, column) for cell, column in zip(cells, columns, strict=True) if cell and column]
        numeric = [cell for cell, column in pairs if all(map(is_number, column))]
        if not all(map(is_number, numeric)):
            return False
        if len(cells) == _usual_width(list(enumerate(below))) and (numeric or any(a in b for a, b in pairs)):
            return True
        if sure:
            return False
        raise ConfigError(
            f"{self._where!r}, line {self._lines[at]}: {cells[0]!r} names no image, so this may be a header or a row "
            "whose file is missing; set image to a name in the header, or columns if there is none, and check root"
        )


def _regular_columns(group: list[_Row], width: int, header: list[str] | None) -> list[list[str]] | None:
    """Some rows' columns, by a quicker way, if all are surely whole rows of data."""
    rows = [cells for _, cells in group]
    if set(map(len, rows)) != {width}:
        return None
    columns = [[cell.strip(_BLANKS) for cell in column] for column in zip(*rows, strict=True)]
    first = "".join(columns[0])
    if "#" in first or "`" in first or not any(map(all, columns)) or (header and header[0] in columns[0]):
        return None
    return columns


def _data_rows(group: list[_Row], header: list[str] | None, last: bool, skipped: list[_Row]) -> list[_Row]:
    """Files that were joined repeat their header, and a spreadsheet's last row may add up the others."""
    rows: list[_Row] = []
    for row in _clean_rows(group, skipped):
        (skipped if row[1] == header else rows).append(row)
    if last and rows and plain_name(rows[-1][1][0]) in _TOTALS and not any(map(is_image, rows[-1][1])):
        skipped.append(rows.pop())
    return rows


def _sheet(
    where: str, names: list[str], header: list[str] | None, rows: Iterator[_Row], delimiter: str, skipped: list[_Row]
) -> Sheet:
    builders = [TextsBuilder() for _ in names]
    lines = array.array("I")
    following = list(itertools.islice(rows, _ROWS_AT_ONCE))
    while group := following:
        following = list(itertools.islice(rows, _ROWS_AT_ONCE))
        columns = _regular_columns(group, len(names), header) if following else None
        if columns is None:
            group = _data_rows(group, header, not following, skipped)
            for line, cells in group:
                if len(cells) > len(names):
                    raise ConfigError(
                        f"{where!r}, line {line}: there are {len(cells)} cells where {len(names)} are expected; "
                        f"put quotes around a cell that holds {delimiter!r}, or give every column a name"
                    )
            columns = [[cells[at] if at < len(cells) else "" for _, cells in group] for at in range(len(names))]
        lines.extend([line for line, _ in group])
        for builder, column in zip(builders, columns, strict=True):
            builder.extend(column)
    sheet = Sheet(where, {}, lines, delimiter=delimiter, skipped=skipped)
    for number, (name, builder) in enumerate(zip(names, builders, strict=True), 1):
        texts = builder.finish()
        if name in sheet.columns:
            raise ConfigError(f"{where!r} has two columns called {name!r}; rename one")
        if name or len(texts.data):
            sheet.columns[name or f"column{number}"] = texts
            sheet.places[name or f"column{number}"] = number - 1
    return sheet
