"""Decodes a picture of class ids. Palette indices and 16 bits are kept, where the image decoders give colours."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders.formats import identify
from queuesvc._sources.annotations.base import FastPath
from queuesvc._sources.labels import some

_UNKNOWN = -1


class MaskDecoder:
    def __init__(self, mask_values: Sequence[Sequence[Any]] | None, limits: Limits) -> None:
        """`mask_values` is as `check_mask_values` gives it."""
        self._limits = limits
        pairs = mask_values or ()
        self._levels = {value: id for value, id in pairs if isinstance(value, int)}
        self._colours = {int(_packed(np.array(value))): id for value, id in pairs if not isinstance(value, int)}
        self._dtype = np.uint8 if all(id < 256 for _, id in pairs) else np.int32

    def decode(self, data: bytes, fast_path: FastPath | None = None) -> Array:
        """As `Annotations.class_mask`."""
        from queuesvc._decoders.pillow import stored_values

        arguments = data, identify(data, self._limits), self._limits
        values, palette = (fast_path and fast_path(*arguments)) or stored_values(*arguments)
        if arguments[1] == "JPEG" and (self._colours or min(self._levels, default=256) < 256):
            return self._nearest_ids(values)
        if self._colours:
            if palette is not None:
                values = palette[values]
            elif values.ndim == 2:
                values = np.repeat(values[:, :, None], 3, axis=2)
            grays = {level * 0x010101: id for level, id in self._levels.items() if level < 256}
            return self._ids(_packed(values), grays | self._colours, "the colour #{:06x}")
        if values.ndim == 3:
            if (values[:, :, 1:] != values[:, :, :1]).any():
                colours = some(f"#{colour:06x}" for colour in np.unique(_packed(values)).tolist())
                raise BadRecord(f"it is in colour, with {colours}; set mask_values to the colour of each class")
            values = np.ascontiguousarray(values[:, :, 0])
        if self._levels:
            return self._ids(values, self._levels, "the value {}")
        fits = values.dtype == np.uint8 or 0 <= values.min() <= values.max() < 256
        return values.astype(np.uint8 if fits else np.int32, copy=False)

    def _nearest_ids(self, values: Array) -> Array:
        """JPEG blurs the values along every edge."""
        known = {level * 0x010101: id for level, id in self._levels.items() if level < 256} | self._colours
        if values.ndim == 2 or not self._colours:
            seen, places = np.arange(256) * 0x010101, values if values.ndim == 2 else values[:, :, 1]
        else:
            seen, places = np.unique(_packed(values), return_inverse=True)
        these, those = (np.array(colours)[:, None] >> np.array([16, 8, 0]) & 255 for colours in (seen, list(known)))
        nearest = np.square(these[:, None] - those).sum(axis=2).argmin(axis=1)
        return np.array(list(known.values()), self._dtype)[nearest].take(places).reshape(values.shape[:2])

    def _ids(self, values: Array, known: dict[int, int], shown: str) -> Array:
        listed = np.array(sorted(known))
        ids = np.array([known[value] for value in listed.tolist()], np.int32)
        is_narrow = values.dtype == np.uint8
        wanted = np.arange(256) if is_narrow else values
        places = np.minimum(np.searchsorted(listed, wanted), len(listed) - 1)
        found = np.where(listed[places] == wanted, ids[places], _UNKNOWN)
        found = found.take(values) if is_narrow else found
        if found.min() == _UNKNOWN:
            raise BadRecord(f"it has {shown.format(int(values.flat[found.argmin()]))}, which is not in mask_values")
        return found.astype(self._dtype)


def values_of(mask: Array) -> list[int]:
    """Only the first pixel of each run is sorted."""
    pixels = mask.ravel()
    return [int(pixels[0]), *np.unique(pixels[1:][pixels[1:] != pixels[:-1]]).tolist()]


def _packed(colours: Array) -> Array:
    wide = colours.astype(np.int32)
    return wide[..., 0] << 16 | wide[..., 1] << 8 | wide[..., 2]
