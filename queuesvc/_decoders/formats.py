"""Tells image formats apart by their first bytes, and says what a file is when it is none of them."""

import re

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits

JPEG_SIGNATURE = b"\xff\xd8\xff"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_FORMATS = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n\x1a\n)|(?P<GIF>GIF8[79]a)|(?P<BMP>BM)"
    rb"|(?P<TIFF>II[*+]\0|MM\0[*+])|(?P<WebP>RIFF....WEBP)|(?P<PPM>P[1-6]\s)",
    re.DOTALL,
)
_MISTAKES = (
    (rb"version https://git-lfs", "a Git LFS pointer, not an image; run `git lfs pull`"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|svg)", "HTML or XML, not an image; its download may have failed"),
    (rb"(?s)....ftyp(avi[fs]|hei[cx]|mif1)", "HEIF or AVIF, which is not supported; convert it to JPEG or PNG"),
    (rb"\0\x05\x16\x07", "macOS metadata, not an image"),
)


def identify(data: bytes, limits: Limits) -> str:
    """The name of the format. PPM stands for PGM and PBM too. Raises `BadRecord`."""
    if len(data) > limits.max_image_bytes:
        raise BadRecord(f"the file has {len(data)} bytes, and max_image_bytes is {limits.max_image_bytes}")
    match = _FORMATS.match(data)
    if match:
        return str(match.lastgroup)
    if not data:
        raise BadRecord("the file is empty")
    for pattern, what in _MISTAKES:
        if re.match(pattern, data):
            raise BadRecord(f"the file is {what}")
    raise BadRecord(f"not a JPEG, PNG, GIF, BMP, TIFF, WebP, PPM or PGM image: the file starts with {data[:12]!r}")
