"""IDX, the array format of MNIST: two zero bytes, a type, a rank, the sizes, then the values, all big-endian."""

import math
import struct
from typing import Any, NamedTuple

import numpy as np

from queuesvc._formats.streams import Readable, damaged, read_up_to

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_AXES = 4


class ArrayHeader(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int
    """Where the values start."""
    fortran_order: bool = False

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def check_size(self, file_bytes: int, name: str) -> None:
        """Refuse a file that does not hold exactly the values that its header promises."""
        promise = f"the header promises {' x '.join(map(str, self.shape)) or 1} values, which end at {self.end}"
        if file_bytes < self.end:
            raise damaged(name, file_bytes, f"the file is cut here; {promise}")
        if file_bytes > self.end:
            raise damaged(name, self.end, f"the file goes on past its last value; {promise}")


def is_idx(head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _DTYPES and 1 <= head[3] <= _MAX_AXES


def read_header(stream: Readable, name: str) -> ArrayHeader:
    magic = read_up_to(stream, 4)
    if len(magic) < 4:
        raise damaged(name, len(magic), "the file is cut inside its IDX header")
    if not is_idx(magic):
        raise damaged(name, 0, f"wrong magic number 0x{magic.hex()}; IDX images have 0x00000803 and labels 0x00000801")
    rank = magic[3]
    sizes = read_up_to(stream, 4 * rank)
    if len(sizes) < 4 * rank:
        raise damaged(name, 4 + len(sizes), "the file is cut inside its IDX header")
    return ArrayHeader(np.dtype(_DTYPES[magic[2]]), struct.unpack(f">{rank}I", sizes), 4 + 4 * rank)
