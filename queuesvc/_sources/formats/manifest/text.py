"""A manifest as text, and as a sheet of cells."""

import gzip
import io
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TextIO

from queuesvc._base.encoding import decode_text
from queuesvc._base.errors import ConfigError, DataLoss
from queuesvc._sources.index.columns import Texts

_GZIP = b"\x1f\x8b"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass
class Sheet:
    """A manifest's rows, with every cell still text."""

    where: str
    columns: dict[str, Texts]
    lines: Sequence[int]
    """The line of each row."""
    headed: bool = True
    delimiter: str = ""
    strings: set[str] = field(default_factory=set)
    """Columns that the file itself declares to be text."""
    lists: set[str] = field(default_factory=set)
    """Columns whose cells are JSON lists."""
    empty_texts: dict[str, set[int]] = field(default_factory=dict)
    """In JSON, each column's rows that hold "". Its other empty cells are null or absent."""
    places: dict[str, int] = field(default_factory=dict)
    """Each column's place among the cells of a row."""
    skipped: list[tuple[int, list[str]]] = field(default_factory=list)
    """The line and cells of rows that look like titles, comments or totals. One that names a picture is a record."""

    def place(self, row: int) -> str:
        return f"{self.where!r}, line {self.lines[row]}"


def open_text(data: bytes, where: str, encoding: str | None, warn: Callable[[str], None]) -> TextIO:
    """The file's text, with its line ends as they are."""
    if data.startswith(_GZIP):
        try:
            data = gzip.decompress(data)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DataLoss(f"{where!r} is cut or damaged ({error})") from None
    if data.startswith(_WORKBOOKS):
        raise ConfigError(f"{where!r} is a workbook or an archive, not text; save it as CSV")
    try:
        # UTF-8 takes a quarter of the memory that a StringIO would.
        data = (data.decode(encoding) if encoding else decode_text(data, where, warn)).encode()
    except LookupError:
        raise ConfigError(f"unknown encoding {encoding!r} for {where!r}") from None
    except UnicodeError as error:
        raise ConfigError(f"cannot decode {where!r}: {error}; save it as UTF-8, or set encoding") from None
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
