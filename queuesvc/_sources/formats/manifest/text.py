"""A manifest as text, and as a sheet of cells."""

import codecs
import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TextIO

from queuesvc._base.errors import ConfigError, DataLoss
from queuesvc._sources.index.columns import Texts
from queuesvc._sources.index.shards import Shard

FALLBACK = "queuesvc.windows-1252"
# UTF-32's mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    """Bytes that are not UTF-8 are Windows-1252. Deciding for each keeps a file that mixes the two readable."""
    if not isinstance(error, UnicodeDecodeError):
        raise error
    byte = bytes(error.object[error.start : error.start + 1])
    return byte.decode("cp1252", "ignore") or byte.decode("latin-1"), error.start + 1


codecs.register_error(FALLBACK, _as_windows)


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

    def place(self, row: int) -> str:
        return f"{self.where!r}, line {self.lines[row]}"


@contextlib.contextmanager
def opened(shard: Shard, encoding: str | None) -> Iterator[TextIO]:
    """The file's text, with its line ends as they are."""
    binary: Any = shard.open()
    try:
        if binary.peek(2).startswith(b"\x1f\x8b"):
            binary = gzip.GzipFile(fileobj=binary)
        head = binary.read(4096)
        binary.seek(0)
        if head.startswith(_WORKBOOKS):
            raise ConfigError(f"{shard.location!r} is a workbook or an archive, not text; save it as CSV")
        chosen = encoding or _encoding(head)
        errors = FALLBACK if chosen == "utf-8-sig" and not encoding else "strict"
        try:
            text = io.TextIOWrapper(binary, chosen, errors, newline="")
        except LookupError:
            raise ConfigError(f"unknown encoding {encoding!r} for {shard.location!r}") from None
        yield text
    except UnicodeError as error:
        raise ConfigError(f"cannot decode {shard.location!r}: {error}; save it as UTF-8, or set encoding") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataLoss(f"{shard.location!r} is cut or damaged ({error})") from None


def _encoding(head: bytes) -> str:
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 8:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"
