"""A sample, whatever its shape and type, as a picture."""

import math

import numpy as np
from PIL import Image

from queuesvc._base.types import Array

MAX_SIDE = 256
_NOT_A_NUMBER = (255, 0, 255)


def value_range(samples: list[Array]) -> tuple[float, float]:
    """The values to draw as black and white. One range serves a whole batch, so that a dark sample looks dark."""
    finite = [values for sample in samples if sample.dtype != np.uint8 and (values := sample[np.isfinite(sample)]).size]
    if not finite:
        return 0.0, 255.0
    low, high = min(float(values.min()) for values in finite), max(float(values.max()) for values in finite)
    if low >= 0 and (high <= 1 or 32 < high <= 255):
        return 0.0, 1.0 if high <= 1 else 255.0
    return (low, high) if low < high else (low - 1, high + 1)


def picture_of(sample: Array, black: float, white: float) -> Image.Image:
    """RGB, and reduced only if a side is over `MAX_SIDE`."""
    values = _as_rgb(sample)
    if values.dtype != np.uint8:
        broken: Array = ~np.asarray(np.isfinite(values).all(axis=-1))
        scaled = (np.where(broken[..., None], black, values) / 2 - black / 2) / (white / 2 - black / 2)
        values = np.rint(scaled.clip(0, 1) * 255).astype(np.uint8)
        values[broken] = _NOT_A_NUMBER
    picture = Image.fromarray(np.ascontiguousarray(values))
    picture.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.BILINEAR)
    return picture


def _as_rgb(sample: Array) -> Array:
    if sample.ndim not in (2, 3):
        sample = _folded(sample.reshape(-1))
    if sample.ndim == 2:
        sample = sample[..., None]
    if sample.shape[0] in (1, 3) and min(sample.shape[1:]) > 4:  # A Python step has put the channels first.
        sample = sample.transpose(1, 2, 0)
    return sample[..., :3] if sample.shape[2] >= 3 else np.repeat(sample[..., :1], 3, axis=2)


def _folded(values: Array) -> Array:
    """A flattened square image is put back together, and anything else is laid out in lines."""
    for channels in (1, 3):
        side = math.isqrt(values.size // channels)
        if side * side * channels == values.size:
            return values.reshape(side, side, channels)
    side = math.isqrt(values.size) + 1
    return np.pad(values, (0, -values.size % side)).reshape(-1, side)
