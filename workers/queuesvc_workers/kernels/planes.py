"""From interleaved uint8 pixels to planes of floats, through a table, in one pass."""

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.kernels.arguments import read_only
from queuesvc_workers.kernels.jit import kernel


def look_up(pixels: Array, table: Array) -> Array:
    """float32 (rows, channels, height, width) from uint8 (rows, height, width, channels) and float32 (3, 256)."""
    if pixels.ndim != 4 or pixels.dtype != np.uint8 or pixels.shape[3] not in (1, 3) or table.shape != (3, 256):
        raise ValueError(
            f"need uint8 images of 1 or 3 channels and a table: {pixels.dtype} {pixels.shape}, {table.shape}"
        )
    rows, height, width, channels = pixels.shape
    out = np.empty((rows, channels, height * width), np.float32)
    _look_up(read_only(np.ascontiguousarray(pixels).reshape(rows, -1)), read_only(table), out)
    return out.reshape(rows, channels, height, width)


def prepare() -> None:
    look_up(np.zeros((1, 1, 1, 1), np.uint8), np.zeros((3, 256), np.float32))


@kernel
def _look_up(pixels: Array, table: Array, out: Array) -> None:
    red, green, blue = table[0], table[1], table[2]
    for row in range(out.shape[0]):
        source, first = pixels[row], out[row, 0]
        if out.shape[1] == 1:
            for i in range(len(first)):
                first[i] = red[source[i]]
            continue
        second, third = out[row, 1], out[row, 2]
        for i in range(len(first)):
            # Unsigned, or Numba would test each index for being negative.
            at = np.uint64(3 * i)
            first[i] = red[source[at]]
            second[i] = green[source[at + np.uint64(1)]]
            third[i] = blue[source[at + np.uint64(2)]]
