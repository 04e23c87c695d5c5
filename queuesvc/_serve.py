"""A private daemon, which lives no longer than the program that started it."""

import atexit
import json
import os
import shutil
import signal
import subprocess
import tempfile
from typing import IO, Any, Self, cast

from queuesvc._base import launch
from queuesvc._base.errors import ConfigError, DataLoss, Error, InvalidArgument, NotFound, Unavailable

_MAX_SOCKET_PATH = 100
_ERRORS = {kind.__name__: kind for kind in (ConfigError, DataLoss, InvalidArgument, NotFound, Unavailable)}


class Daemon:
    """A running private daemon, from `serve`."""

    address: str
    """What to give `connect`."""

    def __init__(self, source: str | None, options: dict[str, Any]) -> None:
        try:
            order = json.loads(json.dumps({"source": source, "options": options}, default=_simpler))
        except (TypeError, ValueError) as error:
            raise ConfigError(f"cannot hand the options to the daemon: {error}") from None
        # Only this user can enter the folder, so its socket is safe without a token, and cheaper than TCP.
        folder = tempfile.mkdtemp(prefix="queuesvc-")
        fits = len(os.fsencode(folder)) + len("/socket") <= _MAX_SOCKET_PATH
        order |= {
            "parent": os.getpid(),
            "folder": folder,
            "bind": f"ipc://{folder}/socket" if fits else "tcp://127.0.0.1:0",
        }
        self._process = launch.start_module("queuesvc._daemon", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._folder, self._owner = folder, os.getpid()
        atexit.register(self.close)
        try:
            self.address = self._start(order)
        except BaseException:
            self.close()
            raise

    @property
    def pid(self) -> int:
        return self._process.pid

    def wait(self) -> int:
        """Block until the daemon has ended, and return its exit status."""
        return self._process.wait()

    def close(self) -> None:
        """Stop the daemon and all its children."""
        if os.getpid() == self._owner:  # A forked child's exit leaves its parent's daemon alone.
            launch.signal_group(self._process, signal.SIGTERM)
            launch.stop([self._process], asked_s=2.0, terminated_s=0.0)
            shutil.rmtree(self._folder, ignore_errors=True)
            atexit.unregister(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self, order: dict[str, Any]) -> str:
        # The options go through a pipe, for a token must never be on a command line.
        with cast(IO[bytes], self._process.stdin) as stdin:
            stdin.write(json.dumps(order).encode())
        with cast(IO[bytes], self._process.stdout) as stdout:
            line = stdout.readline()
        if not line:
            raise Unavailable(f"the daemon {launch.how_it_ended(self._process.wait())} before it was ready")
        answer = json.loads(line)
        if "address" not in answer:
            raise next((_ERRORS[name] for name in answer["kinds"] if name in _ERRORS), Error)(answer["message"])
        return answer["address"]


def serve(source: str | os.PathLike[str] | None = None, **options: Any) -> Daemon:
    """Start a daemon on a data path or a TOML file, and return once it is ready.

    The options are those of `queuesvc serve`, and `token`. Unless `bind` is set, it listens on a socket file that
    only this user can reach. None for `bind`, `http` or `keys` sets aside what the file or a variable says of it.
    The daemon stops at the end of a `with` block, on `close()`, or when this process ends.
    """
    if source is not None and not isinstance(source, str | os.PathLike):
        raise ConfigError(
            f"source must be a path, not {type(source).__name__}; "
            'for a Python dataset, name its factory: serve(python="module:factory")'
        )
    return Daemon(None if source is None else os.fspath(source), options)


def _simpler(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)
