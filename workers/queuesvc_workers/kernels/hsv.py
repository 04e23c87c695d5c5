"""A turn of the hue with gains on saturation and value, in one pass over uint8 RGB.

Nothing is converted to HSV. A pixel is its highest channel (the value) less a drop for each channel, which is between
0 and the chroma. The hue decides the drops, and the gains multiply the value and the drops. Numbers are in sixteenths
of a level, and the hue is kept multiplied by the chroma.
"""

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.jit import kernel
from queuesvc_workers.kernels.vectors import F32, I8, I16, I32, Memory, Value, loop, vectorised

_PIXELS = 32
_BYTES = 3 * _PIXELS
_WHITE = 255 * 16
_GAIN_ONE = 1 << 13


def adjust(pixels: Array, turn: float, saturation: float, value: float) -> None:
    """In place, on C-contiguous uint8 RGB. `turn` is from -0.5 to 0.5 of the circle, and the gains are from 0 to 2."""
    flat = pixels.reshape(-1)
    amounts = round(turn * 6 * 4096), np.float32(max(saturation, 1e-6)), round(value * _GAIN_ONE)
    whole = len(flat) // _BYTES * _BYTES
    _adjust(flat[:whole], *amounts)
    if whole < len(flat):
        rest = np.zeros(_BYTES, np.uint8)
        rest[: len(flat) - whole] = flat[whole:]
        _adjust(rest, *amounts)
        flat[whole:] = rest[: len(flat) - whole]


def _distance(first: Value, second: Value) -> Value:
    difference = first - second
    return (difference * -1).where(difference < 0, difference)


def _drops(red: Value, green: Value, blue: Value, high: Value, chroma: Value, sixths: Value) -> list[Value]:
    """How far below the value each channel lies once the hue has turned by `sixths`, which has 12 fractional bits."""
    two, three, four, six = chroma * 2, chroma * 3, chroma * 4, chroma * 6
    angle = (green - blue).where(high.equals(red), (blue - red + two).where(high.equals(green), red - green + four))
    angle += (chroma << 3).multiply_high(chroma.like(sixths) * 2)
    angle = (angle + six).where(angle < 0, (angle - six).where(angle >= six, angle))
    drops = two - _distance(angle, three), _distance(angle, two) - chroma, _distance(angle, four) - chroma
    return [drop.clip(0, chroma) for drop in drops]


@vectorised
def _adjust_vectors(flat: Memory, length: Value, sixths: Value, saturation: Value, value: Value) -> None:
    for at in loop(length, _BYTES):
        levels = (flat + at).load(_BYTES)
        red, green, blue = (levels.pick(range(c, _BYTES, 3)).to(I16, unsigned=True) << 4 for c in range(3))
        high = red.at_least(green).at_least(blue)
        chroma = high - red.at_most(green).at_most(blue)
        new_high = (high << 3).multiply_high(high.like(value), unsigned=True).at_most(_WHITE)
        # The new chroma over the old. The second bound keeps the saturation at 1 or less.
        bound = (chroma.to(F32) * saturation).at_least(high.at_least(1).to(F32))
        scaled = new_high.to(F32) * (saturation * float(_GAIN_ONE))
        gain = Value(bound.builder, bound.builder.fdiv(scaled.code, bound.code)).to(I32).to(I16)
        red, green, blue = (
            ((new_high + 8 - (drop << 3).multiply_high(gain, unsigned=True)) >> 4).to(I8)
            for drop in _drops(red, green, blue, high, chroma, sixths)
        )
        order = [x + _PIXELS * c for x in range(_PIXELS) for c in range(3)]
        (flat + at).store(red.join(green).pick(order, blue.join(blue)))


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
