"""A turn of the hue with gains on saturation and value, in one pass over uint8 RGB.

Nothing is converted to HSV. A pixel is its highest channel (the value) less a drop for each channel, which is between
0 and the chroma. The hue decides the drops, and the gains multiply the value and the drops. Numbers are in sixteenths
of a level, and the hue is kept multiplied by the chroma.
"""

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels import rgb
from queuesvc_workers.kernels.jit import kernel
from queuesvc_workers.kernels.vectors import F32, I8, I16, I32, Memory, Value, branch, loop, vectorised

_WHITE = 255 * 16
_GAIN_ONE = 1 << 13


def adjust(pixels: Array, turn: float, saturation: float, value: float) -> None:
    """In place, on C-contiguous uint8 RGB. `turn` is from -0.5 to 0.5 of the circle, and the gains are from 0 to 2."""
    flat = pixels.reshape(-1)
    saturation = min(max(saturation, 1e-6), 2 - 1e-6)  # So that nothing divides by zero, and a gain fits 15 bits.
    amounts = round(turn * 6 * 4096), np.float32(saturation), round(value * _GAIN_ONE)
    whole = len(flat) // rgb.BYTES * rgb.BYTES
    _adjust(flat[:whole], *amounts)
    if whole < len(flat):
        rest = np.zeros(rgb.BYTES, np.uint8)
        rest[: len(flat) - whole] = flat[whole:]
        _adjust(rest, *amounts)
        flat[whole:] = rest[: len(flat) - whole]


def _gain(high: Value, chroma: Value, new_high: Value, saturation: Value) -> Value:
    """The new chroma over the old. Even and odd lanes go through float32 apart, so that none has to move."""
    gains = []
    for shift in (0, 16):
        old, span, new = ((each.view(I32).shift_unsigned(shift) & 65535).to(F32) for each in (high, chroma, new_high))
        # The second bound keeps the saturation at 1 or less.
        bound, scaled = (span * saturation).at_least(old), new * (saturation * float(_GAIN_ONE))
        gains.append(Value(bound.builder, bound.builder.fdiv(scaled.code, bound.code)).to(I32) << shift)
    return (gains[0] | gains[1]).view(I16)


@vectorised
def _adjust_vectors(flat: Memory, length: Value, sixths: Value, saturation: Value, value: Value) -> None:
    def brightened(high: Value) -> Value:
        return (high << 3).multiply_high(high.like(value)).at_most(_WHITE)

    def adjusted(red: Value, green: Value, blue: Value) -> list[Value]:
        high, chroma = rgb.extremes(red, green, blue)
        new_high = brightened(high)
        gain = _gain(high.at_least(1), chroma, new_high, saturation)
        drops = rgb.drops(red, green, blue, (chroma << 3).multiply_high(chroma.like(sixths) * 2))
        return [(new_high + 8 - (drop << 3).multiply_high(gain)) >> 4 for drop in drops]

    for at in loop(length, rgb.BYTES):
        is_gray = rgb.is_flat(flat + at, rgb.BYTES)  # As the fill is, of which a mosaic has much.
        with branch(is_gray):
            level = (brightened((flat + at).load().to(I16, unsigned=True) << 4) + 8) >> 4
            for third in range(3):  # One store would be merged with the one below, and spoil its shuffles.
                (flat + at + third * rgb.PIXELS).store(level.to(I8).splat(rgb.PIXELS))
        with branch(is_gray ^ 1):
            rgb.store(flat + at, [adjusted(*(channel << 4 for channel in half)) for half in rgb.load(flat + at)])


@kernel
def _adjust(flat: Array, sixths: int, saturation: np.float32, value: int) -> None:
    _adjust_vectors(flat, len(flat), sixths, saturation, value)


def reorder(pixels: Array, order: tuple[int, ...]) -> None:
    """In place, on C-contiguous uint8 RGB: channel c becomes what channel `order[c]` was."""
    _reorder(pixels.reshape(-1), *order)


@kernel
def _reorder(flat: Array, first: int, second: int, third: int) -> None:
    for i in range(len(flat) // 3):
        red, green, blue = flat[3 * i], flat[3 * i + 1], flat[3 * i + 2]
        flat[3 * i] = red if first == 0 else green if first == 1 else blue
        flat[3 * i + 1] = red if second == 0 else green if second == 1 else blue
        flat[3 * i + 2] = red if third == 0 else green if third == 1 else blue
