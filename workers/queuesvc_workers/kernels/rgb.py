"""Vectors of uint8 RGB pixels in 16-bit lanes, and the changes of colour that can be made in those.

A blend or a turn of the hue is defined in float32. For nearly every amount, a 16-bit multiplier gives the same bytes
with a third of the instructions. The kernels here change whole vectors if there is one, and say how far they came.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.jit import inline, kernel
from queuesvc_workers.kernels.vectors import I8, I16, I32, Memory, Value, Variable, interleave, loop, vectorised

PIXELS = 32
BYTES = 3 * PIXELS
_NONE = -1


def widened(levels: Value) -> tuple[Value, Value]:
    """32 bytes as two vectors of 16-bit lanes, in the order that is quickest to reach."""
    lower, upper = interleave(levels, levels.like(0), I8)
    return lower.view(I16), upper.view(I16)


def narrowed(lower: Value, upper: Value) -> Value:
    """The reverse of `widened`, clipped."""
    return lower.join(upper).clip(0, 255).to(I8).pick([*range(8), *range(16, 24), *range(8, 16), *range(24, 32)])


def load(at: Memory) -> list[Sequence[Value]]:
    """Red, green and blue, for each half of `PIXELS` pixels."""
    levels = at.load(BYTES)
    return list(zip(*(widened(levels.pick(range(c, BYTES, 3))) for c in range(3)), strict=True))


def store(at: Memory, halves: Sequence[Sequence[Value]]) -> None:
    red, green, blue = map(narrowed, *halves)
    at.store(red.join(green).pick([x + PIXELS * c for x in range(PIXELS) for c in range(3)], blue.join(blue)))


def is_flat(at: Memory, length: int) -> Value:
    """Whether so many bytes, a multiple of 32, are all the same."""
    differences = reduce(or_, ((at + start).load(32) ^ at.load() for start in range(0, length, 32)))
    return Value(at.builder, at.builder.bitcast(differences.equals(0).code, I32)).equals(-1)


def extremes(red: Value, green: Value, blue: Value) -> tuple[Value, Value]:
    """The highest channel, and the chroma: how far below it the lowest lies."""
    high = red.at_least(green).at_least(blue)
    return high, high - red.at_most(green).at_most(blue)


def drops(red: Value, green: Value, blue: Value, turn: Value) -> list[Value]:
    """How far below the highest each channel lies once the hue has turned. A full `turn` is six times the chroma."""
    high, chroma = extremes(red, green, blue)
    two = chroma + chroma
    three, four = two + chroma, two + two
    six = four + two
    angle = (green - blue).where(high.equals(red), (blue - red + two).where(high.equals(green), red - green + four))
    angle += turn
    angle = (angle + six).where(angle < 0, (angle - six).where(angle >= six, angle))
    found = two - _distance(angle, three), _distance(angle, two) - chroma, _distance(angle, four) - chroma
    return [drop.clip(0, chroma) for drop in found]


def _distance(first: Value, second: Value) -> Value:
    difference = first - second
    return (difference * -1).where(difference < 0, difference)


def _luma(red: Value, green: Value, blue: Value) -> Value:
    """Pillow's weights, with their upper and lower bytes apart, so that no sum overflows."""
    upper, lower = red * 76 + green * 150 + blue * 29, red * 139 + green * 70 + blue * 47
    return (upper + lower.shift_unsigned(8) + 128).shift_unsigned(8)


def _times(value: Value, multiplier: Value) -> Value:
    """value * multiplier / 65536, rounded down."""
    return value * ((multiplier + 32768) >> 16) + value.multiply_high(value.like(multiplier))


@kernel
def _multiplier(factor: float, error: float, error_per_level: float) -> int:
    """A number for `_times` that gives floor(d * factor) for d from -255 to 255, or `_NONE`.

    It must do so even if the product is off by the errors, which bound those of the float32 arithmetic.
    """
    if 0 <= factor < 64:
        for multiplier in (int(factor * 65536), int(factor * 65536) + 1):
            misses = 0
            for d in range(1, 256):
                product, margin = np.int32(d * multiplier), error + error_per_level * np.int32(d)
                rest = np.int32(d) * factor - np.int32(product >> 16)
                misses += (rest <= margin) | (rest >= 1 - margin) | (product & 65535 == 0)
            if not misses:
                return multiplier
    return _NONE


@inline
def _length(flat: Array, multiplier: int) -> int:
    return 0 if multiplier == _NONE else len(flat) // BYTES * BYTES


@vectorised
def _blend_level(flat: Memory, length: Value, level: Value, multiplier: Value) -> None:
    for at in loop(length, PIXELS):
        halves = widened((flat + at).load(PIXELS))
        (flat + at).store(narrowed(*(_times(half - level, multiplier) + level for half in halves)))


@kernel
def blend_level(flat: Array, level: int, factor: np.float32) -> int:
    multiplier = _multiplier(np.float64(factor), 2.0**-15, 0.0)
    _blend_level(flat, _length(flat, multiplier), level, multiplier)
    return _length(flat, multiplier)


@vectorised
def _blend_gray(flat: Memory, length: Value, multiplier: Value) -> None:
    def blended(half: Sequence[Value]) -> list[Value]:
        luma = _luma(*half)
        return [_times(channel - luma, multiplier) + luma for channel in half]

    for at in loop(length, BYTES):
        store(flat + at, list(map(blended, load(flat + at))))


@kernel
def blend_gray(flat: Array, factor: np.float32) -> int:
    multiplier = _multiplier(np.float64(factor), 2.0**-15, 0.0)
    _blend_gray(flat, _length(flat, multiplier), multiplier)
    return _length(flat, multiplier)


@vectorised
def _turn_hue(flat: Memory, length: Value, twelfths: Value) -> None:
    def turned(red: Value, green: Value, blue: Value) -> list[Value]:
        high, chroma = extremes(red, green, blue)
        return [high - drop for drop in drops(red, green, blue, (_times(chroma, twelfths) + 1) >> 1)]

    for at in loop(length, BYTES):
        store(flat + at, [turned(*half) for half in load(flat + at)])


@kernel
def turn_hue(flat: Array, sixths: np.float32) -> int:
    multiplier = _multiplier(2 * np.float64(sixths), 2.0**-14, 2.0**-18)
    _turn_hue(flat, _length(flat, multiplier), multiplier)
    return _length(flat, multiplier)


@vectorised
def _add_luma(flat: Memory, length: Value, sums: Memory) -> None:
    total = Variable(sums.load(8))
    for at in loop(length, BYTES):
        lower, upper = load(flat + at)
        pairs = (_luma(*lower) + _luma(*upper)).view(I32)
        total.set(total.get() + (pairs & 65535) + (pairs >> 16))
    sums.store(total.get())


@kernel
def total_luma(flat: Array) -> int:
    """Of the pixels that fill whole vectors."""
    sums, total = np.empty(8, np.int32), 0
    for start in range(0, len(flat), BYTES << 20):  # So many cannot overflow 32 bits.
        run, sums[:] = flat[start : start + (BYTES << 20)], 0
        _add_luma(run, len(run) // BYTES * BYTES, sums)
        for subtotal in sums:
            total += int(subtotal)
    return total
