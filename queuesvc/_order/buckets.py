"""Aspect-ratio buckets: every group of positions holds images that are nearest in shape to one of several sizes."""

import hashlib
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._base.types import Array, JsonDict
from queuesvc._order import draws
from queuesvc._order.order import Epochs, Groups, Records, Tables
from queuesvc._order.permutation import permute

MAX_BUCKETS = 256
_MAX_SIDE = 2**20
_GRID_ARGUMENTS = ("area", "step", "min_side", "max_side")
_ROWS_AT_A_TIME = 1 << 18


def check_buckets(sampler: Mapping[str, Any], batch_size: int | None) -> JsonDict:
    """The sampler with its `sizes` written out."""
    known = ("kind", "sizes", "group", *_GRID_ARGUMENTS)
    for name in sampler:
        if name not in known:
            raise unknown("argument", name, known, "the buckets sampler")
    group = _integer(sampler, "group", batch_size, 2**24)
    if sampler.get("sizes") is None:
        sizes = _grid(sampler)
    elif also := [name for name in _GRID_ARGUMENTS if name in sampler]:
        raise ConfigError(
            f"the buckets sampler has both sizes and {also[0]}; give sizes, or leave them to area and step"
        )
    else:
        sizes = _given_sizes(sampler["sizes"])
    return {"kind": "buckets", "sizes": sizes, "group": group}


def _integer(sampler: Mapping[str, Any], name: str, default: int | None, high: int) -> int:
    return validation.integer(f"{name!r} of the buckets sampler", sampler.get(name, default), 1, high)


def _given_sizes(given: Any) -> list[list[int]]:
    given = given.tolist() if isinstance(given, np.ndarray) else given
    if not isinstance(given, list | tuple) or not 0 < len(given) <= MAX_BUCKETS:
        raise ConfigError(
            f"'sizes' of the buckets sampler must be a list of 1 to {MAX_BUCKETS} sizes, not {validation.shown(given)}"
        )
    by_ratio: dict[Fraction, list[int]] = {}
    for each in given:
        size = validation.checked(
            "each of the buckets' sizes", each, validation.as_list, _side, (2,), "[height, width]"
        )
        first = by_ratio.setdefault(Fraction(*size), size)
        if first is not size:
            raise ConfigError(
                f"the buckets {first} and {size} have the same aspect ratio, so the second would get no image; "
                "leave one of them out of sizes"
            )
    return list(by_ratio.values())


def _side(value: object) -> int:
    return validation.as_integer(value, 1, _MAX_SIDE)


def _grid(sampler: Mapping[str, Any]) -> list[list[int]]:
    """kohya's sizes: for each width that is a multiple of `step`, the tallest within `area`, and both turned."""
    area, step = _integer(sampler, "area", 512 * 512, _MAX_SIDE**2 // 4), _integer(sampler, "step", 64, _MAX_SIDE)
    square = math.isqrt(area) // step * step
    if not square:
        raise ConfigError(
            f"no bucket with sides that are multiples of step = {step} fits in area = {area}; "
            "area counts pixels, as in 512 * 512"
        )
    min_side = _integer(sampler, "min_side", max(square // 2 // step, 1) * step, _MAX_SIDE)
    max_side = _integer(sampler, "max_side", 2 * square, _MAX_SIDE)
    if not min_side <= square <= max_side:
        raise ConfigError(
            f"the square bucket of area = {area} has sides of {square}, which are not between "
            f"min_side = {min_side} and max_side = {max_side}"
        )
    sizes = {(square, square)}
    for width in range(min_side + -min_side % step, min(max_side, area // min_side) + 1, step):
        if (height := min(max_side, area // width) // step * step) >= min_side:
            sizes |= {(height, width), (width, height)}
        if len(sizes) > MAX_BUCKETS:
            raise ConfigError(f"area = {area} with step = {step} gives over {MAX_BUCKETS} buckets; use a larger step")
    largest_by_ratio = {Fraction(width, height): [height, width] for height, width in sorted(sizes)}
    return [largest_by_ratio[ratio] for ratio in sorted(largest_by_ratio)]


def nearest_buckets(image_sizes: Array, sizes: list[list[int]]) -> Array:
    """Each image's bucket, by the least difference in width / height; of two as near, the first.

    A bad record, whose size is (0, 0), counts as square.
    """
    ratios = np.array([width / height for height, width in sizes])
    by_ratio = np.argsort(ratios)
    buckets = np.empty(len(image_sizes), np.int16)
    for start in range(0, len(image_sizes), _ROWS_AT_A_TIME):
        heights, widths = np.maximum(image_sizes[start : start + _ROWS_AT_A_TIME], 1).T
        own = widths / heights
        above = np.searchsorted(ratios[by_ratio], own)
        neighbours = by_ratio[np.maximum(above - 1, 0)], by_ratio[np.minimum(above, len(sizes) - 1)]
        first, second = np.minimum(*neighbours), np.maximum(*neighbours)
        buckets[start : start + len(own)] = np.where(
            abs(ratios[second] - own) < abs(ratios[first] - own), second, first
        )
    return buckets


def bucket_tables(image_sizes: Array, sizes: list[list[int]]) -> Tables:
    buckets = nearest_buckets(image_sizes, sizes)
    digest = np.frombuffer(hashlib.sha256(buckets.astype("<i2", copy=False).data).digest(), np.uint8)
    return Groups.by(buckets)._asdict() | {"digest": digest}


def buckets_digest(tables: Tables) -> str | None:
    """Tells one sorting of the members into buckets from another. A dataset's fingerprint does not cover headers."""
    digests = [table.tobytes() for name, table in tables.items() if name.endswith("digest")]
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32] if digests else None


class Buckets(Epochs):
    """An epoch shuffles each bucket, cuts it into groups, and shuffles all the groups."""

    def __init__(self, records: Records, seed: int, shuffle: bool, arguments: JsonDict, tables: Tables) -> None:
        super().__init__(records, seed, shuffle, arguments, tables)
        self._group: int = arguments["group"]
        self._filled = Groups.of(tables)
        """The buckets that have members."""
        groups = (self._filled.counts + self._group - 1) // self._group
        self._first_groups = np.cumsum(groups) - groups
        self.epoch_size = int(groups.sum()) * self._group

    def buckets(self, positions: Array) -> Array:
        places, offsets = self._locate(positions)
        return np.stack([self._filled.values[places], offsets >= self._filled.counts[places]], 1).astype(np.int32)

    def substitute(self, position: int, record: int, attempt: int) -> int:
        (place,), _ = self._locate(np.array([position]))
        offset = draws.below(self._draw_for_substitute(position, attempt), self._filled.counts[place])
        return int(self._record_indices(self._filled.members[self._filled.starts[place] + offset])[0])

    def _locate(self, positions: Array) -> tuple[Array, Array]:
        """Each position's place in `_filled`, and its offset in that bucket. A copy's is past the bucket's end."""
        epochs, offsets = np.divmod(positions, self.epoch_size)
        groups, inside = np.divmod(offsets, self._group)
        if self._shuffle:
            groups = permute(groups, self.epoch_size // self._group, self._key("bucket groups"), epochs)
        places = np.searchsorted(self._first_groups, groups, side="right") - 1
        return places, (groups - self._first_groups[places]) * self._group + inside

    def _choose(self, positions: Array) -> Array:
        filled, (places, offsets) = self._filled, self._locate(positions)
        offsets = np.minimum(offsets, filled.counts[places] - 1)  # Copies repeat their group's last record.
        for place in np.unique(places).tolist() if self._shuffle else ():
            some, key = places == place, self._key(f"bucket {filled.values[place]}")
            offsets[some] = permute(offsets[some], int(filled.counts[place]), key, positions[some] // self.epoch_size)
        return filled.members[filled.starts[places] + offsets]
