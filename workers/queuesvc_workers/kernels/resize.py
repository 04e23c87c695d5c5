"""Crop, resize and mirror in one pass, as Pillow's crop followed by its resize."""

import numpy as np

from queuesvc._types import Array
from queuesvc_workers.jit import kernel
from queuesvc_workers.kernels.arguments import check_images, filter_number, read_only
from queuesvc_workers.kernels.resize_bytes import Axis, resize_bytes
from queuesvc_workers.kernels.taps import FILTERS, span, taps


def resize(
    src: Array,
    top: int,
    left: int,
    height: int,
    width: int,
    out: Array,
    flip: bool = False,
    interpolation: str = "bilinear",
    antialias: bool = True,
    full_size: tuple[int, int] | None = None,
    origin: tuple[int, int] = (0, 0),
) -> None:
    """Resize a box of `src` to `full_size`, and write the window of that at `origin` to `out`, mirrored if `flip`.

    Sizes are (height, width), and `full_size` is `out`'s by default. A window has the same pixels as that part of the
    whole. Only what `source_span` names is read, so the rest of the box may lie outside `src`.
    """
    check_images(src, out)
    rows, columns, channels = out.shape
    full_height, full_width = full_size or (rows, columns)
    down = taps(*_axis(height, full_height, origin[0], rows, interpolation, antialias))
    across = taps(*_axis(width, full_width, origin[1], columns, interpolation, antialias))
    y, x = _first_read(top, down, src.shape[0]), _first_read(left, across, src.shape[1])
    if src.dtype == np.uint8:
        stride = src.shape[1] * channels
        flat = read_only(src.reshape(-1))
        resize_bytes(flat, y * stride + x * channels, stride, across, down, channels, bool(flip), out.reshape(-1))
    else:
        _resize_floats(read_only(src), y, x, across, down, bool(flip), out)


def source_span(
    in_size: int, out_size: int, first: int, count: int, interpolation: str = "bilinear", antialias: bool = True
) -> tuple[int, int]:
    """The range of a box's rows or columns that `count` outputs from `first` on are made of."""
    return span(*_axis(in_size, out_size, first, count, interpolation, antialias))


def prepare() -> None:
    """Compile or load the kernels for uint8."""
    pixel = np.zeros((1, 1, 3), np.uint8)
    resize(pixel, 0, 0, 1, 1, pixel.copy())
    source_span(1, 1, 0, 1)


def _axis(
    in_size: int, out_size: int, first: int, count: int, interpolation: str, antialias: bool
) -> tuple[int, int, int, int, int, bool]:
    if in_size < 1 or count < 1 or first < 0 or first + count > out_size:
        raise ValueError(f"cannot resize {in_size} pixels to {out_size} and keep {count} from {first} on")
    return int(in_size), int(out_size), int(first), int(count), filter_number(interpolation, FILTERS), bool(antialias)


def _first_read(edge: int, axis: Axis, size: int) -> int:
    starts, weights, _ = axis
    start, stop = int(edge) + starts.item(0), int(edge) + starts.item(-1) + weights.shape[1]
    if start < 0 or stop > size:
        raise ValueError(f"resizing would read pixels {start} to {stop} of an axis that has {size}")
    return start


@kernel
def _resize_floats(src: Array, top: int, left: int, across: Axis, down: Axis, flip: bool, out: Array) -> None:
    x_starts, x_weights, _ = across
    y_starts, y_weights, _ = down
    height, width, channels = out.shape
    between = np.empty((y_starts[-1] + y_weights.shape[1] - y_starts[0], width, channels), np.float32)
    # Taps of weight zero are skipped, or padding would spread a NaN differently in each window.
    for y in range(len(between)):
        for x in range(width):
            for c in range(channels):
                total = 0.0
                for k in range(x_weights.shape[1]):
                    if x_weights[x, k] != 0.0:
                        total += x_weights[x, k] * src[top + y, left + x_starts[x] - x_starts[0] + k, c]
                between[y, width - 1 - x if flip else x, c] = total
    for y in range(height):
        for x in range(width):
            for c in range(channels):
                total = 0.0
                for k in range(y_weights.shape[1]):
                    if y_weights[y, k] != 0.0:
                        total += y_weights[y, k] * between[y_starts[y] - y_starts[0] + k, x, c]
                out[y, x, c] = total
