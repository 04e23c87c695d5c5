"""The base class of targets, which turns each geometric method into a matrix."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders.base import DecodeOptions
from queuesvc._decoders.exif import inverse
from queuesvc._decoders.origin import Origin
from queuesvc._sample.parts import SampleParts
from queuesvc._sample.targets import TargetOptions
from queuesvc._sources.annotations.base import MASKS, SEGMENTATION, Annotations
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


def inverted(matrix: Matrix) -> Matrix:
    (a, b, c), (d, e, f), (g, h, i) = matrix
    rows = (
        (e * i - f * h, c * h - b * i, b * f - c * e),
        (f * g - d * i, a * i - c * g, c * d - a * f),
        (d * h - e * g, b * g - a * h, a * e - b * d),
    )
    determinant = a * rows[0][0] + b * rows[1][0] + c * rows[2][0]
    return [[entry / determinant for entry in row] for row in rows]


def taken_array(values: dict[str, Any], name: str, dtype: type, shape: tuple[int | None, ...]) -> Array:
    """A copy of an array that a Python step returned, which is removed from `values`. None stands for any length."""
    if values.get(name) is None:
        raise TypeError(f"it lacks {name!r}")
    array = np.asarray(values.pop(name))
    if array.shape == (0,) and not shape[0]:
        array = array.reshape(0, *(length or 0 for length in shape[1:]))
    fits = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
    if not fits or array.dtype.kind not in "buif":
        raise TypeError(
            f"its {name!r} is {array.dtype} of shape {array.shape}, where the image and the boxes call for numbers of "
            f"shape {str(shape).replace('None', 'k')}"
        )
    return np.array(array, dtype, order="C")


class Annotated(NamedTuple):
    """Where a record's targets come from."""

    annotations: Annotations
    record: int
    options: TargetOptions
    limits: Limits

    def reads_files(self, names: Sequence[str]) -> bool:
        """Whether starting these targets reads a mask from storage."""
        summary = self.annotations.summary
        return (SEGMENTATION in names and summary.has_class_masks) or (MASKS in names and summary.has_object_masks)


class Target(Geometry):
    """A part other than the image. It starts on the upright picture.

    Most need only `move`. A method assigns attributes and never changes their values in place, so `copy.copy` gives a
    target that can go its own way.
    """

    is_geometric = True
    """Whether it follows the image, so that each view needs its own."""
    stackable = False
    """Whether one object can stand for all rows of a stack. The arrays of `finish` must then broadcast over them."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.height, self.width = origin.upright_size

    @classmethod
    def start(cls, names: Sequence[str], origin: Origin, options: DecodeOptions, annotated: Annotated | None) -> Self:
        """A record's target, on its decoded picture. `names` are all the targets of the stream."""
        target = cls(origin)
        target.decode(options)
        return target

    @classmethod
    def prepare(cls, names: Sequence[str]) -> None:
        """Compile or load its kernels."""

    def draw(self, seed: int, position: int) -> None:
        """Make any random choice of its own, before the steps run."""

    @abstractmethod
    def finish(self) -> SampleParts:
        """The parts that `TARGETS` lists for this target."""

    def move(self, matrix: Matrix, size: tuple[int, int]) -> None:
        """Follow the image, whose points `matrix` takes to an image of `size`. Subclasses extend this."""
        self.height, self.width = size

    def join(self, tiles: Sequence[Self]) -> None:
        """Become the union of these targets, itself among them, which have all been moved onto one image."""

    def to_python(self) -> dict[str, Any]:
        """Its keys in the dict that a Python step gets. The step may change the values."""
        return {}

    def from_python(self, values: dict[str, Any], size: tuple[int, int]) -> None:
        """Take its keys out of what a Python step returned with an image of `size`. Raises `TypeError`."""
        self.move(UNKNOWN, size)

    def decode(self, options: DecodeOptions) -> None:
        """Go from the upright picture to the decoded one. A decoder reduces the stored picture, and then turns it."""
        factor, orientation = self.origin.reduction(options.min_side), self.origin.orientation
        if factor > 1 or not options.exif:
            self.orient(inverse(orientation))
            size = math.ceil(self.height / factor), math.ceil(self.width / factor)
            self.move(affine(a=1 / factor, e=1 / factor), size)
            self.orient(orientation if options.exif else 1)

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
        a, b, c, d, e, f, g, h = (*warp.inverse, 0, 0)[:8]
        self.move(inverted(((a, b, c), (d, e, f), (g, h, 1))), size)

    def orient(self, orientation: int) -> None:
        """As `exif.orient` turns pixels."""
        if orientation >= 5:
            self.move(affine(a=0, b=1, d=1, e=0), (self.width, self.height))
        if orientation in (2, 3, 6, 7):
            self.mirror()
        if orientation in (3, 4, 7, 8):
            self.flip_vertically()
