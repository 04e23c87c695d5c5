"""A private daemon, which lives no longer than the program that started it."""

import atexit
import json
import os
import shutil
import signal
import tempfile
from collections.abc import Mapping
from typing import Any, Self

from queuesvc._base import launch
from queuesvc._base.errors import ConfigError, DataLoss, Error, InvalidArgument, NotFound, Unavailable
from queuesvc._base.types import JsonDict
from queuesvc._wire.channel import Channel, start_child
from queuesvc._wire.startup import FROM_DAEMON, TO_DAEMON, Start, Started

_MAX_SOCKET_PATH = 100
_ERRORS = {kind.__name__: kind for kind in (ConfigError, DataLoss, InvalidArgument, NotFound, Unavailable)}


class Daemon:
    """A running private daemon, from `serve`."""

    address: str
    """What to give `connect`."""

    def __init__(
        self, source: str | JsonDict | None, options: dict[str, Any], folder: str | None = None, fork: bool = False
    ) -> None:
        """`folder` is a new one from `private_folder`, which the daemon removes when it ends.

        With `fork`, the daemon and its workers are forks of this process as it is now.
        """
        self._snapshots: list[object] = []
        """Workers that are started later load the program's objects too, so these must last."""
        self._token = options.get("token")
        options = self._sent(options)
        if isinstance(source, dict) and isinstance(tables := source.get("datasets"), Mapping):
            source = source | {"datasets": {name: self._sent(table) for name, table in tables.items()}}
        try:
            settings = json.loads(json.dumps({"source": source, "options": options}, default=_as_json))
        except (TypeError, ValueError) as error:
            raise ConfigError(f"cannot hand the options to the daemon: {error}") from None
        # Only this user can enter the folder, so its socket is safe without a token, and cheaper than TCP.
        folder = folder or private_folder()
        fits = len(os.fsencode(folder)) + len("/socket") <= _MAX_SOCKET_PATH
        settings |= {
            "parent": os.getpid(),
            "folder": folder,
            "bind": f"ipc://{folder}/socket" if fits else "tcp://127.0.0.1:0",
        }
        self._process, channel = start_child(
            "queuesvc._daemon", TO_DAEMON, FROM_DAEMON, runs_user_code=False, fork=fork
        )
        self._folder, self._owner = folder, os.getpid()
        atexit.register(self.close)
        try:
            self.address = self._start(channel, settings)
        except BaseException:
            self.close()
            raise

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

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

    def _sent(self, table: Any) -> Any:
        """A dataset's table in which `python` names a factory, where it may have been an object."""
        if not isinstance(table, Mapping) or isinstance(table.get("python"), str | None):
            return table
        from queuesvc._pickling.snapshot import Snapshot

        objects = {"dataset": table["python"], "args": table.get("args") or {}}
        self._snapshots.append(snapshot := Snapshot([objects], "give serve a function that builds the dataset"))
        return dict(table) | {"python": "queuesvc._sources.python.sent:load", "args": {"address": snapshot.address}}

    def _start(self, channel: Channel, settings: dict[str, Any]) -> str:
        with channel.connection:
            channel.send(Start(json.dumps(settings)))  # Not on the command line, which would show the token.
            answer = next(channel.receive_until_exit(self._process), None)
        if answer is None:
            raise Unavailable(f"the daemon {launch.how_it_ended(self._process.wait())} before it was ready")
        if not isinstance(answer, Started):
            raise next((_ERRORS[name] for name in answer.kinds if name in _ERRORS), Error)(answer.message)
        return answer.address


def serve(source: Any = None, **options: Any) -> Daemon:
    """Start a daemon, and return once it is ready.

    `source` is a data path, a TOML file, a dict in that file's form, a dataset object, or a function that makes one.
    An object is served as it is now: later changes to it have no effect.

    The options are those of `queuesvc serve`, and `token`. Unless `bind` is set, it listens on a socket file that
    only this user can reach. None for `bind`, `http` or `keys` sets aside what the file or a variable says of it.
    The daemon stops at the end of a `with` block, on `close()`, or when this process ends.
    """
    if source is None or isinstance(source, str | os.PathLike):
        return Daemon(None if source is None else os.fspath(source), options)
    if isinstance(source, Mapping):
        return Daemon(dict(source), options)
    is_dataset = hasattr(source, "__len__") and hasattr(source, "__getitem__") and not isinstance(source, bytes)
    if not (is_dataset or callable(source)):
        raise ConfigError(
            f"source must be a path, a dict, an object with __len__ and __getitem__, or a function that gives one, "
            f"not {type(source).__name__}"
        )
    if options.get("python") is not None:
        raise ConfigError("give either a dataset object or python=, not both")
    return Daemon(None, options | {"python": source})


def private_folder() -> str:
    return tempfile.mkdtemp(prefix="queuesvc-")


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)
