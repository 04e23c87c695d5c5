"""The colour steps of detectors: `photometric_distort` and `hsv`."""

import itertools
from typing import Any

import numpy as np

from queuesvc._base.types import Array
from queuesvc._recipes import detection_steps as specs
from queuesvc_workers.kernels import hsv
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.colour import adjust
from queuesvc_workers.transforms.colour.base import LevelStep, check_gray_or_rgb, example_image
from queuesvc_workers.transforms.sample import Sample

_CONTRAST_EARLY, _CONTRAST_LATE = (0, 1, 2, 3), (0, 2, 3, 1)
_CHANNEL_ORDERS = list(itertools.permutations(range(3)))


class PhotometricDistort(LevelStep):
    args: specs.PhotometricDistort
    uniforms = 11
    in_place = True

    def prepare(self) -> None:
        adjust.jitter(example_image(), [0.0] * 8)
        hsv.reorder(example_image(), (0, 1, 2))

    def draw(self, uniforms: Array) -> Array:
        """The four amounts, whether each applies, whether contrast is early, and the number of a channel order."""
        args = self.args
        low, high = np.array([args.brightness, args.contrast, args.saturation, args.hue]).T
        applies = uniforms[:, 4:9] < args.p
        order = np.floor(uniforms[:, 10:] * len(_CHANNEL_ORDERS)) * applies[:, 4:]
        return np.hstack([low + (high - low) * uniforms[:, :4], applies[:, :4], uniforms[:, 9:10] < 0.5, order])

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        check_gray_or_rgb(self, sample.image)
        if any(draws[4:8]) or draws[9]:
            super().apply(sample, draws)

    def change(self, sample: Sample[Canvas], draws: Any) -> None:
        pixels = sample.image.levels()
        order = _CONTRAST_EARLY if draws[8] else _CONTRAST_LATE
        adjust.jitter(pixels, draws[:4] + [float(which if draws[4 + which] else adjust.NO_CHANGE) for which in order])
        if draws[9] and pixels.shape[2] == 3:
            hsv.reorder(pixels, _CHANNEL_ORDERS[int(draws[9])])


class Hsv(LevelStep):
    args: specs.Hsv
    uniforms = 3
    in_place = True

    def prepare(self) -> None:
        hsv.adjust(example_image(), 0.0, 1.0, 1.0)
        adjust.brightness(example_image(), 1.0)

    def draw(self, uniforms: Array) -> Array:
        """The turn of the hue, and the gains of saturation and value."""
        draws: Array = (2 * uniforms - 1) * [self.args.hue, self.args.saturation, self.args.value] + [0, 1, 1]
        return draws

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        check_gray_or_rgb(self, sample.image)
        super().apply(sample, draws)

    def change(self, sample: Sample[Canvas], draws: Any) -> None:
        pixels = sample.image.levels()
        if pixels.shape[2] == 3:
            hsv.adjust(pixels, *draws)
        else:
            adjust.brightness(pixels, draws[2])
