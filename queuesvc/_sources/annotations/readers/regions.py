"""Parses COCO's forms of an object's region: lists of polygons, and run lengths as numbers or as text."""

import array
import math
import struct
from typing import Any

import numpy as np

from queuesvc._base.types import Array
from queuesvc._sources.annotations.base import Rle
from queuesvc._sources.annotations.builder import Polygons

_MAX_PIXELS = 2**32 - 1
_MAX_DIGITS = 7


def parse_region(value: Any) -> Polygons | Rle | None:
    """Raises `ValueError`."""
    if not value:
        return None
    try:
        return _run_lengths(value) if isinstance(value, dict) else _polygons(value)
    except (TypeError, KeyError, OverflowError, struct.error):
        raise ValueError("its segmentation is neither a list of polygons nor run lengths with a size") from None


def _polygons(value: Any) -> Polygons:
    coordinates, lengths = array.array("d"), []
    for polygon in value if isinstance(value[0], list) else [value]:
        if len(polygon) % 2 or not math.isfinite(sum(polygon)):
            raise ValueError("a polygon must be pairs of finite numbers")
        if polygon:
            coordinates.frombytes(struct.pack(f"{len(polygon)}d", *polygon))  # Twice as fast as `fromlist`.
            lengths.append(len(polygon) // 2)
    return Polygons(coordinates, lengths)


def _run_lengths(value: dict[str, Any]) -> Rle:
    height, width = map(int, value["size"])
    counts = value["counts"]
    counts = _from_text(counts) if isinstance(counts, str | bytes) else np.array(counts, np.int64).reshape(-1)
    if min(height, width) < 1 or height * width > _MAX_PIXELS or (counts < 0).any() or counts.sum() != height * width:
        raise ValueError(f"its run lengths cover {counts.sum()} pixels, but their size is {height} x {width}")
    return Rle(counts.astype(np.uint32), height, width)


def _from_text(text: str | bytes) -> Array:
    """Each character has five bits of a number, and a sixth that says whether more follow."""
    codes = np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0)
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths = ends - starts + 1
    if not len(ends) or ends[-1] != len(codes) - 1 or codes.min() < 0 or codes.max() > 63 or max(lengths) > _MAX_DIGITS:
        raise ValueError("its run lengths are not in COCO's compressed form")
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, lengths))
    counts = np.add.reduceat((codes & 31) << shifts, starts) - ((codes[ends] >> 4 & 1) << 5 * lengths)
    # From the fourth on, a number is the difference from the count two places before.
    counts[1::2], counts[2::2] = np.cumsum(counts[1::2]), np.cumsum(counts[2::2])
    return np.asarray(counts)


def run_lengths_of(mask: Array) -> Rle:
    pixels = (mask != 0).ravel(order="F")
    changes = np.flatnonzero(np.diff(pixels, prepend=False))
    return Rle(np.diff(changes, prepend=0, append=len(pixels)).astype(np.uint32), mask.shape[0], mask.shape[1])


def bounds_of(region: Polygons | Rle | None) -> list[float]:
    """The box around a region, for objects that state none."""
    if isinstance(region, Polygons) and region.lengths:
        xs, ys = region.coordinates[::2], region.coordinates[1::2]
        return [min(xs), min(ys), max(xs), max(ys)]
    if isinstance(region, Rle) and region.counts[1::2].any():
        ends = np.cumsum(region.counts, dtype=np.int64)
        filled = region.counts[1::2] > 0
        first, last = (ends - region.counts)[1::2][filled], ends[1::2][filled] - 1
        (left, top), (right, bottom) = np.divmod(first, region.height), np.divmod(last, region.height)
        if (left != right).any():
            return [int(left.min()), 0, int(right.max()) + 1, region.height]
        return [int(left.min()), int(top.min()), int(right.max()) + 1, int(bottom.max()) + 1]
    raise ValueError("it has neither a box nor a segmentation")
