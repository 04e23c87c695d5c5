"""How a worker gets from a record's index to its picture, by the cheapest path that gives the plain path's bytes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from queuesvc._decoders import DecodeOptions, Picture, open_picture
from queuesvc._limits import Limits
from queuesvc._sources.base import Source, Stamp
from queuesvc._types import Array

if TYPE_CHECKING:
    from queuesvc._cache_folder import CacheFolder


class Fetched(NamedTuple):
    dataset: int
    record: int
    options: DecodeOptions
    data: bytes | Array
    stamp: Stamp | None
    label: int | float | Array | None


class Pictures:
    def __init__(
        self,
        sources: Sequence[Source],
        limits: Limits,
        memory_fd: int | None,
        memory_bytes: int,
        folder: "CacheFolder | None",
    ) -> None:
        self._sources = sources
        self._limits = limits
        self.counters = {"cache_hits": 0, "cache_misses": 0, "cache_bytes": 0}

    def prepare(self) -> None:
        """Compile or load the kernels."""

    def fetch(self, dataset: int, index: int, options: DecodeOptions) -> Fetched:
        return Fetched(dataset, index, options, *self._sources[dataset].read(index))

    def open(self, fetched: Fetched) -> Picture:
        return open_picture(fetched.data, fetched.options, self._limits)

    def flush(self) -> None:
        """Write out what the caches on disk still hold in memory."""
