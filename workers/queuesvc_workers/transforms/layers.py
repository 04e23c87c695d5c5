"""Pictures that are computed from other pictures, and only where they are looked at."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders.base import Patch, Picture, Pixels
from queuesvc_workers.kernels import gather, perspective, resize, rotate
from queuesvc_workers.transforms.interfaces import Warp

_FILTER_MARGIN = 4  # A bicubic filter reaches two pixels out, and the rest allows for rounding.
_WIDEST_RADIUS = 3  # Lanczos's, in pixels of the coarser of the two pictures.


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    def overlap(self, other: "Box") -> "Box | None":
        top, left = max(self.top, other.top), max(self.left, other.left)
        height = min(self.top + self.height, other.top + other.height) - top
        width = min(self.left + self.width, other.left + other.width) - left
        return Box(top, left, height, width) if height > 0 and width > 0 else None


def check_size(height: int, width: int, pixel_bytes: int, limits: Limits) -> None:
    if height * width > limits.max_image_pixels:
        raise BadRecord(f"the recipe makes it {height} x {width}, over max_image_pixels ({limits.max_image_pixels})")
    if height * width * pixel_bytes > limits.max_image_bytes:
        raise BadRecord(f"the recipe makes it {height} x {width}, over max_image_bytes ({limits.max_image_bytes})")


def check_fill(fill: Sequence[int], channels: int) -> None:
    if len(fill) not in (1, channels):
        raise BadRecord(f"it has {channels} channel(s), but the recipe's fill has {len(fill)} values")


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any], out: Array | None) -> Array:
    """An array at the start of the flat bytes `out`, or a new one if it does not fit there."""
    if out is not None and len(out):
        try:
            return np.ndarray(shape, dtype, out)
        except TypeError:  # The buffer is too small.
            pass
    return np.empty(shape, dtype)


def fill_with(fill: Sequence[int], pixels: Array) -> None:
    # Row by row, since NumPy is slow over a last axis of three.
    pixels[0] = fill
    pixels[1:] = pixels[0]


@lru_cache(maxsize=256)
def _short_padded_axis(length: int, before: int, after: int, mode: Any) -> Array:
    index = np.arange(length, dtype=np.int64)
    return (
        np.pad(index, (before, after), constant_values=-1)
        if mode == "constant"
        else np.pad(index, (before, after), mode)
    )


def padded_axis(length: int, before: int, after: int, mode: str) -> Array:
    """For each place on a padded axis, where it comes from on the plain one, or -1 for the fill. Do not write to it."""
    make = _short_padded_axis if before + length + after <= 4096 else _short_padded_axis.__wrapped__
    return make(length, before, after, mode)


class Layer:
    """Not an `ABC`, for which `isinstance` is slow."""

    shape: tuple[int, int, int]
    limits: Limits

    @abstractmethod
    def render(self, box: Box, flip: bool, out: Array | None) -> Array:
        """The box's pixels, mirrored if `flip`, in `out` if they fit and otherwise in a new array."""

    def patch(self, top: int, left: int, height: int, width: int) -> Patch:
        return Patch(self.render(Box(top, left, height, width), False, None), top, left)

    def _target(self, box: Box, source: Array, out: Array | None) -> Array:
        check_size(box.height, box.width, self.shape[2] * source.itemsize, self.limits)
        return allocate((box.height, box.width, self.shape[2]), source.dtype, out)


def render(picture: Picture, box: Box, flip: bool, out: Array | None) -> Array:
    """`Layer.render` for any picture."""
    if isinstance(picture, Layer):
        return picture.render(box, flip, out)
    pixels, top, left = picture.patch(*box)
    top, left = box.top - top, box.left - left
    target = allocate((box.height, box.width, pixels.shape[2]), pixels.dtype, out)
    if flip:
        gather.copy_mirrored(pixels, top, left, target)
    else:
        target[...] = pixels[top : top + box.height, left : left + box.width]
    return target


def paste(pixels: Array, top: int, left: int, flip: bool, target: Array) -> None:
    """With `flip`, both arrays are mirrored already, and `left` is from before that."""
    height, width, _ = pixels.shape
    if flip:
        left = target.shape[1] - left - width
    target[top : top + height, left : left + width] = pixels


class Resized(Layer):
    def __init__(
        self, source: Picture, box: Box, size: tuple[int, int], interpolation: str, antialias: bool, limits: Limits
    ) -> None:
        self.source, self.box, self.filter, self.limits = source, box, (interpolation, antialias), limits
        self.shape = (*size, source.shape[2])

    def render(self, box: Box, flip: bool, out: Array | None) -> Array:
        if not isinstance(self.source, Padded):
            return self._resample(box, flip, out)
        # The fill around a picture can be most of the source, and on uint8 every filter leaves it as it is.
        reached = box.overlap(self._reach_of(self.source.inner))
        if reached is None or reached == box:
            return self._resample(box, flip, out)
        pixels = self._resample(reached, flip, None)
        if pixels.dtype == np.uint8:
            target = self._target(box, pixels, out)
            fill_with(self.source.fill, target)
        else:
            check_size(self.box.height, self.box.width, self.shape[2] * pixels.itemsize, self.limits)
            blank = np.full((self.box.height, self.box.width, self.shape[2]), self.source.fill, pixels.dtype)
            whole = self.box._replace(top=0, left=0)
            target = Resized(Pixels(blank), whole, self.shape[:2], *self.filter, self.limits).render(box, flip, out)
        paste(pixels, reached.top - box.top, reached.left - box.left, flip, target)
        return target

    def _reach_of(self, part: Box) -> Box:
        """A box that holds all pixels which this part of the source has an effect on."""
        top, height = _reach(part.top - self.box.top, part.height, self.shape[0] / self.box.height)
        left, width = _reach(part.left - self.box.left, part.width, self.shape[1] / self.box.width)
        return Box(top, left, height, width)

    def _resample(self, box: Box, flip: bool, out: Array | None) -> Array:
        top, left, height, width = self.box
        size = self.shape[:2]
        if size == (box.height, box.width):
            patch = self.source.patch(top, left, height, width)
        else:
            y0, y1 = resize.source_span(height, size[0], box.top, box.height, *self.filter)
            x0, x1 = resize.source_span(width, size[1], box.left, box.width, *self.filter)
            patch = self.source.patch(top + y0, left + x0, y1 - y0, x1 - x0)
        target = self._target(box, patch.pixels, out)
        top, left = top - patch.top, left - patch.left
        resize.resize(patch.pixels, top, left, height, width, target, flip, *self.filter, size, box[:2])
        return target


def _reach(start: int, length: int, scale: float) -> tuple[int, int]:
    margin = _WIDEST_RADIUS * max(scale, 1) + 1
    first = math.floor(start * scale - margin)
    return first, math.ceil((start + length) * scale + margin) - first


class Warped(Layer):
    def __init__(self, source: Picture, warp: Warp, size: tuple[int, int], limits: Limits) -> None:
        check_fill(warp.fill, source.shape[2])
        self.source, self.warp, self.limits = source, warp, limits
        self.shape = (*size, source.shape[2])

    def render(self, box: Box, flip: bool, out: Array | None) -> Array:
        check_size(*self.source.shape, self.limits)
        pixels = _in_full_frame(self.source, self._footprint(box))
        target = self._target(box, pixels, out)
        inverse, interpolation, fill = self.warp
        kernel = rotate.affine if len(inverse) == 6 else perspective.perspective
        kernel(pixels, inverse, target, box[:2], flip, interpolation, fill[0] if len(fill) == 1 else fill)
        return target

    def _footprint(self, box: Box) -> Box:
        """The part of the source that the box shows."""
        height, width, _ = self.source.shape
        a, b, c, d, e, f, *tilt = self.warp.inverse
        if tilt:
            return Box(0, 0, height, width)
        x, y = box.left + box.width / 2, box.top + box.height / 2
        top, rows = _around(d * x + e * y + f, abs(d * box.width) + abs(e * box.height), height)
        left, columns = _around(a * x + b * y + c, abs(a * box.width) + abs(b * box.height), width)
        return Box(top, left, rows, columns)


def _around(middle: float, extent: float, size: int) -> tuple[int, int]:
    """The start and length, never 0, of what a filter reads of an axis for the points in this stretch."""
    reach = extent / 2 + _FILTER_MARGIN
    start = min(max(int(middle - reach), 0), size - 1)
    return start, max(min(int(middle + reach), size) - start, 1)


def _in_full_frame(picture: Picture, box: Box) -> Array:
    """An array of the picture's shape that is right inside the box. Shifting the frame would change the rounding."""
    pixels, top, left = picture.patch(*box)
    if (top, left, pixels.shape) == (0, 0, picture.shape):
        return pixels
    frame = np.empty(picture.shape, pixels.dtype)
    part = pixels[box.top - top :, box.left - left :][: box.height, : box.width]
    frame[box.top : box.top + box.height, box.left : box.left + box.width] = part
    return frame


class Rearranged(Layer):
    """Each row and column is one of the source's box, by `rows` and `columns`, or is the fill where they hold -1."""

    def __init__(
        self, source: Picture, box: Box, rows: Array, columns: Array, fill: Sequence[int], limits: Limits
    ) -> None:
        check_fill(fill, source.shape[2])
        self.source, self.box, self.fill, self.limits = source, box, fill, limits
        self.rows, self.columns = rows, columns
        self.shape = (len(rows), len(columns), source.shape[2])

    def render(self, box: Box, flip: bool, out: Array | None) -> Array:
        rows = self.rows[box.top : box.top + box.height]
        columns = self.columns[box.left : box.left + box.width][:: -1 if flip else 1]
        (y0, y1), (x0, x1) = gather.span(rows), gather.span(columns)
        pixels, top, left = self.source.patch(self.box.top + y0, self.box.left + x0, y1 - y0, x1 - x0)
        target = self._target(box, pixels, out)
        gather.gather_one(pixels, self.box.top - top, self.box.left - left, rows, columns, self.fill, target)
        return target


class Padded(Rearranged):
    """The source's box with the fill around it."""

    def __init__(self, source: Picture, box: Box, padding: Sequence[int], fill: Sequence[int], limits: Limits) -> None:
        left, top, right, bottom = padding
        rows, columns = (
            padded_axis(box.height, top, bottom, "constant"),
            padded_axis(box.width, left, right, "constant"),
        )
        super().__init__(source, box, rows, columns, fill, limits)
        self.inner = Box(top, left, box.height, box.width)
