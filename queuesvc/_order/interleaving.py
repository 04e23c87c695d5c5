"""Deals turns out to several weights: any turn in constant time, and each one's count always within 2 of its share.

The weights are the leaves of a Huffman tree, and each branch splits its turns in two. If its lighter side has the
share r, that side's j-th turn falls at a random point between j / r and (j + 1) / r. A fixed point would make the
pattern periodic, and ranks, which take every W-th turn, would then each see only some of the datasets.

A split whose points lie within `spread` of either end is never more than `spread` turns off. A leaf inherits the error
of each split above it, times its own share of that side. In a Huffman tree those shares fall at least as fast as the
reciprocals of the Fibonacci numbers, and sum to under 3.36. So a spread of over 1/2 always keeps the total within 2.
"""

import heapq
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from queuesvc._base.types import Array
from queuesvc._order import draws

_POINT_BITS = 32
_NEVER = 2**63 - 2


class _Node(NamedTuple):
    weight: Fraction
    number: int
    """A leaf's is its place among the weights."""
    sides: tuple["_Node", ...] = ()
    """The lighter one first."""


class Interleaving:
    def __init__(self, weights: Sequence[float], seed: int) -> None:
        # By their decimal digits, so that 0.7 and 0.3 give the very turns that 7 and 3 do.
        leaves = [_Node(Fraction(str(weight)), number) for number, weight in enumerate(weights)]
        self._root, self._seed = _huffman_tree(leaves), seed
        spread = min(Fraction(1), 2 / max(_error(self._root, Fraction(0)), Fraction(1)))
        self._margin = int((1 - spread) * 2**_POINT_BITS) + 1

    def locate(self, turns: Array) -> tuple[Array, Array]:
        """Whose each turn is, and how many turns that one has had before."""
        owners, earlier = np.empty(len(turns), np.int64), np.array(turns, np.int64)
        pending = [(self._root, np.arange(len(turns)))]
        while pending:
            node, rows = pending.pop()
            if not node.sides:
                owners[rows] = node.number
            elif len(rows):
                is_lighter, lighter_before = self._split(node, earlier[rows])
                earlier[rows] = np.where(is_lighter, lighter_before, earlier[rows] - lighter_before)
                pending += zip(node.sides, (rows[is_lighter], rows[~is_lighter]), strict=True)
        return owners, earlier

    def _split(self, node: _Node, turns: Array) -> tuple[Array, Array]:
        """Which of a branch's turns go to its lighter side, and how many went there before each."""
        share = node.sides[0].weight / node.weight
        # Python's integers, because a product with a position does not fit in 64 bits.
        due = (turns.astype(object) * share.numerator // share.denominator).astype(np.int64)
        numbers = np.unique(np.concatenate([due - 1, due, due + 1]))
        points = draws.bits(draws.key(self._seed, "mixture", node.number), numbers)[:, 0] >> np.uint64(32)
        points = self._margin + (points * np.uint64(2**_POINT_BITS - 2 * self._margin) >> np.uint64(32))
        times = (numbers.astype(object) << _POINT_BITS) + points.astype(object)
        falls_at = np.clip(times * share.denominator // (share.numerator << _POINT_BITS), -1, _NEVER).astype(np.int64)
        place = np.searchsorted(numbers, due)
        # Where two fall on one turn, the second takes the next. The share is at most 1/2, so that one is free.
        this, following = (np.maximum(falls_at[at], falls_at[at - 1] + 1) for at in (place, place + 1))
        return (this == turns) | (following == turns), due + (this < turns)


def _huffman_tree(leaves: list[_Node]) -> _Node:
    heap = sorted(leaves)
    for number in range(len(leaves), 2 * len(leaves) - 1):
        lighter, heavier = heapq.heappop(heap), heapq.heappop(heap)
        heapq.heappush(heap, _Node(lighter.weight + heavier.weight, number, (lighter, heavier)))
    return heap[0]


def _error(node: _Node, inherited: Fraction) -> Fraction:
    """The most that the count of any leaf under `node` can be off at a spread of 1, if the node's is `inherited`."""
    errors = (_error(side, inherited * side.weight / node.weight + 1) for side in node.sides)
    return max(errors, default=inherited)
