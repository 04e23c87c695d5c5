"""Every format but JPEG and PNG, through Pillow. Only the plugins named here ever see a record or a mask."""

import contextlib
import io
import threading
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image, ImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders import exif
from queuesvc._decoders.arrays import check_size, with_channels
from queuesvc._decoders.base import DecodeOptions


def _open_avif(file: io.BytesIO) -> ImageFile.ImageFile:
    from PIL import AvifImagePlugin

    # The default is a thread for each core, in each worker.
    AvifImagePlugin.DEFAULT_MAX_THREADS = 1
    return AvifImagePlugin.AvifImageFile(file)


def _open_heic(file: io.BytesIO) -> ImageFile.ImageFile:
    try:
        import pillow_heif
    except ImportError:
        raise BadRecord("reading HEIC needs pillow-heif: pip install 'queuesvc[heic]'") from None
    return pillow_heif.HeifImageFile(file)


PLUGINS: dict[str, Callable[[io.BytesIO], ImageFile.ImageFile]] = {
    "GIF": GifImageFile,
    "BMP": BmpImageFile,
    "TIFF": TiffImageFile,
    "WebP": WebPImageFile,
    "PPM": PpmImageFile,
    "JPEG2000": Jpeg2KImageFile,
    "AVIF": _open_avif,
    "HEIC": _open_heic,
}
_MASK_PLUGINS = PLUGINS | {"PNG": PngImageFile, "JPEG": JpegImageFile}
_WHITE_IS_ZERO = 0
_settings_lock = threading.Lock()


def decode_with_pillow(data: bytes, name: str, options: DecodeOptions, limits: Limits) -> Array:
    with _opened(data, name, limits) as image:
        turn = _turn(image, options)
        pixels = _eight_bit_pixels(image)
    return exif.orient(with_channels(np.atleast_3d(pixels), options.channels or 3), turn)


def stored_values(data: bytes, name: str, limits: Limits) -> tuple[Array, Array | None]:
    """A mask's whole numbers as they are stored, (h, w) or (h, w, 3), and its palette of 256 colours if it has one."""
    with _opened(data, name, limits) as image:
        if image.mode == "F":
            raise BadRecord("it holds floating-point numbers, and not class ids")
        values = np.asarray(
            image if image.mode in ("1", "P", "PA", "L", "LA") or "I" in image.mode else image.convert("RGB")
        )
        colours = image.getpalette() if image.mode[0] == "P" else None
    palette = None if colours is None else np.array((colours + [0] * 768)[:768], np.uint8).reshape(256, 3)
    values = values[:, :, 0] if image.mode in ("PA", "LA") else values
    return (values.astype(np.uint8) if values.dtype == bool else values), palette


def size_and_orientation(data: bytes, name: str, limits: Limits) -> tuple[int, int, int]:
    """The stored height and width, and the EXIF orientation."""
    with _opened(data, name, limits) as image:
        undo = _turn(image, DecodeOptions(exif=False))
        height, width = (image.height, image.width) if undo < 5 else (image.width, image.height)
        return height, width, _turn(image, DecodeOptions()) if undo == 1 else exif.inverse(undo)


@contextlib.contextmanager
def _opened(data: bytes, name: str, limits: Limits) -> Iterator[ImageFile.ImageFile]:
    """Whatever Pillow raises while the image is open becomes a `BadRecord`."""
    try:
        with _own_settings(limits), _open(data, name) as image:
            check_size(image.height, image.width, limits)
            yield image
    except (BadRecord, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise BadRecord(f"the {name} is too large: max_image_pixels is {limits.max_image_pixels}") from None
    except Exception as error:  # Pillow's parsers raise errors of every class on damaged files.
        raise BadRecord(f"the {name} is truncated, damaged or of a kind that is not supported: {error}") from None


@contextlib.contextmanager
def _own_settings(limits: Limits) -> Iterator[None]:
    """Pillow's settings are global, and a user's code often changes them. They must not change a verdict."""
    with _settings_lock, warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        before = ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS
        ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = False, limits.max_image_pixels
        try:
            yield
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = before


def _open(data: bytes, name: str) -> ImageFile.ImageFile:
    with warnings.catch_warnings():
        # Pillow only warns of a TIFF directory that is cut short, and then decodes without the tags it has lost.
        warnings.filterwarnings("error", "Truncated File Read|Corrupt EXIF data")
        image = _MASK_PLUGINS[name](io.BytesIO(data))
    if name == "PPM" and (image.tile[0].codec_name, image.tile[0].args) == ("ppm", ("RGB", 0xFFFF)):
        # Left alone, Pillow rounds these to 8 bits, in a Python loop.
        image.tile = [image.tile[0]._replace(codec_name="raw", args="RGB;16B")]
    return image


def _turn(image: ImageFile.ImageFile, options: DecodeOptions) -> int:
    """The orientation to apply to what Pillow gives. It turns a TIFF itself, and then forgets the tag."""
    if not isinstance(image, TiffImageFile):
        return exif.read_orientation(image.info.get("exif") or b"") if options.exif else 1
    applied = image.getexif().get(exif.ORIENTATION_TAG, 1)
    return 1 if options.exif or applied not in range(1, 9) else exif.inverse(applied)


def _eight_bit_pixels(image: ImageFile.ImageFile) -> Array:
    """(h, w) gray or (h, w, 3) RGB."""
    if image.mode[0] not in "IF":
        return np.asarray(image if image.mode in ("L", "RGB") else _without_premultiplied_alpha(image).convert("RGB"))
    if not isinstance(image, TiffImageFile):
        return (np.asarray(image) >> 8).astype(np.uint8)
    if not image.mode.startswith("I;16"):
        raise BadRecord(
            "a TIFF of signed, 32-bit or floating-point samples has no set range; save it with 8 or 16 bits"
        )
    high = (np.asarray(image) >> (image.tag_v2[BITSPERSAMPLE][0] - 8)).astype(np.uint8)
    return ~high if image.tag_v2.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO else high


def _without_premultiplied_alpha(image: Image.Image) -> Image.Image:
    return image.convert("LA") if image.mode == "La" else image
