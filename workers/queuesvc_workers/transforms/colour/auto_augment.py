"""`rand_augment` and `trivial_augment`: the same fourteen operations, at different strengths."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from queuesvc._base.types import Array, JsonDict
from queuesvc._order.draws import below
from queuesvc_workers.kernels import portable_math, rotate
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.colour import adjust
from queuesvc_workers.transforms.colour.base import LevelStep, check_gray_or_rgb, specimen
from queuesvc_workers.transforms.layers import check_fill

# A draw picks by place in this list, so its order never changes.
OPERATIONS = (
    *("Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"),
    *("Brightness", "Color", "Contrast", "Sharpness", "Posterize", "Solarize", "AutoContrast", "Equalize"),
)
_ENHANCEMENTS: dict[str, Callable[[Array, float], None]] = {
    "Brightness": adjust.brightness,
    "Color": adjust.saturation,
    "Contrast": adjust.contrast,
    "Sharpness": adjust.sharpness,
}


class Strongest(NamedTuple):
    """What the last magnitude bin does. The first does nothing."""

    shear: float
    degrees: float
    enhancement: float
    bits_lost: int
    shift: Callable[[int], float]
    """In pixels, from the image's side."""


class _AutoAugment(LevelStep):
    """Each operation takes three random numbers: which it is, its sign, and its bin if that is not fixed."""

    strongest: Strongest

    def __init__(self, args: JsonDict) -> None:
        super().__init__(args)
        self.uniforms = 3 * args.get("num_ops", 1)
        self._last_bin = args["num_magnitude_bins"] - 1

    @abstractmethod
    def bins(self, uniforms: Array) -> Array:
        """The magnitude bin of each operation."""

    def prepare(self) -> None:
        rotate.prepare(self.args["interpolation"])
        for name in OPERATIONS[OPERATIONS.index("Brightness") :]:
            self.operate(specimen(), name, 1, 1.0, 0.0)

    def draw(self, uniforms: Array) -> Array:
        """(rows, operations, 4): the operation, its signed bin, and the cosine and sine in case it is a rotation."""
        signed = np.where(uniforms[:, 1::3] < 0.5, -1, 1) * self.bins(uniforms[:, 2::3])
        cos, sin = portable_math.cos_sin_degrees(self.strongest.degrees * signed / self._last_bin)
        return np.stack([below(uniforms[:, ::3], len(OPERATIONS)), signed, cos, sin], axis=2)

    def apply(self, image: Canvas, draws: Any) -> None:
        check_gray_or_rgb(self, image)
        check_fill(self.args["fill"], image.channels)
        if any(operation[0] for operation in draws):
            super().apply(image, draws)

    def change(self, pixels: Array, draws: Any) -> Array:
        for which, signed, cos, sin in draws:
            pixels = self.operate(pixels, OPERATIONS[int(which)], int(signed), cos, sin)
        return pixels

    def operate(self, pixels: Array, name: str, signed: int, cos: float, sin: float) -> Array:
        if name in _ENHANCEMENTS:
            _ENHANCEMENTS[name](pixels, 1 + self.strongest.enhancement * signed / self._last_bin)
        elif name == "Posterize":
            adjust.posterize(pixels, round(8 - self.strongest.bits_lost * abs(signed) / self._last_bin))
        elif name == "Solarize":
            adjust.solarize(pixels, 255 * (self._last_bin - abs(signed)) / self._last_bin)
        elif name == "AutoContrast":
            adjust.autocontrast(pixels)
        elif name == "Equalize":
            adjust.equalize(pixels)
        elif name != "Identity":
            return self._move(pixels, name, signed, cos, sin)
        return pixels

    def _move(self, pixels: Array, name: str, signed: int, cos: float, sin: float) -> Array:
        out, interpolation, fill = np.empty_like(pixels), self.args["interpolation"], self.args["fill"]
        if name == "Rotate":
            rotate.rotate(pixels, cos, sin, out, interpolation=interpolation, fill=fill)
            return out
        height, width, _ = pixels.shape
        shear = self.strongest.shear * signed / self._last_bin
        matrix = {
            "ShearX": (1, shear, 0, 0, 1, 0),
            "ShearY": (1, 0, 0, shear, 1, 0),
            "TranslateX": (1, 0, -int(self.strongest.shift(width) * signed / self._last_bin), 0, 1, 0),
            "TranslateY": (1, 0, 0, 0, 1, -int(self.strongest.shift(height) * signed / self._last_bin)),
        }[name]
        rotate.affine(pixels, matrix, out, interpolation=interpolation, fill=fill)
        return out


class RandAugment(_AutoAugment):
    strongest = Strongest(shear=0.3, degrees=30, enhancement=0.9, bits_lost=4, shift=lambda side: 150 * side / 331)

    def bins(self, uniforms: Array) -> Array:
        return np.full(uniforms.shape, self.args["magnitude"])


class TrivialAugment(_AutoAugment):
    strongest = Strongest(shear=0.99, degrees=135, enhancement=0.99, bits_lost=6, shift=lambda side: 32)

    def bins(self, uniforms: Array) -> Array:
        return below(uniforms, self.args["num_magnitude_bins"])
