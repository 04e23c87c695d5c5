"""One connection to one daemon. Only the network thread touches its sockets.

ZeroMQ would reconnect silently, and lose whatever was on the way. So a connection monitors its socket, and replaces
it after a disconnection: every pending request is then sent again.
"""

import functools
import os
import struct
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import zmq

from queuesvc._base.errors import AuthError, Error
from queuesvc._client.reorder_buffer import ReceivedRows
from queuesvc._client.shared_arena import SharedArena
from queuesvc._wire import transport
from queuesvc._wire.codec import ProtocolError
from queuesvc._wire.messages import REPLIES, REQUESTS, Failure, Hello, Open, Release, Rows, Welcome
from queuesvc._wire.transport import Address

_RETRY_S = 0.1
_RETRY_REFUSED_S = 1.0
_PROMPT_DISCONNECT_S = 3.0
_MAX_REUSED_BYTES = 31 << 20
_HELLO = 0  # The id of the `Hello` request. Other requests count from 1.
_EVENTS = (
    zmq.EVENT_CONNECTED
    | zmq.EVENT_CONNECT_RETRIED
    | zmq.EVENT_DISCONNECTED
    | zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
)


@dataclass(frozen=True)
class Credentials:
    token: str | None = field(default=None, repr=False)
    curve: tuple[bytes, bytes, bytes] | None = field(default=None, repr=False)
    """The daemon's public key, then the client's public and secret keys."""


@functools.cache
def _context(pid: int) -> zmq.Context[Any]:
    """One for all clients of a process, apart from the one that the user's own code may terminate."""
    # glibc keeps freed memory for reuse up to the largest size that it has seen freed. Until then, each message of
    # rows would land in fresh pages, which cost as much as receiving it. This array is never touched.
    np.empty(_MAX_REUSED_BYTES, np.uint8)
    context: zmq.Context[Any] = zmq.Context()
    context.max_sockets = 16384
    return context


class Connection:
    def __init__(self, address: Address, credentials: Credentials, poller: zmq.Poller, shared_memory: bool) -> None:
        self.address = address
        self.welcome: Welcome | None = None
        """Set while the connection is up."""
        self.refusal: Error | None = None
        self.has_answered = False
        """Whether a daemon has ever been found here."""
        self.has_been_tried = False
        self.heard_at = float("-inf")
        self.socket: transport.Socket | None = None
        self.monitor: transport.Socket | None = None
        self._credentials, self._poller = credentials, poller
        self._wants_arena = shared_memory
        self._arena: SharedArena | None = None
        self._arrived: deque[Any] = deque()
        self._retry_at = self._connected_at = 0.0
        self._handshake_done = False
        self._failed_handshakes = 0
        """Attempts in a row that were closed during the CURVE handshake."""

    def ensure_connected(self, now: float) -> None:
        if self.socket is not None or now < self._retry_at:
            return
        context = zmq.Context.instance() if self.address.scheme == "inproc" else _context(os.getpid())
        socket = transport.new_socket(context, zmq.DEALER, self.address)
        socket.sndhwm = 0
        socket.connect_timeout = 5_000
        if self._credentials.curve and not self._probing:
            socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = self._credentials.curve
        self.socket, self._handshake_done = socket, False
        self.monitor = socket.get_monitor_socket(_EVENTS, f"inproc://queuesvc-connection-{os.urandom(8).hex()}")
        for each in (socket, self.monitor):
            self._poller.register(each, zmq.POLLIN)
        try:
            socket.connect(str(self.address))
        except zmq.ZMQError as error:
            self._refuse(Error(f"cannot connect to {self.address}: {error.strerror}"), now)
            return
        if not self._probing:
            self.send(Hello(_HELLO))

    def send(self, request: Any) -> None:
        if self._arena is not None and isinstance(request, Open):
            request = replace(request, shared_memory=True)
        if self.socket is not None:
            token = {} if self._credentials.token is None else {"token": self._credentials.token}
            try:
                self.socket.send_multipart(REQUESTS.encode(request, **token), zmq.DONTWAIT)
            except zmq.Again:
                return  # The connection has just ended, and the monitor is about to say so.

    def read(self) -> None:
        """Take messages in for `replies`. It needs no lock."""
        while self.socket is not None and (frames := transport.receive(self.socket)) is not None:
            try:
                reply = REPLIES.decode(frames)
                if isinstance(reply, Rows):
                    reply = self._unpacked(reply)
            except ProtocolError as error:
                reply = error
            if isinstance(reply, Welcome) and reply.shared_memory and self._wants_arena:
                self._arena = SharedArena.attach(reply.shared_memory)
            self._arrived.append(reply)

    def release_leases(self) -> None:
        """This may copy rows, and needs no lock, so that no trainer waits meanwhile."""
        for lease in self._arena.release(time.monotonic()) if self._arena else ():
            self.send(Release(lease))

    def replies(self, now: float) -> Iterator[Any]:
        """What has been read for calls and streams. Replies about the connection itself are handled here."""
        while self._arrived:
            reply, self.heard_at = self._arrived.popleft(), now
            if isinstance(reply, ProtocolError):
                self._refuse(
                    ProtocolError(f"{self.address} is not a daemon that this client understands: {reply}"), now
                )
            elif isinstance(reply, Welcome):
                self.welcome, self.refusal = reply, None
                self.has_answered = self.has_been_tried = True
            elif isinstance(reply, Failure) and reply.id in (None, _HELLO):
                self._refuse(type(reply.error())(f"{self.address}: {reply.message}"), now)
            else:
                yield reply

    def handle_events(self, now: float) -> None:
        """Act on the socket's events."""
        while self.monitor is not None and (frames := transport.receive(self.monitor)) is not None:
            event, detail = struct.unpack("=HI", frames[0])
            if event == zmq.EVENT_CONNECTED:
                self._connected_at = now
            elif event == zmq.EVENT_CONNECT_RETRIED:
                self.has_been_tried = True
            elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED and not self._probing:
                self._handshake_done, self._failed_handshakes = True, 0
            else:
                self._handle_failure(event, detail, now)

    def close(self, linger_ms: int = 0) -> None:
        if self.socket is not None and self.monitor is not None:
            self.socket.disable_monitor()
            for each in (self.socket, self.monitor):
                self._poller.unregister(each)
                each.close(linger_ms)
        if self._arena is not None:
            self._arena.close()
        self.socket = self.monitor = self.welcome = self._arena = None
        self._arrived.clear()

    def _unpacked(self, rows: Rows) -> ReceivedRows:
        if rows.lease is None:
            return ReceivedRows(rows.id, rows.stream, rows.credit_due, rows.samples.unpacked())
        if self._arena is None:
            raise ProtocolError("it sent rows in shared memory, which was not asked for")
        return self._arena.receive(rows, rows.lease, time.monotonic())

    @property
    def _probing(self) -> bool:
        """A daemon disconnects with no error on a wrong server key, and so does a relay with nothing behind it.

        To tell them apart, every third attempt uses no keys and sends nothing: only a daemon reports a mismatch.
        """
        return self._failed_handshakes == 2 and self._credentials.curve is not None

    def _handle_failure(self, event: int, detail: int, now: float) -> None:
        has_keys = self._credentials.curve is not None
        mismatch = event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL and detail == zmq.PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH
        problem = None
        if self._probing:
            self._failed_handshakes = 3 if mismatch else 0
        elif mismatch and has_keys:
            problem = "does not use keys: leave out keys="
        elif mismatch:
            problem = "uses keys: pass keys=, the folder that has them"
        elif event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            problem = "does not admit this client's key"
        elif has_keys and not self._handshake_done and now - self._connected_at < _PROMPT_DISCONNECT_S:
            self._failed_handshakes = (self._failed_handshakes + 1) % 4
            problem = None if self._failed_handshakes else "has another key than the server.key that was given"
        if problem:
            self._refuse(AuthError(f"the daemon at {self.address} {problem}"), now)
        else:
            self.close()
            self.has_been_tried, self.refusal, self._retry_at = True, None, now + _RETRY_S

    def _refuse(self, error: Error, now: float) -> None:
        self.close()
        self.refusal, self._retry_at = error, now + _RETRY_REFUSED_S
        self.has_answered = self.has_been_tried = True
