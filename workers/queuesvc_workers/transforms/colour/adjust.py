"""Changes of colour, in place, on C-contiguous uint8 images of one or three channels.

Each gives the bytes of Pillow's `ImageEnhance` or `ImageOps`, which is what torchvision uses on a Pillow image. The
exception is `hue`, which Pillow does coarsely, in 8-bit HSV: it follows torchvision's form for tensors.
"""

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels import rgb
from queuesvc_workers.kernels.jit import inline, kernel

NO_CHANGE = -1
_LEVELS = np.arange(256)


def brightness(pixels: Array, factor: float) -> None:
    _blend_level(pixels.reshape(-1), 0, np.float32(factor))


def contrast(pixels: Array, factor: float) -> None:
    mean = (_total_luma if pixels.shape[2] == 3 else _total)(pixels.reshape(-1)) / (pixels.shape[0] * pixels.shape[1])
    _blend_level(pixels.reshape(-1), int(mean + 0.5), np.float32(factor))


def saturation(pixels: Array, factor: float) -> None:
    if pixels.shape[2] == 3:
        _blend_gray(pixels.reshape(-1), np.float32(factor))


def hue(pixels: Array, turn: float) -> None:
    if pixels.shape[2] == 3:
        _turn_hue(pixels.reshape(-1), np.float32(turn % 1.0 * 6))


def jitter(pixels: Array, changes: list[float]) -> None:
    """The four changes above in one call: their amounts, and then four times the number of one, or `NO_CHANGE`."""
    _jitter(pixels, *changes)


def remove_colour(pixels: Array) -> None:
    """Put the luma in all three channels."""
    _spread_gray(pixels.reshape(-1))


def sharpness(pixels: Array, factor: float) -> None:
    height, width, channels = pixels.shape
    if height > 2 and width > 2:
        rows = pixels.reshape(height, -1)
        _blend_smooth(rows.copy(), channels, np.float32(factor), rows)


def posterize(pixels: Array, bits: int) -> None:
    pixels &= 255 << (8 - bits) & 255


def solarize(pixels: Array, threshold: float) -> None:
    """Invert the levels from `threshold` up."""
    pixels ^= np.negative((pixels >= -int(-threshold // 1)).view(np.uint8))


def autocontrast(pixels: Array) -> None:
    tables = _identity(pixels)
    for table, counts in zip(tables, _histograms(pixels), strict=True):
        used = np.flatnonzero(counts)
        low, high = used.item(0), used.item(-1)
        if low < high:
            scale = 255.0 / (high - low)
            table[low : high + 1] = _LEVELS[low : high + 1] * scale - low * scale
    _look_up(pixels.reshape(-1), tables)


def equalize(pixels: Array) -> None:
    tables = _identity(pixels)
    for table, counts in zip(tables, _histograms(pixels), strict=True):
        below = counts.cumsum() - counts
        if step := below.item(np.flatnonzero(counts).item(-1)) // 255:
            table[:] = np.minimum((below + step // 2) // step, 255)
    _look_up(pixels.reshape(-1), tables)


def gray(pixels: Array) -> Array:
    """The luma, with one channel. A gray image is returned as it is."""
    if pixels.shape[2] == 1:
        return pixels
    out = np.empty((*pixels.shape[:2], 1), np.uint8)
    _gray(pixels.reshape(-1), out.reshape(-1))
    return out


def _identity(pixels: Array) -> Array:
    tables = np.empty((pixels.shape[2], 256), np.uint8)
    tables[:] = _LEVELS
    return tables


def _histograms(pixels: Array) -> Array:
    counts = np.zeros((pixels.shape[2], 256), np.int64)
    _count(pixels.reshape(-1), counts)
    return counts


# Every intermediate is cast to 32 bits: Numba would widen it to 64, which halves the lanes or defeats the vectoriser.


@inline
def _luma(flat: Array, i: int) -> np.int32:
    return np.int32(np.int32(flat[3 * i] * 19595 + flat[3 * i + 1] * 38470 + flat[3 * i + 2] * 7471 + 0x8000) >> 16)


@inline
def _blend(base: np.float32, level: np.uint8, factor: np.float32) -> np.uint8:
    value = base + factor * (np.float32(level) - base)
    return np.uint8(np.int32(min(max(value, np.float32(0)), np.float32(255))))


@kernel
def _gray(flat: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = _luma(flat, i)


@kernel
def _total(flat: Array) -> int:
    total = 0
    for i in range(len(flat)):
        total += flat[i]
    return total


@kernel
def _blend_level(flat: Array, level: int, factor: np.float32) -> None:
    flat = flat[rgb.blend_level(flat, level, factor) :]
    for i in range(len(flat)):
        flat[i] = _blend(np.float32(level), flat[i], factor)


@kernel
def _blend_gray(flat: Array, factor: np.float32) -> None:
    flat = flat[rgb.blend_gray(flat, factor) :]
    for i in range(len(flat) // 3):
        base = np.float32(_luma(flat, i))
        for c in range(3):
            flat[3 * i + c] = _blend(base, flat[3 * i + c], factor)


@kernel
def _blend_smooth(rows: Array, channels: int, factor: np.float32, out: Array) -> None:
    """The base is the 3 x 3 mean in which the middle counts five times. The border stays as it is."""
    sums = np.empty(rows.shape[1], np.int16)
    left, middle, right = sums, sums[channels:], sums[2 * channels :]
    for y in range(1, len(rows) - 1):
        above, row, below = rows[y - 1], rows[y], rows[y + 1]
        for i in range(len(sums)):
            sums[i] = above[i] + row[i] + below[i]
        inner, target = row[channels:], out[y, channels:]
        for i in range(len(right)):
            total = np.float32(np.int32(left[i] + middle[i] + right[i] + 4 * np.int16(inner[i])))
            base = np.float32(np.int32(total * np.float32(1 / 13) + np.float32(0.5)))
            target[i] = _blend(base, inner[i], factor)


@inline
def _rise(low: np.float32, amount: np.float32, chroma: np.float32) -> np.uint8:
    return np.uint8(np.int32(low + min(max(amount, np.float32(0)), chroma) + np.float32(0.5)))


@kernel
def _turn_hue(flat: Array, sixths: np.float32) -> None:
    """The hue is kept multiplied by the chroma, so that nothing is divided."""
    flat = flat[rgb.turn_hue(flat, sixths) :]
    for i in range(len(flat) // 3):
        red, green, blue = np.float32(flat[3 * i]), np.float32(flat[3 * i + 1]), np.float32(flat[3 * i + 2])
        high, low = max(red, green, blue), min(red, green, blue)
        chroma = high - low
        two, four, six = chroma * np.float32(2), chroma * np.float32(4), chroma * np.float32(6)
        angle = green - blue if high == red else blue - red + two if high == green else red - green + four
        angle += chroma * sixths
        angle = angle + six if angle < np.float32(0) else angle - six if angle >= six else angle
        flat[3 * i] = _rise(low, abs(angle - two - chroma) - chroma, chroma)
        flat[3 * i + 1] = _rise(low, two - abs(angle - two), chroma)
        flat[3 * i + 2] = _rise(low, two - abs(angle - four), chroma)


@kernel
def _spread_gray(flat: Array) -> None:
    for i in range(len(flat) // 3):
        level = np.uint8(_luma(flat, i))
        for c in range(3):
            flat[3 * i + c] = level


@kernel
def _total_luma(flat: Array) -> int:
    total = rgb.total_luma(flat)
    for i in range(len(flat) // rgb.BYTES * rgb.PIXELS, len(flat) // 3):
        total += int(_luma(flat, i))
    return total


@kernel
def _jitter(pixels: Array, *changes: float) -> None:
    flat, channels, amounts = pixels.reshape(pixels.size), pixels.shape[2], changes[:4]
    for which in changes[4:]:
        if which == 0 or which == 1:
            level = 0
            if which == 1:
                level = int((_total_luma(flat) if channels == 3 else _total(flat)) / (len(flat) // channels) + 0.5)
            _blend_level(flat, level, np.float32(amounts[int(which)]))
        elif channels == 3 and which == 2:
            _blend_gray(flat, np.float32(amounts[2]))
        elif channels == 3 and which == 3:
            _turn_hue(flat, np.float32(amounts[3] % 1.0 * 6))


@kernel
def _count(flat: Array, counts: Array) -> None:
    if len(counts) == 3:
        for i in range(len(flat) // 3):
            for c in range(3):
                counts[c, flat[3 * i + c]] += 1
    else:
        for i in range(len(flat)):
            counts[0, flat[i]] += 1


@kernel
def _look_up(flat: Array, tables: Array) -> None:
    if len(tables) == 3:
        for i in range(len(flat) // 3):
            for c in range(3):
                flat[3 * i + c] = tables[c, flat[3 * i + c]]
    else:
        for i in range(len(flat)):
            flat[i] = tables[0, flat[i]]
