"""What kernels that do not check bounds need of their arguments."""

from collections.abc import Mapping

import numpy as np

from queuesvc._base.types import Array


def check_images(src: Array, out: Array) -> None:
    if src.ndim != 3 or out.ndim != 3 or src.shape[2] != out.shape[2]:
        raise ValueError(f"need two (height, width, channels) arrays with equal channels: {src.shape}, {out.shape}")
    if src.dtype != out.dtype or src.dtype.type not in (np.uint8, np.float32):
        raise ValueError(f"need two uint8 or two float32 arrays: {src.dtype}, {out.dtype}")
    if not (src.flags.c_contiguous and out.flags.c_contiguous and out.flags.writeable):
        raise ValueError("need two C-contiguous arrays, the second one writable")


def read_only(array: Array) -> Array:
    """A read-only view: Numba would compile a kernel twice if it saw both kinds of array."""
    if array.flags.writeable:
        array = array.view()
        array.setflags(write=False)
    return array


def filter_number(interpolation: str, filters: Mapping[str, int]) -> int:
    if interpolation not in filters:
        raise ValueError(f"unknown interpolation {interpolation!r}; choose from {', '.join(filters)}")
    return filters[interpolation]
