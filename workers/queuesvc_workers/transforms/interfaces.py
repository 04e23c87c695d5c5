"""What the parts of a sample have in common while steps work on them.

Coordinates lie on pixel edges: an image reaches from (0, 0) to (width, height).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._sample.scaling import stays_uint8
from queuesvc_workers.transforms.scale_offset import ScaleOffset


class Warp(NamedTuple):
    """An affine or perspective resampling."""

    inverse: Sequence[float]
    """(a, b, c, d, e, f), as in Pillow: the result's point (x, y) shows (ax + by + c, dx + ey + f) of the source.

    A perspective has (g, h) too, and both coordinates are divided by gx + hy + 1.
    """
    interpolation: str
    fill: Sequence[int]


class Croppable(ABC):
    """The geometry that moves whole pixels."""

    height: int
    width: int

    @abstractmethod
    def crop(self, top: Any, left: Any, height: int, width: int) -> None:
        """Keep a box that lies inside. `top` and `left` are integers or, for a stack, may be arrays of them."""

    @abstractmethod
    def mirror(self) -> None: ...

    @abstractmethod
    def flip_vertically(self) -> None: ...

    @abstractmethod
    def pad(self, padding: Sequence[int], mode: str, fill: Sequence[int]) -> None:
        """`padding` is (left, top, right, bottom), and `mode` is one of `numpy.pad`'s."""


class Geometry(Croppable):
    """All that a step can do to the geometry of a part. Sizes are (height, width)."""

    @abstractmethod
    def resize(self, size: tuple[int, int], interpolation: str, antialias: bool) -> None: ...

    @abstractmethod
    def warp(self, warp: Warp, size: tuple[int, int]) -> None: ...


class Image(Croppable):
    """The image part: a `Canvas`, which is one image, or a `Stack`, which is many of one shape."""

    channels: int
    limits: Limits
    scale_offset: ScaleOffset
    """What the steps so far make of the stored values."""
    flat: bool
    """Whether the finished sample has one axis."""

    @abstractmethod
    def moments(self) -> Array:
        """The mean and variance of each channel, before `scale_offset`, as (2, channels, images)."""

    def stays_uint8(self, possible: bool) -> bool:
        return stays_uint8(possible, self.flat, self.scale_offset.by_channel)
