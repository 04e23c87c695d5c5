"""`gaussian_blur`."""

from typing import Any

import numpy as np

from queuesvc._base.types import Array
from queuesvc._recipes import colour_steps as specs
from queuesvc_workers.kernels import portable_math
from queuesvc_workers.kernels.blur import blur
from queuesvc_workers.transforms.base import Step
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.colour.base import example_image
from queuesvc_workers.transforms.sample import Sample

# Taps this much lighter than the middle one cannot be told from rounding, and would become slow denormal numbers.
_NEGLIGIBLE = 2.0**-26


class GaussianBlur(Step):
    args: specs.GaussianBlur
    uniforms = 1
    in_place = True

    def prepare(self) -> None:
        blur(example_image(), [1.0], [1.0])

    def draw(self, uniforms: Array) -> Array:
        """The Gaussian's weight at 0, 1, 2... pixels from its middle."""
        low, high = self.args.sigma
        distances = np.arange(max(self.args.kernel_size) // 2 + 1) / (low + (high - low) * uniforms)
        return portable_math.exp(-0.5 * distances * distances)

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        weights = [weight for weight in draws if weight > _NEGLIGIBLE]
        width, height = self.args.kernel_size
        blur(sample.image.pixels(), weights[: width // 2 + 1], weights[: height // 2 + 1])
