"""`color_jitter`, `grayscale` and `solarize`."""

from typing import Any

import numpy as np

from queuesvc._base.types import Array, JsonDict
from queuesvc._recipes.colour_steps import JITTERS, gray_channels
from queuesvc_workers.transforms.base import Step
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.colour import adjust
from queuesvc_workers.transforms.colour.base import LevelStep, check_gray_or_rgb, specimen

_CHANGES = (adjust.brightness, adjust.contrast, adjust.saturation, adjust.hue)


class ColorJitter(LevelStep):
    uniforms = 8

    def __init__(self, args: JsonDict) -> None:
        super().__init__(args)
        self._wanted = [args[name] is not None for name in JITTERS]
        self._least, self._most = np.array([args[name] or (0.0, 0.0) for name in JITTERS]).T

    def prepare(self) -> None:
        self.change(specimen(), [0.0] * 4 + [0, 1, 2, 3])

    def draw(self, uniforms: Array) -> Array:
        """The four amounts, then the order in which they are applied."""
        amounts = self._least + (self._most - self._least) * uniforms[:, :4]
        return np.hstack([amounts, np.argsort(uniforms[:, 4:], axis=1, kind="stable")])

    def apply(self, image: Canvas, draws: Any) -> None:
        if any(self._wanted):
            check_gray_or_rgb(self, image)
            super().apply(image, draws)

    def change(self, pixels: Array, draws: Any) -> Array:
        for which in map(int, draws[4:]):
            if self._wanted[which]:
                _CHANGES[which](pixels, draws[which])
        return pixels


class Solarize(LevelStep):
    def change(self, pixels: Array, draws: Any) -> Array:
        adjust.solarize(pixels, self.args["threshold"])
        return pixels


class Grayscale(Step):
    def prepare(self) -> None:
        adjust.gray(specimen())

    def apply(self, image: Canvas, draws: Any) -> None:
        check_gray_or_rgb(self, image)
        pixels = image.pixels()
        if pixels.dtype == np.uint8 or image.channels == 1:
            gray = adjust.gray(pixels)
        else:
            gray = pixels[..., :1] * 0.299 + pixels[..., 1:2] * 0.587 + pixels[..., 2:] * 0.114
        if gray_channels(self.args, image.channels) == 3:
            gray = np.stack([gray[..., 0]] * 3, axis=2)
        image.replace(gray)
