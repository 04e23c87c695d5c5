"""Steps that scale, shear or tilt the picture at random, with torchvision's rules for their parameters."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from queuesvc._base.types import Array
from queuesvc._recipes import warp_steps as specs
from queuesvc._recipes.geometry_steps import Resampling
from queuesvc_workers.kernels import perspective, portable_math, resize, rotate, stretch
from queuesvc_workers.transforms.base import Step
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.interfaces import Warp
from queuesvc_workers.transforms.sample import Sample


class _RandomSize(Step):
    args: Resampling
    uniforms = 1

    @abstractmethod
    def size_for(self, height: int, width: int, uniform: float) -> tuple[int, int]: ...

    def prepare(self) -> None:
        resize.prepare()

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        height, width = self.size_for(*sample.size, draws[0])
        sample.resize((max(height, 1), max(width, 1)), self.args.interpolation, self.args.antialias)


class RandomResize(_RandomSize):
    args: specs.RandomResize

    def size_for(self, height: int, width: int, uniform: float) -> tuple[int, int]:
        side = self.args.min_size + int(uniform * (self.args.max_size - self.args.min_size))
        short = min(height, width)
        return side * height // short, side * width // short


class RandomShortestSize(_RandomSize):
    args: specs.RandomShortestSize

    def size_for(self, height: int, width: int, uniform: float) -> tuple[int, int]:
        sides = self.args.min_size
        ratio = sides[int(uniform * len(sides))] / min(height, width)
        if self.args.max_size is not None:
            ratio = min(ratio, self.args.max_size / max(height, width))
        return int(height * ratio), int(width * ratio)


class ScaleJitter(_RandomSize):
    args: specs.ScaleJitter

    def size_for(self, height: int, width: int, uniform: float) -> tuple[int, int]:
        (low, high), (target_width, target_height) = self.args.scale_range, self.args.target_size
        ratio = min(target_height / height, target_width / width) * (low + uniform * (high - low))
        return int(height * ratio), int(width * ratio)


class RandomAffine(Step):
    args: specs.RandomAffine
    uniforms = 6

    def prepare(self) -> None:
        rotate.prepare(self.args.interpolation)
        stretch.prepare()

    def draw(self, uniforms: Array) -> Array:
        """The inverse of scale x rotation x shear, row by row, and then the shifts as shares of the size."""
        low, high = np.array(self.args.ranges).T
        angle, across, down, scale, x_shear, y_shear = (low + (high - low) * uniforms).T
        cosines, sines = portable_math.cos_sin_degrees(np.array([angle, angle - y_shear, x_shear, y_shear]))
        tangent = sines[2] / cosines[2]
        a, c = cosines[1] / cosines[3], sines[1] / cosines[3]
        b, d = -a * tangent - sines[0], cosines[0] - c * tangent
        return np.stack([d / scale, -b / scale, -c / scale, a / scale, across, down], axis=1)

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        (a, b, d, e, across, down), (height, width), args = draws, sample.size, self.args
        rows, columns = args.output_size or sample.size
        x, y = args.center or (width / 2, height / 2)
        moved_x = x + (columns - width) / 2 + round(across * columns)
        moved_y = y + (rows - height) / 2 + round(down * rows)
        inverse = a, b, x - a * moved_x - b * moved_y, d, e, y - d * moved_x - e * moved_y
        sample.warp(Warp(inverse, args.interpolation, args.fill), (rows, columns))


class RandomPerspective(Step):
    args: specs.RandomPerspective
    uniforms = 8

    def prepare(self) -> None:
        perspective.prepare()

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        inverse = _inverse_perspective(*sample.size, self.corners(*sample.size, draws))
        if inverse:
            sample.warp(Warp(inverse, self.args.interpolation, self.args.fill), sample.size)

    def corners(self, height: int, width: int, uniforms: Sequence[float]) -> list[tuple[int, int]]:
        """Where the corners go, as (x, y), clockwise from the upper left."""
        across, down = (int(self.args.distortion_scale * (side // 2)) + 1 for side in (width, height))
        starts = [(0, 0), (width - across, 0), (width - across, height - down), (0, height - down)]
        return [
            (x + int(uniforms[2 * n] * across), y + int(uniforms[2 * n + 1] * down)) for n, (x, y) in enumerate(starts)
        ]


def _inverse_perspective(height: int, width: int, corners: Sequence[tuple[int, int]]) -> list[float] | None:
    """The eight coefficients that take `corners` back to (0, 0), (width - 1, 0) and so on, from exact integers.

    None if the corners make no convex shape, since the picture would then be torn apart at the horizon.
    """
    (x0, y0), (x1, y1), (x2, y2), (x3, y3) = corners
    # Heckbert's map from the unit square to the corners, with every entry multiplied by i.
    skew_x, skew_y = x0 - x1 + x2 - x3, y0 - y1 + y2 - y3
    i = (x1 - x2) * (y3 - y2) - (x3 - x2) * (y1 - y2)
    g, h = skew_x * (y3 - y2) - (x3 - x2) * skew_y, (x1 - x2) * skew_y - skew_x * (y1 - y2)
    a, b, c = (x1 - x0) * i + g * x1, (x3 - x0) * i + h * x3, x0 * i
    d, e, f = (y1 - y0) * i + g * y1, (y3 - y0) * i + h * y3, y0 * i
    last = a * e - b * d
    if not last or any(i * weight <= 0 for weight in (i + g, i + h, i + g + h)):
        return None
    adjugate = [
        *((width - 1) * entry for entry in (e * i - f * h, c * h - b * i, b * f - c * e)),
        *((height - 1) * entry for entry in (f * g - d * i, a * i - c * g, c * d - a * f)),
        *(d * h - e * g, b * g - a * h),
    ]
    return [entry / last for entry in adjugate]
