"""A scale and offset that have not been applied yet."""

from functools import cached_property
from typing import Any

import numpy as np

from queuesvc._types import Array


class Tone:
    """`value = pixel * scale + offset`. Both are float64 of shape (channels or 1, images or 1), and never change."""

    def __init__(self, scale: Array, offset: Array) -> None:
        self.scale = scale
        self.offset = offset

    def then(self, other: "Tone") -> "Tone":
        return other if self is UNCHANGED else Tone(self.scale * other.scale, self.offset * other.scale + other.offset)

    @cached_property
    def rounded(self) -> tuple[Array, Array]:
        """Scale and offset as a client gets them: read-only float32 of one shape, (images or 1, channels or 1)."""
        both = np.empty((2, *map(max, self.scale.shape[::-1], self.offset.shape[::-1])), np.float32)
        both[0], both[1] = self.scale.T, self.offset.T
        both.setflags(write=False)
        return both[0], both[1]

    @property
    def by_channel(self) -> bool:
        return len(self.scale) > 1 or len(self.offset) > 1

    def applied(self, images: Array) -> Array:
        """New float32 values of (images, height, width, channels), by the same two roundings as a client's."""
        count, height, width, channels = images.shape
        # Whole rows at a time: NumPy is slow over a last axis of three.
        scale, offset = (np.tile(part, width if self.by_channel else 1)[:, None] for part in self.rounded)
        values = np.multiply(images.reshape(count, height, width * channels), scale, dtype=np.float32)
        values += offset
        return values.reshape(images.shape)


UNCHANGED = Tone(np.ones((1, 1)), np.zeros((1, 1)))


def channel_mean(values: Array) -> Any:
    """The mean over the first axis. `np.mean` would add in an order that depends on the array's shape."""
    total = values[0]
    for channel in range(1, len(values)):
        total = total + values[channel]
    return total / len(values)
