"""`Order`, which says what record stands at each position, and the plain order that samplers build on."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

import numpy as np

from queuesvc._base.types import Array, JsonDict
from queuesvc._order import draws
from queuesvc._order.permutation import permute

Tables = dict[str, Array]
"""Flat arrays: the subset's `indices`, if there is one, and what the sampler looks up."""


class Records(Protocol):
    """What a sampler needs to know about a dataset."""

    @property
    def size(self) -> int: ...

    @property
    def labels(self) -> Array | None: ...

    def column(self, name: str) -> Array: ...

    def files(self) -> Array | None: ...


class Groups(NamedTuple):
    """Members sorted by some value: group i is `members[starts[i]:][:counts[i]]`."""

    values: Array
    members: Array
    starts: Array
    counts: Array

    @classmethod
    def by(cls, values: Array) -> "Groups":
        members = np.argsort(values, kind="stable")
        ordered = values[members]
        starts = np.concatenate([[0], np.flatnonzero(ordered[1:] != ordered[:-1]) + 1])
        return cls(ordered[starts], members, starts, np.diff(starts, append=len(values)))

    @classmethod
    def of(cls, tables: Tables) -> "Groups":
        return cls(*(tables[name] for name in cls._fields))


def of_members(column: Array, indices: Array | None) -> Array:
    return column if indices is None else column[indices]


class Order(ABC):
    epoch_size: int

    @abstractmethod
    def records(self, positions: Array) -> Array: ...

    @abstractmethod
    def substitute(self, position: int, record: int, attempt: int) -> int:
        """The record to try when `record`, and `attempt` others after it, were bad at this position."""

    @abstractmethod
    def partners(self, positions: Array, uniforms: Array) -> Array:
        """A record for each of the numbers (positions, k) on [0, 1): any of the position's dataset or subset."""

    def buckets(self, positions: Array) -> Array | None:
        """int32 (positions, 2): the number of each one's bucket, and 1 if it holds a copy. None without buckets."""
        return None


class Epochs(Order):
    """Every member once an epoch. The members are the dataset's records, or the subset `indices`."""

    def __init__(self, records: Records, seed: int, shuffle: bool, arguments: JsonDict, tables: Tables) -> None:
        self._records, self._seed, self._shuffle = records, seed, shuffle
        self._arguments, self._tables = arguments, tables
        self._indices = tables.get("indices")
        self._members = records.size if self._indices is None else len(self._indices)
        self.epoch_size = self._members

    @staticmethod
    def build_tables(records: Records, arguments: JsonDict, indices: Array | None) -> Tables:
        """Refuses a dataset that the sampler cannot work on."""
        return {}

    def records(self, positions: Array) -> Array:
        return self._record_indices(self._choose(positions))

    def substitute(self, position: int, record: int, attempt: int) -> int:
        return int(self._record_indices(self._pick(self._draw_for_substitute(position, attempt), record))[0])

    def partners(self, positions: Array, uniforms: Array) -> Array:
        return self._record_indices(draws.below(uniforms, self._members))

    def _choose(self, positions: Array) -> Array:
        epochs, offsets = np.divmod(positions, self._members)
        return permute(offsets, self._members, self._key("shuffle"), epochs) if self._shuffle else offsets

    def _draw_for_substitute(self, position: int, attempt: int) -> Array:
        return draws.uniform(draws.key(self._seed, "substitute", attempt), np.array([position]))[:, 0]

    def _pick(self, draw: Array, record: int) -> Array:
        return draws.below(draw, self._members)

    def _key(self, name: str) -> int:
        return draws.key(self._seed, name)

    def _record_indices(self, members: Array) -> Array:
        return members if self._indices is None else self._indices[members]
