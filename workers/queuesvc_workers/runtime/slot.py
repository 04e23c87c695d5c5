"""Writes a chunk's samples into its slot of the arena, part by part.

Images are rendered in place, end to end from the slot's start. The other parts are copied in behind them at the end,
with no gaps. Either every array lies in the slot or none does: the scheduler takes back whatever follows the chunk's
bytes, and the whole slot if they do not fit.
"""

from typing import Any

import numpy as np

from queuesvc._base.types import Array
from queuesvc._sample.parts import IMAGE, Arrays, Part, SampleParts, Texts, Values


class Slot:
    def __init__(self, memory: Array) -> None:
        self._memory = memory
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

    def add(self, sample: SampleParts | None) -> bool:
        """Take in a sample, or None for a row that has none. False if it is left out."""
        if sample is not None:
            total, image_bytes = self._bytes, self._image_bytes
            types: list[object] = []
            for name, part in sample.items():
                types.append(name)
                if not isinstance(part, str):
                    array, scale, _ = part
                    total += array.nbytes
                    image_bytes += array.nbytes if name == IMAGE else 0
                    # Rows can share a table of scales if they have as many channels, whether or not each uses them.
                    types += array.dtype, scale is not None and (array.shape[2] if array.ndim == 3 else len(scale))
            if self._first is None:
                self._first, self._types = sample, types
            self.is_full = total > len(self._memory) or types != self._types
            if self.is_full and sample is not self._first:
                return False
            self._bytes, self._image_bytes = total, image_bytes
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
