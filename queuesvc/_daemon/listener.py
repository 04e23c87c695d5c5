"""The daemon's socket: authentication, request limits, and non-blocking sends."""

import contextlib
import errno
import hmac
import os
import socket
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import zmq
import zmq.utils.z85

from queuesvc._base.errors import AuthError, ConfigError, Error
from queuesvc._config.config import Config
from queuesvc._daemon.flood_guard import FloodGuard
from queuesvc._wire import transport
from queuesvc._wire.codec import ProtocolError, read_header
from queuesvc._wire.messages import MAX_HEADER_BYTES, REPLIES, REQUESTS, Failure
from queuesvc._wire.transport import TOKEN_VARIABLE, Address

INSIDE_ADDRESS = "inproc://queuesvc-daemon"
"""Where threads of the daemon's own process connect. The token is asked of them too, but no keys."""

_TURN_S = 0.01  # How long requests are read before the workers get a turn.
_SPARE_BYTES = 1 << 20  # A request just over the limit gets a message. ZeroMQ disconnects for one far over it.
_LAST = int(zmq.DONTWAIT)
_MORE = int(zmq.DONTWAIT | zmq.SNDMORE)


def check_access(config: Config) -> None:
    if not (config.bind.is_local or config.token or config.keys or config.allow_anyone):
        raise ConfigError(
            f"{config.bind} can be reached from other machines: set {TOKEN_VARIABLE}, give --keys, "
            "or pass --allow-anyone"
        )


class Listener:
    def __init__(self, config: Config) -> None:
        check_access(config)
        self._token = config.token.encode() if config.token else None
        self._max_bytes = config.limits.max_request_bytes
        self._bind = config.bind
        self.gone: set[bytes] = set()
        """Peers that a message could not be sent to."""
        self.socket = transport.new_socket(zmq.Context.instance(), zmq.ROUTER, config.bind)
        self.socket.router_mandatory = True
        self.socket.maxmsgsize = self._max_bytes + _SPARE_BYTES
        self.socket.sndhwm = 8192  # Credit keeps rows far below this. A peer that gets there is not reading.
        self.socket.backlog = 1024
        self.socket.bind(INSIDE_ADDRESS)
        self._client_keys: set[bytes] | None = None
        if config.keys:
            self.socket.curve_secretkey = transport.read_key(config.keys, "server", secret=True)
            self.socket.curve_server = True
            self._client_keys = _client_keys(config.keys)
        self.socket.zap_domain = b"queuesvc"  # Without a domain, ZeroMQ asks only about CURVE connections.
        self.gate: transport.Socket = zmq.Context.instance().socket(zmq.REP)
        """The ZAP socket, on which ZeroMQ asks whether to admit a connection. Until then the peer can send nothing."""
        self.gate.bind("inproc://zeromq.zap.01")
        self.address = self._listen(config.bind)
        self._flood_guard = FloodGuard(Address.parse(self.address), self._max_bytes)

    def _listen(self, address: Address) -> str:
        try:
            if address.scheme == "ipc":
                _refuse_if_taken(address.host)
            elif address.is_name and address.host != "*":
                address = Address("tcp", socket.gethostbyname(address.host), address.port)
            self.socket.bind(str(address))
        except (zmq.ZMQError, OSError) as error:
            hint = "; stop what is using it, or choose another with --bind" if error.errno == errno.EADDRINUSE else ""
            raise ConfigError(
                f"cannot listen on {self._bind}: {str(error.strerror).partition(' (')[0]}{hint}"
            ) from None
        return self.socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def answer_gate(self) -> None:
        """Admit or refuse the connections that wait. During a flood they go on waiting."""
        self._flood_guard.start()  # Only a connection that has been admitted can flood.
        while not self._flood_guard.is_flooded and (frames := transport.receive(self.gate)) is not None:
            version, sequence, *_, key = map(bytes, frames)
            is_admitted = self._client_keys is None or key in self._client_keys
            status = (b"200", b"OK") if is_admitted else (b"400", b"unknown key")
            self.gate.send_multipart([version, sequence, *status, b"", b""])

    def requests(self) -> Iterator[tuple[bytes, Any]]:
        """Admitted, well-formed requests with their peers. The others are answered here."""
        deadline = time.monotonic() + _TURN_S
        while time.monotonic() < deadline:
            if (received := transport.receive(self.socket)) is None:
                self._flood_guard.queue_emptied()
                return
            peer, frames, number = bytes(received[0]), received[1:], None
            if peer in self.gone:
                continue
            try:
                header = read_header(frames, min(MAX_HEADER_BYTES, self._max_bytes))
                number = header["id"] if type(header.get("id")) is int else None
                self._admit(header.get("token"))
                if (size := sum(map(len, frames))) > self._max_bytes:
                    raise ProtocolError(f"the request has {size} bytes, over max_request_bytes ({self._max_bytes})")
                request = REQUESTS.read(header, frames)
            except Error as error:
                self.send(peer, Failure.of(error, number))
            else:
                yield peer, request

    def _admit(self, token: object) -> None:
        if self._token is None:
            return
        if not isinstance(token, str):
            raise AuthError(f"the daemon wants a token: set {TOKEN_VARIABLE}, or pass token= to connect")
        if not hmac.compare_digest(token.encode(), self._token):
            raise AuthError("the daemon refused the token")

    def send(self, peer: bytes, message: Any) -> list[zmq.MessageTracker]:
        """Large arrays are sent without a copy, and must not change until every tracker is done."""
        frames = REPLIES.encode(message)
        trackers = []
        try:
            self.socket.send(peer, _MORE)
        except zmq.ZMQError:
            self.gone.add(peer)
            return []
        for number, frame in enumerate(frames, 1):
            flags = _MORE if number < len(frames) else _LAST
            if len(frame) < zmq.COPY_THRESHOLD:
                self.socket.send(frame, flags)
            else:
                trackers.append(self.socket.send(frame, flags, copy=False, track=True))
        return trackers

    def close(self) -> None:
        self._flood_guard.close()
        self.socket.close()
        self.gate.close(0)
        if self._bind.scheme == "ipc":
            with contextlib.suppress(OSError):
                os.unlink(self._bind.host)


def _client_keys(folder: Path) -> set[bytes]:
    names = [path.stem for path in folder.glob("*.key") if path.stem != "server"]
    if not names:
        raise ConfigError(f"{str(folder)!r} has no client's public key, such as client.key")
    return {zmq.utils.z85.decode(transport.read_key(folder, name)) for name in names}


def _refuse_if_taken(path: str) -> None:
    """ZeroMQ would remove whatever lies at the path, be it a running daemon's socket or somebody's file."""
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise OSError(errno.EEXIST, "a file that is not a socket is in the way")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        if probe.connect_ex(path) != errno.ECONNREFUSED:
            raise OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE))
