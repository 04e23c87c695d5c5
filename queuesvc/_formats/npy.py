"""The header of a `.npy` file. Nothing is ever unpickled."""

import io
import warnings

from numpy.lib import format as npy_format

from queuesvc._formats.idx import ArrayHeader
from queuesvc._formats.streams import Readable, damaged, read_up_to

MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 10_000


def read_header(stream: Readable, name: str) -> ArrayHeader:
    """The dtype may be any that NumPy knows: the caller must refuse objects."""
    start = read_up_to(stream, len(MAGIC) + 2)
    if start[:-2] != MAGIC or start[-2] not in (1, 2, 3):
        raise damaged(name, 0, f"wrong magic number 0x{start.hex()} for a .npy file")
    old = start[-2] == 1
    size = read_up_to(stream, 2 if old else 4)
    length = int.from_bytes(size, "little")
    if length > _MAX_HEADER_BYTES:
        raise damaged(name, len(start), f"the header claims {length} bytes")
    header = size + read_up_to(stream, length)
    parse = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, fortran_order, dtype = parse(io.BytesIO(header))
    except Exception as error:  # the header is Python source, and its parser raises errors of many kinds
        raise damaged(name, len(start), f"the header is cut or damaged ({error})") from None
    if any(side < 0 for side in shape):
        raise damaged(name, len(start), f"the header has a negative size: {shape}")
    return ArrayHeader(dtype, shape, len(start) + len(header), fortran_order)
