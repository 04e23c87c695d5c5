"""The members of archives as storage, so that whatever reads a folder's files reads them too."""

import abc
import bisect
from collections.abc import Iterator, Sequence
from typing import Literal

from queuesvc._sources.format import Reader, Table
from queuesvc._storage import Storage
from queuesvc._storage.base import MISSING, Backend, ListingObserver, Missing, Stamp, raw, too_large, tree

_MAX_SIDE_FILE_BYTES = 2**30


class MemberReader(Reader):
    @abc.abstractmethod
    def read_start(self, index: int, length: int) -> bytes:
        """The first bytes of a member, without the cost of the rest."""


class WithMembers(Storage):
    """Locations that are no members, nor folders of any, are where they always were."""

    def __init__(self, outside: Storage, members: "Members") -> None:
        self.outside, self.members = outside, members

    def at(self, location: str) -> Backend:
        return self.members if self.members.holds(location) else self.outside.at(location)


class Members:
    """Implements `Backend`. The table's keys are names from its anchor, in byte order; a folder's ends with a slash."""

    def __init__(self, table: Table, reader: MemberReader) -> None:
        self._names, self._lengths, self._reader = table.keys, table.lengths, reader
        self.root: str = table.meta["anchor"]
        self._owns_root: bool = table.meta["is_archive"]
        """Whether the root is an archive's own path, so that nothing else can be under it."""

    def holds(self, location: str) -> bool:
        if not f"{location}/".startswith(self.root):
            return False
        return self._owns_root or (len(location) > len(self.root) and self.kind(location) is not None)

    def _row(self, location: str) -> int | None:
        name = location[len(self.root) :]
        row = bisect.bisect_left(self._names, raw(name), key=raw)
        return row if row < len(self._names) and self._names[row] == name and name[-1] != "/" else None

    def under(self, folder: str) -> Iterator[tuple[str, int]]:
        """The name from `folder` and the length of each member in it, at any depth."""
        prefix = folder[len(self.root) :]
        for row in range(bisect.bisect_left(self._names, raw(prefix), key=raw), len(self._names)):
            if not (name := self._names[row]).startswith(prefix):
                break
            yield name[len(prefix) :], int(self._lengths[row])

    def kind(self, location: str) -> Literal["file", "folder"] | None:
        if self._row(location) is not None:
            return "file"
        return "folder" if next(self.under(location.rstrip("/") + "/"), None) else None

    def present(self, location: str) -> bool:
        return self.kind(location) is not None

    def walk(self, folder: str, observer: ListingObserver) -> Iterator[tuple[str, int]]:
        return tree(self.under(folder), observer)

    def expect(self, folder: str, observer: ListingObserver) -> None:
        pass

    def children(self, folder: str) -> list[str]:
        return list(dict.fromkeys("".join(name.partition("/")[:2]) for name, _ in self.under(folder) if name))

    def lengths(self, folder: str, names: Sequence[str]) -> list[int]:
        rows = (self._row(folder + name) for name in names)
        return [MISSING if row is None else int(self._lengths[row]) for row in rows]

    def version(self, location: str) -> int:
        """Members change only with their archive, whose own version is checked."""
        return 0

    def _existing(self, location: str) -> tuple[int, Stamp]:
        if (row := self._row(location)) is None:
            raise Missing("no such file in the archive")
        return row, (int(self._lengths[row]), 0)

    def stat(self, location: str) -> Stamp:
        return self._existing(location)[1]

    def read(self, location: str, max_bytes: int) -> tuple[bytes, Stamp]:
        row, stamp = self._existing(location)
        if stamp[0] > max_bytes:
            raise too_large(stamp[0], max_bytes)
        return bytes(self._reader.read(row).data), stamp

    def read_range(self, location: str, offset: int, length: int) -> tuple[bytes, Stamp]:
        row, stamp = self._existing(location)
        if offset + length < stamp[0]:
            return self._reader.read_start(row, offset + length)[offset:], stamp
        return self.read(location, _MAX_SIDE_FILE_BYTES)[0][offset:], stamp
