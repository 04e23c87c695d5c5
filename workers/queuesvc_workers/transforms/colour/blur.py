"""`gaussian_blur`: separable, in float32, with the edges reflected."""

import math
from typing import Any

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels import portable_math
from queuesvc_workers.kernels.jit import inline, kernel
from queuesvc_workers.transforms.base import Step
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.colour.base import specimen

# Taps this much lighter than the middle one cannot be told from rounding, and would become slow denormal numbers.
_NEGLIGIBLE = 2.0**-26


class GaussianBlur(Step):
    uniforms = 1

    def prepare(self) -> None:
        _blurred(specimen(), [1.0], [1.0])

    def draw(self, uniforms: Array) -> Array:
        """The bell's height at 0, 1, 2... pixels from its middle."""
        least, most = self.args["sigma"]
        distances = np.arange(max(self.args["kernel_size"]) // 2 + 1) / (least + (most - least) * uniforms)
        return portable_math.exp(-0.5 * distances * distances)

    def apply(self, image: Canvas, draws: Any) -> None:
        bell = [height for height in draws if height > _NEGLIGIBLE]
        width, height = self.args["kernel_size"]
        image.replace(_blurred(image.pixels(), bell[: width // 2 + 1], bell[: height // 2 + 1]))


def _blurred(pixels: Array, across: list[float], down: list[float]) -> Array:
    rows = pixels.reshape(len(pixels), -1)
    out = np.empty_like(rows)
    _blur(rows, pixels.shape[2], _weights(across), _weights(down), np.float32(0.5 * (rows.dtype == np.uint8)), out)
    return out.reshape(pixels.shape)


def _weights(bell: list[float]) -> Array:
    return (np.array(bell) / (2 * math.fsum(bell) - bell[0])).astype(np.float32)


@inline
def _reflected(index: int, size: int) -> int:
    index = abs(index) % max(2 * size - 2, 1)
    return index if index < size else 2 * size - 2 - index


@kernel
def _blur(rows: Array, channels: int, across: Array, down: Array, rounding: np.float32, out: Array) -> None:
    height, length = rows.shape
    width, radius = length // channels, len(across) - 1
    padded = np.empty(length + 2 * radius * channels, np.float32)
    line, sums = padded[radius * channels :], np.empty(length, np.float32)
    for y in range(height):
        row, weight = rows[y], down[0]
        for i in range(length):
            line[i] = weight * np.float32(row[i])
        for k in range(1, len(down)):
            above, below, weight = rows[_reflected(y - k, height)], rows[_reflected(y + k, height)], down[k]
            for i in range(length):
                line[i] += weight * (np.float32(above[i]) + np.float32(below[i]))
        for k in range(1, radius + 1):
            before, after = _reflected(-k, width) * channels, _reflected(width - 1 + k, width) * channels
            for c in range(channels):
                padded[(radius - k) * channels + c] = line[before + c]
                line[(width - 1 + k) * channels + c] = line[after + c]
        weight = across[0]
        for i in range(length):
            sums[i] = weight * line[i] + rounding
        for k in range(1, radius + 1):
            left, right, weight = padded[(radius - k) * channels :], line[k * channels :], across[k]
            for i in range(length):
                sums[i] += weight * (left[i] + right[i])
        target = out[y]
        for i in range(length):
            target[i] = sums[i]
