"""uint8 pixels with a scale and an offset: when a sample can travel that way, and how it becomes floats."""

import functools

import numpy as np

from queuesvc._base.types import Array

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
    C-contiguous, and with `channels_first` it is (rows, channels, height, width).
    """
    rows, channels = scale.shape
    if not out.size:
        return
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
            target[some] = floats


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
