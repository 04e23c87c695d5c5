"""Asks Linux what a hung process is waiting for."""

import contextlib
from pathlib import Path

_NOT_IO = ("nanosleep", "futex", "pause", "sigsuspend")
"""In the names of the kernel functions where a thread waits for a timer, a lock or a signal."""


def waits_for_io(pid: int) -> bool:
    """Whether the main thread is not running, and some thread is blocked on a file, a page, a pipe or a socket.

    A wait that the kernel does not name counts as I/O: to take a good record for a bad one is the worse mistake.
    """
    found = False
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(OSError):
            state = (thread / "stat").read_bytes().rpartition(b")")[2].split()[0]
            if state == b"R" and thread.name == str(pid):
                return False
            found |= state == b"D" or (state == b"S" and not _is_own_wait(thread))
    return found


def _is_own_wait(thread: Path) -> bool:
    try:
        function = (thread / "wchan").read_text()
    except OSError:
        return False
    return any(word in function for word in _NOT_IO)
