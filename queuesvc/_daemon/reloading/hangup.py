"""SIGHUP asks for a reload, unless it says that the daemon's terminal has been closed."""

import contextlib
import os
import signal
import threading
import time
from queue import SimpleQueue

_WATCH_S, _STEP_S = 2.0, 0.05


class Hangups:
    """Make it on the main thread."""

    def __init__(self) -> None:
        self._received = 0
        self._taken = 0
        self._to_watch: SimpleQueue[None] | None = None
        # Under `nohup` the daemon is meant to outlive its terminal.
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN and _has_terminal():
            self._to_watch = SimpleQueue()
            threading.Thread(target=_stop_with_terminal, args=(self._to_watch,), daemon=True).start()
        signal.signal(signal.SIGHUP, self._handle)

    def take(self) -> bool:
        """Whether one has come since the last call."""
        taken, self._taken = self._taken, self._received
        return taken != self._taken

    def _handle(self, number: int, frame: object) -> None:
        self._received += 1
        if self._to_watch is not None:
            self._to_watch.put(None)


def _stop_with_terminal(hangups: SimpleQueue[None]) -> None:
    while True:
        hangups.get()
        # A terminal program may send the signal a moment before it closes the terminal.
        deadline = time.monotonic() + _WATCH_S
        while time.monotonic() < deadline:
            if not _has_terminal():
                os.kill(os.getpid(), signal.SIGTERM)
                return
            time.sleep(_STEP_S)


def _has_terminal() -> bool:
    with contextlib.suppress(OSError):
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
        return True
    return False
