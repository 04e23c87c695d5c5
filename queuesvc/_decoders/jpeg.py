"""JPEG through libjpeg-turbo, with the accurate DCT and smooth upsampling, as Pillow decodes it.

`jpeg_header` has the rule for which files are bad records.
"""

import contextlib

import numpy as np
import simplejpeg

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders.arrays import with_channels
from queuesvc._decoders.base import DecodeOptions
from queuesvc._decoders.exif import orient
from queuesvc._decoders.jpeg_header import JpegHeader, read_header

# Pillow's mode and raw mode for each number of components. Four-colour files store their inks inverted.
_MODES = {1: ("L", "L"), 3: ("RGB", "RGB"), 4: ("CMYK", "CMYK;I")}


def decode_jpeg(data: bytes, options: DecodeOptions, limits: Limits) -> Array:
    header = read_header(data, limits)
    channels = options.channels or 3
    pixels = with_channels(_stored_pixels(data, header, header.reduction(options.min_side), channels), channels)
    return orient(pixels, header.orientation) if options.exif else pixels


def _stored_pixels(data: bytes, header: JpegHeader, factor: int, channels: int) -> Array:
    height, width = header.reduced(factor)
    # simplejpeg rounds CMYK differently, and picks its scale from a size, which under 8 pixels several scales share.
    if header.components != 4 and (factor == 1 or max(header.height, header.width) >= 8):
        colours = "GRAY" if header.components == channels == 1 else "RGB"
        # It also refuses odd sampling and whatever libjpeg warns of. Its lenient mode is no way out: there an error
        # that follows a warning can pass for success, with pixels that were never written.
        with contextlib.suppress(ValueError):
            return simplejpeg.decode_jpeg(
                data, colours, fastdct=False, fastupsample=False, min_height=height, min_width=width
            )
    return _through_pillow(data, header, factor)


def _through_pillow(data: bytes, header: JpegHeader, factor: int) -> Array:
    """Calls Pillow's codec directly, so that its global settings and its reading of metadata have no effect."""
    from PIL import Image

    mode, raw_mode = _MODES[header.components]
    height, width = header.reduced(factor)
    try:
        image = Image.frombytes(mode, (width, height), data, "jpeg", raw_mode, "", factor, 0)
    except (ValueError, OSError) as error:
        raise BadRecord(f"the JPEG is damaged, or of a kind that is not supported: {error}") from None
    return np.atleast_3d(np.asarray(image.convert("RGB") if mode == "CMYK" else image))
