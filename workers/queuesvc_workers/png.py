"""A faster way through ordinary PNGs: those of 8 bits that are not interlaced.

The chunks are checked and inflated by the plain path's own code, so the two agree on which files are bad. Only the
filters are undone here. Each pixel depends on the one to its left, so what runs in parallel is a pixel's channels:
they are the four 16-bit lanes of one integer. Lanes never mix, so those beyond the channels that are kept can hold
anything, and alpha is dropped by writing the next pixel over it.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from queuesvc._decoders import DecodeOptions
from queuesvc._decoders.arrays import with_channels
from queuesvc._decoders.exif import orient
from queuesvc._decoders.png import PALETTE, SAMPLES, Png, plain_pixels
from queuesvc._types import Array
from queuesvc_workers.jit import kernel

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_LANES = 4
_BYTES, _SHORTS, _PIXEL = ir.VectorType(ir.IntType(8), _LANES), ir.VectorType(ir.IntType(16), _LANES), ir.IntType(64)
_LOW_BYTES = 0x00FF00FF00FF00FF
_GRAYS = np.repeat(np.arange(256, dtype=np.uint8), 3).tobytes()


def prepare() -> None:
    """Compile or load the kernels."""
    quick_pixels(Png(1, 1, PALETTE, 8, False, _GRAYS, 1, bytes(2)), DecodeOptions())


def quick_pixels(png: Png, options: DecodeOptions) -> Array:
    """What `plain_pixels` gives, or raises."""
    if png.depth != 8 or png.interlaced:
        return plain_pixels(png, options)
    samples = SAMPLES[png.colour]
    kept = 3 if samples >= 3 else 1
    row_bytes = png.width * kept
    # Both arrays end in spare bytes, for the last pixel's spare lanes. The output starts with a row of zeros.
    rows = np.frombuffer(b"".join((png.rows, bytes(_LANES))), np.uint8)
    out = np.empty((png.height + 1) * row_bytes + _LANES, np.uint8)
    out[:row_bytes] = 0
    if not _unfilter(rows, out, png.height, png.width, samples, kept):
        return plain_pixels(png, options)
    flat, channels = out[row_bytes:-_LANES], options.channels or 3
    if png.colour == PALETTE or kept < channels:
        indices, flat = flat, np.empty(3 * flat.size, np.uint8)
        _look_up(indices, np.frombuffer(png.palette if png.colour == PALETTE else _GRAYS, np.uint8), flat)
    pixels = with_channels(flat.reshape(png.height, png.width, -1), channels)
    return orient(pixels, png.orientation) if options.exif else pixels


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.bitcast(builder.gep(array.data, [args[1]]), _BYTES.as_pointer())


@intrinsic
def _load(typing_context: Any, array: Any, at: Any) -> Any:
    """Four bytes, one in each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loaded = builder.load(_address(context, builder, signature, args), align=1, typ=_BYTES)
        return builder.bitcast(builder.zext(loaded, _SHORTS), _PIXEL)

    return types.int64(array, types.int64), generate


@intrinsic
def _store_sum(typing_context: Any, array: Any, at: Any, first: Any, second: Any) -> Any:
    """Add two pixels modulo 256, store the four bytes, and return them as a pixel."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = builder.add(*(builder.bitcast(arg, _SHORTS) for arg in args[2:]))
        builder.store(builder.trunc(total, _BYTES), _address(context, builder, signature, args), align=1)
        return builder.bitcast(builder.and_(total, _SHORTS([0xFF] * _LANES)), _PIXEL)

    return types.int64(array, types.int64, types.int64, types.int64), generate


@intrinsic
def _paeth(typing_context: Any, left: Any, above: Any, corner: Any) -> Any:
    """In each lane, the neighbour nearest to `left + above - corner`. Rearranged so that little waits for `left`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c = (builder.bitcast(arg, _SHORTS) for arg in args)
        threshold = builder.sub(builder.sub(builder.mul(c, _SHORTS([3] * _LANES)), b), a)
        less = builder.icmp_signed("<", a, b)
        low, high = builder.select(less, a, b), builder.select(less, b, a)
        otherwise = builder.select(builder.icmp_signed(">", high, threshold), c, low)
        return builder.bitcast(builder.select(builder.icmp_signed(">", threshold, low), otherwise, high), _PIXEL)

    return types.int64(types.int64, types.int64, types.int64), generate


@kernel
def _unfilter(rows: Array, out: Array, height: int, width: int, samples: int, kept: int) -> bool:
    """False if a row has an unknown filter."""
    row_bytes = width * kept
    for y in range(height):
        source, target = y * (1 + width * samples) + 1, (y + 1) * row_bytes
        kind = rows[source - 1]
        left = corner = 0
        if kind == _PAETH:
            for x in range(width):
                at = target + x * kept
                above = _load(out, at - row_bytes)
                left = _store_sum(out, at, _load(rows, source + x * samples), _paeth(left, above, corner))
                corner = above
        elif kind == _AVERAGE:
            for x in range(width):
                at = target + x * kept
                mean = (left + _load(out, at - row_bytes)) >> 1 & _LOW_BYTES
                left = _store_sum(out, at, _load(rows, source + x * samples), mean)
        elif kind == _UP:
            for x in range(width):
                at = target + x * kept
                _store_sum(out, at, _load(rows, source + x * samples), _load(out, at - row_bytes))
        elif kind == _SUB:
            for x in range(width):
                left = _store_sum(out, target + x * kept, _load(rows, source + x * samples), left)
        elif kind == _NONE:
            for x in range(width):
                _store_sum(out, target + x * kept, _load(rows, source + x * samples), 0)
        else:
            return False
    return True


@kernel
def _look_up(indices: Array, palette: Array, out: Array) -> None:
    for at in range(indices.size):
        for channel in range(3):
            out[3 * at + channel] = palette[3 * np.int64(indices[at]) + channel]
