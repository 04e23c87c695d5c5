"""The listening socket and its one thread.

The standard library's servers give each connection a thread, which a silent client can keep. Here a connection
costs a descriptor and a small buffer, has deadlines, and gives way to a newer one when there are too many.
"""

import asyncio
import contextlib
import errno
import ipaddress
import logging
import socket
import threading
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, cast

from queuesvc._base.errors import ConfigError
from queuesvc._daemon.monitoring.http.messages import Refusal, Request, Response
from queuesvc._wire.transport import Address

log = logging.getLogger("queuesvc")

MAX_CONNECTIONS = 128
_MAX_HEAD_BYTES = 32 << 10
_READ_S, _WRITE_S = 10.0, 30.0

Answer = Callable[[Request], Awaitable[Response]]


class Server:
    def __init__(self, address: Address) -> None:
        self._socket = _listen(address)
        host, port = self._socket.getsockname()[:2]
        self.url = "http" + str(Address("tcp", host, port)).removeprefix("tcp") + "/"
        self.is_local = ipaddress.ip_address(host).is_loopback
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._connections: dict[asyncio.Task[Any], bool] = {}
        """Oldest first, each with whether its request has arrived."""

    def start(self, answer: Answer) -> None:
        self._answer = answer
        self._thread = threading.Thread(target=self._run, name="queuesvc-http", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed already.
            self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join(0.5)

    def _run(self) -> None:
        # The runner cancels whatever connections are left.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        server = await asyncio.start_server(self._accept, sock=self._socket, limit=_MAX_HEAD_BYTES)
        await self._stopping.wait()
        server.close()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._connections) >= MAX_CONNECTIONS:
            victim = min(self._connections, key=self._connections.__getitem__)
            del self._connections[victim]
            victim.cancel()

        def hang_up(task: asyncio.Task[Any]) -> None:
            self._connections.pop(task, None)
            writer.transport.abort()

        task = asyncio.create_task(self._converse(reader, writer))
        self._connections[task] = False
        task.add_done_callback(hang_up)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, EOFError):  # The client has left, or its time is up.
            request = None
            try:
                request = await _read(reader)
                self._connections[cast("asyncio.Task[Any]", asyncio.current_task())] = True
                response = await self._respond(request)
            except Refusal as refusal:
                response = refusal.response
            writer.write(response.head() + (b"" if request and request.method == "HEAD" else response.body))
            writer.write_eof()
            async with asyncio.timeout(_WRITE_S):
                writer.transport.set_write_buffer_limits(0)
                await writer.drain()
                # Closing on unread bytes would reset the connection, and the client could lose the response.
                await reader.readexactly(_MAX_HEAD_BYTES * 4)

    async def _respond(self, request: Request) -> Response:
        try:
            return await self._answer(request)
        except Refusal:
            raise
        except Exception:
            log.exception("cannot answer the HTTP request for %s", request.path)
            raise Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "the request failed; see the daemon's log") from None


async def _read(reader: asyncio.StreamReader) -> Request:
    try:
        async with asyncio.timeout(_READ_S):
            return Request.parse(await reader.readuntil(b"\r\n\r\n"))
    except asyncio.LimitOverrunError:
        raise Refusal(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "the request is too long") from None


def _listen(address: Address) -> socket.socket:
    if address.scheme != "tcp":
        raise ConfigError(f"http must look like HOST:PORT, not {str(address)!r}")
    family = socket.AF_INET6 if address.is_ipv6 else socket.AF_INET
    listening = None
    try:
        listening = socket.socket(family)
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listening.bind(("" if address.host == "*" else address.host, address.port))
        listening.listen(MAX_CONNECTIONS)
    except (OSError, UnicodeError, TypeError) as error:
        if listening is not None:
            listening.close()
        taken = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        hint = "; stop what is using it, or choose another with --http" if taken else ""
        where = str(address).removeprefix("tcp://")
        raise ConfigError(f"cannot serve HTTP on {where}: {getattr(error, 'strerror', None) or error}{hint}") from None
    return listening
