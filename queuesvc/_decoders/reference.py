"""Chooses a decoder by a record's first bytes. Each decoder's library is imported when it is first needed."""

import importlib.metadata

from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders import arrays
from queuesvc._decoders.base import DecodeOptions, Picture, Pixels
from queuesvc._decoders.formats import identify

PIXEL_REVISION = 1
"""Goes up with any change of ours, in a decoder or a step, that changes a pixel."""

_DEFAULT_OPTIONS, _DEFAULT_LIMITS = DecodeOptions(), Limits()


def pixel_version() -> str:
    """Two installations that agree on this give the same pixels."""
    libraries = (f"{name}-{importlib.metadata.version(name)}" for name in ("simplejpeg", "pillow"))
    return " ".join((str(PIXEL_REVISION), *libraries))


def open_picture(data: bytes | Array, options: DecodeOptions, limits: Limits) -> Picture:
    """Decode a whole record. An array that needs no change is not copied. Raises `BadRecord`."""
    return Pixels(_pixels(data, options, limits))


def decode(data: bytes | Array, options: DecodeOptions = _DEFAULT_OPTIONS, limits: Limits = _DEFAULT_LIMITS) -> Array:
    """A record as a contiguous, writable (height, width, channels) array of the caller's own. Raises `BadRecord`."""
    pixels = _pixels(data, options, limits)
    return pixels if isinstance(data, bytes) and pixels.flags.writeable else pixels.copy()


def _pixels(data: bytes | Array, options: DecodeOptions, limits: Limits) -> Array:
    if not isinstance(data, bytes | bytearray | memoryview):
        return arrays.from_array(data, options, limits)
    data = bytes(data)
    name = identify(data, limits)
    if name == "JPEG":
        from queuesvc._decoders.jpeg import decode_jpeg

        return decode_jpeg(data, options, limits)
    if name == "PNG":
        from queuesvc._decoders.png import plain_pixels, read_png

        return plain_pixels(read_png(data, limits), options)
    from queuesvc._decoders.pillow import decode_with_pillow

    return decode_with_pillow(data, name, options, limits)
