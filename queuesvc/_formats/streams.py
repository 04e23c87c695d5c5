"""Reading byte streams, plain or compressed, in bounded steps."""

import zlib
from collections.abc import Iterator
from typing import Literal, Protocol

from queuesvc._base.errors import DataLoss

Compression = Literal["GZIP", "ZLIB"]

_STEP_BYTES = 1 << 20
_INPUT_BYTES = 1 << 16
_WINDOW_BITS = {"GZIP": 16 + zlib.MAX_WBITS, "ZLIB": zlib.MAX_WBITS}


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def damaged(name: str, offset: int, problem: str) -> DataLoss:
    return DataLoss(f"{name}, offset {offset}: {problem}")


def sniff_compression(head: bytes) -> Compression | None:
    """The compression that a file's first bytes suggest. A plain file can start with the same bytes by chance."""
    if head.startswith(b"\x1f\x8b\x08"):
        return "GZIP"
    if len(head) >= 2 and head[0] & 0x8F == 0x08 and int.from_bytes(head[:2]) % 31 == 0:
        return "ZLIB"
    return None


def read_up_to(stream: Readable, size: int) -> bytes:
    """`size` bytes, or fewer at the stream's end. A size that is only claimed costs no memory."""
    parts = []
    while size > 0 and (part := stream.read(min(size, _STEP_BYTES))):
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def chunks(stream: Readable) -> Iterator[bytes]:
    while chunk := stream.read(_STEP_BYTES):
        yield chunk


class Inflated:
    """The content of a compressed stream. It inflates only what is asked for, so errors have exact offsets."""

    def __init__(self, stream: Readable, compression: Compression, name: str) -> None:
        self._stream = stream
        self._compression = compression
        self._name = name
        self._inflater = zlib.decompressobj(_WINDOW_BITS[compression])
        self._input = b""
        self._offset = 0
        self._started = False

    def read(self, size: int, /) -> bytes:
        """Between 1 and `size` bytes, or none at the end."""
        while size > 0:
            if self._inflater.eof and not self._next_member():
                break
            if data := self._inflate(size):
                self._offset += len(data)
                return data
            if not self._inflater.eof and not self._input:
                self._input = self._stream.read(_INPUT_BYTES)
                if not self._input and self._started:
                    raise damaged(self._name, self._offset, f"the {self._compression} stream is cut short")
                if not self._input:
                    break
                self._started = True
        return b""

    def _inflate(self, size: int) -> bytes:
        try:
            data = self._inflater.decompress(self._input, size)
        except zlib.error as error:
            raise damaged(self._name, self._offset, f"not valid {self._compression} data ({error})") from None
        self._input = self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail
        return data

    def _next_member(self) -> bool:
        """Files joined with `cat` hold several streams, and some writers pad the last one with zeros."""
        while not (rest := self._input.lstrip(b"\0")):
            self._input = self._stream.read(_INPUT_BYTES)
            if not self._input:
                return False
        self._input = rest
        self._inflater = zlib.decompressobj(_WINDOW_BITS[self._compression])
        return True


def inflate(stream: Readable, compression: Compression | None, name: str) -> Readable:
    return stream if compression is None else Inflated(stream, compression, name)
