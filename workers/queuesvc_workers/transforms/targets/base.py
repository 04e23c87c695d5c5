"""The base class of targets, which turns each geometric method into a matrix."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from queuesvc._decoders.base import DecodeOptions
from queuesvc._decoders.exif import inverse
from queuesvc._decoders.origin import Origin
from queuesvc._sample.parts import SampleParts
from queuesvc_workers.transforms.interfaces import Geometry, Warp

Matrix = Sequence[Sequence[Any]]
"""Three rows of three, to multiply the column (x, y, 1). In a stack, an entry may be an array of all its rows."""

UNKNOWN: Matrix = ((math.nan,) * 3,) * 3
"""A change that no matrix describes."""


def affine(a: Any = 1, b: Any = 0, c: Any = 0, d: Any = 0, e: Any = 1, f: Any = 0) -> Matrix:
    """Takes (x, y) to (ax + by + c, dx + ey + f)."""
    return (a, b, c), (d, e, f), (0, 0, 1)


def compose(first: Matrix, second: Matrix) -> Matrix:
    """`second @ first`, in plain arithmetic, since a BLAS rounds differently from one CPU to another."""
    return [[a * x + b * y + c * z for x, y, z in zip(*first, strict=True)] for a, b, c in second]


class Target(Geometry):
    """A part other than the image. It starts on the upright picture.

    One that holds coordinates needs only `move`. One that holds pixels, or must know of a flip, overrides the others.
    """

    stackable = False
    """Whether one object can stand for all rows of a stack. The arrays of `finish` must then broadcast over them."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.height, self.width = origin.upright_size

    @abstractmethod
    def finish(self) -> SampleParts:
        """The parts that `TARGETS` lists for this target."""

    def move(self, matrix: Matrix, size: tuple[int, int]) -> None:
        """Follow the image, whose points `matrix` takes to an image of `size`. Subclasses extend this."""
        self.height, self.width = size

    def decode(self, options: DecodeOptions) -> None:
        """Go from the upright picture to the decoded one. A decoder reduces the stored picture, and then turns it."""
        factor, orientation = self.origin.reduction(options.min_side), self.origin.orientation
        if factor > 1 or not options.exif:
            self._orient(inverse(orientation))
            size = math.ceil(self.height / factor), math.ceil(self.width / factor)
            self.move(affine(a=1 / factor, e=1 / factor), size)
            self._orient(orientation if options.exif else 1)

    def crop(self, top: Any, left: Any, height: int, width: int) -> None:
        self.move(affine(c=-left, f=-top), (height, width))

    def mirror(self) -> None:
        self.move(affine(a=-1, c=self.width), (self.height, self.width))

    def flip_vertically(self) -> None:
        self.move(affine(e=-1, f=self.height), (self.height, self.width))

    def pad(self, padding: Sequence[int], mode: str, fill: Sequence[int]) -> None:
        left, top, right, bottom = padding
        self.move(affine(c=left, f=top), (top + self.height + bottom, left + self.width + right))

    def resize(self, size: tuple[int, int], interpolation: str, antialias: bool) -> None:
        self.move(affine(a=size[1] / self.width, e=size[0] / self.height), size)

    def warp(self, warp: Warp, size: tuple[int, int]) -> None:
        a, b, c, d, e, f = warp.inverse
        determinant = a * e - b * d
        self.move(affine(*(entry / determinant for entry in (e, -b, b * f - c * e, -d, a, c * d - a * f))), size)

    def _orient(self, orientation: int) -> None:
        """As `exif.orient` turns pixels."""
        if orientation >= 5:
            self.move(affine(a=0, b=1, d=1, e=0), (self.width, self.height))
        if orientation in (2, 3, 6, 7):
            self.mirror()
        if orientation in (3, 4, 7, 8):
            self.flip_vertically()
