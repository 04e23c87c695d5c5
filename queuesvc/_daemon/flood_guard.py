"""Bounds the memory of requests that have arrived and not been read.

ZeroMQ's own bound cannot be used (see `transport.new_socket`), and it does not report the length of its queue. So a
thread measures how much the heap has grown since the queue was last empty, and disconnects the senders when that passes
a limit. It never touches the ZeroMQ socket, so it also works while the collector is busy. A client that is disconnected
by mistake connects again, and loses nothing.
"""

import contextlib
import logging
import os
import socket
import stat
import threading
import time
from collections.abc import Iterator

from queuesvc._base import system
from queuesvc._base.text import format_bytes
from queuesvc._wire.transport import Address

log = logging.getLogger("queuesvc")

_INTERVAL_S, _MAX_INTERVAL_S = 0.05, 0.2
_MAX_CPU_SHARE = 0.005
_MIN_LIMIT_BYTES = 32 << 20
_SUSPICIOUS_BYTES = 8 << 20
"""From this much growth on, the bytes of each connection are counted."""
_SENDER_BYTES = 256 << 10
"""A connection counts as a sender from this many bytes on."""


class FloodGuard:
    def __init__(self, address: Address, max_request_bytes: int) -> None:
        self.is_flooded = False
        """True from a disconnection until the backlog is under the limit. No new connection may be admitted."""
        self._address = address
        self._bytes_per_sender = max(2 * max_request_bytes, _MIN_LIMIT_BYTES)
        self._was_emptied = True
        self._heap_when_empty: int | None = None
        self._first_counts: dict[int, int] | None = None
        """By inode: the bytes that a connection had received when counting began."""
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="queuesvc-flood-guard", daemon=True)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def queue_emptied(self) -> None:
        self._was_emptied, self.is_flooded = True, False

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        cost_s = 0.0
        # Measuring takes longer on a fragmented heap, and is then done less often.
        while not self._closed.wait(min(max(_INTERVAL_S, cost_s / _MAX_CPU_SHARE), _MAX_INTERVAL_S)):
            began_s = time.thread_time()
            if self._was_emptied:
                self._was_emptied = self.is_flooded = False
                self._heap_when_empty = self._first_counts = None
            elif self._heap_when_empty is None:
                self._heap_when_empty = system.heap_bytes()
            else:
                with contextlib.suppress(OSError):  # No descriptor is free for the moment.
                    self._check(system.heap_bytes() - self._heap_when_empty)
            cost_s = time.thread_time() - began_s

    def _check(self, growth: int) -> None:
        if growth < self._bytes_per_sender:
            self.is_flooded = False
        if self._first_counts is None:
            if growth >= _SUSPICIOUS_BYTES:
                self._first_counts = {inode: count or 0 for inode, count in self._counts().items()}
        elif growth >= self._bytes_per_sender:
            counts = self._counts()
            senders = {
                inode
                for inode, count in counts.items()
                if count is None or count - self._first_counts.get(inode, 0) >= _SENDER_BYTES
            }
            if not senders and not self.is_flooded:
                self._was_emptied = True  # Something else has taken the memory.
            elif senders and growth >= self._bytes_per_sender * len(senders):
                self._disconnect(senders, growth)

    def _disconnect(self, senders: set[int], growth: int) -> None:
        if not self.is_flooded:
            log.warning("unread requests take about %s; disconnecting the clients that send them", format_bytes(growth))
        self.is_flooded = True
        for inode, connection in self._connections():
            if inode in senders:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def _counts(self) -> dict[int, int | None]:
        return {inode: system.bytes_received(connection) for inode, connection in self._connections()}

    def _connections(self) -> Iterator[tuple[int, socket.socket]]:
        """Each client's connection: its inode, and a duplicate of its socket that is open until the next."""
        for fd in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):  # It has just been closed, or is the listening socket.
                if stat.S_ISSOCK(os.fstat(fd).st_mode):
                    with socket.socket(fileno=os.dup(fd)) as connection:
                        connection.getpeername()
                        if self._is_ours(connection.getsockname()):
                            yield os.fstat(connection.fileno()).st_ino, connection

    def _is_ours(self, name: object) -> bool:
        if isinstance(name, tuple):
            return name[1] == self._address.port
        return isinstance(name, str | bytes) and os.fsdecode(name).replace("\0", "@") == self._address.host
