"""Addresses, keys and socket settings, the same for clients and daemons."""

import contextlib
import errno
import ipaddress
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import zmq
import zmq.utils.z85

from queuesvc._base.errors import ConfigError

DEFAULT_ADDRESS = "tcp://127.0.0.1:5555"
TOKEN_VARIABLE = "QUEUESVC_TOKEN"
HEARTBEAT_MS = 2_000
HEARTBEAT_TIMEOUT_MS = 10_000
_KEY_CHARACTERS = 40
_READABLE = int(zmq.POLLIN)

Socket = zmq.Socket[bytes]


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    """A path for `ipc`."""
    port: int = 0

    @classmethod
    def parse(cls, text: object, name: str = "address") -> "Address":
        scheme, _, rest = str(text).rpartition("://")
        if isinstance(text, str) and scheme in ("ipc", "inproc") and rest:
            return cls(scheme, rest)
        match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.*-]+)):(\d{1,5}|\*)/?", rest)
        if not isinstance(text, str) or scheme not in ("", "tcp") or not match:
            raise ConfigError(f"{name} must look like tcp://HOST:PORT or ipc://PATH, not {text!r}")
        port = 0 if match[3] == "*" else int(match[3])
        if port > 65535:
            raise ConfigError(f"the port of {name} {text!r} is above 65535")
        return cls("tcp", match[1] or match[2], port)

    def __str__(self) -> str:
        if self.scheme != "tcp":
            return f"{self.scheme}://{self.host}"
        return f"tcp://[{self.host}]:{self.port}" if self.is_ipv6 else f"tcp://{self.host}:{self.port}"

    @property
    def is_ipv6(self) -> bool:
        return self.scheme == "tcp" and ":" in self.host

    @property
    def is_name(self) -> bool:
        """Whether the host must be looked up."""
        with contextlib.suppress(ValueError):
            return self.scheme == "tcp" and not ipaddress.ip_address(self.host)
        return True

    @property
    def is_local(self) -> bool:
        """Whether only this machine can reach it."""
        if self.scheme != "tcp":
            return True
        return self.host == "localhost" if self.is_name else ipaddress.ip_address(self.host).is_loopback


def new_socket(context: zmq.Context[Any], kind: int, address: Address) -> Socket:
    socket: Socket = context.socket(kind)
    socket.linger = 0
    socket.ipv6 = address.is_ipv6
    # With a full receive queue libzmq stops reading. If the peer then dies, the next heartbeat in either direction
    # aborts the process (libzmq issues 4364 and 3937), so the queue must have no limit. Credit bounds what a client
    # receives, and `FloodGuard` what a daemon does.
    socket.rcvhwm = 0
    socket.heartbeat_ivl = HEARTBEAT_MS
    socket.heartbeat_timeout = HEARTBEAT_TIMEOUT_MS
    return socket


def receive(socket: Socket) -> list[memoryview] | None:
    """The frames of the next message, uncopied, or None if there is none."""
    if not cast(int, socket.get(zmq.EVENTS)) & _READABLE:
        return None
    frame = socket.recv(zmq.DONTWAIT, copy=False)
    frames = [frame.buffer]
    while frame.more:
        frame = socket.recv(copy=False)
        frames.append(frame.buffer)
    return frames


def read_token(given: object) -> str | None:
    """The token that was given, or else the variable's. No error shows it."""
    if not isinstance(given, str | None):
        raise ConfigError(f"token must be text, not {type(given).__name__}")
    token = given or os.environ.get(TOKEN_VARIABLE) or None
    if token and re.search("[\ud800-\udfff]", token):
        raise ConfigError(f"{'the token' if given else TOKEN_VARIABLE} must be UTF-8 text, not arbitrary bytes")
    return token


def read_key(folder: Path, name: str, secret: bool = False) -> bytes:
    """A key from one of ZeroMQ's certificate files, such as `server.key` or `client.key_secret`."""
    from zmq.auth import load_certificate

    path = folder / f"{name}.key{'_secret' if secret else ''}"
    try:
        key = load_certificate(path)[1 if secret else 0]
    except OSError as error:
        reason = error.strerror or os.strerror(errno.ENOENT)
        raise ConfigError(f"cannot read {str(path)!r}: {reason}; `queuesvc keygen DIR` writes keys") from None
    except (ValueError, IndexError):
        key = None
    if key is None or len(key) != _KEY_CHARACTERS or not set(key) <= set(zmq.utils.z85.Z85CHARS):
        raise ConfigError(f"{str(path)!r} does not hold a {'secret' if secret else 'public'} CURVE key")
    return key


def write_keys(folder: Path) -> list[Path]:
    """A key pair for the daemon and one for a client. Existing keys are never replaced."""
    from zmq.auth import create_certificates

    names = ("server", "client")
    paths = [folder / f"{name}.key{suffix}" for name in names for suffix in ("", "_secret")]
    try:
        for path in paths:
            if path.exists():
                raise ConfigError(f"{str(path)!r} exists already; choose another folder, or remove the old keys first")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in names:
            (folder / f"{name}.key_secret").touch(0o600, exist_ok=False)  # pyzmq would leave it readable by everyone.
            create_certificates(folder, name)
    except OSError as error:
        raise ConfigError(f"cannot write keys in {str(folder)!r}: {error.strerror}") from None
    return paths
