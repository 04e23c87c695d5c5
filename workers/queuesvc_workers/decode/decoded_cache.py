"""Decoded images in one file that all workers map. It fills once, and nothing is evicted.

The file is a count of the bytes handed out, a hash table of chains, and then entries, each a header and its pixels. All
zeros is an empty cache. Nothing in an entry changes, and its space is never reused, once a chain leads to it; so a
hit can be a view, and no reader needs protecting.

There is no lock. A writer takes space with one atomic exchange, fills it in private, and puts it at the head of its
chain with another. One that is killed or stopped in between wastes that space and delays nobody. A changed file gets a
new entry, which hides the old.
"""

import mmap
import os
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from queuesvc._base.types import Array
from queuesvc._decoders import DecodeOptions
from queuesvc._decoders.origin import Origin
from queuesvc._sources.base import Stamp
from queuesvc_workers.kernels import atomics
from queuesvc_workers.kernels.jit import kernel

_ALIGNMENT = 64
_BYTES_PER_CHAIN = 2048  # The table takes 0.4% of the file, and even thumbnails make short chains.
_USED, _TABLE = 0, 8  # In words. The count has a cache line to itself.
# The next entry's offset, then dataset, index, options, the stamp (length, seconds, nanoseconds) and the shape.
_HEADER = struct.Struct("=6q4I")
_ORIGIN = struct.Struct("=2IB?")  # It follows the pixels.
_NEXT, _DATASET, _INDEX, _OPTIONS = range(4)
_NANOSECONDS = 10**9
_MAX_JPEG_SIDE = 0xFFFF


class Entry(NamedTuple):
    stamp: Stamp
    pixels: Array
    origin: Sequence[Any]
    """The fields of an `Origin`."""


class DecodedCache:
    """One worker's view of the cache. Any thread may call any method."""

    def __init__(self, fd: int, size: int) -> None:
        self._fd = fd
        self._chains, self._start = _layout(size)
        self._capacity = size - self._start
        mapping = mmap.mmap(fd, size)
        self._words = np.frombuffer(mapping, np.int64, size // 8)
        self._bytes = memoryview(mapping).toreadonly()
        self._failed = False

    @staticmethod
    def is_possible(size: int) -> bool:
        """Whether a file of this size has room for any image at all."""
        return size >= _layout(size)[1] + _entry_bytes(1)

    def prepare(self) -> None:
        """Compile or load the kernels, with calls that change nothing."""
        scratch = np.zeros(_TABLE, np.int64)
        _find(scratch, 0, 0, 0, 0)
        _reserve(scratch, 0, 0)
        _publish(scratch, 0, 0)

    def has_room(self, pixel_bytes: int) -> bool:
        return not self._failed and self._words.item(_USED) + _entry_bytes(pixel_bytes) <= self._capacity

    def find(self, dataset: int, index: int, options: DecodeOptions) -> Entry | None:
        """The newest entry for a record. It is for the caller to compare its stamp with the file's."""
        at = _find(self._words, self._chain(dataset, index), dataset, index, _options_key(options))
        if not at:
            return None
        _, _, _, _, length, seconds, nanoseconds, height, width, channels = _HEADER.unpack_from(self._bytes, at)
        pixels = np.ndarray((height, width, channels), np.uint8, self._bytes, at + _HEADER.size)
        origin = _ORIGIN.unpack_from(self._bytes, at + _HEADER.size + pixels.size)
        return Entry((length, seconds * _NANOSECONDS + nanoseconds), pixels, origin)

    def store(
        self,
        dataset: int,
        index: int,
        options: DecodeOptions,
        stamp: Stamp,
        pixels: Array,
        origin: Origin | None = None,
    ) -> int:
        """Keep a copy of contiguous uint8 pixels if there is room. Returns the bytes that it took."""
        size = _entry_bytes(pixels.nbytes)
        used = _reserve(self._words, size, self._capacity) if self.has_room(pixels.nbytes) else -1
        if used < 0:
            return 0
        at = self._start + used
        time = divmod(stamp[1], _NANOSECONDS)  # In two parts, as a file's date can be past 64 bits of nanoseconds.
        header = _HEADER.pack(0, dataset, index, _options_key(options), stamp[0], *time, *pixels.shape)
        trailer = _ORIGIN.pack(*(origin or Origin(*pixels.shape[:2])))
        try:
            self._write(memoryview(header), at)
            self._write(pixels.data.cast("B"), at + _HEADER.size)
            self._write(memoryview(trailer), at + _HEADER.size + pixels.nbytes)
        except OSError:
            self._failed = True
            return 0
        _publish(self._words, self._chain(dataset, index), at)
        return size

    def _write(self, data: memoryview, at: int) -> None:
        """Not through the mapping: that faults and zeroes each page first, and gets a signal when memory runs out."""
        while data:
            written = os.pwrite(self._fd, data, at)
            data, at = data[written:], at + written

    def _chain(self, dataset: int, index: int) -> int:
        """Neighbouring records get neighbouring chains, so that a small dataset touches few pages of a large table."""
        return _TABLE + (dataset * 2_654_435_761 + index) % self._chains


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _layout(size: int) -> tuple[int, int]:
    """The number of chains, and the offset of the first entry."""
    chains = size // _BYTES_PER_CHAIN | 1
    return chains, _aligned(8 * (_TABLE + chains))


def _entry_bytes(pixel_bytes: int) -> int:
    return _HEADER.size + _aligned(pixel_bytes + _ORIGIN.size)


def _options_key(options: DecodeOptions) -> int:
    return min(options.min_side or 0, _MAX_JPEG_SIDE) << 3 | options.exif << 2 | (options.channels or 3)


@kernel
def _find(words: Array, chain: int, dataset: int, index: int, options: int) -> int:
    at = atomics.load(words, chain)
    while at:
        entry = at // 8
        if words[entry + _INDEX] == index and words[entry + _DATASET] == dataset and words[entry + _OPTIONS] == options:
            break
        at = atomics.load(words, entry + _NEXT)
    return at


@kernel
def _reserve(words: Array, size: int, capacity: int) -> int:
    """How much was used before these bytes were taken, or -1 if they do not fit."""
    while True:
        used = atomics.load(words, _USED)
        if used + size > capacity:
            return -1
        if atomics.exchange(words, _USED, used, used + size):
            return used


@kernel
def _publish(words: Array, chain: int, at: int) -> None:
    while True:
        head = atomics.load(words, chain)
        words[at // 8 + _NEXT] = head
        if atomics.exchange(words, chain, head, at):
            return
