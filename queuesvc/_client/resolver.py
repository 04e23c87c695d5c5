"""Resolves host names periodically, on a thread of its own, since a lookup can take seconds."""

import contextlib
import socket
import threading
from collections.abc import Callable, Sequence

from queuesvc._wire.transport import Address

_EVERY_S = 2.0


class Resolver:
    def __init__(self, addresses: Sequence[Address], changed: Callable[[], None]) -> None:
        self._found = {address: [] if address.is_name else [address] for address in addresses}
        self._changed = changed
        self._stopped = threading.Event()
        if any(address.is_name for address in addresses):
            threading.Thread(target=self._run, name="queuesvc-resolver", daemon=True).start()

    @property
    def addresses(self) -> list[Address]:
        return list(dict.fromkeys(found for each in self._found.values() for found in each))

    @property
    def unknown_hosts(self) -> list[str]:
        return [address.host for address, found in self._found.items() if not found]

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.is_set():
            for address in (address for address in self._found if address.is_name):
                # When a lookup fails, the last answer stands.
                with contextlib.suppress(OSError, UnicodeError):
                    answers = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
                    hosts = sorted({str(answer[4][0]) for answer in answers})
                    self._found[address] = [Address("tcp", host, address.port) for host in hosts]
            self._changed()
            self._stopped.wait(_EVERY_S if self.addresses else _EVERY_S / 8)
