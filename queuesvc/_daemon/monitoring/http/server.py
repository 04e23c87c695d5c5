"""The HTTP server: waitress, on a thread of its own, with limits that keep slow clients from locking others out."""

import errno
import ipaddress
import logging
import socket
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser, ParsingError
from waitress.server import create_server
from waitress.task import ErrorTask, Task, WSGITask

from queuesvc._base.errors import ConfigError
from queuesvc._daemon.monitoring.http.messages import SECURITY_HEADERS, HttpError, Request, Response
from queuesvc._wire.transport import Address

log = logging.getLogger("queuesvc")

MAX_CONNECTIONS = 128
_MAX_REQUEST_BYTES = 32 << 10
_MAX_HEADERS = 100
_MAX_RESPONSE_BYTES = 1 << 30  # Waitress would move a larger one to a temporary file.
_REQUEST_S, _CONNECTION_S = 10.0, 60.0
_THREADS = 8  # Previews can take four of them.


class _OneResponse(Task):
    """Every response, also waitress's own to a malformed request, has our headers and ends its connection."""

    response_headers: list[tuple[str, str]]

    def build_response_header(self) -> bytes:
        self.version = "1.1"
        self.request.headers["CONNECTION"] = "close"
        self.response_headers = [*self.response_headers, *SECURITY_HEADERS]
        return super().build_response_header()


class _Parser(HTTPRequestParser):
    def parse_header(self, header_plus: bytes) -> None:
        if header_plus.strip().count(b"\n") > _MAX_HEADERS:
            raise ParsingError(f"more than {_MAX_HEADERS} headers")
        super().parse_header(header_plus)


class _Connection(HTTPChannel):
    parser_class = _Parser

    class task_class(_OneResponse, WSGITask):
        pass

    class error_task_class(_OneResponse, ErrorTask):
        pass

    @property
    def has_request(self) -> bool:
        return bool(self.requests or self.close_when_flushed)


class Server:
    def __init__(self, address: Address) -> None:
        self._socket = _listen(address)
        host, port = self._socket.getsockname()[:2]
        self.url = "http" + str(Address("tcp", host, port)).removeprefix("tcp") + "/"
        self.is_local = ipaddress.ip_address(host).is_loopback
        self._sockets: dict[int, Any] = {}
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="queuesvc-http", daemon=True)

    def start(self, answer: Callable[[Request], Response]) -> None:
        self._answer = answer
        waitress_log = logging.getLogger("waitress")
        waitress_log.handlers, waitress_log.propagate = list(log.handlers), False
        waitress_log.setLevel(logging.ERROR)
        self._waitress = create_server(
            self._application,
            map=self._sockets,
            sockets=[self._socket],
            threads=_THREADS,
            ident=None,
            backlog=MAX_CONNECTIONS,
            connection_limit=2 * MAX_CONNECTIONS,  # Never reached: at its limit, waitress stops accepting.
            max_request_header_size=_MAX_REQUEST_BYTES,
            max_request_body_size=_MAX_REQUEST_BYTES,
            recv_bytes=4 * _MAX_REQUEST_BYTES,  # Closing on unread bytes resets the connection.
            outbuf_overflow=_MAX_RESPONSE_BYTES,
            outbuf_high_watermark=_MAX_RESPONSE_BYTES,
            log_socket_errors=False,
        )
        self._waitress.channel_class = _Connection
        self._thread.start()

    def close(self) -> None:
        if not self._stopping:
            self._waitress.trigger.pull_trigger(lambda: setattr(self, "_stopping", True))
            self._thread.join(1)

    def _run(self) -> None:
        # Waitress's own `run` cannot be stopped from another thread.
        while not self._stopping:
            wasyncore.loop(timeout=1, use_poll=True, map=self._sockets, count=1)
            self._drop_connections()
        self._waitress.task_dispatcher.shutdown(timeout=0.5)
        wasyncore.close_all(self._sockets)

    def _drop_connections(self) -> None:
        """Drop those whose time is up and, if there are too many, the oldest that has not sent its request."""
        connections = self._waitress.active_channels
        for connection in list(connections.values()):
            if time.time() - connection.creation_time > (_CONNECTION_S if connection.has_request else _REQUEST_S):
                connection.handle_close()
        if len(connections) > MAX_CONNECTIONS:
            older = list(connections.values())[:-1]
            min(older, key=lambda connection: connection.has_request).handle_close()

    def _application(self, environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
        try:
            response = self._answer(Request.from_wsgi(environ))
        except HttpError as error:
            response = error.response
        except Exception:
            log.exception("cannot answer the HTTP request for %s", environ["PATH_INFO"])
            response = HttpError(HTTPStatus.INTERNAL_SERVER_ERROR, "the request failed; see the daemon's log").response
        headers = [("Content-Type", response.content_type), ("Content-Length", str(len(response.body)))]
        start_response(f"{response.status.value} {response.status.phrase}", [*headers, *response.headers])
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [response.body]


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
