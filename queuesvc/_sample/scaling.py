"""uint8 pixels with a scale and an offset: when a sample can travel that way, and how it becomes floats."""

import functools
from typing import Any

import numpy as np

from queuesvc._base.types import Array

BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
"""NumPy lacks the type. This one holds its bits, and refuses arithmetic, where a plain uint16 would give nonsense."""
IMAGE_DTYPES: dict[str, np.dtype[Any]] = {
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": BFLOAT16,
    "uint8": np.dtype(np.uint8),
}

_MIN_KERNEL_VALUES = 1 << 17  # A program that finishes only small arrays would not gain the time to load LLVM.
_MAX_KERNEL_CHANNELS = 4
_MIN_STREAMING_BYTES = 4 << 20  # A smaller output may still be in the CPU's cache when the trainer reads it.
_FINISH_VALUES = 240_000  # This many float32 values stay in the CPU's cache between the three passes.
_LONG_AXIS = 8192  # NumPy copies a broadcast operand through a buffer unless the last axis is this long.


def stays_uint8(possible: bool, flat: bool, by_channel: bool) -> bool:
    """Whether a sample travels as uint8. A recipe predicts with this rule, and a worker finishes each image by it.

    It is `possible` while the values are uint8 and the recipe is not known to end in floats. A flat sample has no
    channels, so it can have only one scale and offset.
    """
    return possible and not (flat and by_channel)


def finish(pixels: Array, scale: Array, offset: Array, out: Array, channels_first: bool = False) -> None:
    """Write `pixels * scale + offset` to `out`: a float32 multiply, then an add, never fused.

    `pixels` is uint8 (rows, ..., channels), and `scale` and `offset` are (rows, channels) or (rows, 1). `out` is
    C-contiguous, and with `channels_first` it is (rows, channels, height, width). Other floats than float32 are
    rounded from the float32 result. A uint8 `out` gets the pixels as they are.
    """
    if out.size >= _MIN_KERNEL_VALUES and _finish_in_one_pass(pixels, scale, offset, out, channels_first):
        return
    if out.dtype == np.uint8:
        out[...] = pixels.transpose(0, 3, 1, 2) if channels_first else pixels
    elif out.size:
        _finish_with_numpy(pixels, scale, offset, out, channels_first)


def dtype_name(dtype: np.dtype[Any]) -> str:
    return "bfloat16" if dtype == BFLOAT16 else dtype.name


def assignable(values: Array, dtype: np.dtype[Any]) -> Array:
    """What to assign to an array of `dtype`. NumPy rounds by itself to any type but `BFLOAT16`."""
    if dtype != BFLOAT16:
        return values
    bits = values.astype(np.float32, copy=False).view(np.uint32)
    rounded = ((bits + ((bits >> 16) & 1) + 0x7FFF) >> 16).astype(np.uint16)  # To the nearest, with ties to even.
    rounded[np.isnan(values)] = 0x7FC0
    return rounded.view(BFLOAT16)


@functools.cache
def _kernels() -> Any:
    """None in a client that has only NumPy."""
    try:
        from queuesvc._sample import finish_kernel
    except (ImportError, OSError):
        return None
    return finish_kernel


def _finish_in_one_pass(pixels: Array, scale: Array, offset: Array, out: Array, channels_first: bool) -> bool:
    """False if there is no kernel for these arrays."""
    rows, channels = len(pixels), pixels.shape[-1] if channels_first else scale.shape[1]
    count = pixels[0].size // channels
    # The kernel checks nothing, and the pixels are as a peer sent them.
    fits = pixels.dtype == np.uint8 and pixels.size == out.size == rows * count * channels and out.flags.c_contiguous
    if not fits or channels > _MAX_KERNEL_CHANNELS or (kernels := _kernels()) is None or count < kernels.BLOCK_PIXELS:
        return False
    is_aligned = not (out.ctypes.data % kernels.ALIGNMENT or count % kernels.BLOCK_PIXELS)
    streaming = is_aligned and out.nbytes >= _MIN_STREAMING_BYTES
    kernel = kernels.compiled(channels, channels_first, dtype_name(out.dtype), streaming)
    if kernel is None:
        return False
    numbers = np.empty((2, rows, channels), np.float32)
    numbers[0], numbers[1] = scale, offset
    arrays = np.ascontiguousarray(pixels), *numbers, out
    kernel(*(array.ctypes.data for array in arrays), rows, count)
    return True


def _finish_with_numpy(pixels: Array, scale: Array, offset: Array, out: Array, channels_first: bool) -> None:
    rows, channels = scale.shape
    if channels_first:
        source = pixels.reshape(rows, -1, pixels.shape[-1]).transpose(0, 2, 1)
        scale, offset = scale[:, :, None], offset[:, :, None]
    elif channels == 1:
        source, scale, offset = pixels.reshape(rows, 1, -1), scale[:, None], offset[:, None]
    else:
        scale, offset = _repeated(np.stack([scale, offset]), pixels.shape[1:])
        source = pixels.reshape(rows, -1, scale.shape[-1])
    target = out.reshape(source.shape)
    at_once = max(1, _FINISH_VALUES // source[0].size)
    scratch = None if out.dtype == np.float32 else np.empty((at_once, *source.shape[1:]), np.float32)
    for start in range(0, rows, at_once):
        some = slice(start, start + at_once)
        floats = target[some] if scratch is None else scratch[: len(target[some])]
        np.copyto(floats, source[some])
        floats *= scale[some]
        floats += offset[some]
        if scratch is not None:
            target[some] = assignable(floats, out.dtype)


def _repeated(numbers: Array, shape: tuple[int, ...]) -> Array:
    """(2, rows, channels) repeated over some lines of an image, for NumPy is fast only along a long last axis."""
    rows = numbers.shape[1]
    height, width, channels = (1, 1, *shape)[-3:]
    lines = _lines_at_once(height, width * channels)
    if (numbers.view(np.uint32) == numbers[:, :1].view(np.uint32)).all():
        numbers = numbers[:, :1]
    elif lines > height // 8:
        lines = 1  # Repeating each row's own numbers that far would cost more than it saves.
    line = np.repeat(numbers[:, :, None], width, axis=2).reshape(2, -1, 1, width * channels)
    spread = line if lines == 1 else np.repeat(line, lines, axis=2).reshape(2, -1, 1, lines * width * channels)
    return spread if spread.shape[1] == rows else np.broadcast_to(spread, (2, rows, *spread.shape[2:]))


@functools.lru_cache(maxsize=64)
def _lines_at_once(height: int, line_values: int) -> int:
    return next((n for n in range(1, height) if height % n == 0 and n * line_values >= _LONG_AXIS), height)
