"""Steps that resize, crop, pad, flip and rotate."""

import math
from typing import Any

import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.types import Array
from queuesvc._order.draws import below
from queuesvc._recipes import cover, value_steps
from queuesvc._recipes import geometry_steps as specs
from queuesvc_workers.kernels import portable_math, resize, rotate
from queuesvc_workers.transforms.base import StackableStep, Step
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.interfaces import Image, Warp
from queuesvc_workers.transforms.sample import Sample

_ATTEMPTS = 10


def _below(uniform: Any, limit: int) -> Any:
    return int(uniform * limit) if isinstance(uniform, float) else below(uniform, limit)


class Flip(StackableStep):
    args: specs.Flip

    def apply(self, sample: Sample[Image], draws: Any) -> None:
        if self.args.direction == "horizontal":
            sample.mirror()
        else:
            sample.flip_vertically()


class Pad(StackableStep):
    args: specs.Pad

    def apply(self, sample: Sample[Image], draws: Any) -> None:
        if any(self.args.padding):
            sample.pad(self.args.padding, self.args.padding_mode, self.args.fill)


class CropOrPad(StackableStep):
    """TensorFlow's central crop: of an odd margin, the extra pixel is cut from the bottom or the right."""

    args: specs.CropOrPad

    def apply(self, sample: Sample[Image], draws: Any) -> None:
        (height, width), image = self.args.size, sample.image
        if height > image.height or width > image.width:
            rows, columns = max(height - image.height, 0), max(width - image.width, 0)
            sample.pad((columns // 2, rows // 2, (columns + 1) // 2, (rows + 1) // 2), "constant", (0,))
        sample.crop(self._half(image.height - height), self._half(image.width - width), height, width)

    def _half(self, margin: int) -> int:
        return margin // 2


class CenterCrop(CropOrPad):
    """torchvision's central crop, which rounds half a margin to the even number."""

    args: specs.CenterCrop

    def _half(self, margin: int) -> int:
        return round(margin / 2)


class RandomCrop(StackableStep):
    args: specs.RandomCrop
    uniforms = 2

    def apply(self, sample: Sample[Image], draws: Any) -> None:
        (height, width), image = self.args.size, sample.image
        left, top, right, bottom = self.args.padding
        rows, columns = height - (top + image.height + bottom), width - (left + image.width + right)
        if rows > 0 or columns > 0:
            if not self.args.pad_if_needed:
                raise BadRecord(
                    f"it is {height - rows} x {width - columns}, too small for a random crop of {height} x {width}; "
                    "use a smaller size, or resize or pad it first"
                )
            rows, columns = max(rows, 0), max(columns, 0)
            left, top, right, bottom = left + columns, top + rows, right + columns, bottom + rows
        if left or top or right or bottom:
            sample.pad((left, top, right, bottom), self.args.padding_mode, self.args.fill)
        sample.crop(
            _below(draws[0], image.height - height + 1), _below(draws[1], image.width - width + 1), height, width
        )


class _Resizing(Step):
    def prepare(self) -> None:
        resize.prepare()


class Resize(_Resizing):
    args: specs.Resize

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        sample.resize(self.args.size_for(*sample.size), self.args.interpolation, self.args.antialias)


class Cover(_Resizing):
    args: cover.Cover

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        sample.resize(self.args.size_for(*sample.size), self.args.interpolation, self.args.antialias)


class RandomResizedCrop(_Resizing):
    args: specs.RandomResizedCrop
    uniforms = 2 + 2 * _ATTEMPTS

    def __init__(self, args: specs.RandomResizedCrop) -> None:
        super().__init__(args)
        self._log_ratio = portable_math.log(np.array(args.ratio))

    def draw(self, uniforms: Array) -> Array:
        """Two numbers that place the box, then a share of the area and an aspect ratio for each attempt."""
        smallest, largest = self.args.scale
        low, high = self._log_ratio
        draws = uniforms.copy()
        draws[:, 2::2] = smallest + (largest - smallest) * uniforms[:, 2::2]
        draws[:, 3::2] = portable_math.exp(low + (high - low) * uniforms[:, 3::2])
        return draws

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        height, width = self.args.size
        sample.crop(*self.box(*sample.size, draws))
        sample.resize((height, width), self.args.interpolation, self.args.antialias)

    def box(self, height: int, width: int, draws: list[float]) -> tuple[int, int, int, int]:
        for attempt in range(2, self.uniforms, 2):
            area, ratio = height * width * draws[attempt], draws[attempt + 1]
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                return _below(draws[0], height - rows + 1), _below(draws[1], width - columns + 1), rows, columns
        min_ratio, max_ratio = self.args.ratio
        rows = max(1, round(width / min_ratio)) if width / height < min_ratio else height
        columns = max(1, round(height * max_ratio)) if width / height > max_ratio else width
        return (height - rows) // 2, (width - columns) // 2, rows, columns


class Rotate(Step):
    args: specs.Rotate
    uniforms = 1

    def prepare(self) -> None:
        rotate.prepare(self.args.interpolation)

    def draw(self, uniforms: Array) -> Array:
        low, high = self.args.degrees
        return np.hstack(portable_math.cos_sin_degrees(low + (high - low) * uniforms))

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        (cos, sin), args, before = draws, self.args, sample.size
        after = _expanded(*before, cos, sin) if args.expand else before
        sample.warp(Warp(rotate.rotation(before, cos, sin, args.center, after), args.interpolation, args.fill), after)


def _expanded(height: int, width: int, cos: float, sin: float) -> tuple[int, int]:
    """The size that holds all of a rotated image, rounded as Pillow does."""
    if cos == 0:
        return width, height
    rows, columns = abs(height * cos) + abs(width * sin), abs(width * cos) + abs(height * sin)
    return (
        math.ceil((height + rows) / 2) - math.floor((height - rows) / 2),
        math.ceil((width + columns) / 2) - math.floor((width - columns) / 2),
    )


class Flatten(StackableStep):
    args: value_steps.Flatten

    def apply(self, sample: Sample[Image], draws: Any) -> None:
        sample.image.flat = True
