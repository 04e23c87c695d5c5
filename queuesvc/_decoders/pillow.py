"""PNG, GIF, BMP, TIFF, WebP and PPM, through Pillow. No other of its plugins ever sees a record."""

import io
from collections.abc import Callable

import numpy as np
from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    ImageFile,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from queuesvc._decoders import exif
from queuesvc._decoders.arrays import check_size, with_channels
from queuesvc._decoders.base import DecodeOptions
from queuesvc._errors import BadRecord
from queuesvc._limits import Limits
from queuesvc._types import Array

_PLUGINS: dict[str, Callable[[io.BytesIO], ImageFile.ImageFile]] = {
    "PNG": PngImagePlugin.PngImageFile,
    "GIF": GifImagePlugin.GifImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "TIFF": TiffImagePlugin.TiffImageFile,
    "WebP": WebPImagePlugin.WebPImageFile,
    "PPM": PpmImagePlugin.PpmImageFile,
}


def decode_with_pillow(data: bytes, name: str, options: DecodeOptions, limits: Limits) -> Array:
    try:
        with _PLUGINS[name](io.BytesIO(data)) as image:
            check_size(image.height, image.width, limits)
            image.load()
            if image.mode.startswith("I"):
                pixels = (np.asarray(image) >> 8).astype(np.uint8)
            else:
                image.info.pop("transparency", None)
                pixels = np.asarray(image.convert("RGB"))
            turn = exif.read_orientation(image.info.get("exif", b"")) if options.exif else 1
    except (BadRecord, MemoryError):
        raise
    except Exception as error:
        raise BadRecord(f"the {name} is truncated or damaged: {error}") from None
    return exif.orient(with_channels(np.atleast_3d(pixels), options.channels or 3), turn)
