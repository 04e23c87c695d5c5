"""What a JPEG's markers say, read in a few microseconds, and the rule for which JPEGs are bad records.

A decoder that reads only a crop's blocks must reach the same verdict as one that reads them all. So a JPEG is a bad
record if, and only if:

- `read_header` refuses it: its markers are broken, it is of a kind that nothing here decodes, it is over the limits,
  or no end-of-image marker follows the start of its first scan, which is how a truncated file shows; or
- libjpeg stops with an error, not a warning. With a single scan that depends on the markers alone.

Damage inside the entropy-coded data is not looked for. Such a file gives the pixels that libjpeg makes of it, as it
does in a viewer. Bytes after the end-of-image marker, and stray bytes before a marker, are ignored.
"""

from typing import NamedTuple

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._decoders.arrays import check_size
from queuesvc._decoders.exif import EXIF_PREFIX, read_orientation

_END = b"\xff\xd9"
_SOS, _APP1 = 0xDA, 0xE1
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_LOSSLESS = (0xC3, 0xC7, 0xCB, 0xCF)
_WITHOUT_LENGTH = frozenset((0x00, 0x01, *range(0xD0, 0xDA)))


class JpegHeader(NamedTuple):
    height: int
    width: int
    """As stored: before orientation and scaling."""
    components: int
    orientation: int
    frame: int
    """The offset of the frame header's marker. The byte after it is 0xC0 or 0xC1 in a sequential Huffman file."""
    scan: int
    """The offset of the first scan header's marker."""
    scalable: bool
    """False for lossless JPEG, which libjpeg decodes at full size whatever it is asked."""

    def reduction(self, min_side: int | None) -> int:
        return reduction(self.height, self.width, min_side if self.scalable else None)

    def reduced(self, factor: int) -> tuple[int, int]:
        return -(-self.height // factor), -(-self.width // factor)


def reduction(height: int, width: int, min_side: int | None) -> int:
    """1, 2, 4 or 8: the most that the sides can be divided by, rounding up, and stay at least `min_side`."""
    shorter = min(height, width)
    factor = 1
    while min_side and factor < 8 and -(-shorter // (2 * factor)) >= min_side:
        factor *= 2
    return factor


def read_header(data: bytes, limits: Limits) -> JpegHeader:
    """Raises `BadRecord`. `data` starts with a JPEG's signature."""
    try:
        frame, scan, orientation = _find_segments(data)
    except (IndexError, ValueError):
        raise BadRecord("the JPEG is truncated: it ends before its pixels start") from None
    if not frame or frame + 10 > scan:
        raise BadRecord("the JPEG is damaged: it has no frame header")
    precision, components = data[frame + 4], data[frame + 9]
    height, width = data[frame + 5] << 8 | data[frame + 6], data[frame + 7] << 8 | data[frame + 8]
    if precision != 8:
        raise BadRecord(f"{precision}-bit JPEG is not supported; save it with 8 bits, or as PNG")
    if components not in (1, 3, 4):
        raise BadRecord(f"JPEG with {components} components is not supported")
    if height == 0:
        raise BadRecord("JPEG that gives its height after its pixels (a DNL marker) is not supported")
    check_size(height, width, limits)
    if not data.endswith(_END) and data.rfind(_END, scan) < 0:
        raise BadRecord("the JPEG is truncated: it has no end-of-image marker")
    return JpegHeader(height, width, components, orientation or 1, frame, scan, data[frame + 1] not in _LOSSLESS)


def _find_segments(data: bytes) -> tuple[int, int, int]:
    """The offsets of the frame and scan headers, and the orientation. 0 stands for what is not there."""
    at, frame, orientation = 2, 0, 0
    while True:
        if data[at] != 0xFF:
            at = data.index(0xFF, at)
        marker = data[at + 1]
        if marker == _SOS:
            return frame, at, orientation
        if marker == 0xFF or marker in _WITHOUT_LENGTH:
            at += 1
            continue
        end = at + 2 + (data[at + 2] << 8 | data[at + 3])
        if marker in _FRAMES:
            frame = frame or at
        elif marker == _APP1 and not orientation and data.startswith(EXIF_PREFIX, at + 4):
            orientation = read_orientation(data[at + 4 + len(EXIF_PREFIX) : end])
        at = end
