"""Recycles the memory of large arrays that nothing refers to any more: fresh pages cost as much as filling them."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np

from queuesvc._base.types import Array

_MIN_RECYCLED_BYTES = 1 << 18
_ALIGNMENT = 64


class BufferPool:
    """It takes no lock, since any thread may let go of an array at any time."""

    def __init__(self, max_free: int) -> None:
        self._free: deque[Array] = deque(maxlen=max_free)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < _MIN_RECYCLED_BYTES:
            return np.empty(shape, dtype)
        try:
            memory = self._free.pop()
        except IndexError:
            memory = np.empty(0, np.uint8)
        if not size + _ALIGNMENT <= len(memory) <= 2 * size:
            memory = np.empty(size + _ALIGNMENT, np.uint8)
        # Every view of `root`, and every tensor made from one, keeps `root` alive.
        root = np.frombuffer(memory.data, dtype, math.prod(shape), -memory.ctypes.data % _ALIGNMENT)
        weakref.finalize(root, self._free.append, memory).atexit = False
        return root.reshape(shape)
