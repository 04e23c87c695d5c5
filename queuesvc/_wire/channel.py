"""Messages over a socket pair. Each child has its own, so its death can break nothing that another needs."""

import select
import socket
import struct
from collections import deque
from typing import Any

from queuesvc._wire.codec import Codec

_LENGTH = struct.Struct("<Q")
_READ_BYTES = 1 << 16


class Channel:
    """With a blocking socket, `send` waits. With a non-blocking one it never does, and `flush` sends the rest."""

    def __init__(self, connection: socket.socket, outgoing: Codec, incoming: Codec) -> None:
        self.connection = connection
        self._outgoing, self._incoming = outgoing, incoming
        self._unsent: deque[memoryview] = deque()
        self._received = bytearray()

    def send(self, message: Any) -> None:
        frames = self._outgoing.encode(message)
        lengths = struct.pack(f"<{len(frames) + 1}Q", len(frames), *map(len, frames))
        total = _LENGTH.pack(len(lengths) + sum(map(len, frames)))
        self._unsent.append(memoryview(b"".join([total, lengths, *frames])))
        self.flush()

    def flush(self) -> bool:
        """Whether everything has been sent. What is sent to a dead peer is dropped: `receive` reports the death."""
        try:
            while self._unsent:
                self._unsent[0] = self._unsent[0][self.connection.send(self._unsent[0]) :]
                if not self._unsent[0]:
                    self._unsent.popleft()
        except BlockingIOError:
            return False
        except ConnectionError:
            self._unsent.clear()
        return True

    def wait(self, timeout_s: float) -> bool:
        """Whether something arrives within the time."""
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        return bool(poll.poll(timeout_s * 1000))

    def receive(self, wait: bool = False) -> list[Any]:
        """The messages that one read completes. Raises `EOFError` once the peer has gone."""
        try:
            data = self.connection.recv(max(_READ_BYTES, len(self._received)), 0 if wait else socket.MSG_DONTWAIT)
        except BlockingIOError:
            return []
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        self._received += data
        messages = []
        while len(self._received) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._received)[0]
            if len(self._received) < end:
                break
            messages.append(self._incoming.decode(_split(memoryview(self._received[_LENGTH.size : end]))))
            del self._received[:end]
        return messages


def _split(body: memoryview) -> list[memoryview]:
    (count,) = _LENGTH.unpack_from(body)
    start, frames = _LENGTH.size * (count + 1), []
    for length in struct.unpack_from(f"<{count}Q", body, _LENGTH.size):
        frames.append(body[start : start + length])
        start += length
    return frames
