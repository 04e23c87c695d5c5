"""Parses JSON Lines, or one JSON list of objects, into a sheet."""

import array
import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from queuesvc._base.errors import ConfigError
from queuesvc._sources.formats.manifest.roles import plain_name
from queuesvc._sources.formats.manifest.text import Sheet
from queuesvc._sources.formats.manifest.values import is_missing
from queuesvc._sources.index.columns import TextsBuilder
from queuesvc._sources.scan_context import ScanContext, is_image

_BETWEEN = re.compile(r"[\s,\ufeff\x1a]*")
_MAX_COLUMNS = 10_000
_decode = json.JSONDecoder().raw_decode


def read_json(text: TextIO, where: str, context: ScanContext) -> Sheet:
    lines = array.array("I")
    sheet = Sheet(where, {}, lines)
    builders: dict[str, TextsBuilder] = {}
    spellings: dict[str, str] = {}
    for line, row in context.progress(_rows(_objects(text, where)), "reading", "rows"):
        if not isinstance(row, dict):
            raise ConfigError(f'{where!r}, line {line}: expected an object, such as {{"path": "a.jpg", "label": 3}}')
        for key, value in row.items():
            name = spellings.get(key) or _new_column(key, row, spellings, f"{where!r}, line {line}")
            builder = builders[name] if name in builders else builders.setdefault(name, TextsBuilder())
            if len(builder) < len(lines):
                builder.extend([""] * (len(lines) - len(builder)))
            try:
                builder.append(_cell(value, name, sheet))
            except UnicodeError:
                raise ConfigError(f"{where!r}, line {line}: {value!r} is not valid Unicode") from None
        if row:
            lines.append(line)
    for name, builder in builders.items():
        builder.extend([""] * (len(lines) - len(builder)))
        sheet.columns[name] = builder.finish()
    return sheet


def _rows(objects: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """An object whose keys are files, as in {"a.jpg": 3, "b.jpg": 5}, holds a row for each.

    So do Karpathy's splits of Flickr and COCO, and kohya's captions by stem.
    """
    for line, value in objects:
        if isinstance(value, dict) and _all_have("sentences", value.get("images")):
            yield from ((line, row) for row in value["images"])
        elif (
            isinstance(value, dict)
            and len(value) > 1
            and _all_have("caption", list(value.values()))
            and not any(map(is_image, value))
        ):
            yield from ((line, {"path": stem, "caption": rest["caption"]}) for stem, rest in value.items())
        elif isinstance(value, dict) and all(map(is_image, value)):
            for path, rest in value.items():
                yield line, ({**rest, "path": path} if isinstance(rest, dict) else {"path": path, "label": rest})
        else:
            yield line, value


def _all_have(key: str, rows: object) -> bool:
    return isinstance(rows, list) and bool(rows) and all(isinstance(row, dict) and key in row for row in rows)


def _new_column(key: str, row: dict[str, Any], spellings: dict[str, str], place: str) -> str:
    """Rows that spell a name in another case share a column."""
    if len(spellings) >= _MAX_COLUMNS:
        raise ConfigError(f"{place}: over {_MAX_COLUMNS} different keys; each row must be an object of columns")
    alike = (name for known, name in spellings.items() if known not in row and plain_name(known) == plain_name(key))
    spellings[key] = next(alike, key.encode("utf-8", "backslashreplace").decode())
    return spellings[key]


def _cell(value: Any, name: str, sheet: Sheet) -> str:
    if isinstance(value, str):
        if value and not is_missing(value):
            sheet.strings.add(name)
        elif not value:
            sheet.empty_texts.setdefault(name, set()).add(len(sheet.lines))
        return (
            value if value.isascii() else value.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
        )
    if isinstance(value, int):
        return str(int(value))
    if value is None or value != value:
        return ""
    if isinstance(value, list):
        sheet.lists.add(name)
    return json.dumps(value)


def _objects(text: TextIO, where: str) -> Iterator[tuple[int, Any]]:
    """One value a line is the fast path. From the first line that is not one, the rest is parsed as a whole."""
    for number, line in enumerate(text, 1):
        if not (bare := line.strip(" \t\r\n,\ufeff\x1a")) or bare.startswith(("#", "//", "```")):
            continue
        try:
            value, end = _decode(bare)
        except (ValueError, RecursionError):
            value, end = None, 0
        if end < len(bare) or isinstance(value, list):
            yield from _multiline_values(line + text.read(), number, where)
            return
        yield number, value


def _multiline_values(rest: str, line: int, where: str) -> Iterator[tuple[int, Any]]:
    """Values that take any number of lines, perhaps inside one list."""
    rest = rest.rstrip()
    at = counted = _skip(rest, 0)
    if rest.startswith("[", at):
        if not rest.endswith("]"):
            raise ConfigError(f"{where!r}, line {line}: the list that starts here is not closed; is the file cut?")
        rest, at = rest[:-1], at + 1
    while (at := _skip(rest, at)) < len(rest):
        line, counted = line + rest.count("\n", counted, at), at
        try:
            value, at = _decode(rest, at)
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{where!r}, line {line}: not valid JSON ({getattr(error, 'msg', error)})") from None
        yield line, value


def _skip(text: str, at: int) -> int:
    match = _BETWEEN.match(text, at)
    return match.end() if match else at
