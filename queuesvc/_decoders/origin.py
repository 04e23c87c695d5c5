"""What a record's header says of its picture: enough to tell how the decoded pixels lie in the upright one."""

from typing import NamedTuple

from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._decoders.formats import identify
from queuesvc._decoders.jpeg_header import read_header, reduction


class Origin(NamedTuple):
    height: int
    width: int
    """As stored: before orientation and `min_side`."""
    orientation: int = 1
    scalable: bool = False
    """Whether `min_side` applies."""

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.orientation < 5 else (self.width, self.height)

    def reduction(self, min_side: int | None) -> int:
        return reduction(self.height, self.width, min_side if self.scalable else None)


def read_origin(data: bytes | Array, limits: Limits) -> Origin:
    """Decodes no pixels. Raises `BadRecord`."""
    if not isinstance(data, bytes | bytearray | memoryview):
        return Origin(data.shape[0], data.shape[1])
    data = bytes(data)
    name = identify(data, limits)
    if name == "JPEG":
        header = read_header(data, limits)
        return Origin(header.height, header.width, header.orientation, header.scalable)
    if name == "PNG":
        from queuesvc._decoders.png import read_size_and_orientation

        return Origin(*read_size_and_orientation(data))
    from queuesvc._decoders.pillow import size_and_orientation

    return Origin(*size_and_orientation(data, name, limits))
