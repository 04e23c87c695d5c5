"""A sample on its way through a recipe: an image, and the targets that must follow it."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from queuesvc._base.types import Array
from queuesvc._sample import items
from queuesvc._sample.parts import IMAGE, SampleParts, Values
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.interfaces import Image, Warp
from queuesvc_workers.transforms.targets.base import UNKNOWN, Target, affine
from queuesvc_workers.transforms.targets.objects import Objects

ImageType = TypeVar("ImageType", bound=Image, covariant=True)


class Sample(Generic[ImageType]):
    """Passes each geometric method to every part, so that a step need not know which parts there are.

    A step changes values through `image`, and geometry only through the sample. `interfaces.py` describes the methods.
    """

    __slots__ = ("fields", "image", "partners", "targets")

    def __init__(
        self, image: ImageType, targets: Sequence[Target] = (), partners: Sequence["Sample[Canvas]"] = ()
    ) -> None:
        self.image = image
        self.targets = targets
        self.partners = partners
        """The other tiles, if a step is going to make a mosaic."""
        self.fields: dict[str, Any] = {}
        """What Python steps have added."""

    @property
    def objects(self) -> Objects | None:
        """None unless the stream has boxes, masks or keypoints."""
        return next((target for target in self.targets if isinstance(target, Objects)), None)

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

    def join_targets(self, tiles: Sequence[tuple["Sample[Any]", int, int]], size: tuple[int, int]) -> None:
        """Take the targets of these samples, itself among them, each at its top and left on an image of `size`.

        The caller puts the pixels together.
        """
        for tile, top, left in tiles:
            for target in tile.targets:
                target.move(affine(c=left, f=top), size)
        for number, target in enumerate(self.targets):
            target.join([tile.targets[number] for tile, _, _ in tiles])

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
        if self.fields:
            parts[items.STEP_FIELDS] = Values(items.encode(self.fields))
        return parts
