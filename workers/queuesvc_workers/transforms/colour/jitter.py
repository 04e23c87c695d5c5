"""`color_jitter`, `grayscale` and `solarize`."""

from typing import Any

import numpy as np

from queuesvc._base.types import Array
from queuesvc._recipes import colour_steps as specs
from queuesvc_workers.transforms.base import Step
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.colour import adjust
from queuesvc_workers.transforms.colour.base import LevelStep, check_gray_or_rgb, example_image
from queuesvc_workers.transforms.sample import Sample


class ColorJitter(LevelStep):
    args: specs.ColorJitter
    uniforms = 8
    in_place = True

    def __init__(self, args: specs.ColorJitter) -> None:
        super().__init__(args)
        self._wanted = [span is not None for span in args.ranges]
        self._low, self._high = np.array([span or (0.0, 0.0) for span in args.ranges]).T

    def prepare(self) -> None:
        adjust.jitter(example_image(), [0.0] * 8)

    def draw(self, uniforms: Array) -> Array:
        """The four amounts, then the order in which they are applied."""
        amounts = self._low + (self._high - self._low) * uniforms[:, :4]
        order = np.argsort(uniforms[:, 4:], axis=1, kind="stable")
        return np.hstack([amounts, np.where(np.take(self._wanted, order), order, adjust.NO_CHANGE)])

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        if any(self._wanted):
            check_gray_or_rgb(self, sample.image)
            super().apply(sample, draws)

    def change(self, sample: Sample[Canvas], draws: Any) -> None:
        adjust.jitter(sample.image.levels(), draws)


class Solarize(LevelStep):
    args: specs.Solarize
    in_place = True

    def change(self, sample: Sample[Canvas], draws: Any) -> None:
        pixels = sample.image.levels()
        adjust.solarize(pixels, self.args.threshold)


class Grayscale(Step):
    args: specs.Grayscale
    in_place = True

    def prepare(self) -> None:
        adjust.gray(example_image())
        adjust.remove_colour(example_image())

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        image = sample.image
        check_gray_or_rgb(self, image)
        pixels = image.pixels()
        if pixels.dtype == np.uint8 and image.channels == self.args.channels_for(image.channels) == 3:
            adjust.remove_colour(pixels)
            return
        if pixels.dtype == np.uint8 or image.channels == 1:
            gray = adjust.gray(pixels)
        else:
            gray = pixels[..., :1] * 0.299 + pixels[..., 1:2] * 0.587 + pixels[..., 2:] * 0.114
        if self.args.channels_for(image.channels) == 3:
            gray = np.stack([gray[..., 0]] * 3, axis=2)
        image.replace(gray)
