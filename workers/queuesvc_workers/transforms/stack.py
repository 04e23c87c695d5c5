"""Many small images of one shape on their way through the same steps: `Canvas`, a whole stack at a time.

Crops, pads and flips only edit two tables, which say where each row and column comes from, and each image's window
on them. One kernel call then copies all the windows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc_workers.kernels import gather, moments
from queuesvc_workers.transforms import layers
from queuesvc_workers.transforms.interfaces import Image
from queuesvc_workers.transforms.scale_offset import UNCHANGED


class Stack(Image):
    _rows: Array
    _columns: Array
    _top: Array | int
    _left: Array | int
    _fill: Sequence[int]

    def __init__(self, images: Array, which: Array, limits: Limits) -> None:
        """Stands for `images[which]`. `images` is (n, height, width, channels), uint8 or float32, in any strides."""
        self.limits = limits
        self.scale_offset = UNCHANGED
        self.flat = False
        self._start_from(images, which, own=False)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._images.dtype

    def crop(self, top: Array | int, left: Array | int, height: int, width: int) -> None:
        if height != self.height or width != self.width:
            self._top, self._left = self._top + top, self._left + left
            self.height, self.width, self._own, self._unmoved = height, width, False, False

    def mirror(self) -> None:
        self._columns, self._left = self._columns[::-1], len(self._columns) - self.width - self._left
        self._own = self._unmoved = False

    def flip_vertically(self) -> None:
        self._rows, self._top = self._rows[::-1], len(self._rows) - self.height - self._top
        self._own = self._unmoved = False

    def pad(self, padding: Sequence[int], mode: str, fill: Sequence[int]) -> None:
        left, top, right, bottom = padding
        layers.check_size(top + self.height + bottom, left + self.width + right, self.channels, self.limits)
        layers.check_fill(fill, self.channels)
        if mode == "constant" and self.scale_offset is not UNCHANGED:
            self._check_memory(4)
            self._start_from(self.scale_offset.applied(self._materialize()), np.arange(len(self._which)), own=True)
            self.scale_offset = UNCHANGED
        elif not self._unmoved:
            self._materialize()
        self._rows = layers.padded_axis(self.height, top, bottom, mode)
        self._columns = layers.padded_axis(self.width, left, right, mode)
        self.height, self.width, self._fill = len(self._rows), len(self._columns), fill
        self._own = self._unmoved = False

    def moments(self) -> Array:
        if not self._own:
            self._materialize()
        return moments.moments(self._images, self._which)

    def write(self, target: Array, where: Array) -> None:
        """Copy the pixels, before `scale_offset`, to `target[where]`, and go on from there."""
        if self._unmoved and self._images.flags.c_contiguous and len(where) == len(target):
            np.take(self._images, self._which, axis=0, out=target, mode="clip")
        else:
            places = np.empty((4, len(where)), np.int64)
            places[0], places[1], places[2], places[3] = self._which, where, self._top, self._left
            gather.gather(self._images, places, self._rows, self._columns, self._fill, target)
        self._start_from(target, where, own=True)

    def _materialize(self) -> Array:
        self._check_memory(self.dtype.itemsize)
        pixels = np.empty((len(self._which), self.height, self.width, self.channels), self.dtype)
        self.write(pixels, np.arange(len(pixels)))
        return pixels

    def _check_memory(self, value_bytes: int) -> None:
        """A stack may take no more memory than one image may."""
        layers.check_size(self.height, self.width, len(self._which) * self.channels * value_bytes, self.limits)

    def _start_from(self, images: Array, which: Array, own: bool) -> None:
        self._images, self._which = images, which
        _, self.height, self.width, self.channels = images.shape
        self._rows, self._columns = np.arange(self.height), np.arange(self.width)
        self._top, self._left, self._fill = 0, 0, (0,)
        self._unmoved = True  # The windows show whole images, as they are.
        self._own = own  # They are unmoved, and the array is one that this stack has written.
