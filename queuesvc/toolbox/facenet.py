"""FaceNet's preprocessing and its tools for datasets, LFW pairs and learning rates."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError, InvalidArgument, NotFound
from queuesvc._base.flags import FIXED_STANDARDIZATION, FLIP, RANDOM_CROP, RANDOM_FLIP, RANDOM_ROTATE
from queuesvc._base.types import Array
from queuesvc.toolbox import image as ops
from queuesvc.toolbox._face_lists import evaluation_rows, get_paths, learning_rate_from_file, read_pairs
from queuesvc.toolbox._face_sets import (
    ImageClass,
    filter_dataset,
    find_threshold,
    get_dataset,
    get_image_paths_and_labels,
    sample_people,
    split_dataset,
)
from queuesvc.toolbox._random import Rng, generator

__all__ = [
    "FIXED_STANDARDIZATION",
    "FLIP",
    "RANDOM_CROP",
    "RANDOM_FLIP",
    "RANDOM_ROTATE",
    "ImageClass",
    "evaluation_rows",
    "filter_dataset",
    "find_threshold",
    "get_dataset",
    "get_image_paths_and_labels",
    "get_paths",
    "learning_rate_from_file",
    "preprocess",
    "read_pairs",
    "sample_people",
    "split_dataset",
]

_MAX_DEGREES = 10.0


def preprocess(
    image: Array | bytes | str | os.PathLike[str],
    size: int | Sequence[int],
    control: int = 0,
    *,
    angle: float | None = None,
    crop_offset: Sequence[int] | None = None,
    random_flip: bool | None = None,
    rng: Rng = None,
) -> Array:
    """Rotate, crop, flip and standardize one image as its `control` flags say. The result is float32.

    `image` is pixels, a file's bytes or its path, and `size` an int or (height, width). `angle`, `crop_offset`
    (top, left) and `random_flip` fix the draws of the flags that are set; those left out come from `rng`.
    """
    pixels = _pixels(image)
    height, width = np.broadcast_to(validation.size("size", size), 2).tolist()
    draws = generator(rng)
    if control & RANDOM_ROTATE:
        pixels = ops.rotate(pixels, draws.uniform(-_MAX_DEGREES, _MAX_DEGREES) if angle is None else angle)
    if not control & RANDOM_CROP:
        pixels = ops.resize_image_with_crop_or_pad(pixels, height, width)
    elif crop_offset is None:
        pixels = ops.random_crop(pixels, (height, width, pixels.shape[2]), rng=draws)
    else:
        pixels = _crop(pixels, crop_offset, height, width)
    if control & RANDOM_FLIP and (draws.random() < 0.5 if random_flip is None else random_flip):
        pixels = ops.flip_left_right(pixels)
    if control & FIXED_STANDARDIZATION:
        pixels = (pixels.astype(np.float32) - 127.5) / 128
    else:
        pixels = ops.per_image_standardization(pixels)
    return ops.flip_left_right(pixels) if control & FLIP else pixels


def _pixels(image: Array | bytes | str | os.PathLike[str]) -> Array:
    if isinstance(image, str | os.PathLike):
        try:
            return ops.decode_image(Path(image).read_bytes())
        except FileNotFoundError:
            raise NotFound(f"the image {os.fspath(image)!r} does not exist") from None
        except InvalidArgument as error:
            raise InvalidArgument(f"cannot decode {os.fspath(image)!r}: {error}") from None
    pixels = ops.decode_image(image) if isinstance(image, bytes | bytearray | memoryview) else np.asarray(image)
    if pixels.ndim != 3:
        raise ConfigError(f"preprocess takes one image of shape (height, width, channels), not {pixels.shape}")
    return pixels


def _crop(pixels: Array, offset: Sequence[int], height: int, width: int) -> Array:
    if np.shape(offset) != (2,):
        raise ConfigError(f"crop_offset must be (top, left), not {offset!r}")
    top, left = offset
    if not (0 <= top <= pixels.shape[0] - height and 0 <= left <= pixels.shape[1] - width):
        raise InvalidArgument(f"cannot crop {(height, width)} at {(top, left)} from an image of shape {pixels.shape}")
    return pixels[top : top + height, left : left + width]
