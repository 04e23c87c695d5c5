"""The option `classes`: class names in the order of their labels, from a list, a count or a text file."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator

from queuesvc._base.encoding import decode_text
from queuesvc._base.errors import ConfigError
from queuesvc._sources.label_names import label_names
from queuesvc._sources.scan_context import ScanContext
from queuesvc._sources.splits import words
from queuesvc._storage import S3

_MAX_CLASSES = 2**24
_HEADER_WORDS = {"id", "index", "name", "names", "classes", "wnid", "synset", "description"}
_HEADER_WORDS |= {word for name in label_names("manifest") for word in words(name)}
_SEPARATORS = (r"\t", ";", ",", r"\|", r":\s", r"\s+")


def read_classes(context: ScanContext, used: Collection[str] = ()) -> list[str] | None:
    """Lines may hold more than a name, such as a number or a description. `used`, the dataset's names, tells which."""
    value = context.options.get("classes")
    if value is None:
        return None
    if isinstance(value, str):
        wanted = {name.casefold() for name in used}

        def fit(names: list[str]) -> tuple[int, int]:
            return len(wanted.intersection(map(str.casefold, names))), len(set(names))

        names = max(_readings(context, value), key=fit, default=[])
    elif type(value) is int and 0 < value <= _MAX_CLASSES:
        names = list(map(str, range(value)))
    elif isinstance(value, list | tuple) and all(type(name) in (str, int) for name in value):
        names = list(map(str, value))
    else:
        raise ConfigError(f"classes must be a list of names, the path of a text file or a count, not {value!r}")
    if not names:
        raise ConfigError(f"classes names no class: {value!r} is empty")
    # ImageNet has two classes called "crane". That matters only if a record's label is given by that name.
    if repeated := [name for name, count in Counter(names).items() if count > 1 and name in used]:
        raise ConfigError(f"classes lists {repeated[0]!r} twice; each class needs a name of its own")
    return names


def _readings(context: ScanContext, path: str) -> Iterator[list[str]]:
    """The lists that a file may stand for, the plainest first."""
    location = path if path.startswith(("/", S3)) else context.root + path
    if context.storage.at(location).kind(location) != "file":
        raise ConfigError(f'classes: there is no file {path!r}; a list of names is written as ["cat", "dog"]')
    context.opened.add(location.removeprefix(context.root))
    text = decode_text(context.read_side_file(location), location, context.warn)
    if path.lower().endswith(".json"):
        yield from _columns(_json_rows(text, location))
        return
    lines = [line.strip(" \t\xa0\ufeff\x1a,;") for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith(("# ", "```", "sep="))]
    if lines and words(lines[0]) and set(words(lines[0])) <= _HEADER_WORDS:
        del lines[0]
    tables = []
    for separator in _SEPARATORS:
        if lines and all(re.search(separator, line) for line in lines):
            tables.append([re.split(separator, line, maxsplit=1) for line in lines])
            tables.append([re.split(separator, line) for line in lines])
    numbered = [rows for rows in tables if _numbers(rows)]
    for rows in (*numbered, [[line] for line in lines], *tables):
        yield from _columns(rows)


def _json_rows(text: str, location: str) -> list[list[str]]:
    """A list of names, or an object from numbers to names or from names to numbers."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"classes: {location!r} is not valid JSON ({error})") from None
    if not isinstance(document, list | dict):
        raise ConfigError(f"classes: {location!r} must hold a list or an object")
    pairs = document.items() if isinstance(document, dict) else enumerate(document)
    return [[str(key), *map(str, value if isinstance(value, list) else [value])] for key, value in pairs]


def _numbers(rows: list[list[str]]) -> list[int]:
    """Each row's place, if the first or the last of several cells counts the rows from 0 or 1."""
    for place in (0, -1) if all(len(row) > 1 for row in rows) else ():
        cells = [row[place].strip(' "') for row in rows]
        if cells and all(cell.isdecimal() and len(cell) < 10 for cell in cells):
            numbers = list(map(int, cells))
            if sorted(numbers) in (list(range(len(rows))), list(range(1, len(rows) + 1))):
                return numbers
    return []


def _columns(rows: list[list[str]]) -> Iterator[list[str]]:
    numbers = _numbers(rows)
    if numbers:
        rows = [row for _, row in sorted(zip(numbers, rows, strict=True))]
    # Places writes a slash before each class's folder.
    columns = [[cell.strip(" \"'\xa0").removeprefix("/") for cell in column] for column in zip(*rows, strict=False)]
    yield from sorted(columns, key=lambda column: all(map(str.isdecimal, column)))
