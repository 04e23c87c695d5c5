"""Where a host's connections go. Names are looked up on a thread, as a resolver may take many seconds to fail."""

import contextlib
import random
import socket
import threading
import time
from typing import Any

_LASTS_S = 5.0
_FIRST_WAIT_S = 1.0

Address = tuple[int, Any]
"""A family, and what `connect` takes."""


class Addresses:
    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port
        self._known: list[Address] = []
        self.unreachable: set[Address] = set()
        """They are passed over while there is another."""
        self._look_up().join(_FIRST_WAIT_S)

    def pick(self) -> Address:
        """Raises `OSError` until a lookup has succeeded. After that, a failed one changes nothing."""
        if time.monotonic() > self._stale_at:
            self._look_up()
        if not (known := self._known):
            raise ConnectionError(f"the name {self._host!r} is not known")
        self.unreachable = self.unreachable & set(known) if set(known) - self.unreachable else set()
        usable = [address for address in known if address not in self.unreachable]
        # The system lists first the family that it has a route for. S3 asks clients to spread over its addresses.
        return random.SystemRandom().choice([address for address in usable if address[0] == usable[0][0]])

    def _look_up(self) -> threading.Thread:
        def look_up() -> None:
            with contextlib.suppress(OSError, UnicodeError):
                found = socket.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
                self._known = [(entry[0], entry[4]) for entry in found]
            self._stale_at = time.monotonic() + _LASTS_S

        self._stale_at = float("inf")
        thread = threading.Thread(target=look_up, name="lookup", daemon=True)
        thread.start()
        return thread
