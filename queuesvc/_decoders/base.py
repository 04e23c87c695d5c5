"""An opened image whose pixels are decoded on demand, so that a crop need not pay for the whole."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from queuesvc._base.types import Array


@dataclass(frozen=True)
class DecodeOptions:
    """The arguments of a recipe's `decode` step."""

    channels: int | None = 3
    """1 or 3. None leaves a record that is already an array as it is, and gives an encoded image 3."""
    exif: bool = True
    min_side: int | None = None


class Patch(NamedTuple):
    """Part of a picture: `pixels[0, 0]` is the picture's pixel (top, left)."""

    pixels: Array
    """C-contiguous (rows, columns, channels). It may be shared or reused: never write to it, and do not keep it."""
    top: int
    left: int


class Picture(Protocol):
    @property
    def shape(self) -> tuple[int, int, int]:
        """Height, width and channels, after orientation and `min_side`."""

    def patch(self, top: int, left: int, height: int, width: int) -> Patch:
        """A patch that covers this box, which lies inside the picture. Pixels outside the box may hold anything.

        Raises `BadRecord` if the image is damaged.
        """


@dataclass(frozen=True)
class Pixels:
    """A picture that is already decoded."""

    array: Array

    @property
    def shape(self) -> tuple[int, int, int]:
        height, width, channels = self.array.shape
        return height, width, channels

    def patch(self, top: int, left: int, height: int, width: int) -> Patch:
        return Patch(self.array, 0, 0)


def whole(picture: Picture) -> Array:
    """All of a picture's pixels, on the terms of `Patch.pixels`."""
    height, width, _ = picture.shape
    return picture.patch(0, 0, height, width).pixels[:height, :width]
