"""`random_erasing`."""

import math
from functools import cache
from typing import Any

import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.types import Array
from queuesvc._order import draws as generator
from queuesvc._recipes import colour_steps as specs
from queuesvc_workers.kernels import portable_math
from queuesvc_workers.transforms import layers
from queuesvc_workers.transforms.base import Step
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.sample import Sample

_ATTEMPTS = 10


class RandomErasing(Step):
    args: specs.RandomErasing
    uniforms = 3 + 2 * _ATTEMPTS

    def draw(self, uniforms: Array) -> Array:
        """Two numbers that place the box, one that keys its noise, then an area and a ratio for each attempt."""
        least, most = self.args.scale
        low, high = portable_math.log(np.array(self.args.ratio))
        draws = uniforms.copy()
        draws[:, 3::2] = least + (most - least) * uniforms[:, 3::2]
        draws[:, 4::2] = portable_math.exp(low + (high - low) * uniforms[:, 4::2])
        return draws

    def box(self, height: int, width: int, draws: list[float]) -> layers.Box | None:
        for attempt in range(3, self.uniforms, 2):
            area, ratio = height * width * draws[attempt], draws[attempt + 1]
            rows, columns = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if rows < height and columns < width:
                top, left = int(draws[0] * (height - rows + 1)), int(draws[1] * (width - columns + 1))
                return layers.Box(top, left, rows, columns)
        return None

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        image, value = sample.image, self.args.value
        if value != "random" and len(value) not in (1, image.channels):
            raise BadRecord(f"it has {image.channels} channel(s), but the recipe erases with {len(value)} values")
        if (box := self.box(image.height, image.width, draws)) is None:
            return
        pixels = image.pixels()
        if value != "random" and pixels.dtype == np.uint8 and not all(v == int(v) and 0 <= v <= 255 for v in value):
            layers.check_size(image.height, image.width, 4 * image.channels, image.limits)
            pixels = pixels.astype(np.float32)
            image.replace(pixels)
        # As whole rows: NumPy is slow over a last axis of three.
        start, length = box.left * image.channels, box.width * image.channels
        region = pixels.reshape(image.height, -1)[box.top : box.top + box.height, start : start + length]
        if value == "random":
            region[...] = _noise(int(draws[2] * 2.0**53), region.size, pixels.dtype).reshape(region.shape)
        else:
            region[...] = np.tile(np.array(value, pixels.dtype), length // len(value))


def _noise(key: int, count: int, dtype: np.dtype[Any]) -> Array:
    """Any level with equal chance for uint8, and standard normal values for float32."""
    raw = generator.bits(key, np.zeros(1), count // (8 if dtype == np.uint8 else 4) + 1)[0].astype("<u8", copy=False)
    return raw.view(np.uint8)[:count] if dtype == np.uint8 else _normals().take(raw.view("<u2")[:count])


@cache
def _normals() -> Array:
    """65,536 evenly likely values of a standard normal: Box and Muller's transform of an even grid."""
    index = np.arange(1 << 15)
    radii = np.sqrt(-2 * portable_math.log((index + 0.5) / len(index)))
    cos, _ = portable_math.cos_sin_degrees(index * 0.6180339887498949 % 1 * 90)
    return np.concatenate([radii * cos, -radii * cos]).astype(np.float32)
