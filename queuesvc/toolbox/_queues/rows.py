"""How a queue stores its elements: as arrays with one row for each, moved in bulk. Nothing here locks or waits."""

from collections import deque
from typing import Protocol

import numpy as np

from queuesvc._base.types import Array

Rows = tuple[Array, ...]
"""Some elements: one array for each component, all with the same length."""


def count(rows: Rows) -> int:
    return len(rows[0])


def split(rows: Rows, at: int) -> tuple[Rows, Rows]:
    return tuple(column[:at] for column in rows), tuple(column[at:] for column in rows)


class Store(Protocol):
    size: int

    def add(self, rows: Rows) -> None: ...

    def remove(self, n: int) -> list[Rows]:
        """`n` elements, which must be there."""

    def restore(self, groups: list[Rows]) -> None:
        """Undo `remove`."""


class FifoStore:
    """First in, first out, with no copying."""

    def __init__(self) -> None:
        self.size = 0
        self._groups: deque[Rows] = deque()

    def add(self, rows: Rows) -> None:
        self._groups.append(rows)
        self.size += count(rows)

    def remove(self, n: int) -> list[Rows]:
        self.size -= n
        removed = []
        while n:
            group = self._groups.popleft()
            if count(group) > n:
                group, rest = split(group, n)
                self._groups.appendleft(rest)
            removed.append(group)
            n -= count(group)
        return removed

    def restore(self, groups: list[Rows]) -> None:
        self._groups.extendleft(reversed(groups))
        self.size += sum(map(count, groups))


class ShuffleStore:
    """Each element removed is chosen uniformly.

    Elements are the first `size` rows of arrays that grow as needed. Once shapes differ they cannot share arrays,
    and each is boxed, in a column of objects.
    """

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        self.size = 0
        self._capacity = capacity
        self._rng = rng
        self._columns: Rows = ()
        self._boxed = False

    def add(self, rows: Rows) -> None:
        if not self._boxed and self._columns and _shapes(rows) != _shapes(self._columns):
            self._columns, self._boxed = _box_each(split(self._columns, self.size)[0]), True
        if self._boxed:
            rows = _box_each(rows)
        end = self.size + count(rows)
        if not self._columns or end > count(self._columns):
            self._grow(rows, max(end, min(2 * end, self._capacity)))
        for column, new in zip(self._columns, rows, strict=True):
            column[self.size : end] = new
        self.size = end

    def remove(self, n: int) -> list[Rows]:
        chosen = self._rng.choice(self.size, n, replace=False)
        removed = tuple(column[chosen] for column in self._columns)
        self.size -= n
        # The last n rows fill the holes, except those that were chosen themselves.
        stays = np.ones(n, bool)
        stays[chosen[chosen >= self.size] - self.size] = False
        holes, movers = chosen[chosen < self.size], self.size + np.flatnonzero(stays)
        for column in self._columns:
            column[holes] = column[movers]
        return list(removed[0]) if self._boxed else [removed]

    def restore(self, groups: list[Rows]) -> None:
        for group in groups:
            self.add(group)

    def _grow(self, like: Rows, length: int) -> None:
        grown = tuple(np.empty((length, *column.shape[1:]), column.dtype) for column in like)
        for new, old in zip(grown, self._columns, strict=False):
            new[: self.size] = old[: self.size]
        self._columns = grown


def _shapes(rows: Rows) -> list[tuple[int, ...]]:
    return [column.shape[1:] for column in rows]


def _box_each(rows: Rows) -> Rows:
    elements = (tuple(column[i : i + 1].copy() for column in rows) for i in range(count(rows)))
    return (np.fromiter(elements, object, count(rows)),)
