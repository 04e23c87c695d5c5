"""Reads a JPEG's markers into the work record.

Only what libjpeg is sure to accept passes: one interleaved Huffman scan of 8-bit gray or YCbCr, with chroma at full
or half size. Anything else is left to the reference decoder, which alone decides whether a file is bad. Every read is
checked against the segment's end, which is checked against the file's.
"""

import numpy as np

from queuesvc._base.types import Array
from queuesvc_workers.decode.jpeg.idct import POSITIONS
from queuesvc_workers.decode.jpeg.layout import AC_SLOT, SLOTS, Work
from queuesvc_workers.kernels.jit import inline, kernel

_SOF0, _SOF1, _DHT, _SOI, _SOS, _DQT, _DRI, _COM = 0xC0, 0xC1, 0xC4, 0xD8, 0xDA, 0xDB, 0xDD, 0xFE
_APP0, _APP1, _APP14, _APP15 = 0xE0, 0xE1, 0xEE, 0xEF
_EXIF, _ADOB = (int.from_bytes(name) for name in (b"Exif", b"Adob"))
_MAX_SIDE = 65500
_RED_ID = ord("R")


@kernel
def _number(data: Array, at: int, size: int) -> int:
    value = 0
    for i in range(size):
        value = value << 8 | data[at + i]
    return value


@inline
def _locate_huffman_tables(w: Work, data: Array, at: int, end: int) -> bool:
    while at + 17 <= end and data[at] & 0xEC == 0:
        symbols = 0
        for i in range(1, 17):
            symbols += data[at + i]
        if symbols > 256:
            return False
        w.huffman_at[(data[at] >> 4) * AC_SLOT + (data[at] & 3)] = at + 1
        at += 17 + symbols
    return at == end


@inline
def _locate_quantisers(w: Work, data: Array, at: int, end: int) -> bool:
    while at < end and data[at] & 0xEC == 0:
        w.quantiser_at[data[at] & 3] = at
        at += 65 + 64 * (data[at] >> 4)
    return at == end


@kernel
def _find_segments(w: Work, data: Array) -> tuple[int, int]:
    """Where the contents of the frame and scan headers start. The first is 0 if the file is declined."""
    at, frame, fine = 2, 0, len(data) > 2 and data[0] == 0xFF and data[1] == _SOI
    while fine and at + 4 <= len(data) and data[at] == 0xFF:
        marker, start, end = data[at + 1], at + 4, at + 2 + _number(data, at + 2, 2)
        if end < start or end > len(data):
            break
        size = end - start
        name = _number(data, start, min(size, 4))
        if marker == _SOS:
            w.scan_at = end
            return (frame if size > 0 and size == 4 + 2 * data[start] else 0), start
        if marker == _SOF0 or marker == _SOF1:  # noqa: SIM109
            fine, frame = frame == 0 and size > 5 and size == 6 + 3 * data[start + 5], start
        elif marker == _DHT:
            fine = _locate_huffman_tables(w, data, start, end)
        elif marker == _DQT:
            fine = _locate_quantisers(w, data, start, end)
        elif marker == _DRI:
            fine, w.interval = size == 2, name
        elif marker == _APP1 and name == _EXIF:
            w.has_exif = 1
        elif marker == _APP14 and name == _ADOB and size >= 12:
            w.maybe_rgb |= data[start + 11] != 1
        else:
            fine = _APP0 <= marker <= _APP15 or marker == _COM
        at = end
    return 0, 0


@inline
def _read_geometry(w: Work, data: Array, frame: int) -> bool:
    w.height, w.width = _number(data, frame + 1, 2), _number(data, frame + 3, 2)
    w.wide, w.tall = data[frame + 7] >> 4, data[frame + 7] & 15
    if data[frame] != 8 or min(w.height, w.width, w.wide, w.tall) < 1 or max(w.height, w.width) > _MAX_SIDE:
        return False
    if w.components == 1:
        fine = max(w.wide, w.tall) <= 4
        w.wide = w.tall = 1
    else:
        luma, blue, red = data[frame + 6], data[frame + 9], data[frame + 12]
        fine = not w.maybe_rgb and luma != _RED_ID and luma != blue and blue != red and red != luma
        fine &= max(w.wide, w.tall) <= 2 and data[frame + 10] == 0x11 and data[frame + 13] == 0x11
    w.blocks = w.wide * w.tall + w.components - 1
    w.across, w.down = -(-w.width // (8 * w.wide)), -(-w.height // (8 * w.tall))
    return fine


@inline
def _read_component(w: Work, data: Array, component: int, in_frame: int, in_scan: int) -> bool:
    if data[in_frame] != data[in_scan] or data[in_frame + 2] > 3 or data[in_scan + 1] & 0xCC:
        return False
    dc, ac = data[in_scan + 1] >> 4, AC_SLOT + (data[in_scan + 1] & 3)
    w.dc_slot[component], w.ac_slot[component] = dc, ac
    at = w.quantiser_at[data[in_frame + 2]]
    if min(at, w.huffman_at[dc], w.huffman_at[ac]) == 0:
        return False
    size = 1 + (data[at] >> 4)
    for k in range(64):
        w.quantisers[64 * component + POSITIONS[k]] = np.int16(_number(data, at + 1 + k * size, size))
    return True


@kernel
def read_frame(work: Array, data: Array) -> tuple[int, int, int, int, int, int]:
    """Pixels, components, MCUs down and across, blocks, and whether there is EXIF. All 0 if it is declined."""
    w, declined = work[0], (0, 0, 0, 0, 0, 0)
    w.interval = w.has_exif = w.maybe_rgb = 0
    for slot in range(SLOTS):
        w.huffman_at[slot] = w.quantiser_at[slot & 3] = 0
    frame, scan = _find_segments(w, data)
    if frame == 0:
        return declined
    w.components = data[frame + 5]
    if w.components | 2 != 3 or data[scan] != w.components or _number(data, w.scan_at - 3, 3) != 63 << 8:
        return declined
    if not _read_geometry(w, data, frame):
        return declined
    for component in range(w.components):
        if not _read_component(w, data, component, frame + 6 + 3 * component, scan + 1 + 2 * component):
            return declined
    for block in range(w.blocks):
        w.component_of[block] = max(block + w.components - w.blocks, 0)
    return w.height * w.width, w.components, w.down, w.across, w.down * w.across * w.blocks, w.has_exif


@kernel
def choose_size(work: Array, factor: int) -> tuple[int, int, int, int, int, int]:
    """Decode at 1 / `factor` of the size. Gives the height and width of the picture and of an MCU, and whether chroma
    must be smoothed to twice its height and its width.
    """
    w = work[0]
    w.side = 8 // factor
    w.out_height, w.out_width = (w.height * w.side + 7) >> 3, (w.width * w.side + 7) >> 3
    # Where it can, libjpeg gives chroma a larger transform than luma and has no need to smooth it.
    smooth = w.side == 8 or (w.side > 1 and w.wide != w.tall)
    w.half_height, w.half_width = smooth * (w.tall - 1), smooth * (w.wide - 1)
    return w.out_height, w.out_width, w.side * w.tall, w.side * w.wide, w.half_height, w.half_width
