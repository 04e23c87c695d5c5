"""Recycles the memory of large arrays that nothing refers to any more: fresh pages cost as much as filling them."""

import contextlib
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
        memory = self._memory_for(size)
        # Every view of `root`, and every tensor made from one, keeps `root` alive.
        root = np.frombuffer(memory.data, dtype, math.prod(shape), -memory.ctypes.data % _ALIGNMENT)
        weakref.finalize(root, self._free.append, memory).atexit = False
        return root.reshape(shape)

    def _memory_for(self, size: int) -> Array:
        with contextlib.suppress(IndexError):  # Another thread has taken the last one.
            for _ in range(len(self._free)):
                memory = self._free.pop()
                if size + _ALIGNMENT <= len(memory) <= 3 * size:
                    return memory
                self._free.appendleft(memory)
        # With room for a somewhat larger array next time. Pages that are never touched cost nothing.
        return np.empty(size + size // 4, np.uint8)
