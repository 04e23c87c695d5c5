"""Every error that queuesvc raises on purpose."""

from typing import Any


class Error(Exception):
    """The base of all queuesvc errors."""


class ConfigError(Error, ValueError):
    """A call, an option or a configuration file is wrong, or does not match the data."""


class SampleError(Error):
    """A record could not be turned into a sample. `key` names it."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.key)


class Unavailable(Error):
    """The daemon, its workers or its storage cannot be reached."""


class AuthError(Error):
    """The token or the keys were refused."""


class OutOfRange(Error):
    """The input has ended."""


class Cancelled(Error):
    """The queue, stream or client was closed."""


class InvalidArgument(Error):
    """A value has the wrong shape, type or content for an operation."""


class DataLoss(Error):
    """A record file is cut or damaged."""


class NotFound(Error):
    """A file does not exist."""


class BadRecord(InvalidArgument):
    """One record is missing or cannot be used. The message is the reason alone: whoever catches it adds the key."""


class StorageError(Unavailable):
    """Storage failed, and the record may well be fine. It is retried and raised, never substituted."""
