"""The state of one reading of a dataset's annotations."""

import functools
import itertools
import json
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from queuesvc._base.encoding import decode_text
from queuesvc._base.errors import BadRecord, ConfigError
from queuesvc._sources.annotations.builder import Builder
from queuesvc._sources.format import Table
from queuesvc._sources.formats.folder.matching import NO_MATCH, Matcher
from queuesvc._sources.index.columns import Texts
from queuesvc._sources.index.files import location_of
from queuesvc._sources.index.shards import Shard
from queuesvc._sources.scan_context import ScanContext
from queuesvc._storage import is_remote

_REMOTE_READS_AT_ONCE = 32


class Job:
    def __init__(
        self, context: ScanContext, format: str, split: str, tables: dict[str, Table], shards: Sequence[Shard]
    ) -> None:
        """`tables` has every split of the source, since they number their classes together."""
        self.context, self.format, self.split, self.tables, self.shards = context, format, split, tables, shards
        self.table = tables[split]
        self.builder = Builder(len(self.table.keys))

    @functools.cached_property
    def pictures(self) -> list[str]:
        """The location of each record, where records are files."""
        return [location_of(self.table, row) for row in range(len(self.table.keys))]

    @functools.cached_property
    def _records_by_picture(self) -> dict[str, list[int]]:
        records: dict[str, list[int]] = {}
        for record, picture in enumerate(self.pictures):
            records.setdefault(picture, []).append(record)
        return records

    @functools.cached_property
    def _all_pictures(self) -> list[str]:
        """Of every split, this one's first."""
        others = [table for split, table in self.tables.items() if split != self.split]
        rest = (location_of(table, row) for table in others for row in range(len(table.keys)))
        return list(dict.fromkeys(itertools.chain(self.pictures, rest)))

    def find(self, names: list[str], document: str) -> list[list[int] | None]:
        """For each name in a document, its picture's records: none if it is of another split, None if it is missing."""
        found = find_pictures(self._all_pictures, names, document, first=len(self._records_by_picture))
        return [None if picture is None else self._records_by_picture.get(picture, []) for picture in found]

    def read_each(self, locations: Iterable[str]) -> Iterator[bytes | BadRecord]:
        """The content of each small file, or why it cannot be read."""

        def read(location: str) -> bytes | BadRecord:
            backend = self.context.storage.at(location)
            self.context.depend(location, backend.version(location))
            try:
                return backend.read(location, self.context.limits.max_image_bytes)[0]
            except BadRecord as error:
                return error

        if not is_remote(self.context.location):
            yield from map(read, locations)
            return
        with ThreadPoolExecutor(_REMOTE_READS_AT_ONCE) as threads:
            yield from threads.map(read, locations)


def find_pictures(pictures: list[str], names: list[str], document: str, first: int = 0) -> list[str | None]:
    """The picture that each name stands for: from the document's folder, or by the end of its path, or its last part.

    The `first` pictures are preferred to their namesakes.
    """
    folder, known = posixpath.dirname(document) + "/", set(pictures)
    found = [folder + name if folder + name in known else None for name in names]
    packed = Texts.of(pictures)
    matchers = [Matcher(packed, np.arange(count), "") for count in dict.fromkeys((first or len(packed), len(packed)))]
    last_parts = [posixpath.basename(name.replace("\\", "/")) for name in names]
    unsure = [place for place, picture in enumerate(found) if picture is None]
    for cells, matcher in itertools.product((names, last_parts), matchers):
        rows = matcher.match([cells[place] for place in unsure]).tolist()
        for place, row in zip(unsure, rows, strict=True):
            found[place] = pictures[row] if row >= 0 else None
        unsure = [place for place, row in zip(unsure, rows, strict=True) if row == NO_MATCH]
    return found


def read_text(context: ScanContext, location: str) -> str:
    try:
        return decode_text(context.read_side_file(location), location, context.warn)
    except BadRecord as error:
        raise ConfigError(f"cannot read {location!r}: {error}") from None


def read_json(context: ScanContext, location: str, **options: Any) -> Any:
    try:
        return json.loads(read_text(context, location), **options)
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"{location!r}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})"
            + ("; is the file cut?" if error.pos >= len(error.doc.rstrip()) or "Unterminated" in error.msg else "")
        ) from None
    except RecursionError:
        raise ConfigError(f"{location!r} is nested too deeply") from None
