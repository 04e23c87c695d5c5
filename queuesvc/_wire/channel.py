"""The one way in which queuesvc's processes talk to their children: messages over a socket pair.

Each child has its own pair, so its death can break nothing that another needs. A message is its length, the number of
its frames, each frame's length, and the frames. Descriptors may go with its first byte.
"""

import array
import contextlib
import errno
import os
import select
import socket
import struct
import subprocess
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from queuesvc._base import launch, output
from queuesvc._wire.codec import Codec
from queuesvc._wire.transport import TOKEN_VARIABLE

_LENGTH = struct.Struct("<Q")
_READ_BYTES = 1 << 16
_FDS_BYTES = socket.CMSG_SPACE(253 * array.array("i").itemsize)  # The most that Linux passes at once.
# Each child is one core's worth of work: libraries must not start a thread for every core in each of them.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "TOKIO_WORKER_THREADS"), "1"
)
# The user's Python may take its order from a set of strings, which must then be the same in every process.
_SAME_HASHES = {"PYTHONHASHSEED": "0"}


class Channel:
    """With a blocking socket, `send` waits. With a non-blocking one it never does, and `flush` sends the rest."""

    def __init__(self, connection: socket.socket, outgoing: Codec, incoming: Codec) -> None:
        self.connection = connection
        self._outgoing, self._incoming = outgoing, incoming
        self._unsent: deque[tuple[memoryview, list[int]]] = deque()
        self._received = bytearray()
        self._received_fds: deque[int] = deque()

    def send(self, message: Any, fds: Sequence[int] = ()) -> None:
        """The peer gets copies of `fds` from `take_fds`. The caller may close its own at once."""
        frames = self._outgoing.encode(message)
        lengths = struct.pack(f"<{len(frames) + 1}Q", len(frames), *map(len, frames))
        total = _LENGTH.pack(len(lengths) + sum(map(len, frames)))
        self._unsent.append((memoryview(b"".join([total, lengths, *frames])), [os.dup(fd) for fd in fds]))
        self.flush()

    def flush(self) -> bool:
        """Whether everything has been sent. What is sent to a dead peer is dropped: `receive` reports the death."""
        try:
            while self._unsent:
                data, fds = self._unsent[0]
                sent = socket.send_fds(self.connection, [data], fds) if fds else self.connection.send(data)
                self._unsent[0] = data[sent:], []
                _close_all(fds)
                if sent == len(data):
                    self._unsent.popleft()
        except BlockingIOError:
            return False
        except ConnectionError:
            self._drop_unsent()
        return True

    def take_fds(self, count: int) -> list[int]:
        """The descriptors of the oldest message whose own have not been taken. The caller then owns them."""
        if len(self._received_fds) < count:
            raise OSError(errno.EMFILE, "a message has lost its descriptors, since too many files are open")
        return [self._received_fds.popleft() for _ in range(count)]

    def close(self) -> None:
        self.connection.close()
        self._drop_unsent()
        _close_all(self.take_fds(len(self._received_fds)))

    def _drop_unsent(self) -> None:
        while self._unsent:
            _close_all(self._unsent.pop()[1])

    def wait(self, timeout_s: float) -> bool:
        """Whether something arrives within the time."""
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        return bool(poll.poll(timeout_s * 1000))

    def receive(self, wait: bool = False) -> list[Any]:
        """The messages that one read completes. Raises `EOFError` once the peer has gone."""
        size, flags = max(_READ_BYTES, len(self._received)), 0 if wait else socket.MSG_DONTWAIT
        try:
            data, ancillary, _, _ = self.connection.recvmsg(size, _FDS_BYTES, flags)
        except BlockingIOError:
            return []
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        for _, _, packed in ancillary:
            for fd in array.array("i", packed):
                os.set_inheritable(fd, False)
                self._received_fds.append(fd)
        self._received += data
        messages = []
        while len(self._received) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._received)[0]
            if len(self._received) < end:
                break
            messages.append(self._incoming.decode(_split(memoryview(self._received[_LENGTH.size : end]))))
            del self._received[:end]
        return messages

    def receive_only(self) -> Any:
        """Wait for the single message that the peer sends."""
        while not (messages := self.receive(wait=True)):
            pass
        return messages[0]

    def receive_until_exit(self, process: subprocess.Popen[bytes]) -> Iterator[Any]:
        """All that a child sends. Its exit ends the wait even if a process that it forked still holds the socket."""
        with contextlib.suppress(EOFError):
            while True:
                has_exited = process.poll() is not None
                if self.wait(0 if has_exited else 0.25):
                    yield from self.receive()
                elif has_exited:
                    return


def start_child(
    module: str,
    outgoing: Codec,
    incoming: Codec,
    fds: Sequence[int] = (),
    *,
    runs_user_code: bool = True,
    fork: bool = False,
) -> tuple[subprocess.Popen[bytes], Channel]:
    """Start a program that calls `parent_channel`. One that may run the user's code does not get the token."""
    environment = dict(os.environ)
    if runs_user_code:
        environment.pop(TOKEN_VARIABLE, None)
        environment = _ONE_THREAD | environment | _SAME_HASHES
    ours, theirs = socket.socketpair()
    with theirs:
        fd = theirs.fileno()
        process = launch.start_module(
            module,
            str(fd),
            environment=environment,
            fork=fork,
            pass_fds=(fd, *fds),
            stdin=subprocess.DEVNULL,
            stdout=output.child_output_fd(),  # A daemon's standard output carries the `ready` line and nothing else.
        )
    ours.setblocking(True)  # The program may have set a default timeout for sockets.
    return process, Channel(ours, outgoing, incoming)


def parent_channel(outgoing: Codec, incoming: Codec) -> Channel:
    """The child's end. It leaves the command line empty, since the user's module may parse that on import."""
    connection = socket.socket(fileno=int(sys.argv.pop()))
    connection.setblocking(True)
    connection.set_inheritable(False)
    return Channel(connection, outgoing, incoming)


def _close_all(fds: Sequence[int]) -> None:
    for fd in fds:
        os.close(fd)


def _split(body: memoryview) -> list[memoryview]:
    (count,) = _LENGTH.unpack_from(body)
    start, frames = _LENGTH.size * (count + 1), []
    for length in struct.unpack_from(f"<{count}Q", body, _LENGTH.size):
        frames.append(body[start : start + length])
        start += length
    return frames
