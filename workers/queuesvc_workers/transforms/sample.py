"""A sample on its way through a recipe: an image, and the targets that must follow it."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from queuesvc._base.types import Array
from queuesvc._sample.parts import IMAGE, SampleParts
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.interfaces import Image, Warp
from queuesvc_workers.transforms.targets.base import UNKNOWN, Target

ImageType = TypeVar("ImageType", bound=Image, covariant=True)


class Sample(Generic[ImageType]):
    """Passes each geometric method to every part, so that a step need not know which parts there are.

    A step changes values through `image`, and geometry only through the sample. `interfaces.py` describes the methods.
    """

    __slots__ = ("image", "targets")

    def __init__(self, image: ImageType, targets: Sequence[Target] = ()) -> None:
        self.image = image
        self.targets = targets

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.image.height, self.image.width

    def crop(self, top: Any, left: Any, height: int, width: int) -> None:
        self.image.crop(top, left, height, width)
        for target in self.targets:
            target.crop(top, left, height, width)

    def mirror(self) -> None:
        self.image.mirror()
        for target in self.targets:
            target.mirror()

    def flip_vertically(self) -> None:
        self.image.flip_vertically()
        for target in self.targets:
            target.flip_vertically()

    def pad(self, padding: Sequence[int], mode: str, fill: Sequence[int]) -> None:
        self.image.pad(padding, mode, fill)
        for target in self.targets:
            target.pad(padding, mode, fill)

    def resize(self: "Sample[Canvas]", size: tuple[int, int], interpolation: str, antialias: bool) -> None:
        self.image.resize(size, interpolation, antialias)
        for target in self.targets:
            target.resize(size, interpolation, antialias)

    def warp(self: "Sample[Canvas]", warp: Warp, size: tuple[int, int]) -> None:
        self.image.warp(warp, size)
        for target in self.targets:
            target.warp(warp, size)

    def replace_image(self: "Sample[Canvas]", pixels: Array) -> None:
        """Go on with pixels from code that may have moved them in any way."""
        self.image.replace(pixels)
        for target in self.targets:
            target.move(UNKNOWN, self.size)

    def finish(self: "Sample[Canvas]", out: Array, uint8: bool) -> SampleParts:
        """The arguments are those of `Canvas.finish`."""
        parts: SampleParts = {IMAGE: self.image.finish(out, uint8)}
        for target in self.targets:
            parts |= target.finish()
        return parts
