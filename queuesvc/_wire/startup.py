"""What `queuesvc.serve` and the private daemon that it starts say to each other."""

from dataclasses import dataclass

from queuesvc._wire.codec import Codec


@dataclass(frozen=True)
class Start:
    settings: str
    """JSON, which unlike msgpack can carry a file name that is not UTF-8."""


@dataclass(frozen=True)
class Started:
    address: str


@dataclass(frozen=True)
class StartFailed:
    kinds: list[str]
    """The names of the error's class and of its bases."""
    message: str


TO_DAEMON = Codec([Start])
FROM_DAEMON = Codec([Started, StartFailed])
