"""How a worker gets from a record's index to its picture, by the cheapest way to the reference decoder's bytes."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders import DecodeOptions, Picture, Pixels, open_picture, whole
from queuesvc._decoders.formats import identify
from queuesvc._decoders.origin import Origin, read_origin
from queuesvc._decoders.png import read_png
from queuesvc._sources.base import Source, Stamp
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc_workers.decode import png
from queuesvc_workers.decode.decoded_cache import DecodedCache
from queuesvc_workers.decode.jpeg import JpegPictures

_FILL_BURST_S = 1.0
"""How much idle time may count towards filling the cache later."""


class Fetched(NamedTuple):
    """A record with all its I/O done."""

    dataset: int
    record: int
    options: DecodeOptions
    data: bytes | Array | Pixels
    """`Pixels` if it was found in the decoded cache."""
    stamp: Stamp | None
    label: int | float | Array | None = None
    origin: Sequence[Any] = ()
    """With `Pixels`, the fields of the picture's `Origin`."""


class Pictures:
    """One for each worker. `memory_fd` is the decoded cache: a shared file of `memory_bytes` that starts as zeros."""

    def __init__(
        self,
        sources: Sequence[Source],
        limits: Limits,
        memory_fd: int | None,
        memory_bytes: int,
        folder: CacheFolder | None,
        fill_share: float = 1.0,
    ) -> None:
        """`fill_share` is the most of its time that the worker may spend on decoding whole JPEGs for the cache."""
        self._fill_share, self._may_fill_at = fill_share, 0.0
        self._limits, self._memory_fd, self._memory_bytes = limits, memory_fd, memory_bytes
        self._jpeg = JpegPictures(limits, folder, [])
        self._cache: DecodedCache | None = None
        self._hits = self._misses = self._stored_bytes = 0
        self.use(dict(enumerate(sources)))
        self.map_cache()

    def use(self, sources: Mapping[int, Source]) -> None:
        """Serve these datasets from here on. A number must never come to mean other data: it keys the cache."""
        self._sources = dict(sources)
        self._jpeg.use({number: (source.identity, source.size) for number, source in sources.items()})

    def map_cache(self) -> None:
        """Call it again when another file has been put under `memory_fd`."""
        if self._memory_fd is not None and DecodedCache.is_possible(self._memory_bytes):
            self._cache = DecodedCache(self._memory_fd, self._memory_bytes)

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
            return Fetched(dataset, index, options, Pixels(entry.pixels), entry.stamp, None, entry.origin)
        return Fetched(dataset, index, options, *source.read(index))

    def origin(self, fetched: Fetched) -> Origin:
        """Raises `BadRecord`."""
        return Origin(*fetched.origin) if isinstance(fetched.data, Pixels) else read_origin(fetched.data, self._limits)

    def open(self, fetched: Fetched) -> Picture:
        """Several pictures may be open at once, but a patch is valid only until the next. Raises `BadRecord`."""
        _, _, options, data, stamp, label, _ = fetched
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
        return self._picture(fetched, data, name, stamp)

    def _through_cache(
        self, cache: DecodedCache, fetched: Fetched, data: bytes, name: str, stamp: Stamp
    ) -> Picture | None:
        """None for a picture that is not stored now: there is then no reason to decode more than a JPEG's crop."""
        key = fetched.dataset, fetched.record, fetched.options
        entry = cache.find(*key)  # It may have been stored since it was fetched.
        if entry and entry.stamp == stamp:
            self._hits += 1
            return Pixels(entry.pixels)
        self._misses += 1
        began = time.monotonic()
        if (name == "JPEG" and began < self._may_fill_at) or not cache.has_room(1):
            return None
        origin = read_origin(data, self._limits)
        if not cache.has_room(_pixel_bytes(origin, fetched.options)):
            return None
        # Without a stamp no entry points are stored, and a picture cached whole needs none.
        pixels = whole(self._picture(fetched, data, name, None)).copy()  # The decoder reuses its own memory.
        self._stored_bytes += cache.store(*key, stamp, pixels, origin)
        self._may_fill_at = (
            max(self._may_fill_at, began - _FILL_BURST_S) + (time.monotonic() - began) / self._fill_share
        )
        return Pixels(pixels)

    def _picture(self, fetched: Fetched, data: bytes, name: str, stamp: Stamp | None) -> Picture:
        options = fetched.options
        if name == "PNG":
            return Pixels(png.quick_pixels(read_png(data, self._limits), options))
        cropping = self._jpeg.open(data, options, fetched.dataset, fetched.record, stamp) if name == "JPEG" else None
        return cropping or open_picture(data, options, self._limits)


def _pixel_bytes(origin: Origin, options: DecodeOptions) -> int:
    factor = origin.reduction(options.min_side)
    return math.ceil(origin.height / factor) * math.ceil(origin.width / factor) * (options.channels or 3)
