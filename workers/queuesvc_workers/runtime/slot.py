"""Writes a chunk's samples into its slot of the arena, part by part.

Images are rendered in place, end to end from the slot's start. The other parts are copied in behind them at the end,
with no gaps. Views are rendered where that will put them if all rows come and are like the first. Either every array
lies in the slot or none does: the scheduler takes back whatever follows the chunk's bytes, and the whole slot if they
do not fit.
"""

import copy
from typing import Any

import numpy as np

from queuesvc._base.types import Array
from queuesvc._sample.parts import IMAGE, Arrays, Part, SampleParts, Texts, Values


class Slot:
    def __init__(self, memory: Array, rows: int = 1) -> None:
        self._memory, self._rows = memory, rows
        self._sizes: dict[str, int] = {}
        """The bytes of each part, for as long as `rooms` are given."""
        self._image_bytes = self._bytes = 0
        self._first: SampleParts | None = None
        self._types: list[object] = []
        self.samples: list[SampleParts | None] = []
        self.is_full = False
        """The last sample did not fit, or its parts have other types. It is left out, unless it is the only one."""

    @property
    def free(self) -> Array:
        """Where the next sample's image must be rendered, if it fits."""
        return self._memory[self._image_bytes :]

    @property
    def rooms(self) -> dict[str, Array]:
        """Where the next sample's views may be rendered. Rows that are missing only move them towards the start."""
        rooms, start = {}, 0
        for name, size in self._sizes.items():
            at = start + len(self.samples) * size
            rooms[name], start = self._memory[at : at + size], start + self._rows * size
        return rooms

    def add(self, sample: SampleParts | None) -> bool:
        """Take in a sample, or None for a row that has none. False if it is left out."""
        if sample is not None:
            types: list[object] = []
            sizes = {}
            for name, part in sample.items():
                types.append(name)
                if not isinstance(part, str):
                    array, scale, _ = part
                    sizes[name] = array.nbytes
                    # Rows can share a table of scales if they have as many channels, whether or not each uses them.
                    types += array.dtype, scale is not None and (array.shape[2] if array.ndim == 3 else len(scale))
            total, image_bytes = self._bytes + sum(sizes.values()), self._image_bytes + sizes.get(IMAGE, 0)
            if self._first is None:
                self._first, self._types = sample, types
                # Floats could come to lie at an odd address.
                is_aligned = all(isinstance(part, str) or part.array.itemsize == 1 for part in sample.values())
                if IMAGE not in sample and is_aligned and total * self._rows <= len(self._memory):
                    self._sizes = sizes
            self.is_full = total > len(self._memory) or types != self._types
            if self.is_full and sample is not self._first:
                return False
            self._bytes, self._image_bytes = total, image_bytes
            if self._sizes and sizes != self._sizes:
                # Parts may have to move towards the end now, over others.
                *self.samples, sample = copy.deepcopy([*self.samples, sample])
                self._sizes = {}
        self.samples.append(sample)
        return True

    def parts(self) -> dict[str, Part]:
        if self._first is None:
            return {IMAGE: Arrays(np.empty(0, np.uint8), shapes=[[] for _ in self.samples])}
        parts: dict[str, Part] = {}
        end = self._image_bytes
        for name, first in self._first.items():
            rows: list[Any] = [sample and sample[name] for sample in self.samples]
            if not isinstance(first, Values):
                parts[name] = Texts(rows)
                continue
            if self._bytes > len(self._memory):
                values = first.array.flatten()  # It is the only sample.
            elif name == IMAGE:
                values = self._memory[: self._image_bytes].view(first.array.dtype)
            else:
                arrays = [row.array.reshape(-1) for row in rows if row is not None]
                start, end = end, end + sum(array.nbytes for array in arrays)
                values = np.concatenate(arrays, out=self._memory[start:end].view(first.array.dtype))
            parts[name] = Arrays.of(rows, values)
        return parts
