"""Pickles whose arrays and tensors lie apart, so that the reader can map them instead of copying them.

Classes and functions that the reader could not import, such as those of `__main__`, go by value.
"""

import io
import math
import pickle
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import cloudpickle
import numpy as np

from queuesvc._base.types import Array
from queuesvc._sample.items import bytes_of, dtype_name

_ALIGNMENT = 64


@dataclass(frozen=True)
class Stacked:
    """Loads as the tensor that stacking `rows` would give, which the writer never has to build."""

    rows: Iterator[Array]
    """C-contiguous. Each is written before the next is asked for, so they may share their memory."""
    dtype: str
    """torch's name for it, such as `float32`."""
    shape: tuple[int, ...]


class Packer(cloudpickle.Pickler):
    """Writes arrays to `arrays`, from its current position on. Offsets count from there."""

    def __init__(self, arrays: BinaryIO, known_classes: Sequence[type] = ()) -> None:
        """`known_classes` are those that the reader has in the same order. They go as their numbers."""
        self._pickled = io.BytesIO()
        super().__init__(self._pickled, protocol=pickle.HIGHEST_PROTOCOL)
        self._arrays = arrays
        self._class_numbers = {id(each): number for number, each in enumerate(known_classes)}
        self.array_bytes = 0

    def pack(self, value: object) -> bytes:
        """Objects that earlier calls have packed are only referred to, so one `Unpacker` must read all in order."""
        start = self._pickled.tell()
        self.dump(value)
        return self._pickled.getvalue()[start:]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray and value.dtype.kind in "biufcSU" and value.flags.c_contiguous and value.nbytes:
            return _array, (self._write([value]), value.dtype, value.shape)
        if kind is Stacked:
            return _tensor, (self._write(value.rows), value.dtype, value.shape, None)
        if is_plain_tensor(value):
            # In the order of its strides, so that a channels-last batch stays one.
            axes = None if value.is_contiguous() else sorted(range(value.ndim), key=lambda axis: -value.stride(axis))
            dense = value if axes is None else value.permute(axes)
            return _tensor, (self._write([bytes_of(dense)]), dtype_name(value), tuple(dense.shape), axes)
        if id(value) in self._class_numbers:
            return _known_class, (self._class_numbers[id(value)],)
        return super().reducer_override(value)

    def _write(self, pieces: Any) -> slice:
        self.array_bytes += self._arrays.write(bytes(-self.array_bytes % _ALIGNMENT))
        start = self.array_bytes
        for piece in pieces:
            self.array_bytes += self._arrays.write(piece.reshape(-1).view(np.uint8).data)
        return slice(start, self.array_bytes)


class Unpacker(pickle.Unpickler):
    def __init__(self, pickled: BinaryIO, arrays: Array, known_classes: Sequence[type] = (), copy_below: int = 0):
        """`arrays` is what the `Packer` wrote, as writable uint8. Results share it, unless under `copy_below` bytes."""
        super().__init__(pickled)
        self._loader = _Loader(arrays, known_classes, copy_below)

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__ and name.startswith("_"):
            return getattr(self._loader, name[1:])
        return super().find_class(module, name)


@dataclass(frozen=True)
class _Loader:
    """Apart from the `Unpacker`, whose memo holds these methods: a cycle would keep the arrays alive."""

    arrays: Array
    known_classes: Sequence[type]
    copy_below: int

    def array(self, place: slice, dtype: Any, shape: tuple[int, ...]) -> Array:
        data = self.arrays[place]
        return (data.copy() if len(data) < self.copy_below else data).view(dtype).reshape(shape)

    def tensor(self, place: slice, dtype: str, shape: tuple[int, ...], axes: list[int] | None) -> Any:
        import torch

        data = torch.from_numpy(self.array(place, np.uint8, (-1,))).untyped_storage()
        tensor = torch.empty(0, dtype=getattr(torch, dtype), device="cpu").set_(data, 0, shape)
        return tensor if axes is None else tensor.permute(np.argsort(axes).tolist())

    def known_class(self, number: int) -> type:
        return self.known_classes[number]


def _array() -> None:
    """A name for pickles to refer to. `Unpacker` calls the `_Loader` method of that name."""


def _tensor() -> None:
    """As `_array`."""


def _known_class() -> None:
    """As `_array`."""


def is_plain_tensor(value: Any) -> bool:
    """Whether it is a tensor that is nothing more than its type, shape and values."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor or not value.is_cpu or value.layout is not torch.strided:
        return False
    special = value.requires_grad or value.is_quantized or value.is_nested or value.is_conj() or value.is_neg()
    return not (special or vars(value)) and math.prod(value.shape) > 0
