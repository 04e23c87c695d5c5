"""The mean and variance of each channel, and the scale and offset that standardise an image."""

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.jit import inline, kernel

_FIRST = np.zeros(1, np.int64)
_RUN = 32768  # The squares of this many bytes fit in 32 bits, which keeps the vector lanes narrow.


def moments(images: Array, which: Array = _FIRST) -> Array:
    """float64 (2, channels, len(which)) for those of the C-contiguous, writable (n, height, width, channels)."""
    result = np.empty((2, images.shape[3], len(which)))
    (_of_bytes if images.dtype == np.uint8 else _of_floats)(images.reshape(len(images), -1), which, result)
    return result


def standardized(measured: Array, scale: Array, offset: Array, count: int) -> tuple[Array, Array]:
    """The scale and offset that standardise `pixels * scale + offset`, from the `moments` of `count` values an image.

    Scales and offsets are float64 (channels or 1, images or 1).
    """
    shape = (max(len(scale), len(offset)), measured.shape[2])
    result = np.empty(shape), np.empty(shape)
    _standardize(measured, np.ascontiguousarray(scale), np.ascontiguousarray(offset), count, *result)
    return result


def prepare() -> None:
    standardized(moments(np.zeros((1, 1, 1, 1), np.uint8)), np.ones((1, 1)), np.zeros((1, 1)), 1)


@inline
def _add_rgb(run: Array, sums: Array) -> None:
    r = g = b = rr = gg = bb = np.uint32(0)
    for i in range(len(run) // 3):
        x, y, z = np.uint32(run[3 * i]), np.uint32(run[3 * i + 1]), np.uint32(run[3 * i + 2])
        r, g, b = np.uint32(r + x), np.uint32(g + y), np.uint32(b + z)
        rr, gg, bb = np.uint32(rr + x * x), np.uint32(gg + y * y), np.uint32(bb + z * z)
    sums[0, 0] += r
    sums[0, 1] += rr
    sums[1, 0] += g
    sums[1, 1] += gg
    sums[2, 0] += b
    sums[2, 1] += bb


@inline
def _add_any(run: Array, sums: Array) -> None:
    channels = len(sums)
    for channel in range(channels):
        total = squares = np.uint32(0)
        for i in range(len(run) // channels):
            x = np.uint32(run[np.uint64(i * channels + channel)])
            total, squares = np.uint32(total + x), np.uint32(squares + x * x)
        sums[channel, 0] += total
        sums[channel, 1] += squares


@kernel
def _of_bytes(images: Array, which: Array, result: Array) -> None:
    channels = result.shape[1]
    count = images.shape[1] // channels
    sums = np.empty((channels, 2), np.int64)
    for n in range(len(which)):
        for channel in range(channels):
            sums[channel, 0] = sums[channel, 1] = 0
        for start in range(0, count, _RUN):
            run = images[which[n], start * channels : (start + _RUN) * channels]
            if channels == 3:
                _add_rgb(run, sums)
            else:
                _add_any(run, sums)
        for channel in range(channels):
            # Squares are taken about a whole number near the mean, so that only integers cancel.
            total, squares = sums[channel, 0], sums[channel, 1]
            near = int(total / count)
            rest = (total - near * count) / count
            result[0, channel, n] = total / count
            result[1, channel, n] = (squares - near * (2 * total - near * count)) / count - rest * rest


@kernel
def _of_floats(images: Array, which: Array, result: Array) -> None:
    channels = result.shape[1]
    count = images.shape[1] // channels
    for n in range(len(which)):
        image = images[which[n]]
        for channel in range(channels):
            total = squares = 0.0
            for i in range(count):
                total += image[i * channels + channel]
            for i in range(count):
                distance = image[i * channels + channel] - total / count
                squares += distance * distance
            result[0, channel, n] = total / count
            result[1, channel, n] = squares / count


@kernel
def _at(values: Array, channel: int, image: int) -> float:
    return values[min(channel, values.shape[0] - 1), min(image, values.shape[1] - 1)]


@kernel
def _standardize(measured: Array, scale: Array, offset: Array, count: int, scales: Array, offsets: Array) -> None:
    _, channels, images = measured.shape
    for n in range(images):
        level = mean = variance = 0.0
        for c in range(channels):
            level += measured[0, c, n]
            mean += measured[0, c, n] * _at(scale, c, n) + _at(offset, c, n)
        level, mean = level / channels, mean / channels
        for c in range(channels):
            factor = _at(scale, c, n)
            spread = measured[0, c, n] * factor + _at(offset, c, n) - mean
            variance += measured[1, c, n] * factor * factor + spread * spread
        std = max(np.sqrt(variance / channels), 1 / np.sqrt(np.float64(count)))
        for c in range(len(scales)):
            centre = measured[0, c, n] if len(scales) > 1 else level
            spread = centre * _at(scale, c, n) + _at(offset, c, n) - mean if len(scales) > 1 else 0.0
            # The offset must cancel the scale that a client will really use, or a constant image would not give zeros.
            scales[c, n] = np.float32(_at(scale, c, n) / std)
            offsets[c, n] = spread / std - centre * scales[c, n]
