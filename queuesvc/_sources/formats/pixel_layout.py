"""Options and rules for pixels that are stored as plain numbers."""

import math
from typing import Any

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.limits import Limits
from queuesvc._base.text import unknown
from queuesvc._base.types import Array
from queuesvc._sources.scan_context import ScanContext

SHAPE_OPTIONS = {
    "shape": "[height, width] or [height, width, channels], for pixels that are stored without their shape",
    "layout": 'the order in which pixels are stored: "NHWC" or "NCHW"',
}
DTYPE_OPTION = {"dtype": 'the type of pixels that are stored as raw bytes; default: "uint8"'}

_DTYPES = ("uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64")

Shape = tuple[int, int, int]
"""Height, width and channels, in whatever order the pixels are stored."""


def shape_option(context: ScanContext) -> Shape | None:
    shape = context.options.get("shape")
    if shape is None:
        return None
    if (
        not isinstance(shape, list | tuple)
        or len(shape) not in (2, 3)
        or any(type(n) is not int or n < 1 for n in shape)
    ):
        raise ConfigError(f"shape must be [height, width] or [height, width, channels], not {shape!r}")
    return shape[0], shape[1], shape[2] if len(shape) == 3 else 1


def planar_option(context: ScanContext) -> bool | None:
    """Whether channels come first. None if the option is not set."""
    layout = context.option("layout", str)
    if layout not in (None, "NHWC", "NCHW"):
        raise unknown("layout", layout, ["NHWC", "NCHW"])
    return None if layout is None else layout == "NCHW"


def dtype_option(context: ScanContext) -> np.dtype[Any]:
    name = context.option("dtype", str) or "uint8"
    if name not in _DTYPES:
        raise unknown("dtype", name, _DTYPES)
    return np.dtype(name).newbyteorder("<")


def guess_square(context: ScanContext, count: int, what: str) -> Shape:
    """The square gray or RGB picture of `count` values. No count fits both."""
    for channels in (1, 3):
        side = math.isqrt(count // channels)
        if side and side * side * channels == count:
            context.warn(
                f"{what} has {count} values and no shape, so it is read as {[side, side, channels]}; "
                "if that is wrong, set shape and layout"
            )
            return side, side, channels
    raise ConfigError(f"{what} has {count} values and no shape; set shape to [height, width, channels]")


def fits_bytes(values: Array) -> bool:
    """Whether these are 8-bit pixels, in whatever type of integer."""
    if values.dtype == np.uint8 or values.dtype.kind not in "iu":
        return values.dtype == np.uint8
    return not values.size or bool(values.min() >= 0 and values.max() <= 255)


def arrange(values: Array, shape: Shape, planar: bool, as_bytes: bool) -> Array:
    """The pixels of n records, as (n, height, width, channels) of uint8 or float32."""
    height, width, channels = shape
    values = values.astype(np.uint8 if as_bytes else np.float32, copy=False)
    if planar:
        return values.reshape(len(values), channels, height, width).transpose(0, 2, 3, 1)
    return values.reshape(len(values), height, width, channels)


def within_limits(limits: Limits, shape: Shape, as_bytes: bool) -> bool:
    nbytes = math.prod(shape) * (1 if as_bytes else 4)
    return shape[0] * shape[1] <= limits.max_image_pixels and nbytes <= limits.max_image_bytes
