"""`rand_augment` and `trivial_augment`: the same fourteen operations, at different strengths."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from queuesvc._base.types import Array
from queuesvc._order.draws import below
from queuesvc._recipes import colour_steps as specs
from queuesvc_workers.kernels import portable_math, rotate
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.colour import adjust
from queuesvc_workers.transforms.colour.base import LevelStep, check_gray_or_rgb, example_image
from queuesvc_workers.transforms.interfaces import Warp
from queuesvc_workers.transforms.layers import check_fill
from queuesvc_workers.transforms.sample import Sample

_GEOMETRIC = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_COLOUR = ("Brightness", "Color", "Contrast", "Sharpness", "Posterize", "Solarize", "AutoContrast", "Equalize")
OPERATIONS = ("Identity", *_GEOMETRIC, *_COLOUR)
"""A draw picks by place in this list, so its order never changes."""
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

    args: specs.AutoAugment
    strongest: Strongest
    uniforms = 3

    def __init__(self, args: specs.AutoAugment) -> None:
        super().__init__(args)
        self._last_bin = args.num_magnitude_bins - 1

    @abstractmethod
    def bins(self, uniforms: Array) -> Array:
        """The magnitude bin of each operation."""

    def prepare(self) -> None:
        rotate.prepare(self.args.interpolation)
        for name in _COLOUR:
            self._recolour(example_image(), name, 1)

    def draw(self, uniforms: Array) -> Array:
        """(rows, operations, 4): the operation, its signed bin, and the cosine and sine in case it is a rotation."""
        signed = np.where(uniforms[:, 1::3] < 0.5, -1, 1) * self.bins(uniforms[:, 2::3])
        cos, sin = portable_math.cos_sin_degrees(self.strongest.degrees * signed / self._last_bin)
        return np.stack([below(uniforms[:, ::3], len(OPERATIONS)), signed, cos, sin], axis=2)

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        check_gray_or_rgb(self, sample.image)
        check_fill(self.args.fill, sample.image.channels)
        if any(operation[0] for operation in draws):
            super().apply(sample, draws)

    def change(self, sample: Sample[Canvas], draws: Any) -> None:
        for which, signed, cos, sin in draws:
            name = OPERATIONS[int(which)]
            if name in _GEOMETRIC:
                inverse = self._inverse_matrix(sample.size, name, int(signed), cos, sin)
                sample.warp(Warp(inverse, self.args.interpolation, self.args.fill), sample.size)
            elif name in _COLOUR:
                self._recolour(sample.image.levels(), name, int(signed))

    def _recolour(self, pixels: Array, name: str, signed: int) -> None:
        if name in _ENHANCEMENTS:
            _ENHANCEMENTS[name](pixels, 1 + self.strongest.enhancement * signed / self._last_bin)
        elif name == "Posterize":
            adjust.posterize(pixels, round(8 - self.strongest.bits_lost * abs(signed) / self._last_bin))
        elif name == "Solarize":
            adjust.solarize(pixels, 255 * (self._last_bin - abs(signed)) / self._last_bin)
        elif name == "AutoContrast":
            adjust.autocontrast(pixels)
        else:
            adjust.equalize(pixels)

    def _inverse_matrix(self, size: tuple[int, int], name: str, signed: int, cos: float, sin: float) -> Sequence[float]:
        if name == "Rotate":
            return rotate.rotation(size, cos, sin)
        height, width = size
        shear = self.strongest.shear * signed / self._last_bin
        return {
            "ShearX": (1, shear, 0, 0, 1, 0),
            "ShearY": (1, 0, 0, shear, 1, 0),
            "TranslateX": (1, 0, -int(self.strongest.shift(width) * signed / self._last_bin), 0, 1, 0),
            "TranslateY": (1, 0, 0, 0, 1, -int(self.strongest.shift(height) * signed / self._last_bin)),
        }[name]


class RandAugment(_AutoAugment):
    args: specs.RandAugment
    strongest = Strongest(shear=0.3, degrees=30, enhancement=0.9, bits_lost=4, shift=lambda side: 150 * side / 331)

    def __init__(self, args: specs.RandAugment) -> None:
        super().__init__(args)
        self.uniforms = 3 * args.num_ops

    def bins(self, uniforms: Array) -> Array:
        return np.full(uniforms.shape, self.args.magnitude)


class TrivialAugment(_AutoAugment):
    args: specs.TrivialAugment
    strongest = Strongest(shear=0.99, degrees=135, enhancement=0.99, bits_lost=6, shift=lambda side: 32)

    def bins(self, uniforms: Array) -> Array:
        return below(uniforms, self.args.num_magnitude_bins)
