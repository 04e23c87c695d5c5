"""Steps that resize, crop, pad, flip and rotate."""

import math
from typing import Any

import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.types import Array, JsonDict
from queuesvc._order.draws import below
from queuesvc._recipes.geometry_steps import resized_size
from queuesvc_workers.kernels import portable_math, resize, rotate
from queuesvc_workers.transforms.base import Step
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.layers import Rotation

_ATTEMPTS = 10


def _below(uniform: Any, limit: int) -> Any:
    return int(uniform * limit) if isinstance(uniform, float) else below(uniform, limit)


class _Rearranging(Step):
    blockwise = True


class Flip(_Rearranging):
    def apply(self, image: Canvas, draws: Any) -> None:
        if self.args["direction"] == "horizontal":
            image.mirror()
        else:
            image.flip_vertically()


class Pad(_Rearranging):
    def apply(self, image: Canvas, draws: Any) -> None:
        if any(self.args["padding"]):
            image.pad(self.args["padding"], self.args["padding_mode"], self.args["fill"])


class CropOrPad(_Rearranging):
    """TensorFlow's central crop: of an odd margin, the extra pixel is cut from the bottom or the right."""

    def apply(self, image: Canvas, draws: Any) -> None:
        height, width = self.args["size"]
        if height > image.height or width > image.width:
            rows, columns = max(height - image.height, 0), max(width - image.width, 0)
            image.pad((columns // 2, rows // 2, (columns + 1) // 2, (rows + 1) // 2), "constant", (0,))
        image.crop(self._half(image.height - height), self._half(image.width - width), height, width)

    def _half(self, margin: int) -> int:
        return margin // 2


class CenterCrop(CropOrPad):
    """torchvision's central crop, which rounds half a margin to the even number."""

    def _half(self, margin: int) -> int:
        return round(margin / 2)


class RandomCrop(_Rearranging):
    uniforms = 2

    def apply(self, image: Canvas, draws: Any) -> None:
        height, width = self.args["size"]
        left, top, right, bottom = self.args["padding"]
        rows, columns = height - (top + image.height + bottom), width - (left + image.width + right)
        if rows > 0 or columns > 0:
            if not self.args["pad_if_needed"]:
                raise BadRecord(
                    f"it is {height - rows} x {width - columns}, too small for a random crop of {height} x {width}; "
                    "use a smaller size, or resize or pad it first"
                )
            rows, columns = max(rows, 0), max(columns, 0)
            left, top, right, bottom = left + columns, top + rows, right + columns, bottom + rows
        if left or top or right or bottom:
            image.pad((left, top, right, bottom), self.args["padding_mode"], self.args["fill"])
        image.crop(
            _below(draws[0], image.height - height + 1), _below(draws[1], image.width - width + 1), height, width
        )


class Resize(Step):
    def prepare(self) -> None:
        resize.prepare()

    def apply(self, image: Canvas, draws: Any) -> None:
        size = resized_size(self.args, image.height, image.width)
        image.resize(size, self.args["interpolation"], self.args["antialias"])


class RandomResizedCrop(Resize):
    uniforms = 2 + 2 * _ATTEMPTS

    def __init__(self, args: JsonDict) -> None:
        super().__init__(args)
        self._log_ratio = portable_math.log(np.array(args["ratio"]))

    def draw(self, uniforms: Array) -> Array:
        """Two numbers that place the box, then a share of the area and an aspect ratio for each attempt."""
        least, most = self.args["scale"]
        low, high = self._log_ratio
        draws = uniforms.copy()
        draws[:, 2::2] = least + (most - least) * uniforms[:, 2::2]
        draws[:, 3::2] = portable_math.exp(low + (high - low) * uniforms[:, 3::2])
        return draws

    def apply(self, image: Canvas, draws: Any) -> None:
        image.crop(*self.box(image.height, image.width, draws))
        image.resize(tuple(self.args["size"]), self.args["interpolation"], self.args["antialias"])

    def box(self, height: int, width: int, draws: list[float]) -> tuple[int, int, int, int]:
        for attempt in range(2, self.uniforms, 2):
            area, ratio = height * width * draws[attempt], draws[attempt + 1]
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                return _below(draws[0], height - rows + 1), _below(draws[1], width - columns + 1), rows, columns
        least, most = self.args["ratio"]
        rows = max(1, round(width / least)) if width / height < least else height
        columns = max(1, round(height * most)) if width / height > most else width
        return (height - rows) // 2, (width - columns) // 2, rows, columns


class Rotate(Step):
    uniforms = 1

    def prepare(self) -> None:
        rotate.prepare(self.args["interpolation"])

    def draw(self, uniforms: Array) -> Array:
        least, most = self.args["degrees"]
        return np.hstack(portable_math.cos_sin_degrees(least + (most - least) * uniforms))

    def apply(self, image: Canvas, draws: Any) -> None:
        cos, sin = draws
        args = self.args
        size = _expanded(image.height, image.width, cos, sin) if args["expand"] else (image.height, image.width)
        center = args["center"] and tuple(args["center"])
        image.rotate(Rotation(cos, sin, args["interpolation"], args["fill"], center), size)


def _expanded(height: int, width: int, cos: float, sin: float) -> tuple[int, int]:
    """The size that holds all of a rotated image, rounded as Pillow does."""
    if cos == 0:
        return width, height
    rows, columns = abs(height * cos) + abs(width * sin), abs(width * cos) + abs(height * sin)
    return (
        math.ceil((height + rows) / 2) - math.floor((height - rows) / 2),
        math.ceil((width + columns) / 2) - math.floor((width - columns) / 2),
    )


class Flatten(_Rearranging):
    def apply(self, image: Canvas, draws: Any) -> None:
        image.flat = True


STEPS: dict[str, type[Step]] = {
    "resize": Resize,
    "center_crop": CenterCrop,
    "crop_or_pad": CropOrPad,
    "pad": Pad,
    "random_crop": RandomCrop,
    "random_resized_crop": RandomResizedCrop,
    "flip": Flip,
    "random_flip": Flip,
    "rotate": Rotate,
    "flatten": Flatten,
}
