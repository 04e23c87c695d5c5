"""Image files of every kind, written without the code under test, and ways to damage them."""

import io
import struct
import zlib
from functools import cache

import numpy as np
from hypothesis import strategies as st
from PIL import Image

from queuesvc._base.errors import BadRecord

PNG_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}


def photo(height=37, width=53, channels=3, seed=0):
    """Gradients with noise: no two orientations or channels look alike."""
    y, x, c = np.ogrid[:height, :width, :channels]
    noise = np.random.default_rng(seed).integers(0, 40, (height, width, channels))
    return ((y * (c + 2) + x * (5 - c) + 50 * c + noise) % 256).astype(np.uint8)


def saved(image, format, **options):
    buffer = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(buffer, format, **options)
    return buffer.getvalue()


def exif(orientation, endian="<"):
    tags = Image.Exif()
    tags.endian = endian
    tags[0x010F], tags[0x0112] = "a camera maker", orientation
    return tags.tobytes()


def chunk(kind, body=b""):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_file(height, width, colour, stream, depth=8, before=b"", after=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))
    pixels = chunk(b"IDAT", stream[:5]) + chunk(b"IDAT") + chunk(b"IDAT", stream[5:])
    return b"\x89PNG\r\n\x1a\n" + header + before + pixels + after + chunk(b"IEND")


def random_rows(height, width, colour, seed=0, filters=range(5)):
    """Any bytes are valid filtered rows, and random ones reach every case of every filter."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(0, 256, (height, 1 + width * PNG_SAMPLES[colour]), np.uint8)
    rows[:, 0] = rng.choice(filters, height)
    return rows.tobytes()


@cache
def one_of_each():
    """Small files of every format, by name."""
    rgb = Image.fromarray(photo(19, 27))
    return {
        "jpeg": saved(rgb, "JPEG"),
        "jpeg-exif": saved(rgb, "JPEG", exif=exif(6)),
        "jpeg-restarts": saved(rgb, "JPEG", restart_marker_blocks=1),
        "jpeg-progressive": saved(rgb, "JPEG", progressive=True),
        "jpeg-gray": saved(rgb.convert("L"), "JPEG"),
        "jpeg-cmyk": saved(rgb.convert("CMYK"), "JPEG"),
        "png": saved(rgb, "PNG", exif=exif(5)),
        "png-palette": saved(rgb.quantize(40), "PNG", transparency=3),
        "png-alpha": saved(photo(19, 27, 4), "PNG"),
        "png-1-bit": saved(rgb.convert("1"), "PNG"),
        "gif": saved(rgb.quantize(16), "GIF", transparency=3),
        "bmp": saved(rgb, "BMP"),
        "bmp-palette": saved(rgb.quantize(16), "BMP"),
        "tiff": saved(rgb, "TIFF"),
        "tiff-lzw": saved(rgb, "TIFF", compression="tiff_lzw", tiffinfo={317: 2}),
        "tiff-cmyk": saved(rgb.convert("CMYK"), "TIFF"),
        "webp": saved(rgb, "WEBP", exif=exif(3)),
        "webp-lossless": saved(photo(19, 27, 4), "WEBP", lossless=True),
        "ppm": saved(rgb, "PPM"),
        "pgm": saved(rgb.convert("L"), "PPM"),
        "pbm": saved(rgb.convert("1"), "PPM"),
        "avif": saved(rgb, "AVIF", exif=exif(6), speed=10, max_threads=1),
        "jp2": saved(rgb, "JPEG2000"),
        "j2k": saved(rgb.convert("L"), "JPEG2000", no_jp2=True),
    }


@st.composite
def damaged(draw, data):
    """`data` with a few short runs of bytes overwritten, put in or taken out."""
    result = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, min(len(result), 64)) | st.integers(0, len(result)))
        new = draw(st.binary(max_size=4) | st.binary(min_size=1, max_size=1).map(lambda byte: b"\xff" + byte))
        result[at : at + draw(st.sampled_from([len(new), len(new), 0, 7]))] = new
    return bytes(result)


def outcome(function, *args):
    """The shape and bytes of the pixels that a call gives, or None for a bad record."""
    try:
        pixels = function(*args)
    except BadRecord:
        return None
    return pixels.shape, pixels.dtype, pixels.tobytes()
