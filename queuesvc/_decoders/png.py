"""PNG. The chunks are checked and inflated here, for every decoder; the reference one has Pillow undo the filters.

A PNG is a bad record if it ends before its IEND chunk, if a checksum of its header, palette or pixels is wrong, or if
it holds too few rows. Pillow alone would let each of these pass. Other chunks cannot make it bad, however damaged.
"""

import contextlib
import struct
import zlib
from typing import NamedTuple

import deflate
import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders import exif
from queuesvc._decoders.arrays import check_size, with_channels
from queuesvc._decoders.base import DecodeOptions
from queuesvc._decoders.formats import PNG_SIGNATURE

GRAY, RGB, PALETTE, GRAY_ALPHA, RGB_ALPHA = 0, 2, 3, 4, 6
SAMPLES = {GRAY: 1, RGB: 3, PALETTE: 1, GRAY_ALPHA: 2, RGB_ALPHA: 4}
"""Samples in a pixel, by colour type."""

# Pillow's mode and raw mode for each valid colour type and depth. The 16-bit ones keep the high byte.
_MODES = {
    (GRAY, 1): ("1", "1"),
    (GRAY, 2): ("L", "L;2"),
    (GRAY, 4): ("L", "L;4"),
    (GRAY, 8): ("L", "L"),
    (GRAY, 16): ("L", "L;16B"),
    (RGB, 8): ("RGB", "RGB"),
    (RGB, 16): ("RGB", "RGB;16B"),
    (PALETTE, 1): ("P", "P;1"),
    (PALETTE, 2): ("P", "P;2"),
    (PALETTE, 4): ("P", "P;4"),
    (PALETTE, 8): ("P", "P"),
    (GRAY_ALPHA, 8): ("LA", "LA"),
    (GRAY_ALPHA, 16): ("RGBA", "LA;16B"),
    (RGB_ALPHA, 8): ("RGBA", "RGBA"),
    (RGB_ALPHA, 16): ("RGBA", "RGBA;16B"),
}
# The first row, first column, row step and column step of each pass over an interlaced image.
_PASSES = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))
_CHUNK_START, _CHECKSUM, _HEADER = struct.Struct(">I4s"), struct.Struct(">I"), struct.Struct(">IIBBBBB")


class Png(NamedTuple):
    height: int
    width: int
    colour: int
    depth: int
    interlaced: bool
    palette: bytes
    """256 RGB colours. Those that the file leaves out are black."""
    orientation: int
    rows: bytes | bytearray
    """Inflated, each with its filter's number in front."""


def plain_pixels(png: Png, options: DecodeOptions) -> Array:
    from PIL import Image

    mode, raw_mode = _MODES[png.colour, png.depth]
    stored = zlib.compress(png.rows, 0)  # Pillow's codec takes only a zlib stream. Level 0 is a copy.
    try:
        image = Image.frombytes(mode, (png.width, png.height), stored, "zip", raw_mode, png.interlaced)
    except ValueError:
        raise BadRecord("the PNG is damaged: a row has an unknown filter") from None
    if png.colour == PALETTE:
        image.putpalette(png.palette)
    pixels = np.asarray(image if mode == "RGB" else image.convert("RGB"))
    return exif.orient(with_channels(pixels, options.channels or 3), png.orientation if options.exif else 1)


def read_png(data: bytes, limits: Limits) -> Png:
    """Raises `BadRecord`. `data` starts with a PNG's signature."""
    first, compressed = _read_chunks(data)
    if b"CgBI" in first:
        raise BadRecord("Apple's CgBI form of PNG is not supported; save it as an ordinary PNG")
    width, height, depth, colour, compression, filtering, interlace = _header(first)
    if (colour, depth) not in _MODES or compression or filtering or interlace > 1:
        raise BadRecord("the PNG is damaged: its header has values that the format does not allow")
    check_size(height, width, limits)
    if colour == PALETTE and b"PLTE" not in first:
        raise BadRecord("the PNG is damaged: it has no palette")
    palette = bytes(first.get(b"PLTE", b"")[:768]).ljust(768, b"\0")
    rows = _inflate(compressed, _inflated_size(height, width, SAMPLES[colour] * depth, interlace == 1))
    return Png(height, width, colour, depth, interlace == 1, palette, _orientation(first), rows)


def read_size_and_orientation(data: bytes) -> tuple[int, int, int]:
    """The stored height and width, and the EXIF orientation. Raises `BadRecord`."""
    first, _ = _read_chunks(data)
    width, height, *_ = _header(first)
    return height, width, _orientation(first)


def _header(first: dict[bytes, memoryview]) -> tuple[int, ...]:
    if len(first.get(b"IHDR", b"")) != _HEADER.size:
        raise BadRecord("the PNG is damaged: it has no header")
    return _HEADER.unpack(first[b"IHDR"])


def _orientation(first: dict[bytes, memoryview]) -> int:
    return exif.read_orientation(bytes(first[b"eXIf"])) if b"eXIf" in first else 1


def _read_chunks(data: bytes) -> tuple[dict[bytes, memoryview], bytes]:
    """The first chunk of each kind that matters, and all the pixel data joined."""
    view, at = memoryview(data), len(PNG_SIGNATURE)
    first: dict[bytes, memoryview] = {}
    parts: list[memoryview] = []
    try:
        while True:
            length, kind = _CHUNK_START.unpack_from(data, at)
            end = at + _CHUNK_START.size + length
            (checksum,) = _CHECKSUM.unpack_from(data, end)
            if kind == b"IEND":
                return first, b"".join(parts)
            if kind in (b"IHDR", b"PLTE", b"IDAT") and deflate.crc32(view[at + 4 : end]) != checksum:
                raise BadRecord(f"the PNG is damaged: the checksum of its {kind.decode()} chunk at byte {at} is wrong")
            if kind == b"IDAT":
                parts.append(view[end - length : end])
            elif kind in (b"IHDR", b"PLTE", b"eXIf", b"CgBI"):
                first.setdefault(kind, view[end - length : end])
            at = end + _CHECKSUM.size
    except struct.error:
        raise BadRecord("the PNG is truncated: it ends before its IEND chunk") from None


def _inflated_size(height: int, width: int, pixel_bits: int, interlaced: bool) -> int:
    size = 0
    for top, left, row_step, column_step in _PASSES if interlaced else ((0, 0, 1, 1),):
        if columns := len(range(left, width, column_step)):
            size += len(range(top, height, row_step)) * (1 + (columns * pixel_bits + 7) // 8)
    return size


def _inflate(compressed: bytes, size: int) -> bytes | bytearray:
    """Exactly `size` bytes. libdeflate is twice as fast as zlib, but refuses surplus data and gives no reasons."""
    with contextlib.suppress(deflate.DeflateError):
        if len(quick := deflate.zlib_decompress(compressed, size)) == size:
            return quick
    try:
        rows = zlib.decompressobj().decompress(compressed, size + 1)  # One more, so that it reaches the checksum.
    except zlib.error as error:
        raise BadRecord(f"the PNG is damaged: {error}") from None
    if len(rows) < size:
        raise BadRecord(f"the PNG is truncated: it holds {len(rows)} of the {size} bytes of its rows")
    return rows[:size]
