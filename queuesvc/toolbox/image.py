"""TensorFlow 1's image operations in plain NumPy: the reference that the daemon's kernels are tested against.

An image is (height, width, channels), and axes before those are a batch. Results are new arrays. Random operations
draw from `rng`, or else from NumPy's global generator; an integer `seed` names a repeatable sequence of calls.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from queuesvc._base.errors import ConfigError, InvalidArgument
from queuesvc._base.types import Array
from queuesvc.toolbox._random import Rng, operation_generator

__all__ = [
    "adjust_brightness",
    "adjust_contrast",
    "decode_image",
    "flip_left_right",
    "per_image_standardization",
    "random_brightness",
    "random_contrast",
    "random_crop",
    "random_flip_left_right",
    "resize_image_with_crop_or_pad",
    "rotate",
]


def decode_image(data: bytes, channels: int = 3, name: str | None = None) -> Array:
    """uint8 pixels from an image file's bytes, ignoring EXIF orientation. Damaged data is `InvalidArgument`."""
    from queuesvc import _decoders  # Late, so that the rest of the toolbox does not load Pillow.
    from queuesvc._decoders.base import DecodeOptions

    if channels not in (1, 3):
        raise ConfigError(f"channels must be 1 or 3, not {channels!r}")
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InvalidArgument(f"decode_image takes a file's bytes, not {type(data).__name__}; read the file first")
    return _decoders.decode(bytes(data), DecodeOptions(channels=channels, exif=False))


def random_crop(
    value: ArrayLike, size: int | Sequence[int], seed: Rng = None, name: str | None = None, *, rng: Rng = None
) -> Array:
    """A box of `size`, which has one entry for each axis, at a uniform offset. It never pads.

    For one image, `size` may also be a side or (height, width), which keeps every channel.
    """
    array = np.asarray(value)
    box = [size, size] if isinstance(size, int | np.integer) else list(size)
    if len(box) == 2 and array.ndim == 3:
        box.append(array.shape[2])
    if len(box) != array.ndim or not all(0 <= want <= have for want, have in zip(box, array.shape, strict=True)):
        raise InvalidArgument(f"cannot crop {size} from shape {array.shape}; give a size that fits each axis")
    starts = operation_generator("random_crop", seed, rng).integers(np.subtract(array.shape, box) + 1)
    return array[tuple(slice(start, start + want) for start, want in zip(starts, box, strict=True))].copy()


def resize_image_with_crop_or_pad(image: ArrayLike, target_height: int, target_width: int) -> Array:
    """Crop or zero-pad each axis about the centre, with no scaling. An odd pixel is at the bottom or the right."""
    array = _images(image)
    if target_height <= 0 or target_width <= 0:
        raise ConfigError(f"the target must be at least 1 x 1, not {target_height} x {target_width}")
    *batch, height, width, channels = array.shape
    result = np.zeros((*batch, target_height, target_width, channels), array.dtype)
    rows, columns = min(height, target_height), min(width, target_width)
    _centre(result, rows, columns)[...] = _centre(array, rows, columns)
    return result


def flip_left_right(image: ArrayLike) -> Array:
    """Reverse the width axis."""
    return _images(image)[..., ::-1, :].copy()


def random_flip_left_right(image: ArrayLike, seed: Rng = None, *, rng: Rng = None) -> Array:
    """Mirror each image with probability 1/2."""
    array = _images(image)
    mirrored = operation_generator("random_flip_left_right", seed, rng).random((*array.shape[:-3], 1, 1, 1)) < 0.5
    return np.where(mirrored, flip_left_right(array), array)


def adjust_brightness(image: ArrayLike, delta: float) -> Array:
    """`image + delta`. Floats are never clipped; for uint8, `delta` is on a scale of 0 to 1."""
    return _in_floats(np.asarray(image), lambda x: x + np.float32(delta))


def random_brightness(image: ArrayLike, max_delta: float, seed: Rng = None, *, rng: Rng = None) -> Array:
    """`adjust_brightness` by one delta, uniform on [-max_delta, max_delta)."""
    if not max_delta >= 0:
        raise ConfigError(f"max_delta must be 0 or more, not {max_delta}")
    return adjust_brightness(image, operation_generator("random_brightness", seed, rng).uniform(-max_delta, max_delta))


def adjust_contrast(images: ArrayLike, contrast_factor: float) -> Array:
    """Scale each value's distance from the mean of its own channel. Floats are never clipped."""

    def adjust(x: Array) -> Array:
        mean = x.mean(axis=(-3, -2), keepdims=True, dtype=np.float64).astype(np.float32)
        return (x - mean) * np.float32(contrast_factor) + mean

    return _in_floats(_images(images), adjust)


def random_contrast(image: ArrayLike, lower: float, upper: float, seed: Rng = None, *, rng: Rng = None) -> Array:
    """`adjust_contrast` by one factor, uniform on [lower, upper)."""
    if not 0 <= lower < upper:
        raise ConfigError(f"random_contrast needs 0 <= lower < upper, not lower={lower} and upper={upper}")
    return adjust_contrast(image, operation_generator("random_contrast", seed, rng).uniform(lower, upper))


def per_image_standardization(image: ArrayLike) -> Array:
    """`(image - mean) / max(std, 1 / sqrt(n))` over an image's n values, as float32."""
    x = _images(image).astype(np.float64)
    axes = (-3, -2, -1)
    floor = 1 / math.sqrt(math.prod(x.shape[-3:]))
    return ((x - x.mean(axes, keepdims=True)) / np.maximum(x.std(axes, keepdims=True), floor)).astype(np.float32)


def rotate(image: ArrayLike, degrees: float) -> Array:
    """Turn counter-clockwise about the centre, at the same size, with black corners.

    For uint8 the result is exactly that of Pillow's `rotate(degrees, BICUBIC)`, which FaceNet calls through SciPy.
    """
    array = _images(image)
    if not math.isfinite(degrees):
        raise ConfigError(f"degrees must be a finite number, not {degrees}")
    height, width = array.shape[-3:-1]
    # Pillow's rounding and order of operations are kept: results are truncated, so the last bit can show.
    angle = math.radians(float(degrees) % 360)
    cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
    y, x = np.mgrid[:height, :width] + 0.5
    source_x = cos * x - sin * y + (sin * height / 2 - cos * width / 2 + width / 2)
    source_y = sin * x + cos * y + (-sin * width / 2 - cos * height / 2 + height / 2)
    inside = (source_x >= 0) & (source_x < width) & (source_y >= 0) & (source_y < height)
    values = np.where(inside[..., None], _bicubic(array.astype(np.float64), source_y - 0.5, source_x - 0.5), 0)
    if array.dtype.kind in "iu":
        values = values.clip(np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
    return values.astype(array.dtype, order="C")


def _bicubic(array: Array, y: Array, x: Array) -> Array:
    """`array` sampled at the points (y, x), with its edge pixels repeated."""
    height, width = array.shape[-3:-1]
    top, left = np.floor(y).astype(np.intp), np.floor(x).astype(np.intp)
    rows = [(top + step).clip(0, height - 1) for step in (-1, 0, 1, 2)]
    columns = [(left + step).clip(0, width - 1) for step in (-1, 0, 1, 2)]
    across = [_cubic([array[..., row, column, :] for column in columns], (x - left)[..., None]) for row in rows]
    return _cubic(across, (y - top)[..., None])


def _cubic(points: list[Array], t: Array) -> Array:
    """Cubic convolution with parameter -1, `t` of the way from the second of four points to the third."""
    a, b, c, d = points
    return b + t * ((c - a) + t * ((2 * (a - b) + c - d) + t * (b - a - c + d)))


def _images(image: ArrayLike) -> Array:
    array = np.asarray(image)
    if array.ndim < 3 or 0 in array.shape[-3:]:
        hint = "; for a gray image, pass image[..., None]" if array.ndim == 2 else ""
        raise ConfigError(f"an image must have the shape (height, width, channels), not {array.shape}{hint}")
    return array


def _centre(array: Array, rows: int, columns: int) -> Array:
    top, left = (array.shape[-3] - rows) // 2, (array.shape[-2] - columns) // 2
    return array[..., top : top + rows, left : left + columns, :]


def _in_floats(array: Array, adjust: Callable[[Array], Array]) -> Array:
    """Apply `adjust` in float32. Integer pixels are scaled to 0..1 for it, then scaled back, clipped and truncated."""
    if array.dtype.kind == "f":
        return adjust(array.astype(np.float32)).astype(array.dtype)
    if array.dtype not in (np.uint8, np.uint16):
        raise InvalidArgument(f"the image must be uint8, uint16 or float, not {array.dtype}; convert it to float32")
    white = np.iinfo(array.dtype).max
    adjusted = adjust(array.astype(np.float32) * np.float32(1 / white))
    return (adjusted * np.float32(white + 0.5)).clip(0, white).astype(array.dtype)
