"""A faster way through ordinary PNGs: those of 8 bits that are not interlaced.

The chunks are checked and inflated by the reference decoder's code, so the two agree on which files are bad. Only the
filters are undone here. Each pixel depends on the one to its left, so what runs in parallel is a pixel's channels:
they are the four lanes of a vector. Lanes never mix, so those beyond the channels that are kept can hold
anything, and alpha is dropped by writing the next pixel over it.
"""

from collections.abc import Callable

import numpy as np

from queuesvc._base.types import Array
from queuesvc._decoders import DecodeOptions
from queuesvc._decoders.arrays import with_channels
from queuesvc._decoders.exif import orient
from queuesvc._decoders.png import PALETTE, SAMPLES, Png, plain_pixels
from queuesvc_workers.kernels.jit import kernel
from queuesvc_workers.kernels.vectors import I8, I16, Memory, Value, Variable, branch, loop, vectorised

_LANES = 4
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


def _paeth(left: Value, above: Value, corner: Value) -> Value:
    """The neighbour nearest to `left + above - corner`, rearranged so that little of it waits for `left`."""
    threshold = corner * 3 - above - left
    low, high = left.at_most(above), left.at_least(above)
    return corner.where(high > threshold, low).where(threshold > low, high)


# What each filter predicts, by its number, from the pixels to the left, above, and above the left one.
_PREDICTORS: tuple[Callable[[Value, Value, Value], Value], ...] = (
    lambda left, above, corner: left.like(0),
    lambda left, above, corner: left,
    lambda left, above, corner: above,
    lambda left, above, corner: (left + above) >> 1,
    _paeth,
)
_FILTERS = len(_PREDICTORS)


@vectorised
def _unfilter_row(rows: Memory, at: Value, out: Memory, y: Value, width: Value, samples: Value, kept: Value) -> None:
    kind, source = (rows + at).load(), rows + (at + 1)
    previous, target = out + y * width * kept, out + (y + 1) * width * kept
    zero = kind.like(0).to(I16).splat(_LANES)
    for number, predict in enumerate(_PREDICTORS):
        with branch(kind.equals(number)):
            left, corner = Variable(zero), Variable(zero)
            for x in loop(width):
                above = (previous + x * kept).load(_LANES).to(I16, unsigned=True)
                difference = (source + x * samples).load(_LANES).to(I16, unsigned=True)
                pixel = (difference + predict(left.get(), above, corner.get())) & 0xFF
                (target + x * kept).store(pixel.to(I8))
                left.set(pixel)
                corner.set(above)


@kernel
def _unfilter(rows: Array, out: Array, height: int, width: int, samples: int, kept: int) -> bool:
    """False if a row has an unknown filter."""
    for y in range(height):
        at = y * (1 + width * samples)
        if rows[at] >= _FILTERS:
            return False
        _unfilter_row(rows, at, out, y, width, samples, kept)
    return True


@kernel
def _look_up(indices: Array, palette: Array, out: Array) -> None:
    for at in range(indices.size):
        for channel in range(3):
            out[3 * at + channel] = palette[3 * np.int64(indices[at]) + channel]
