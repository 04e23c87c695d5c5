"""Overlaps many remote reads in one thread, though the code that reads is written as if it could wait.

An errand runs a read until that needs a reply, sends the request and abandons the run. When the reply is in, the read
runs again from its start, and finds it. So a read must be safe to repeat, as retries require anyway.
"""

import threading
from collections.abc import Callable, Hashable

from queuesvc._storage.exchanges import Connections, Exchange


class _Pending(BaseException):
    """Not an `Exception`, so that no handler in the read takes it for a failure."""


class Declined(Exception):
    """The read must be made in the ordinary way."""


class _Running(threading.local):
    errand: "Errand | None" = None


running = _Running()
"""Has the errand that this thread is running, if any."""


class Errand:
    def __init__(self, connections: Connections, read: Callable[[], None], give_up: Callable[[], None]) -> None:
        self._connections, self._read, self._give_up = connections, read, give_up
        self._exchanges: dict[Hashable, Exchange] = {}
        self.awaited: Exchange | None = None
        """None once it has ended, in whatever way."""

    def reply(self, request: Hashable, make: Callable[[], Exchange]) -> Exchange:
        """For the read: the finished exchange that `request` names. The first call starts it, and does not return."""
        if request in self._exchanges:
            return self._exchanges[request]
        self.awaited = self._exchanges[request] = make()
        self._connections.start(self.awaited)
        raise _Pending

    def run(self) -> None:
        running.errand, self.awaited = self, None
        try:
            self._read()
        except _Pending:
            pass
        except Exception:
            self.cancel()
            self._give_up()
        finally:
            running.errand = None

    def cancel(self) -> None:
        if self.awaited:
            self._connections.cancel(self.awaited)
            self.awaited = None


class Errands:
    def __init__(self) -> None:
        self._connections = Connections()
        self._waiting: list[Errand] = []

    @property
    def unfinished(self) -> int:
        return sum(errand.awaited is not None for errand in self._waiting)

    def begin(self, read: Callable[[], None], give_up: Callable[[], None]) -> Errand:
        """`give_up` is called if `read` raises, for whatever reason."""
        errand = Errand(self._connections, read, give_up)
        errand.run()
        self._waiting.append(errand)
        return errand

    def advance(self, timeout_s: float = 0.0) -> None:
        """Take in what has arrived, waiting up to `timeout_s` for something, and go on with the errands that can."""
        self._connections.advance(timeout_s)
        for errand in self._waiting:
            if errand.awaited and errand.awaited.is_over:
                errand.run()
        self._waiting = [errand for errand in self._waiting if errand.awaited]
