"""Standard error for the daemon and its children, which never makes a writer wait for whoever reads the log.

Everything goes into a pipe. One thread moves it from there to a bounded buffer, and drops what does not fit. Another
writes the buffer to the real standard error, and is the only one that can block. Descriptor 2 of the daemon's own
process stays as it is, so that the message of a native crash is not lost in the buffer.
"""

import atexit
import contextlib
import io
import logging
import os
import select
import sys
import threading
from collections import deque

log = logging.getLogger("queuesvc")

MAX_BUFFERED_BYTES = 4 << 20
_READ_BYTES = 1 << 20
_FLUSH_S = 0.5
_STDOUT, _STDERR = 1, 2


class BufferedOutput:
    """What is written to `fd` reaches `target`, unless `target` has fallen `max_bytes` behind."""

    def __init__(self, target: int, max_bytes: int = MAX_BUFFERED_BYTES) -> None:
        self.dropped_lines = 0
        self._target, self._max_bytes = target, max_bytes
        self._source, self.fd = os.pipe()
        os.set_blocking(self._source, False)
        self._buffer: deque[bytes] = deque()
        self._buffered_bytes = self._reported_lines = 0
        self._is_mid_line = self._is_dropping = False
        self._changed = threading.Condition()
        for work in (self._read_forever, self._write_forever):
            threading.Thread(target=work, name="queuesvc-output", daemon=True).start()

    def flush(self, timeout_s: float = _FLUSH_S) -> None:
        self._read()
        with self._changed:
            self._changed.wait_for(lambda: not self._buffered_bytes, timeout_s)

    def _read_forever(self) -> None:
        while True:
            _wait_for(self._source, select.POLLIN)
            self._read()

    def _read(self) -> None:
        with self._changed, contextlib.suppress(BlockingIOError):
            data = os.read(self._source, _READ_BYTES)
            # Whole lines are dropped: one that has been begun is ended, and the rest of a dropped one is skipped.
            if self._buffered_bytes >= self._max_bytes:
                self.dropped_lines += data.count(b"\n")
                data, self._is_dropping = b"\n" if self._is_mid_line else b"", not data.endswith(b"\n")
            elif self._is_dropping:
                _, newline, data = data.partition(b"\n")
                self.dropped_lines += len(newline)
                self._is_dropping = not newline
            if data:
                self._is_mid_line = not data.endswith(b"\n")
                self._buffer.append(data)
                self._buffered_bytes += len(data)
                self._changed.notify_all()

    def _write_forever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._buffer)
                data = b"".join(self._buffer)
                self._buffer.clear()
            unwritten = _write(self._target, data)
            with self._changed:
                self._buffered_bytes -= len(data)
                self.dropped_lines += unwritten.count(b"\n")
                unreported = 0 if unwritten else self.dropped_lines - self._reported_lines
                self._reported_lines += unreported
                self._changed.notify_all()
            if unreported:
                log.warning("%d lines of this log were dropped, because standard error did not take them", unreported)


def _wait_for(fd: int, event: int) -> None:
    poll = select.poll()
    poll.register(fd, event)
    poll.poll()


def _write(fd: int, data: bytes) -> bytes:
    """Returns what is left after an error, such as a closed pipe or a full disk."""
    rest = memoryview(data)
    with contextlib.suppress(OSError):
        while rest:
            try:
                rest = rest[os.write(fd, rest) :]
            except BlockingIOError:
                _wait_for(fd, select.POLLOUT)
    return bytes(rest)


class _Stream(io.TextIOWrapper):
    def isatty(self) -> bool:
        return os.isatty(_STDERR)


_output: BufferedOutput | None = None


def buffer_output() -> None:
    """From now until the process ends, `sys.stderr`, `sys.stdout` and new children write to the buffer.

    Nothing changes in a program that has put its own object in `sys.stderr`.
    """
    global _output
    if _output is None and sys.stderr is sys.__stderr__ and sys.__stderr__ is not None:
        _output = BufferedOutput(_STDERR)
        pipe = open(_output.fd, "wb", closefd=False)  # noqa: SIM115
        sys.stdout = sys.stderr = _Stream(pipe, sys.__stderr__.encoding, "backslashreplace", line_buffering=True)
        atexit.register(_output.flush)


def child_output_fd() -> int:
    """Where a child's standard output and error go."""
    return _output.fd if _output else _STDERR


def dropped_lines() -> int:
    return _output.dropped_lines if _output else 0


def announce(line: str) -> None:
    """Write a line to the real standard output without waiting, after what has been logged so far."""
    if _output is None:
        print(line, flush=True)
        return

    def write(output: BufferedOutput) -> None:
        output.flush()
        _write(_STDOUT, os.fsencode(line + "\n"))

    threading.Thread(target=write, args=(_output,), name="queuesvc-output", daemon=True).start()
