"""Where bytes come from: mounted file systems and S3."""

import os
import re
import threading
from pathlib import Path

from queuesvc._base.errors import ConfigError
from queuesvc._storage.base import Backend, text
from queuesvc._storage.local import LocalFiles
from queuesvc._storage.s3 import S3Objects

S3 = "s3://"


def is_remote(location: str) -> bool:
    return location.startswith(S3)


def locate(path: str, base: str | Path) -> str:
    """The location that a user means by `path`, with no slash at its end. A relative one starts at `base`."""
    if is_remote(path):
        return S3 + path[len(S3) :].rstrip("/")
    if scheme := re.match(r"[A-Za-z][\w+]+://", path):
        raise ConfigError(f"cannot read {path!r}: {scheme[0]} is not supported; give a local path or an s3:// URL")
    whole = Path(base, os.path.expanduser(path)).absolute()
    # Dropping `..` by the text alone would be wrong after a link.
    name = os.path.realpath(whole) if ".." in whole.parts else str(whole)
    try:
        return text(os.fsencode(name))
    except UnicodeError:
        return name


class Storage:
    """Gives the backend for a location."""

    def __init__(self) -> None:
        self._local = LocalFiles()
        self._s3: S3Objects | None = None
        self._lock = threading.Lock()

    def at(self, location: str) -> Backend:
        if not location.startswith(S3):
            return self._local
        with self._lock:
            self._s3 = self._s3 or S3Objects()
        return self._s3
