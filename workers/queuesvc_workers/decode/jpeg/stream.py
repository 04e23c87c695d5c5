"""Copies a scan's bytes without their stuffing and restart markers, so that any bit can be reached by its number."""

from queuesvc._base.types import Array
from queuesvc_workers.decode.jpeg.intrinsics import lane_mask, lowered, trailing_zeros
from queuesvc_workers.kernels.jit import kernel
from queuesvc_workers.kernels.vectors import Memory, Value

_RST0, _EOI = 0xD0, 0xD9
_CHUNK = 32


@lowered
def _copy_chunk(data: Memory, at: Value, stream: Memory, size: Value) -> Value:
    """Copy `_CHUNK` bytes, and count those before the first 0xFF."""
    chunk = (data + at).load(_CHUNK)
    (stream + size).store(chunk)
    return trailing_zeros(lane_mask(chunk.equals(-1)) | 1 << _CHUNK)


@kernel
def unstuff(work: Array, data: Array, stream: Array, restarts: Array) -> bool:
    """False unless the scan has just the restart markers that it should, in order, and then ends the image.

    `stream` is no shorter than `data`. `restarts`, with room for one more than there are MCUs, is given the bit at
    which each restart interval begins, and then the stream's end.
    """
    w = work[0]
    intervals = -(-w.across * w.down // w.interval) if w.interval else 1
    at, size, seen = w.scan_at, 0, 0
    restarts[0] = 0
    while at + 1 < len(data):
        if at + _CHUNK + 1 < len(data):
            plain = _copy_chunk(data, at, stream, size)
            if plain == _CHUNK:
                at, size = at + _CHUNK, size + _CHUNK
                continue
            at, size = at + plain, size + plain
        else:
            stream[size] = data[at]
            if data[at] != 0xFF:
                at, size = at + 1, size + 1
                continue
        marker = data[at + 1]
        at += 2
        if marker == 0:
            size += 1
            continue
        seen += 1
        restarts[seen] = w.stream_bits = 8 * size
        if seen == intervals:
            return marker == _EOI
        if marker != _RST0 + (seen - 1) % 8:
            break
    return False
