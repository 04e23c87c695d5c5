"""The EXIF orientation: reading it, and turning pixels as a viewer would."""

import struct

import numpy as np

from queuesvc._base.types import Array

EXIF_PREFIX = b"Exif\0\0"
ORIENTATION_TAG = 0x0112

_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}
_ENTRY_BYTES = 12


def read_orientation(exif: bytes) -> int:
    """1 to 8. A missing or damaged tag counts as 1: it is no reason to refuse the pixels."""
    tiff = exif.removeprefix(EXIF_PREFIX)
    order = _BYTE_ORDERS.get(tiff[:4])
    if order is None:
        return 1
    try:
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, directory)
        for at in range(directory + 2, directory + 2 + count * _ENTRY_BYTES, _ENTRY_BYTES):
            tag, kind = struct.unpack_from(order + "HH", tiff, at)
            if tag == ORIENTATION_TAG and kind in _INTEGER_TYPES:
                (value,) = struct.unpack_from(order + _INTEGER_TYPES[kind], tiff, at + 8)
                return value if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1


def orient(pixels: Array, orientation: int) -> Array:
    """Stored (h, w, c) pixels, the right way up. Contiguous if they were."""
    if orientation == 1:
        return pixels
    # One item a pixel, so that NumPy's inner loop runs along a row.
    items = np.ascontiguousarray(pixels).view(f"V{pixels.shape[2] * pixels.itemsize}")
    if orientation >= 5:
        items = items.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        items = items[:, ::-1]
    if orientation in (3, 4, 7, 8):
        items = items[::-1]
    return items.copy().view(pixels.dtype)


def inverse(orientation: int) -> int:
    """The orientation that undoes this one."""
    return {6: 8, 8: 6}.get(orientation, orientation)
