"""Samples for a process that maps the same memory: an array that lies there is sent as its location."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from queuesvc._base.types import Array
from queuesvc._sample.parts import Arrays
from queuesvc._sample.samples import Samples


@dataclass(frozen=True)
class SharedArrays:
    """`Arrays` whose values lie at byte `start` of the shared memory."""

    start: int
    dtype: str
    shape: list[int]
    scale: Array | None
    offset: Array | None
    shapes: list[list[int]] | None

    def view(self, memory: Any) -> Arrays:
        values = np.frombuffer(memory, self.dtype, math.prod(self.shape), self.start).reshape(self.shape)
        return Arrays(values, self.scale, self.offset, self.shapes)


def split_shared(samples: Samples, memory: Array) -> tuple[Samples, dict[str, SharedArrays]]:
    """The samples without the parts that lie in the flat bytes `memory`, and where those lie."""
    shared = {}
    for name, part in samples.parts.items():
        if isinstance(part, Arrays) and np.may_share_memory(part.values, memory):
            values, start = part.values, part.values.ctypes.data - memory.ctypes.data
            shared[name] = SharedArrays(start, values.dtype.str, [*values.shape], part.scale, part.offset, part.shapes)
    return replace(samples, parts={name: part for name, part in samples.parts.items() if name not in shared}), shared


def join_shared(samples: Samples, shared: dict[str, SharedArrays], memory: Any) -> Samples:
    """The reverse of `split_shared`, with views of this process's mapping of the memory."""
    return replace(samples, parts={name: part.view(memory) for name, part in shared.items()} | samples.parts)
