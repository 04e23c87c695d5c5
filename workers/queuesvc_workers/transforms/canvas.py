"""One image on its way through a recipe.

Nothing is computed until it must be. A crop moves a window, a flip sets a flag, padding, resizing and warping stack
layers, and scaling steps change a `ScaleOffset`. So only the pixels that reach the sample are decoded and
resampled, and the last layer writes straight to the output.
"""

from collections.abc import Sequence

import numpy as np

from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders.base import Picture, Pixels
from queuesvc._sample.parts import Values
from queuesvc_workers.kernels import moments
from queuesvc_workers.transforms import layers, tiles
from queuesvc_workers.transforms.interfaces import Geometry, Image, Warp
from queuesvc_workers.transforms.layers import Box
from queuesvc_workers.transforms.scale_offset import UNCHANGED


class Canvas(Image, Geometry):
    _picture: Picture
    _top: int
    _left: int
    _mirrored: bool
    _own: Array | None
    """The window's pixels, if they exist already and may be changed."""
    _made_in_room: Array | None = None
    room: Array | None = None
    """The bytes that `finish` will get, once no step is left that moves pixels. They are then made there."""

    def __init__(self, picture: Picture, limits: Limits) -> None:
        self.limits = limits
        self.scale_offset = UNCHANGED
        self.flat = False
        self._start_from(picture)

    def pixels(self) -> Array:
        """The image's values, (height, width, channels), C-contiguous, to be changed in place if the step likes.

        They are uint8 until a scaling step, a Python step or the record itself makes them float32.
        """
        pixels = self.levels()
        if self.scale_offset is not UNCHANGED:
            layers.check_size(self.height, self.width, 4 * self.channels, self.limits)
            pixels = self.scale_offset.applied(pixels[None])[0]
            self.replace(pixels)
        return pixels

    def levels(self) -> Array:
        """Like `pixels`, but before `scale_offset`, which is left to be applied later."""
        if self._own is not None:
            return self._own
        pixels = layers.render(self._picture, self._box(), self._mirrored, self.room)
        self._picture, self._own, self._top, self._left, self._mirrored = Pixels(pixels), pixels, 0, 0, False
        if self.room is not None:
            self._made_in_room = pixels
        return pixels

    def replace(self, pixels: Array) -> None:
        """Go on with these values: writable, C-contiguous uint8 or float32 of (height, width, channels)."""
        self.scale_offset = UNCHANGED
        self._start_from(Pixels(pixels), pixels)

    @property
    def window(self) -> tuple[Picture, Box]:
        """The picture that the image is a part of, and which part."""
        return self._picture, self._box()

    def branch(self, picture: Picture) -> "Canvas":
        """A copy that can go its own way. It reads from `picture`, which has the same pixels as the window's."""
        other = Canvas(picture, self.limits)
        other.scale_offset, other.flat, other._mirrored = self.scale_offset, self.flat, self._mirrored
        other._top, other._left, other.height, other.width = self._top, self._left, self.height, self.width
        return other

    def moments(self) -> Array:
        return moments.moments(self.levels()[None])

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        if height != self.height or width != self.width:
            self._top += top
            self._left += self.width - width - left if self._mirrored else left
            self.height, self.width, self._own = height, width, None

    def mirror(self) -> None:
        self._mirrored, self._own = not self._mirrored, None

    def flip_vertically(self) -> None:
        self._rearrange(np.arange(self.height)[::-1], np.arange(self.width), (0,))

    def pad(self, padding: Sequence[int], mode: str, fill: Sequence[int]) -> None:
        left, top, right, bottom = padding
        layers.check_size(top + self.height + bottom, left + self.width + right, self.channels, self.limits)
        if mode == "constant" and self.scale_offset is not UNCHANGED:
            self.pixels()
        if mode == "constant" and not self._mirrored:
            self._start_from(layers.Padded(self._picture, self._box(), padding, fill, self.limits))
        else:
            rows = layers.padded_axis(self.height, top, bottom, mode)
            self._rearrange(rows, layers.padded_axis(self.width, left, right, mode), fill)

    def resize(self, size: tuple[int, int], interpolation: str, antialias: bool) -> None:
        if size != (self.height, self.width):
            if self._mirrored or self.scale_offset is not UNCHANGED:
                self.pixels()
            self._start_from(layers.Resized(self._picture, self._box(), size, interpolation, antialias, self.limits))

    def warp(self, warp: Warp, size: tuple[int, int]) -> None:
        if self._mirrored or self.scale_offset is not UNCHANGED:
            self.pixels()
        if tiles.is_stretch(warp):
            self._start_from(tiles.stretched(self._picture, self._box(), warp, size, self.limits))
            return
        if self._picture.shape[:2] != (self.height, self.width):
            self.pixels()
        self._start_from(layers.Warped(self._picture, warp, size, self.limits))

    def join(self, placed: Sequence[tuple["Canvas", int, int]], size: tuple[int, int], fill: Sequence[int]) -> None:
        """Become a mosaic of these images, each at its top and left. They may reach beyond it, but must not overlap."""
        for image, _, _ in placed:
            if image._mirrored or image.scale_offset is not UNCHANGED:
                image.pixels()
        parts = [tiles.Tile(image._picture, image._box(), top, left) for image, top, left in placed]
        self._start_from(tiles.Tiled(parts, size, fill, self.limits))

    def finish(self, out: Array, uint8: bool) -> Values:
        """The image, at the start of the flat bytes `out` if it fits there. Without `uint8`, it is always float32."""
        as_bytes = self.stays_uint8(uint8)
        if not as_bytes and self.scale_offset is not UNCHANGED:
            self.pixels()
        pixels = self._own
        if pixels is None or pixels is not self._made_in_room:
            pixels = layers.render(self._picture, self._box(), self._mirrored, out)
        if as_bytes and pixels.dtype == np.uint8:
            scale, offset = self.scale_offset.rounded
            return Values(pixels.reshape(-1) if self.flat else pixels, scale[0], offset[0])
        if pixels.dtype == np.uint8 or self.scale_offset is not UNCHANGED:
            floats = self.scale_offset.applied(pixels[None])[0]
            pixels = layers.allocate(floats.shape, floats.dtype, out)
            pixels[...] = floats
        return Values(pixels.reshape(-1) if self.flat else pixels)

    def _start_from(self, picture: Picture, own: Array | None = None) -> None:
        self._picture = picture
        self._own = own
        self._top = self._left = 0
        self._mirrored = False
        self.height, self.width, self.channels = picture.shape

    def _box(self) -> Box:
        return Box(self._top, self._left, self.height, self.width)

    def _rearrange(self, rows: Array, columns: Array, fill: Sequence[int]) -> None:
        if self._mirrored:
            columns = np.where(columns < 0, -1, self.width - 1 - columns)
        self._start_from(layers.Rearranged(self._picture, self._box(), rows, columns, fill, self.limits))
