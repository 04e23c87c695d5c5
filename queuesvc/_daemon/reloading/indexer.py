"""Opens a configuration's datasets in a process of their own, which hands their descriptors back.

Indexing holds the GIL, takes memory and may run the user's code, none of which a daemon that is serving can afford.
"""

import dataclasses
import json
import os
import pickle
import traceback
from dataclasses import dataclass

from queuesvc._base import launch, system
from queuesvc._base.errors import ConfigError, Error
from queuesvc._base.logs import start_logging
from queuesvc._config.catalog import open_all
from queuesvc._config.config import Config
from queuesvc._sources.base import Handle
from queuesvc._sources.comparison import is_unchanged
from queuesvc._wire.channel import Channel, parent_channel, start_child
from queuesvc._wire.codec import Codec


@dataclass(frozen=True)
class Index:
    pickled: str
    """The configuration and the handles in use, in hexadecimal. Only the child unpickles, and only its parent's."""


@dataclass(frozen=True)
class Opened:
    """A dataset, whose descriptors come with the message."""

    name: str
    params: str | None
    """Its handle's, as JSON. None if the handle in use is as good."""
    fds: list[int]
    warnings: list[str]


@dataclass(frozen=True)
class Finished:
    error: str | None = None


_CODEC = Codec([Index, Opened, Finished])


def open_in_child(config: Config, in_use: dict[str, Handle]) -> dict[str, Handle | None]:
    """Each dataset's new handle, whose descriptors the caller owns, or None if that in use is as good."""
    inherited = [fd for handle in in_use.values() for fd in handle.fds]
    process, channel = start_child(__name__, _CODEC, _CODEC, inherited)
    handles: dict[str, Handle | None] = {}
    try:
        channel.send(Index(pickle.dumps((dataclasses.replace(config, token=None), in_use)).hex()))
        for message in channel.receive_until_exit(process):
            if isinstance(message, Opened):
                handles[message.name] = _received(message, channel)
            elif message.error is None:
                return handles
            else:
                raise ConfigError(message.error)
        raise Error(f"the process that indexes the datasets {launch.how_it_ended(process.wait())}")
    except BaseException:
        for handle in filter(None, handles.values()):
            handle.close()
        raise
    finally:
        channel.close()
        launch.stop([process], asked_s=1.0, terminated_s=0.0)


def _received(message: Opened, channel: Channel) -> Handle | None:
    if message.params is None:
        return None
    theirs = Handle(json.loads(message.params), tuple(message.fds), tuple(message.warnings))
    return theirs.renumbered(channel.take_fds(len(message.fds)))


def main() -> None:
    system.die_with_parent()
    channel = parent_channel(_CODEC, _CODEC)
    config, in_use = pickle.loads(bytes.fromhex(channel.receive_only().pickled))
    start_logging(config.log_format, config.log_level)
    try:
        for name, handle in open_all(config).items():
            if name in in_use and is_unchanged(in_use[name], handle):
                channel.send(Opened(name, None, [], []))
            else:
                params = json.dumps(handle.params)
                channel.send(Opened(name, params, list(handle.fds), list(handle.warnings)), handle.fds)
    except Exception as error:
        channel.send(Finished(str(error) if isinstance(error, Error) else traceback.format_exc().rstrip()))
    else:
        channel.send(Finished())
    os._exit(0)  # A thread that is stuck in a read must not hold up the exit.


if __name__ == "__main__":
    main()
