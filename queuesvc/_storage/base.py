"""What every kind of storage can do. A location is an absolute path or an `s3://` URL."""

from collections.abc import Iterator, Sequence
from typing import Literal, Protocol

from queuesvc._base.errors import BadRecord

Stamp = tuple[int, int]
"""A file's length, and a number that changes when it is written."""

MISSING = -1
"""The length of a file that is not there."""
UNSURE = -1
"""A version that cannot show that a file is unchanged, even when it is seen again."""


class Missing(BadRecord):
    """There is no such file."""


class ListingObserver(Protocol):
    """Is told what a listing depended on, and what it left out."""

    def depend(self, location: str, version: int) -> None: ...

    def ignore(self, name: str, reason: str) -> None: ...


class Backend(Protocol):
    """`stat` and the reads may be called from threads, and raise only `BadRecord` or `StorageError`."""

    def kind(self, location: str) -> Literal["file", "folder"] | None:
        """None if nothing is there. Raises `ConfigError` if it cannot be looked at."""

    def present(self, location: str) -> bool:
        """Whether a file is there, or a folder, given with its slash, has anything in it."""

    def walk(self, folder: str, observer: ListingObserver) -> Iterator[tuple[str, int]]:
        """The name from `folder` and the length of each file that is not hidden, in byte order of the names.

        `folder` ends with a slash. Folders, even empty ones, come before their files and end with a slash too.
        """

    def expect(self, folder: str, observer: ListingObserver) -> None:
        """A hint that much of what is under `folder` is about to be asked for."""

    def children(self, folder: str) -> list[str]:
        """The names directly in a folder, those of folders with a slash. Empty if there is no such folder."""

    def lengths(self, folder: str, names: Sequence[str]) -> list[int]:
        """The length of each `folder + name`, or `MISSING`."""

    def version(self, location: str) -> int:
        """Changes when a file does, or when a folder, given with its slash, gains or loses a file."""

    def stat(self, location: str) -> Stamp: ...

    def read(self, location: str, max_bytes: int) -> tuple[bytes, Stamp]: ...

    def read_range(self, location: str, offset: int, length: int) -> tuple[bytes, Stamp]:
        """Fewer bytes come back only where the file ends."""


def raw(name: str) -> bytes:
    """A name's bytes. Names are UTF-8 whatever the locale, and other bytes in them are kept as lone surrogates."""
    return name.encode("utf-8", "surrogateescape")


def text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def hidden(name: str) -> bool:
    """Whether a file or folder is one that systems and tools leave behind."""
    return name[0] == "." or name in _SYSTEM_NAMES


_SYSTEM_NAMES = {
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "#recycle",
    "System Volume Information",
    "lost+found",
}


def too_large(length: int, max_bytes: int) -> BadRecord:
    return BadRecord(f"it has {length} bytes, and max_image_bytes is {max_bytes}")


def tree(entries: Iterator[tuple[str, int]], observer: ListingObserver) -> Iterator[tuple[str, int]]:
    """What `walk` would give, from the sorted names of a store that has no real folders."""
    seen = {""}
    skipped: set[str] = set()
    for name, length in entries:
        folder, slash, last = name.rpartition("/")
        if folder + slash not in seen:
            path = ""
            for part in folder.split("/"):
                path += part + "/"
                if path not in skipped and (not part or hidden(part)):
                    skipped.add(path)
                    observer.ignore(path, "hidden")
                if path in skipped:
                    break
                if path not in seen:
                    seen.add(path)
                    yield path, 0
            if path in skipped:
                continue
        if last and hidden(last):
            observer.ignore(name, "hidden")
        elif last:
            yield name, length
