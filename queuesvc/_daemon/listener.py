"""The daemon's socket: who may come in, and sending that never blocks."""

import contextlib
import errno
import hmac
import os
import socket
import stat
from collections.abc import Iterator
from typing import Any

import zmq
import zmq.utils.z85

from queuesvc._base.errors import AuthError, ConfigError, Error
from queuesvc._config.config import Config
from queuesvc._wire import transport
from queuesvc._wire.codec import ProtocolError, read_header
from queuesvc._wire.messages import MAX_HEADER_BYTES, REPLIES, REQUESTS, Failure
from queuesvc._wire.transport import TOKEN_VARIABLE, Address

INSIDE_ADDRESS = "inproc://queuesvc-daemon"
"""Where threads of the daemon's own process connect. The token is asked of them too, but no keys."""

_AT_ONCE = 256  # Requests read before the workers get a turn.
_SPARE_BYTES = 1 << 20  # A request just over the limit gets a message. ZeroMQ hangs up on one far over it.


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
        self._most_bytes = config.limits.max_request_bytes
        self._bind = config.bind
        self.gone: set[bytes] = set()
        """Peers that a message could not be sent to."""
        self.socket = transport.new_socket(zmq.Context.instance(), zmq.ROUTER, config.bind)
        self.socket.router_mandatory = True
        self.socket.maxmsgsize = self._most_bytes + _SPARE_BYTES
        self.socket.rcvhwm = 64
        self.socket.sndhwm = 8192  # Credit keeps rows far below this. A peer that gets there is not reading.
        self.socket.backlog = 1024
        self.socket.bind(INSIDE_ADDRESS)
        self.gate: transport.Socket | None = None
        """Where ZeroMQ asks whether a CURVE key is admitted."""
        if config.keys:
            self.socket.curve_secretkey = transport.read_key(config.keys, "server", secret=True)
            self.socket.curve_server = True
            names = [path.stem for path in config.keys.glob("*.key") if path.stem != "server"]
            self._admitted = {zmq.utils.z85.decode(transport.read_key(config.keys, name)) for name in names}
            if not self._admitted:
                raise ConfigError(f"{str(config.keys)!r} has no client's public key, such as client.key")
            self.gate = zmq.Context.instance().socket(zmq.REP)
            self.gate.bind("inproc://zeromq.zap.01")
        self.address = self._listen(config.bind)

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
        if self.gate is not None:
            version, sequence, *_, mechanism, key = self.gate.recv_multipart()
            verdict = (b"200", b"OK") if mechanism == b"CURVE" and key in self._admitted else (b"400", b"unknown key")
            self.gate.send_multipart([version, sequence, *verdict, b"", b""])

    def requests(self) -> Iterator[tuple[bytes, Any]]:
        """Admitted, well-formed requests with their peers. The others are answered here."""
        for _ in range(_AT_ONCE):
            if (received := transport.receive(self.socket)) is None:
                return
            peer, frames, number = bytes(received[0]), received[1:], None
            try:
                header = read_header(frames, min(MAX_HEADER_BYTES, self._most_bytes))
                number = header["id"] if type(header.get("id")) is int else None
                self._admit(header.get("token"))
                if (size := sum(map(len, frames))) > self._most_bytes:
                    raise ProtocolError(f"the request has {size} bytes, over max_request_bytes ({self._most_bytes})")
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
        """Large arrays are lent to ZeroMQ, not copied: leave them alone until every tracker is done."""
        frames = REPLIES.encode(message)
        lent = []
        try:
            self.socket.send(peer, _MORE)
        except zmq.ZMQError:
            self.gone.add(peer)
            return []
        for left, frame in zip(range(len(frames) - 1, -1, -1), frames, strict=True):
            flags = _MORE if left else _LAST
            if len(frame) < zmq.COPY_THRESHOLD:
                self.socket.send(frame, flags)
            else:
                lent.append(self.socket.send(frame, flags, copy=False, track=True))
        return lent

    def close(self) -> None:
        self.socket.close()
        if self.gate is not None:
            self.gate.close(0)
        if self._bind.scheme == "ipc":
            with contextlib.suppress(OSError):
                os.unlink(self._bind.host)


_LAST = int(zmq.DONTWAIT)
_MORE = int(zmq.DONTWAIT | zmq.SNDMORE)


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
