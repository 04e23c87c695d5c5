"""How a worker gets from a record's index to its picture, by the cheapest path that gives the plain path's bytes."""

from collections.abc import Sequence
from typing import NamedTuple

from queuesvc._cache_folder import CacheFolder
from queuesvc._decoders import DecodeOptions, Picture, Pixels, open_picture, whole
from queuesvc._decoders.formats import identify
from queuesvc._decoders.jpeg_header import read_header
from queuesvc._decoders.png import read_png
from queuesvc._limits import Limits
from queuesvc._sources.base import Source, Stamp
from queuesvc._types import Array
from queuesvc_workers import png
from queuesvc_workers.decoded_cache import DecodedCache
from queuesvc_workers.jpeg import JpegPictures


class Fetched(NamedTuple):
    """A record with all its I/O done."""

    dataset: int
    record: int
    options: DecodeOptions
    data: bytes | Array | Pixels
    """`Pixels` if it was found in the decoded cache."""
    stamp: Stamp | None
    label: int | float | Array | None = None


class Pictures:
    """One for each worker. `memory_fd` is the decoded cache: a shared file of `memory_bytes` that starts as zeros."""

    def __init__(
        self,
        sources: Sequence[Source],
        limits: Limits,
        memory_fd: int | None,
        memory_bytes: int,
        folder: CacheFolder | None,
    ) -> None:
        self._sources = sources
        self._limits = limits
        self._jpeg = JpegPictures(limits, folder, [(source.identity, source.size) for source in sources])
        self._cache: DecodedCache | None = None
        if memory_fd is not None and DecodedCache.is_possible(memory_bytes):
            self._cache = DecodedCache(memory_fd, memory_bytes)
        self._hits = self._misses = self._stored_bytes = 0

    @property
    def counters(self) -> dict[str, int]:
        """Running totals for this worker. A miss is a record that the decoded cache could have held, but did not."""
        own = {"cache_hits": self._hits, "cache_misses": self._misses, "cache_bytes": self._stored_bytes}
        return {**self._jpeg.counters, **own}

    def prepare(self) -> None:
        """Compile or load the kernels."""
        png.prepare()
        self._jpeg.prepare()
        if self._cache:
            self._cache.prepare()

    def fetch(self, dataset: int, index: int, options: DecodeOptions) -> Fetched:
        """Do a record's I/O, from any thread. Raises as `Source.read` does."""
        source = self._sources[dataset]
        entry = self._cache.find(dataset, index, options) if self._cache else None
        if entry and entry.stamp == source.stamp(index):
            return Fetched(dataset, index, options, Pixels(entry.pixels), entry.stamp)
        return Fetched(dataset, index, options, *source.read(index))

    def open(self, fetched: Fetched) -> Picture:
        """The picture is valid until the next call. Raises `BadRecord`."""
        dataset, index, options, data, stamp, label = fetched
        if isinstance(data, Pixels):
            self._hits += 1
            return data
        if not isinstance(data, bytes):
            return open_picture(data, options, self._limits)
        name = identify(data, self._limits)
        # A label that comes with its item would be missing from a hit.
        if self._cache and stamp and label is None:
            picture = self._through_cache(self._cache, fetched, data, name, stamp)
            if picture:
                return picture
        cropping = self._jpeg.open(data, options, dataset, index, stamp) if name == "JPEG" else None
        return cropping or self._decoded(data, name, options)

    def flush(self) -> None:
        """Write out what the caches on disk still hold in memory."""
        self._jpeg.flush()

    def _through_cache(
        self, cache: DecodedCache, fetched: Fetched, data: bytes, name: str, stamp: Stamp
    ) -> Picture | None:
        """None for a JPEG that will not fit, as there is then no reason to decode more than its crop."""
        key = fetched.dataset, fetched.record, fetched.options
        entry = cache.find(*key)  # It may have been stored since it was fetched.
        if entry and entry.stamp == stamp:
            self._hits += 1
            return Pixels(entry.pixels)
        self._misses += 1
        if name == "JPEG" and not cache.has_room(self._jpeg_pixel_bytes(data, fetched.options)):
            return None
        picture = self._decoded(data, name, fetched.options)
        self._stored_bytes += cache.store(*key, stamp, whole(picture))
        return picture

    def _jpeg_pixel_bytes(self, data: bytes, options: DecodeOptions) -> int:
        header = read_header(data, self._limits)
        height, width = header.reduced(header.reduction(options.min_side))
        return height * width * (options.channels or 3)

    def _decoded(self, data: bytes, name: str, options: DecodeOptions) -> Picture:
        if name == "PNG":
            return Pixels(png.quick_pixels(read_png(data, self._limits), options))
        return open_picture(data, options, self._limits)
