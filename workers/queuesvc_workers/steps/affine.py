"""Steps that change no pixel, only the scale and offset that finish the image. Values are never clipped."""

from typing import Any

import numpy as np

from queuesvc._errors import BadRecord
from queuesvc._types import Array, Plain
from queuesvc_workers.kernels import moments
from queuesvc_workers.steps.base import Step
from queuesvc_workers.steps.canvas import Canvas
from queuesvc_workers.steps.tone import Tone


class Affine(Step):
    blockwise = True


class _Measuring(Affine):
    def prepare(self) -> None:
        moments.prepare()


class Normalize(Affine):
    def __init__(self, args: Plain) -> None:
        super().__init__(args)
        mean, std = np.array(args["mean"])[:, None], np.array(args["std"])[:, None]
        self._tone = Tone(1 / (std * args["max_value"]), (0.0 - mean) / std)
        self._channels = max(len(mean), len(std))

    def apply(self, image: Canvas, draws: Any) -> None:
        if self._channels != 1 and self._channels != image.channels:
            raise BadRecord(f"it has {image.channels} channel(s), but the recipe normalizes {self._channels}")
        image.tone = image.tone.then(self._tone)


class Brightness(Affine):
    uniforms = 1

    def draw(self, uniforms: Array) -> Array:
        if self.args["delta"] is not None:
            return np.full_like(uniforms, self.args["delta"])
        return (2 * uniforms - 1) * self.args["max_delta"]

    def apply(self, image: Canvas, draws: Any) -> None:
        image.tone = Tone(image.tone.scale, image.tone.offset + draws[0])


class Contrast(_Measuring):
    uniforms = 1

    def draw(self, uniforms: Array) -> Array:
        if self.args["factor"] is not None:
            return np.full_like(uniforms, self.args["factor"])
        return self.args["lower"] + (self.args["upper"] - self.args["lower"]) * uniforms

    def apply(self, image: Canvas, draws: Any) -> None:
        factor, tone = draws[0], image.tone
        image.tone = Tone(tone.scale * factor, tone.offset + image.moments()[0] * tone.scale * (1 - factor))


class Standardize(_Measuring):
    def apply(self, image: Canvas, draws: Any) -> None:
        count = image.height * image.width * image.channels
        image.tone = Tone(*moments.standardized(image.moments(), image.tone.scale, image.tone.offset, count))


STEPS: dict[str, type[Step]] = {
    "normalize": Normalize,
    "brightness": Brightness,
    "contrast": Contrast,
    "standardize": Standardize,
}
