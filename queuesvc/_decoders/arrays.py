"""What all decoders share: the size limit and the conversion of channels. Also records that are arrays already."""

import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders.base import DecodeOptions

_LUMA = np.array([19595, 38470, 7471], np.uint32)  # ITU-R 601 in 16-bit fixed point, as Pillow has it


def check_size(height: int, width: int, limits: Limits) -> None:
    if height <= 0 or width <= 0:
        raise BadRecord(f"the image has no pixels: it is {height} high and {width} wide")
    if height * width > limits.max_image_pixels:
        raise BadRecord(
            f"the image is {height} high and {width} wide, and max_image_pixels is {limits.max_image_pixels}"
        )


def to_gray(rgb: Array) -> Array:
    """(h, w, 1) from the first three channels. For uint8 this is Pillow's `convert("L")`."""
    weights: Array = _LUMA if rgb.dtype == np.uint8 else (_LUMA / 0x10000).astype(np.float32)
    total = rgb[..., 0:1] * weights[0] + rgb[..., 1:2] * weights[1] + rgb[..., 2:3] * weights[2]
    return ((total + 0x8000) >> 16).astype(np.uint8) if rgb.dtype == np.uint8 else total


def with_channels(pixels: Array, channels: int) -> Array:
    """Gray or RGB pixels, with or without alpha, as a contiguous array of 1 or 3 channels. Alpha is dropped."""
    have = pixels.shape[2]
    if have == channels:
        return np.ascontiguousarray(pixels)
    if have > 4:
        raise BadRecord(f"cannot make {channels} channels from {have}; is the array (height, width, channels)?")
    if channels == 1:
        return to_gray(pixels) if have >= 3 else np.ascontiguousarray(pixels[..., :1])
    # Plane by plane: NumPy is several times slower with an inner loop of three.
    return np.stack([pixels[..., c if have >= 3 else 0] for c in range(3)], axis=2)


def from_array(array: Array, options: DecodeOptions, limits: Limits) -> Array:
    """A record that is pixels already, as uint8 or float32 with the channels asked for."""
    if array.ndim not in (2, 3) or array.shape[2:] == (0,):
        raise BadRecord(f"an image must be (height, width) or (height, width, channels), not {array.shape}")
    check_size(array.shape[0], array.shape[1], limits)
    if array.nbytes > limits.max_image_bytes:
        raise BadRecord(f"the array has {array.nbytes} bytes, and max_image_bytes is {limits.max_image_bytes}")
    if array.dtype != np.uint8:
        if array.dtype.kind not in "biuf":
            raise BadRecord(f"an image must hold numbers, not {array.dtype}")
        array = array.astype(np.float32, copy=False)
    pixels = array if array.ndim == 3 else array[..., None]
    return np.ascontiguousarray(with_channels(pixels, options.channels or pixels.shape[2]))
