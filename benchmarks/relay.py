"""A TCP relay that stands in for a real network: it adds delay, and cuts connections in mid-message.

    with Relay(daemon.address, delay_s=0.02) as relay:
        client = queuesvc.connect(relay.address)
        relay.cut(after_bytes=1000)

Bytes are stamped as they arrive and sent on when they are `delay_s` old, so the delay does not limit bandwidth.
"""

import argparse
import contextlib
import random
import socket
import struct
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Self

__all__ = ["Relay"]

_READ_BYTES = 1 << 20
# What one direction may hold, as a TCP window would: enough for 25 Gbit/s at 20 ms.
_WINDOW_BYTES = 64 << 20
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def _endpoint(address: str) -> tuple[str, int]:
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    if not host or not port.isdigit():
        raise ValueError(f"an address looks like tcp://HOST:PORT, not {address!r}")
    return host, int(port)


def _start(function: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=function, name="relay", daemon=True)
    thread.start()
    return thread


class _Direction:
    """Moves bytes from one socket to another, after the delay."""

    def __init__(self, source: socket.socket, sink: socket.socket, delay_s: float, cut: Callable[[], None]) -> None:
        self._source, self._sink, self._delay_s, self._cut = source, sink, delay_s, cut
        self._pieces: SimpleQueue[tuple[float, bytes]] = SimpleQueue()
        self._room = threading.Condition()
        self._received = 0
        self._broken = False
        self.sent = 0
        self.cut_at: int | None = None

    def read(self) -> None:
        with contextlib.suppress(OSError):
            while piece := self._source.recv(_READ_BYTES):
                self._pieces.put((time.monotonic() + self._delay_s, piece))
                with self._room:
                    self._received += len(piece)
                    self._room.wait_for(lambda: self._broken or self._received - self.sent < _WINDOW_BYTES)
        self._pieces.put((time.monotonic() + self._delay_s, b""))

    def write(self) -> None:
        try:
            while self._send_next():
                pass
        except OSError:
            self._cut()
        with self._room:
            self._broken = True
            self._room.notify()

    def _send_next(self) -> bool:
        due, piece = self._pieces.get()
        if (early_s := due - time.monotonic()) > 0:
            time.sleep(early_s)
        if self.cut_at is not None and self.sent + len(piece) > self.cut_at:
            self._sink.sendall(piece[: max(self.cut_at - self.sent, 0)])
            self._cut()
            return False
        if not piece:
            self._sink.shutdown(socket.SHUT_WR)
            return False
        with self._room:
            self.sent += len(piece)
            self._room.notify()
        self._sink.sendall(piece)
        return True


class _Connection:
    def __init__(self, client: socket.socket, server: socket.socket, delay_s: float) -> None:
        self._sockets = (client, server)
        for each in self._sockets:
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.requests = _Direction(client, server, delay_s, self.cut)
        self.replies = _Direction(server, client, delay_s, self.cut)
        self.thread = _start(self._run)

    def _run(self) -> None:
        for thread in [_start(job) for way in (self.requests, self.replies) for job in (way.read, way.write)]:
            thread.join()
        # Closed only now, so that no thread can use a descriptor whose number has been given out again.
        for each in self._sockets:
            each.close()

    def cut(self) -> None:
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                each.shutdown(socket.SHUT_RDWR)


class Relay:
    """Listens at `.address`, and joins each connection to `target`, with `delay_s` added each way.

    While the target is down, connections are accepted and closed at once.
    """

    def __init__(self, target: str, *, delay_s: float = 0.0, bind: str = "tcp://127.0.0.1:0") -> None:
        self._target, self._delay_s = _endpoint(target), delay_s
        self._listener = socket.create_server(_endpoint(bind))
        self.address = "tcp://{}:{}".format(*self._listener.getsockname())
        self._connections: list[_Connection] = []
        self._closing = False
        self._acceptor = _start(self._accept)

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            if self._closing:
                client.close()
                return
            try:
                server = socket.create_connection(self._target)
            except OSError:
                client.close()
            else:
                self._connections = [*self._open(), _Connection(client, server, self._delay_s)]

    def _open(self) -> list[_Connection]:
        return [connection for connection in self._connections if connection.thread.is_alive()]

    def cut(self, after_bytes: int | None = None, *, requests: bool = False) -> int:
        """Cut every open connection, and return how many there are. Later ones are not affected.

        With `after_bytes`, each is cut once it has carried that many more bytes of replies (or of `requests`) and
        has more to carry, which lands inside a message.
        """
        connections = self._open()
        for connection in connections:
            if after_bytes is None:
                connection.cut()
            else:
                way = connection.requests if requests else connection.replies
                way.cut_at = way.sent + after_bytes
        return len(connections)

    def close(self) -> None:
        if self._closing:
            return
        self._closing = True
        # Closing a listener does not wake a thread that waits in accept; a connection does.
        with contextlib.suppress(OSError):
            socket.create_connection(self._listener.getsockname()).close()
        self._acceptor.join()
        self._listener.close()
        self.cut()
        for connection in self._connections:
            connection.thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.relay", description=__doc__.splitlines()[0])
    parser.add_argument("target", help="where connections go, as tcp://HOST:PORT")
    parser.add_argument("--bind", default="tcp://127.0.0.1:0", help="where to listen; printed as `ready ADDRESS`")
    parser.add_argument("--delay-ms", type=float, default=0.0, help="added each way")
    parser.add_argument("--cut-every-s", type=float, help="cut all connections in mid-message this often")
    args = parser.parse_args()
    rng = random.Random(0)
    with Relay(args.target, delay_s=args.delay_ms / 1000, bind=args.bind) as relay:
        print("ready", relay.address, flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            while not threading.Event().wait(args.cut_every_s):
                relay.cut(after_bytes=rng.randrange(_READ_BYTES))


if __name__ == "__main__":
    main()
