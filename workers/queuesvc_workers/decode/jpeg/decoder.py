"""Runs the kernels on one file at a time, and owns the buffers whose sizes they rely on."""

import numpy as np
from numpy.typing import DTypeLike

from queuesvc._base.types import Array
from queuesvc._decoders import Patch
from queuesvc_workers.decode.jpeg.blocks import decode_mcus, plane_bytes
from queuesvc_workers.decode.jpeg.colour import SPILL_BYTES, to_pixels
from queuesvc_workers.decode.jpeg.header import choose_size, read_frame
from queuesvc_workers.decode.jpeg.layout import ENTRY, SKIP_READERS, STREAM_PADDING, WORK
from queuesvc_workers.decode.jpeg.scan import SPARE_BLOCKS, find_entries
from queuesvc_workers.decode.jpeg.stream import unstuff
from queuesvc_workers.decode.jpeg.tables import build_tables

_MAX_FILE_BYTES = 2**28
"""The number of every bit must fit in an entry point."""
_KEPT_ITEMS = 2**24


class _Buffer:
    """Memory that is reused, and holds whatever was left in it. What a huge picture needed is not kept."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._array = np.empty(0, dtype)

    def at_least(self, size: int) -> Array:
        if size > len(self._array) or len(self._array) > max(4 * size, _KEPT_ITEMS):
            self._array = np.empty(size + size // 4, self._array.dtype)
        return self._array


class Decoder:
    """`load` a file, then ask for boxes of it. Sizes and boxes are as stored, before any orientation."""

    def __init__(self) -> None:
        memory = np.zeros(WORK.itemsize + 64, np.uint8)
        self._work = np.ndarray(1, WORK, memory, -memory.ctypes.data % 64)
        self._streams, self._planes, self._pixels = (_Buffer(np.uint8) for _ in range(3))
        self._restart_lists, self._found, self._starts = (_Buffer(np.uint32) for _ in range(3))
        self._entries = _Buffer(ENTRY)
        self._sized_for = (0, 0, 0)
        self.height = self.width = self.components = self.down = self.across = self.has_exif = 0

    def load(self, data: bytes, max_pixels: int) -> bool:
        """False if this is not a whole, regular file of a kind that the kernels decode."""
        work, array = self._work, np.frombuffer(data, np.uint8)
        pixels, self.components, self.down, self.across, self._blocks, self.has_exif = read_frame(work, array)
        # A block takes two bits at least.
        if not 0 < pixels <= max_pixels or not self._blocks // 4 <= len(data) <= _MAX_FILE_BYTES:
            return False
        self._stream = self._streams.at_least(len(data) + STREAM_PADDING)
        if (self._blocks, self.down, self.across) != self._sized_for:
            self._size_tables()
        return build_tables(work, array) and unstuff(work, array, self._stream, self._restarts) and self.reduce(1)

    def _size_tables(self) -> None:
        self._sized_for = self._blocks, self.down, self.across
        self._restarts = self._restart_lists.at_least(self.down * self.across + 1)
        self._scan_tables = (
            self._found.at_least(SKIP_READERS * (self._blocks + SPARE_BLOCKS)),
            self._starts.at_least(self._blocks + 1),
            self._entries.at_least(self.down * self.across),
        )

    def reduce(self, factor: int) -> bool:
        """Divide the sides by 1, 2, 4 or 8. False if the kernels cannot decode the file at that size."""
        sizes = choose_size(self._work, factor)
        self.height, self.width, self._mcu_height, self._mcu_width, self._reach_y, self._reach_x = sizes
        return not self._reach_x or self.width > 4  # libjpeg does not smooth chroma that is only two samples wide.

    def rows_for(self, bottom: int) -> int:
        """How many rows of MCUs the pixels above `bottom` depend on."""
        return min((bottom - 1 + self._reach_y) // self._mcu_height + 1, self.down)

    def find_entries(self, rows: int) -> Array | None:
        """The entry point of each MCU in the first `rows` rows, until the next call. None for an irregular stream."""
        mcus, (found, starts, entries) = rows * self.across, self._scan_tables
        regular = find_entries(self._work, self._stream, self._restarts, found, starts, entries, mcus)
        return entries if regular else None

    def decode(
        self, entries: Array, spacing: int, top: int, left: int, height: int, width: int, channels: int
    ) -> Patch | None:
        """A box inside the picture, until the next call. None if the stream is irregular.

        `entries` has one for every `spacing` MCUs of each row that the box needs. One channel is for gray files only.
        """
        mcu_height, mcu_width = self._mcu_height, self._mcu_width
        # Chroma at half size is smoothed with its neighbour's, one pixel further out.
        row, end_row = max(top - self._reach_y, 0) // mcu_height, self.rows_for(top + height)
        column = max(left - self._reach_x, 0) // mcu_width
        end_column = min((left + width - 1 + self._reach_x) // mcu_width + 1, self.across)
        planes = self._planes.at_least(plane_bytes(end_row - row, end_column - column, mcu_height, mcu_width))
        if not decode_mcus(self._work, self._stream, entries, spacing, planes, row, column, end_row, end_column):
            return None
        left, width = left - (left & self._reach_x), width + (left & self._reach_x)
        out = self._pixels.at_least(height * width * channels + SPILL_BYTES)
        to_pixels(self._work, planes, row * mcu_height, column * mcu_width, out, top, left, height, width, channels)
        return Patch(np.ndarray((height, width, channels), np.uint8, out), top, left)
