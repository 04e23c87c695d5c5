"""Mosaics, and scaling them without sampling their pixels twice.

A mosaic is a layer of tiles. To scale and shift it is to scale and shift each tile, and that joins the tile's own
resizing: the result reads the decoded pictures directly, and only where it shows them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders.base import Picture
from queuesvc_workers.kernels import stretch
from queuesvc_workers.transforms import layers
from queuesvc_workers.transforms.interfaces import Warp
from queuesvc_workers.transforms.layers import Box, Layer


class Tile(NamedTuple):
    """A box of a picture, and where its upper left corner lies."""

    picture: Picture
    box: Box
    top: int
    left: int

    def within(self, window: Box) -> "Tile | None":
        """The part that the window shows, placed in the window."""
        picture, (y, x, height, width), top, left = self
        shown = Box(top, left, height, width).overlap(window)
        if shown is None:
            return None
        box = Box(y + shown.top - top, x + shown.left - left, shown.height, shown.width)
        return Tile(picture, box, shown.top - window.top, shown.left - window.left)


class Tiled(Layer):
    """Tiles that do not overlap, on a fill. They may reach beyond the edges, and there is at least one."""

    def __init__(self, tiles: Sequence[Tile], size: tuple[int, int], fill: Sequence[int], limits: Limits) -> None:
        channels = sorted({tile.picture.shape[2] for tile in tiles})
        if len(channels) > 1:
            raise BadRecord(f"its mosaic has tiles of {channels[0]} and of {channels[-1]} channel(s)")
        layers.check_fill(fill, channels[0])
        self.tiles, self.fill, self.limits = tiles, fill, limits
        self.shape = (*size, channels[0])

    def render(self, box: Box, flip: bool, out: Array | None) -> Array:
        layers.check_size(box.height, box.width, self.shape[2], self.limits)
        shown = [part for tile in self.tiles if (part := tile.within(box))]
        pieces = [layers.render(tile.picture, tile.box, flip, None) for tile in shown]
        # Even a box of nothing but the fill has the type of the pictures.
        examples = pieces or [layers.render(self.tiles[0].picture, Box(0, 0, 1, 1), False, None)]
        target = self._target(box, max(examples, key=lambda pixels: pixels.itemsize), out)
        if sum(piece.size for piece in pieces) < target.size:
            layers.fill_with(self.fill, target)
        for tile, piece in zip(shown, pieces, strict=True):
            layers.paste(piece, tile.top, tile.left, flip, target)
        return target


class Stretched(Layer):
    def __init__(
        self, source: Picture, rows: stretch.Axis, columns: stretch.Axis, size: tuple[int, int], limits: Limits
    ) -> None:
        self.source, self.rows, self.columns, self.limits = source, rows, columns, limits
        self.shape = (*size, source.shape[2])

    def render(self, box: Box, flip: bool, out: Array | None) -> Array:
        down, across = self.rows.window(box.top, box.height), self.columns.window(box.left, box.width)
        patch = self.source.patch(down.start, across.start, down.length, across.length)
        target = self._target(box, patch.pixels, out)
        stretch.stretch(patch.pixels, down.start - patch.top, across.start - patch.left, down, across, flip, target)
        return target


def is_stretch(warp: Warp) -> bool:
    """Whether it scales along the axes, bilinearly. A mere shift does not count: its bytes are those of `Warped`."""
    a, b, _, d, e, _, *tilt = warp.inverse
    return warp.interpolation == "bilinear" and not (tilt or b or d) and a > 0 and e > 0 and (a, e) != (1, 1)


def stretched(picture: Picture, box: Box, warp: Warp, size: tuple[int, int], limits: Limits) -> Tiled:
    """A box of a picture after a warp for which `is_stretch` holds."""
    tiles = [_stretched_tile(tile, warp, size, limits) for tile in _tiles_of(picture, box, warp.fill)]
    return Tiled(tiles, size, warp.fill, limits)


def _tiles_of(picture: Picture, box: Box, fill: Sequence[int]) -> list[Tile]:
    """Tiles that make up the box when they are put on the fill."""
    tiles: Sequence[Tile] = ()
    if isinstance(picture, Tiled) and list(picture.fill) == list(fill):
        tiles = picture.tiles
    elif isinstance(picture, layers.Padded) and list(picture.fill) == list(fill):
        tiles = [Tile(picture.source, picture.box, picture.inner.top, picture.inner.left)]
    return [part for tile in tiles if (part := tile.within(box))] or [Tile(picture, box, 0, 0)]


def _stretched_tile(tile: Tile, warp: Warp, size: tuple[int, int], limits: Limits) -> Tile:
    a, _, c, _, e, f = warp.inverse
    source, box, (height, width, _) = tile.picture, tile.box, tile.picture.shape
    extent, antialias, corner = box, False, (0, 0)
    y_step = x_step = 1.0
    if isinstance(source, layers.Resized) and source.filter[0] == "bilinear":
        extent, antialias, source = source.box, source.filter[1], source.source
        y_step, x_step, corner = extent.height / height, extent.width / width, box[:2]

    def axis(start: int, length: int, step: float, scale: float, shift: float) -> stretch.Axis:
        radius = max(step, 1.0) if antialias else 1.0
        return stretch.Axis(start + shift * step, scale * step, radius, start, start + length)

    rows = axis(extent.top, extent.height, y_step, e, f - tile.top + corner[0])
    columns = axis(extent.left, extent.width, x_step, a, c - tile.left + corner[1])
    top, bottom = (_first_pixel_from((edge - f) / e) for edge in (tile.top, tile.top + box.height))
    left, right = (_first_pixel_from((edge - c) / a) for edge in (tile.left, tile.left + box.width))
    return Tile(Stretched(source, rows, columns, size, limits), Box(top, left, bottom - top, right - left), top, left)


def _first_pixel_from(edge: float) -> int:
    """A pixel belongs to the tile in which its centre lies."""
    return math.ceil(edge - 0.5)
