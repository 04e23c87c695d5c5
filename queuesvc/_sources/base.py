"""What the rest of the project knows about a dataset, whatever its format."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from queuesvc._base.types import Array, JsonDict
from queuesvc._sources.annotations.base import Annotations

Stamp = tuple[int, int]
"""The length and the modification time, in nanoseconds, of the file that holds a record."""


class Record(NamedTuple):
    data: bytes | Array
    """An encoded image, or pixels as (height, width, channels)."""
    stamp: Stamp | None
    """Taken from the very file that was read. None means that the record must never be cached."""
    label: int | float | Array | None = None
    """Only from sources whose labels come with their items."""


@dataclass(frozen=True)
class Handle:
    """Lets any child of the daemon attach to one dataset, exactly as it was when it was opened."""

    params: JsonDict
    """What `attach` needs, as values that JSON can hold."""
    fds: tuple[int, ...] = ()
    """Open files that `params` refers to by number, under keys that end in `_fd`."""
    warnings: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def of(cls, params: JsonDict) -> "Handle":
        """In a child that has inherited the descriptors."""
        return cls(params, tuple(_descriptors(params).values()))

    def renumbered(self, fds: Sequence[int]) -> "Handle":
        """The same handle in a process that has its files under these numbers."""
        numbers = dict(zip(self.fds, fds, strict=True))
        params = self.params | {key: numbers[fd] for key, fd in _descriptors(self.params).items()}
        return replace(self, params=params, fds=tuple(fds))

    def close(self) -> None:
        for fd in self.fds:
            os.close(fd)


def _descriptors(params: JsonDict) -> dict[str, int]:
    return {key: fd for key, fd in params.items() if key.endswith("_fd") and fd is not None}


class Source(Protocol):
    """One dataset, attached. Its arrays are mapped, not copied, and `read` and `stamp` may be called from threads."""

    @property
    def size(self) -> int: ...

    @property
    def classes(self) -> list[str]:
        """Class names by label; empty where labels have no names."""

    @property
    def fingerprint(self) -> str: ...

    @property
    def identity(self) -> str:
        """Tells this dataset, at this location, from every other on the host: caches on disk are filed under it."""

    @property
    def default_recipe(self) -> str:
        """A preset's name: `imagenet`, `cifar`, `mnist`, `ssd`, `segment`, or `raw` for a Python source."""

    @property
    def labels(self) -> Array | None:
        """int32 (N,), or float32 (N,) or (N, k). None where only `read` can tell."""

    @property
    def controls(self) -> Array | None:
        """int64 (N,), from a `control` column."""

    @property
    def runs_user_code(self) -> bool:
        """Whether `read` calls the user's Python. If so it runs on the main thread, seeded for the position."""

    def prepare(self) -> None:
        """Do whatever slow work must come before the first `read`. Only workers call it."""

    def annotations(self) -> Annotations | None:
        """None if it has none. The first call on a host reads them, which is slow and may raise `ConfigError`.

        The daemon has that done before it opens a stream with targets, so a worker's call only maps them.
        """

    def files(self) -> Array | None:
        """A number for each record, equal for records of one file. None where each has a file to itself."""

    def keys(self, indices: Array) -> list[str]: ...

    def find(self, keys: Sequence[str]) -> Array:
        """The int64 index of each key, and -1 for one that is not in the dataset."""

    def column(self, name: str) -> Array:
        """A numeric column of every record. Raises `ConfigError` if there is no such column, or it holds text."""

    def fields(self, indices: Array) -> dict[str, Array | list[str]]:
        """The other columns, for these records."""

    def read(self, index: int) -> Record:
        """Raises `BadRecord` if the record is missing, damaged or too large, and `StorageError` if storage fails."""

    def stamp(self, index: int) -> Stamp | None:
        """The stamp that `read` would give now, at less cost. Raises as `read` does."""

    def read_stack(self, indices: Array) -> Array | None:
        """Pixels as (n, height, width, channels), in any strides, if all records are arrays of one shape; else None."""
