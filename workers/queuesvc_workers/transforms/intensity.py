"""Steps that change no pixel, only the scale and offset that finish the image. Values are never clipped."""

from typing import Any

import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.types import Array
from queuesvc._recipes import value_steps as specs
from queuesvc_workers.kernels import moments
from queuesvc_workers.transforms.base import StackableStep
from queuesvc_workers.transforms.interfaces import Image
from queuesvc_workers.transforms.sample import Sample
from queuesvc_workers.transforms.scale_offset import ScaleOffset


class _Measuring(StackableStep):
    def prepare(self) -> None:
        moments.prepare()


class Normalize(StackableStep):
    args: specs.Normalize
    in_place = True

    def __init__(self, args: specs.Normalize) -> None:
        super().__init__(args)
        mean, std = np.array(args.mean)[:, None], np.array(args.std)[:, None]
        self._scale_offset = ScaleOffset(1 / (std * args.max_value), (0.0 - mean) / std)
        self._channels = args.channels

    def apply(self, sample: Sample[Image], draws: Any) -> None:
        image = sample.image
        if self._channels != 1 and self._channels != image.channels:
            raise BadRecord(f"it has {image.channels} channel(s), but the recipe normalizes {self._channels}")
        image.scale_offset = image.scale_offset.then(self._scale_offset)


class Brightness(StackableStep):
    args: specs.Brightness
    uniforms = 1

    def draw(self, uniforms: Array) -> Array:
        if self.args.max_delta is None:
            return np.full_like(uniforms, self.args.delta)
        return (2 * uniforms - 1) * self.args.max_delta

    def apply(self, sample: Sample[Image], draws: Any) -> None:
        image = sample.image
        image.scale_offset = ScaleOffset(image.scale_offset.scale, image.scale_offset.offset + draws[0])


class Contrast(_Measuring):
    args: specs.Contrast
    uniforms = 1

    def draw(self, uniforms: Array) -> Array:
        if self.args.lower is None or self.args.upper is None:
            return np.full_like(uniforms, self.args.factor)
        return self.args.lower + (self.args.upper - self.args.lower) * uniforms

    def apply(self, sample: Sample[Image], draws: Any) -> None:
        image = sample.image
        factor, scale_offset = draws[0], image.scale_offset
        image.scale_offset = ScaleOffset(
            scale_offset.scale * factor, scale_offset.offset + image.moments()[0] * scale_offset.scale * (1 - factor)
        )


class Standardize(_Measuring):
    args: specs.Standardize

    def apply(self, sample: Sample[Image], draws: Any) -> None:
        image = sample.image
        count = image.height * image.width * image.channels
        image.scale_offset = ScaleOffset(
            *moments.standardized(image.moments(), image.scale_offset.scale, image.scale_offset.offset, count)
        )
