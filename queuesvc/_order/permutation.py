"""The shuffle: a fresh permutation of 0..size-1 for each seed and epoch, with random access.

Up to `_SORTED_SIZE` the records are sorted by a hash, which is exactly uniform. Beyond it a Feistel network on a
square just larger than `size` takes constant time and memory. The order is part of the public contract.
"""

import math

import numpy as np

from queuesvc._base.types import Array
from queuesvc._order import draws

_SORTED_SIZE = 4096
_ROUNDS = 8


def permute(offsets: Array, size: int, key: int, epochs: Array | int) -> Array:
    """The element at each of `offsets` in the permutation of `size` for `key` and its epoch."""
    offsets = np.asarray(offsets, np.int64)
    distinct_epochs, epoch_of = np.unique(np.broadcast_to(epochs, offsets.shape), return_inverse=True)
    if size <= _SORTED_SIZE:
        return np.argsort(draws.bits(key, distinct_epochs, size), axis=1, kind="stable")[epoch_of, offsets]
    round_keys = draws.bits(key, distinct_epochs, _ROUNDS).T
    side = np.uint64(math.isqrt(size - 1) + 1)
    values = offsets.astype(np.uint64)
    walking = np.arange(len(values))
    # Cycle walking: a value that lands past `size` goes through again, which keeps the map one-to-one.
    while len(walking):
        left, right = np.divmod(values[walking], side)
        for keys in round_keys[:, epoch_of[walking]]:
            left, right = right, (left + (draws.mix(right + keys) >> np.uint64(1))) % side
        values[walking] = left * side + right
        walking = walking[values[walking] >= size]
    return values.astype(np.int64)


def epoch_order(size: int, seed: int, epoch: int) -> Array:
    """The whole order of one shuffled epoch."""
    return permute(np.arange(size), size, draws.key(seed, "shuffle"), epoch)
