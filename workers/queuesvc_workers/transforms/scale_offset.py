"""A scale and offset that have not been applied yet."""

import numpy as np

from queuesvc._base.types import Array


class ScaleOffset:
    """`value = pixel * scale + offset`. Both are float64 of shape (channels or 1, images or 1), and never change."""

    __slots__ = ("_rounded", "offset", "scale")

    def __init__(self, scale: Array, offset: Array) -> None:
        self.scale = scale
        self.offset = offset
        self._rounded: tuple[Array, Array] | None = None

    def then(self, other: "ScaleOffset") -> "ScaleOffset":
        if self is UNCHANGED:
            return other
        return ScaleOffset(self.scale * other.scale, self.offset * other.scale + other.offset)

    @property
    def rounded(self) -> tuple[Array, Array]:
        """Scale and offset as a client gets them: read-only float32 of one shape, (images or 1, channels or 1)."""
        if self._rounded is None:
            scale, offset = self.scale, self.offset
            if scale.shape != offset.shape:
                scale, offset = np.broadcast_arrays(scale, offset)
            both = np.array((scale.T, offset.T), np.float32, order="C")
            both.setflags(write=False)
            self._rounded = both[0], both[1]
        return self._rounded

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


UNCHANGED = ScaleOffset(np.ones((1, 1)), np.zeros((1, 1)))
