"""Reads a dataset's annotations in a process of their own.

Parsing a large file holds the GIL for many seconds and takes gigabytes, neither of which the daemon can afford.
"""

import json
import os
from dataclasses import dataclass

from queuesvc._base import launch, system
from queuesvc._base.errors import ConfigError, Error
from queuesvc._base.limits import Limits
from queuesvc._sources import attach
from queuesvc._sources.annotations.store import FD
from queuesvc._sources.base import Handle
from queuesvc._wire.channel import parent_channel, start_child
from queuesvc._wire.codec import Codec


@dataclass(frozen=True)
class Read:
    params: str
    """The handle's, as JSON."""
    limits: dict[str, int]


@dataclass(frozen=True)
class Finished:
    error: str | None = None


_CODEC = Codec([Read, Finished])


def read_in_child(handle: Handle, limits: Limits) -> None:
    """Afterwards `Source.annotations` is quick in every process that has the handle. Raises `ConfigError`."""
    process, channel = start_child(__name__, _CODEC, _CODEC, handle.fds)
    try:
        channel.send(Read(json.dumps(handle.params), vars(limits)))
        answers = list(channel.receive_until_exit(process))
        status = process.wait()
    finally:
        channel.connection.close()
        launch.stop([process], 0, 0)
    error = answers[0].error if answers else f"the process that read them {launch.how_it_ended(status)}"
    if error is not None:
        os.ftruncate(handle.params[FD], 0)
        raise ConfigError(error)


def main() -> None:
    system.die_with_parent()
    channel = parent_channel(_CODEC, _CODEC)
    request = channel.receive_only()
    try:
        attach(json.loads(request.params), Limits(**request.limits)).annotations()
    except Error as error:
        channel.send(Finished(str(error).encode(errors="backslashreplace").decode()))
    else:
        channel.send(Finished())


if __name__ == "__main__":
    main()
