"""Where an image format is recognised: by its extension in a listing, and by its first bytes when it is decoded.

To add a format that Pillow reads, add a row to `_FORMATS` here and its plugin to `pillow.PLUGINS`.
"""

import re
from typing import NamedTuple

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits

JPEG_SIGNATURE = b"\xff\xd8\xff"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


class _ImageFormat(NamedTuple):
    name: str
    extensions: str
    signature: bytes
    """A regular expression for the start of a file. The first format that matches is chosen."""


_FORMATS = (
    # An MPO file is a JPEG with further pictures after its end.
    _ImageFormat("JPEG", "jpg jpeg jpe jfif mpo", re.escape(JPEG_SIGNATURE)),
    _ImageFormat("PNG", "png", re.escape(PNG_SIGNATURE)),
    _ImageFormat("GIF", "gif", rb"GIF8[79]a"),
    _ImageFormat("BMP", "bmp", rb"BM"),
    _ImageFormat("TIFF", "tif tiff", rb"II[*+]\0|MM\0[*+]"),
    _ImageFormat("WebP", "webp", rb"RIFF....WEBP"),
    _ImageFormat("PPM", "ppm pgm pbm pnm", rb"P[1-6]\s"),
    _ImageFormat("JPEG2000", "jp2 j2k j2c jpc jpf jpx", rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51"),
    # AVIF and HEIC share a container. Under its generic brands, mif1 and msf1, a later brand names the codec.
    _ImageFormat("AVIF", "avif", rb"....ftyp(?:m[is]f1(?:....){1,8}?)?avi[fs]"),
    _ImageFormat("HEIC", "heic heif hif", rb"....ftyp(?:he[iv][cxms]|m[is]f1)"),
)

IMAGE_EXTENSIONS = frozenset(extension for row in _FORMATS for extension in row.extensions.split())

_SIGNATURES = re.compile(b"|".join(b"(?P<%s>%s)" % (row.name.encode(), row.signature) for row in _FORMATS), re.DOTALL)
_COMMON_MISTAKES = (
    (rb"version https://git-lfs", "a Git LFS pointer, not an image; run `git lfs pull`"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|svg)", "HTML or XML, not an image; its download may have failed"),
    (rb"\0\x05\x16\x07", "macOS metadata, not an image"),
)


def identify(data: bytes, limits: Limits) -> str:
    """The name of the format. Raises `BadRecord`, which says what the file is if that is a common mistake."""
    if len(data) > limits.max_image_bytes:
        raise BadRecord(f"the file has {len(data)} bytes, and max_image_bytes is {limits.max_image_bytes}")
    match = _SIGNATURES.match(data)
    if match:
        return str(match.lastgroup)
    if not data:
        raise BadRecord("the file is empty")
    for pattern, description in _COMMON_MISTAKES:
        if re.match(pattern, data):
            raise BadRecord(f"the file is {description}")
    *names, last = (row.name for row in _FORMATS)
    raise BadRecord(f"not a {', '.join(names)} or {last} image: the file starts with {data[:12]!r}")
