"""Steps that change no pixel, only the scale and offset that finish the image. Values are never clipped."""

from typing import Any

import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.types import Array, JsonDict
from queuesvc_workers.kernels import moments
from queuesvc_workers.transforms.base import Step
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.scale_offset import ScaleOffset


class Affine(Step):
    blockwise = True


class _Measuring(Affine):
    def prepare(self) -> None:
        moments.prepare()


class Normalize(Affine):
    def __init__(self, args: JsonDict) -> None:
        super().__init__(args)
        mean, std = np.array(args["mean"])[:, None], np.array(args["std"])[:, None]
        self._tone = ScaleOffset(1 / (std * args["max_value"]), (0.0 - mean) / std)
        self._channels = max(len(mean), len(std))

    def apply(self, image: Canvas, draws: Any) -> None:
        if self._channels != 1 and self._channels != image.channels:
            raise BadRecord(f"it has {image.channels} channel(s), but the recipe normalizes {self._channels}")
        image.scale_offset = image.scale_offset.then(self._tone)


class Brightness(Affine):
    uniforms = 1

    def draw(self, uniforms: Array) -> Array:
        if self.args["delta"] is not None:
            return np.full_like(uniforms, self.args["delta"])
        return (2 * uniforms - 1) * self.args["max_delta"]

    def apply(self, image: Canvas, draws: Any) -> None:
        image.scale_offset = ScaleOffset(image.scale_offset.scale, image.scale_offset.offset + draws[0])


class Contrast(_Measuring):
    uniforms = 1

    def draw(self, uniforms: Array) -> Array:
        if self.args["factor"] is not None:
            return np.full_like(uniforms, self.args["factor"])
        return self.args["lower"] + (self.args["upper"] - self.args["lower"]) * uniforms

    def apply(self, image: Canvas, draws: Any) -> None:
        factor, scale_offset = draws[0], image.scale_offset
        image.scale_offset = ScaleOffset(
            scale_offset.scale * factor, scale_offset.offset + image.moments()[0] * scale_offset.scale * (1 - factor)
        )


class Standardize(_Measuring):
    def apply(self, image: Canvas, draws: Any) -> None:
        count = image.height * image.width * image.channels
        image.scale_offset = ScaleOffset(
            *moments.standardized(image.moments(), image.scale_offset.scale, image.scale_offset.offset, count)
        )


STEPS: dict[str, type[Step]] = {
    "normalize": Normalize,
    "brightness": Brightness,
    "contrast": Contrast,
    "standardize": Standardize,
}
