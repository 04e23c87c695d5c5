"""What a `Loader` reads from: a client, an address, or a daemon that it starts on a folder or a TOML file."""

import os
import weakref
from collections.abc import Sequence
from typing import Any, cast

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._client.client import Client, connect
from queuesvc._serve import Daemon, serve
from queuesvc._wire.transport import Address

Target = Client | Daemon | str | os.PathLike[str] | Sequence[str]

_started: "weakref.WeakValueDictionary[str, _OwnDaemon]" = weakref.WeakValueDictionary()


class _OwnDaemon:
    """Ends when the last loader that uses it lets go."""

    def __init__(self, source: str, options: JsonDict) -> None:
        self.daemon = serve(source, bind=None, http=None, keys=None, **options)
        weakref.finalize(self, self.daemon.close)


class ClientHandle:
    """The user's client, or one made from an address, which is made again in each process that it is taken to."""

    def __init__(self, target: Target, daemon_options: JsonDict) -> None:
        """`daemon_options` are for a daemon that is started here. Loaders with the same ones share it."""
        if not isinstance(target, Client | Daemon | str | os.PathLike | list | tuple):
            raise ConfigError(
                f"a Loader takes a client or an address, a Daemon or a path first, not {type(target).__name__}; "
                "to keep a Dataset of your own, use queuesvc.torch.DataLoader, or serve it: queuesvc.serve(dataset)"
            )
        self._target: Any = target
        self._daemon: _OwnDaemon | None = None
        self._own: Client | None = None
        self._pid = os.getpid()
        if is_path(target):
            source = os.fspath(cast("str | os.PathLike[str]", target))
            key = repr((self._pid, os.getcwd(), source, daemon_options))
            self._daemon = _started.get(key)
            if self._daemon is None or not self._daemon.daemon.is_running:
                self._daemon = _started[key] = _OwnDaemon(source, daemon_options)
            self._target = self._daemon.daemon

    @property
    def client(self) -> Client:
        if isinstance(self._target, Client):
            return self._target
        if self._own is None or self._pid != os.getpid():
            self._own, self._pid = connect(self._target), os.getpid()
        return self._own

    def close(self) -> None:
        if self._own is not None:
            self._own.close()
        self._daemon = None

    def __getstate__(self) -> JsonDict:
        if isinstance(self._target, Client):
            raise ConfigError("a Loader that was given a client cannot be copied or pickled; give it the address")
        target = self._target.address if isinstance(self._target, Daemon) else self._target
        return vars(self) | {"_target": target, "_daemon": None, "_own": None}


def is_path(target: object) -> bool:
    """Text that is no address is a path, unless it was plainly meant as one, which `connect` then explains."""
    if not isinstance(target, str):
        return isinstance(target, os.PathLike)
    try:
        Address.parse(target)
    except ConfigError:
        return not target.startswith(("tcp:", "ipc:", "inproc:"))
    return False
