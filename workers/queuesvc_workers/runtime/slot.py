"""Lays a chunk's samples end to end in its slot, and describes what lies there."""

from typing import Any

import numpy as np

from queuesvc._base.types import Array
from queuesvc._sample.samples import finish
from queuesvc_workers.transforms.pipeline import Sample

_NOTHING = np.zeros(1, np.float32)


class Slot:
    def __init__(self, memory: Array, floats: bool) -> None:
        """With `floats`, samples that could have stayed uint8 are finished here, to travel with those that cannot."""
        self._memory, self._floats = memory, floats
        self._used = 0
        self._alike = True
        self._model: Sample | None = None
        self.samples: list[Sample | None] = []
        self.is_full = False
        """The last sample did not fit, or is of another type. It is left out, unless it is the only one."""

    @property
    def free(self) -> Array:
        return self._memory[self._used :]

    def add(self, sample: Sample | None) -> bool:
        """Take in a sample that was made for `free`, or None for a row that has none. False if it is left out."""
        if sample is None:
            self._alike = False
        else:
            sample = self._finished(sample) if self._floats else sample
            model = self._model = self._model or sample
            used = self._used + sample.pixels.nbytes
            alike = sample.pixels.shape == model.pixels.shape and used - self._used == model.pixels.nbytes
            self.is_full = used > len(self._memory) or not (alike or _form(sample) == _form(model))
            if self.is_full and sample is not model:
                return False
            self._alike, self._used = self._alike and alike, used
        self.samples.append(sample)
        return True

    def pixels(self) -> tuple[Array, list[list[int]] | None]:
        """As `Samples.pixels` and `Samples.shapes`."""
        model = self._model
        if model is None:
            return self._memory[:0], [[] for _ in self.samples]
        fits = self._used <= len(self._memory)
        values = (self._memory[: self._used].view(model.pixels.dtype) if fits else model.pixels).reshape(-1)
        if self._alike:
            return values.reshape(len(self.samples), *model.pixels.shape), None
        return values, [[] if sample is None else list(sample.pixels.shape) for sample in self.samples]

    def numbers(self) -> tuple[Array | None, Array | None]:
        """The scales and offsets. They are zero for rows that have no sample."""
        if self._model is None or self._model.scale is None:
            return None, None
        scales = [_NOTHING if sample is None else sample.scale for sample in self.samples]
        offsets = [_NOTHING if sample is None else sample.offset for sample in self.samples]
        numbers: list[Any] = scales + offsets
        if len(widths := set(map(len, numbers))) > 1:
            numbers = [np.broadcast_to(each, max(widths)) for each in numbers]
        table = np.concatenate(numbers).reshape(2, len(self.samples), -1)
        return table[0], table[1]

    def _finished(self, sample: Sample) -> Sample:
        if sample.scale is None or sample.offset is None:
            return sample
        pixels, size = sample.pixels.copy(), sample.pixels.size * 4
        room = self.free[:size] if size <= len(self.free) else np.empty(size, np.uint8)
        values = room.view(np.float32).reshape(pixels.shape)
        finish(pixels[None], sample.scale[None], sample.offset[None], values[None])
        return Sample(values, None, None)


def _form(sample: Sample) -> int:
    """0 for floats, and otherwise the most scales that it could take. One message holds samples of one form."""
    if sample.scale is None:
        return 0
    return sample.pixels.shape[-1] if sample.pixels.ndim == 3 else len(sample.scale)
