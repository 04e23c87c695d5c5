"""The forms that captions are written in, whichever reader finds them."""

import ast
import contextlib
import json
import re

from queuesvc._sources.annotations.builder import CAPTIONS, Builder
from queuesvc._sources.annotations.discovery import NUMBERED_CAPTION
from queuesvc._sources.formats.manifest.text import Sheet
from queuesvc._sources.index.columns import Texts

_TEXT_KEYS = ("raw", "caption", "text")
_LINE_END = re.compile(r"\r\n?|\n")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_STRING = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_LIST_OF_STRINGS = re.compile(rf"\[\s*(?:(?:{_STRING})[\s,]*)*\]")


def add_captions(builder: Builder, record: int, value: object, place: str) -> None:
    """A value that holds no caption adds nothing, and one of a wrong kind makes a bad record."""
    try:
        values = value if isinstance(value, list) else [value]
        values = [whole_text(builder.text_of(each, place)) if isinstance(each, bytes) else each for each in values]
        texts = [text for text in map(_text, values) if text is not None]
    except ValueError as error:
        builder.fail(record, CAPTIONS, place, error)
    else:
        if texts:
            builder.add_captions(record, texts, place)


def _text(value: object) -> str | None:
    if value is None or value != value:  # pandas writes NaN for a missing text.
        return None
    if isinstance(value, dict):
        value = next((value[key] for key in _TEXT_KEYS if key in value), value)
    if not isinstance(value, str | int | float) or isinstance(value, bool):
        raise ValueError(f"its caption is not text, but {value!r:.100}")
    return str(value)


def whole_text(text: str) -> str:
    """A file as one caption, whatever lines it has."""
    return _LINE_END.sub("\n", text.strip())


def read_numbered(text: str, where: str) -> Sheet | None:
    """Flickr's `name.jpg#0` lines. They are no CSV: a quote is part of the text, unless a spreadsheet added it."""

    def unquoted(cell: str) -> str:
        quoted = _QUOTED.fullmatch(cell)
        # Flickr's own quotes are tokens, with a space on each side.
        return quoted[1].replace('""', '"') if quoted and not re.fullmatch('" [^"]* "', cell) else cell

    matches = enumerate((NUMBERED_CAPTION.match(unquoted(line)) for line in _LINE_END.split(text)), 1)
    lines = {number: match for number, match in matches if match}
    columns = {
        "image": Texts.of(match[1].strip() for match in lines.values()),
        "caption": Texts.of(unquoted(match[2].strip()) for match in lines.values()),
    }
    return Sheet(where, columns, list(lines), delimiter="\t") if lines else None


def list_in(cell: str) -> object:
    """The list of texts that a cell spells out, as JSON, Python or NumPy write it. Any other cell stays as it is."""
    if _LIST_OF_STRINGS.fullmatch(cell):
        with contextlib.suppress(ValueError):
            return json.loads(cell)
        # One at a time, since NumPy writes no commas, and Python would join such strings.
        with contextlib.suppress(ValueError, SyntaxError):
            return list(map(ast.literal_eval, re.findall(_STRING, cell)))
    return cell
