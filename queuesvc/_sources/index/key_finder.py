"""Finds records by key, through a sorted array with a key's CRC-32 in each high half and its index in the low."""

import zlib
from collections.abc import Sequence
from itertools import repeat

import numpy as np

from queuesvc._base.types import Array
from queuesvc._sources.index.columns import Texts

_HALF = np.uint64(32)


def _hashes(keys: Sequence[str]) -> Array:
    checksums = map(zlib.crc32, map(str.encode, keys, repeat("utf-8"), repeat("surrogatepass")))
    return np.fromiter(checksums, np.uint64, len(keys)) << _HALF


def key_finder(keys: Texts) -> Array:
    finder = np.arange(len(keys), dtype=np.uint64)
    start = 0
    for chunk in keys.chunks():
        finder[start : start + len(chunk)] |= _hashes(chunk)
        start += len(chunk)
    finder.sort()
    return finder


def find(finder: Array, keys: Texts, wanted: Sequence[str]) -> Array:
    """The index of the first record with each key, or -1."""
    found = np.full(len(wanted), -1, np.int64)
    hashes = _hashes(wanted)
    rows, places = np.arange(len(wanted)), np.searchsorted(finder, hashes)
    # Each round tries, for the keys that are still not found, the next entry with their hash.
    while rows.size:
        entries = finder[np.minimum(places, len(finder) - 1)]
        same_hash = (places < len(finder)) & (entries >> _HALF == hashes[rows] >> _HALF)
        rows, places, indices = rows[same_hash], places[same_hash], entries[same_hash].astype(np.uint32)
        candidates = zip(rows.tolist(), keys.take(indices), strict=True)
        equal = np.array([wanted[row] == key for row, key in candidates], bool)
        found[rows[equal]] = indices[equal]
        rows, places = rows[~equal], places[~equal] + 1
    return found
