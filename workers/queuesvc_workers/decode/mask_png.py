"""A faster way through masks that are PNGs of one byte a pixel.

A mask is flat nearly everywhere, so nearly all of its filtered bytes are zeros. Eight of those together usually repeat
the pixels above them or the one to their left, and then need no arithmetic.
"""

import contextlib
from typing import Any

import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders.png import GRAY, PALETTE, Png, read_png
from queuesvc_workers.decode.jpeg.intrinsics import lowered
from queuesvc_workers.kernels.arguments import read_only
from queuesvc_workers.kernels.jit import inline, kernel
from queuesvc_workers.kernels.vectors import I64, Memory, Value

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_WORD = 8
_EVERY_BYTE = 0x0101010101010101


def quick_values(data: bytes, name: str, limits: Limits) -> tuple[Array, Array | None] | None:
    """What the reference `stored_values` gives, or None to leave the file to it."""
    if name == "PNG":
        with contextlib.suppress(BadRecord):
            return _values(read_png(data, limits))
    return None


def prepare() -> None:
    """Compile or load the kernel."""
    _values(Png(1, 1, GRAY, 8, False, b"", 1, bytes(2)))


def _values(png: Png) -> tuple[Array, Array | None] | None:
    if png.depth != 8 or png.interlaced or png.colour not in (GRAY, PALETTE):
        return None
    rows = np.frombuffer(png.rows, np.uint8, png.height * (1 + png.width))
    out = np.empty((1 + png.height, png.width), np.uint8)
    out[0] = 0
    if not _unfilter(read_only(rows), out.reshape(-1), png.height, png.width):
        return None
    return out[1:], np.frombuffer(png.palette, np.uint8).reshape(256, 3) if png.colour == PALETTE else None


@lowered
def _word(array: Memory, at: Value) -> Value:
    return (array + at).view(I64).load()


@lowered
def _set_word(array: Memory, at: Value, word: Value) -> None:
    (array + at).view(I64).store(word)


@inline
def _predicted(kind: Any, left: Any, above: Any, corner: Any) -> Any:
    if kind != _PAETH:
        return left if kind == _SUB else above if kind == _UP else (left + above) >> 1 if kind == _AVERAGE else 0
    to_left, to_above, to_corner = abs(above - corner), abs(left - corner), abs(left + above - 2 * corner)
    return left if to_left <= min(to_above, to_corner) else above if to_above <= to_corner else corner


@kernel
def _unfilter(rows: Array, out: Array, height: int, width: int) -> bool:
    """`out` starts with a row of zeros. False if a row has an unknown filter."""
    for y in range(height):
        kind, source, upper = np.int64(rows[y * (1 + width)]), y * (1 + width) + 1, y * width
        if kind > _PAETH:
            return False
        left: Any = 0
        corner: Any = 0
        for start in range(0, width, _WORD):
            if start + _WORD <= width and kind != _AVERAGE:
                filtered, word = _word(rows, source + start), _word(out, upper + start)
                if kind == _NONE or (not filtered and (kind != _PAETH or left == corner)):
                    word = filtered if kind == _NONE else left * _EVERY_BYTE if kind == _SUB else word
                    _set_word(out, upper + width + start, word)
                    left = corner = word >> 56 & 255
                    continue
            for x in range(start, min(start + _WORD, width)):
                above = np.int64(out[upper + x])
                left, corner = rows[source + x] + _predicted(kind, left, above, corner) & 255, above
                out[upper + width + x] = left
    return True
