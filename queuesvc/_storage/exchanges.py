"""Many HTTP requests in flight from one thread. Replies wait in the kernel until it has time for them.

Only the plainest success is understood: 200 or 206, with a length. Anything else fails the exchange, and the caller
turns to a full client.
"""

import errno
import functools
import os
import selectors
import socket
import ssl
import time
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from queuesvc._storage.addresses import Addresses

_IDLE_LASTS_S = 15.0  # S3 hangs up after 20, and a gateway may forget a connection without a word.
_MAX_HEAD_BYTES = 1 << 14
_READ_BYTES = 1 << 20
_SUCCESSES = ("HTTP/1.1 200", "HTTP/1.1 206")
_PORTS = {"http": 80, "https": 443}


class Exchange:
    """A request and, once `is_over`, its reply or else a `problem`. The problem never shows the signature."""

    def __init__(self, method: str, url: str, headers: str, most_bytes: int, patience_s: float) -> None:
        """`headers` are whole lines. It fails after `patience_s` without a byte."""
        self.began_at, self.patience_s = time.monotonic(), patience_s
        scheme, _, host, target = url.split("/", 3)
        self.origin = f"{scheme}//{host}"
        self.request = f"{method} /{target} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n".encode()
        self.is_over, self.problem = False, ""
        self.status = 0
        self.headers: dict[str, str] = {}
        """By their names in lower case."""
        self.body = b""
        self.cost_a_handshake = False
        """Whether a TLS connection served it alone. That takes milliseconds of CPU, even if a session is resumed."""
        self._has_body, self._most_bytes = method != "HEAD", most_bytes
        self._head, self._missing = b"", 0
        self._pieces: list[bytes] = []

    def fail(self, problem: str) -> None:
        self.is_over, self.problem, self._pieces = True, problem or "the connection was closed", []

    def take_in(self, data: memoryview) -> None:
        if not self.status:
            start = len(self._head)
            self._head += data[:_MAX_HEAD_BYTES]
            if (end := self._head.find(b"\r\n\r\n")) < 0:
                if len(self._head) >= _MAX_HEAD_BYTES:
                    raise ConnectionError("the reply's headers do not end")
                return
            self._read_head(self._head[:end].decode("latin-1"))
            data, self._head = data[end + 4 - start :], b""
        self._missing -= len(data)
        if self._missing < 0:
            raise ConnectionError("the reply is longer than it says")
        if data:
            self._pieces.append(bytes(data))
        if not self._missing:
            self.body, self._pieces, self.is_over = b"".join(self._pieces), [], True

    def _read_head(self, head: str) -> None:
        first, *lines = head.split("\r\n")
        if not first.startswith(_SUCCESSES):
            raise ConnectionError(f"the server says {first[:60]!r}")
        for line in lines:
            name, _, value = line.partition(":")
            self.headers[name.lower()] = value.strip()
        length = self.headers.get("content-length", "")
        if not length.isdecimal() or len(length) > 20 or "transfer-encoding" in self.headers:
            raise ConnectionError("the reply has no length")
        self.status, self._missing = int(first[9:12]), int(length) * self._has_body
        if self._missing > self._most_bytes:
            raise ConnectionError("the reply is too large")


@dataclass
class _Server:
    addresses: Addresses
    certified_name: str | None
    """None without TLS."""
    idle: list["_Connection"] = field(default_factory=list)

    @classmethod
    def at(cls, origin: str) -> "_Server":
        url = urlsplit(origin)
        addresses = Addresses(url.hostname or "", url.port or _PORTS[url.scheme])
        return cls(addresses, url.hostname if url.scheme == "https" else None)


class _Connection:
    def __init__(self, server: _Server) -> None:
        self.server, self.address = server, server.addresses.pick()
        self.events = selectors.EVENT_WRITE
        self.is_connected = self.has_served = False
        self.exchange: Exchange | None = None
        self.unsent, self.heard_at = b"", 0.0
        self.socket = socket.socket(self.address[0])
        self.fd = self.socket.fileno()
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if (code := self.socket.connect_ex(self.address[1])) not in (0, errno.EINPROGRESS):
            self.socket.close()
            server.addresses.unreachable.add(self.address)
            raise OSError(code, os.strerror(code))

    def advance(self, buffer: memoryview) -> int:
        """Go as far as the socket allows, and return the event to wait for. Raises `OSError` if it is broken."""
        try:
            if not self.is_connected:
                self._secure()
            if self.unsent:
                while self.unsent:
                    self.unsent = self.unsent[self.socket.send(self.unsent) :]
                return selectors.EVENT_READ
            while self.exchange is None or not self.exchange.is_over:
                if not (size := self.socket.recv_into(buffer)) or self.exchange is None:
                    raise ConnectionError("the server has hung up")
                self.exchange.take_in(buffer[:size])
        except ssl.SSLWantWriteError:
            return selectors.EVENT_WRITE
        except BlockingIOError:
            return selectors.EVENT_WRITE if self.unsent else selectors.EVENT_READ
        except ssl.SSLWantReadError:
            pass
        return selectors.EVENT_READ

    def _secure(self) -> None:
        """The first write shakes hands, and checks the certificate, before it sends anything."""
        if code := self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))
        self.is_connected = True
        if name := self.server.certified_name:
            self.socket = _tls().wrap_socket(self.socket, server_hostname=name, do_handshake_on_connect=False)


@functools.cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


class Connections:
    """One for each exchange in flight. They are kept for later ones."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._busy: dict[Exchange, _Connection] = {}
        self._servers: dict[str, _Server] = {}

    def start(self, exchange: Exchange) -> None:
        if (server := self._servers.get(exchange.origin)) is None:
            server = self._servers[exchange.origin] = _Server.at(exchange.origin)
        now = time.monotonic()
        while server.idle and now - server.idle[0].heard_at > _IDLE_LASTS_S:
            self._close(server.idle[0])
        try:
            connection = server.idle.pop() if server.idle else _Connection(server)
        except OSError as error:
            exchange.fail(str(error))
            return
        self._busy[exchange] = connection
        connection.exchange, connection.unsent, connection.heard_at = exchange, exchange.request, now
        if connection.is_connected:
            self._advance(connection)
        else:
            self._selector.register(connection.fd, connection.events, connection)

    def advance(self, timeout_s: float) -> None:
        """Move on every exchange that can be, waiting up to `timeout_s` for one."""
        ready = self._selector.select(timeout_s)
        now = time.monotonic()
        for key, _ in ready:
            key.data.heard_at = now
            self._advance(key.data)
        for connection in [each for its, each in self._busy.items() if now - each.heard_at > its.patience_s]:
            self._close(connection, "the server is silent")

    def cancel(self, exchange: Exchange) -> None:
        if exchange in self._busy:
            self._close(self._busy[exchange])

    def _advance(self, connection: _Connection) -> None:
        try:
            events = connection.advance(self._buffer)
        except OSError as error:
            self._close(connection, str(error))
            return
        if events != connection.events:
            connection.events = events
            self._selector.modify(connection.fd, events, connection)
        if (exchange := connection.exchange) and exchange.is_over:
            self._finish(exchange, connection)

    def _finish(self, exchange: Exchange, connection: _Connection) -> None:
        del self._busy[exchange]
        connection.exchange = None
        connection.server.idle.append(connection)
        if "close" in exchange.headers.get("connection", "").lower():
            exchange.cost_a_handshake = bool(connection.server.certified_name) and not connection.has_served
            self._close(connection)
        connection.has_served = True

    def _close(self, connection: _Connection, problem: str = "") -> None:
        self._selector.unregister(connection.fd)
        connection.socket.close()
        if problem and not connection.is_connected:
            connection.server.addresses.unreachable.add(connection.address)
        if exchange := connection.exchange:
            del self._busy[exchange]
            exchange.fail(problem)
        else:
            connection.server.idle.remove(connection)
