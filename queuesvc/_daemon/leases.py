"""Lends rows in the arena to clients on this host. `_wire/shared_memory.py` describes the protocol."""

import contextlib
import hmac
import itertools
import logging
import mmap
import os
import secrets
import socket
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from queuesvc._base import system
from queuesvc._daemon.scheduler.chunks import Chunk
from queuesvc._sample.shared import split_shared
from queuesvc._wire.messages import Rows, SharedMemory, WireSamples
from queuesvc._wire.shared_memory import HANDOVER_TIMEOUT_S, LEASE_S, lease_table, socket_address

log = logging.getLogger("queuesvc")

_MIN_LENT_BYTES = 1 << 17  # Less goes through the socket faster than a lease is released.
_TABLE_BYTES = 1 << 16
_BARRED_S = 30.0


class _Lease(NamedTuple):
    peer: bytes
    stream: int
    chunk: Chunk
    ends_at: float


class Leases:
    def __init__(self, arena: mmap.mmap, arena_fd: int, on_release: Callable[[Chunk], None]) -> None:
        """`on_release` is called once for each lease, when its chunk's slot may be used again."""
        self._arena, self._on_release = np.frombuffer(arena, np.uint8), on_release
        self._leases: dict[int, _Lease] = {}
        self._barred_until: dict[bytes, float] = {}
        """Peers that have let a lease run out. The socket loses no rows, even while a trainer holds the GIL."""
        self._numbers = itertools.count(1)
        table_fd = system.shared_file("leases", _TABLE_BYTES)
        self._table = lease_table(mmap.mmap(table_fd, _TABLE_BYTES))
        self.offer = _start_handover([arena_fd, table_fd])
        """What `welcome` tells clients, or None where memory cannot be shared."""
        os.close(table_fd)

    def lend(self, peer: bytes, rows: Rows, chunk: Chunk, now: float) -> Rows | None:
        """The message with places instead of arrays. None if it should go through the socket as it is."""
        samples = rows.samples.unpacked()
        if samples.nbytes < _MIN_LENT_BYTES or peer in self._barred_until:
            return None
        rest, shared = split_shared(samples, self._arena)
        number = next(self._numbers)
        # Credit does not bound this, since a client may return it before it releases the leases.
        held_bytes = sum(lease.chunk.size for lease in self._leases.values() if lease.peer == peer)
        if not shared or self._table[number % len(self._table)] or 2 * held_bytes > len(self._arena):
            return None
        may_hold = chunk.size + sum(lease.chunk.size for lease in self._leases.values()) <= len(self._arena) // 4
        lent = replace(rows, samples=WireSamples.of(rest), shared=shared, lease=number, may_hold=may_hold)
        self._table[number % len(self._table)] = number
        self._leases[number] = _Lease(peer, rows.stream, chunk, now + LEASE_S)
        return lent

    def release(self, peer: bytes, number: int) -> None:
        if number in self._leases and self._leases[number].peer == peer:
            self._end(number)

    def release_all(self, peer: bytes, stream: int | None = None) -> None:
        """Of a peer that has gone, or of a stream that it has closed.

        The leases of a stream that the daemon ends stay, since the rows before a failure are still delivered.
        """
        for number, lease in list(self._leases.items()):
            if lease.peer == peer and stream in (None, lease.stream):
                self._end(number)

    def expire(self, now: float) -> None:
        self._barred_until = {peer: until for peer, until in self._barred_until.items() if now < until}
        for number in [number for number, lease in self._leases.items() if now >= lease.ends_at]:
            self._barred_until[self._leases[number].peer] = now + _BARRED_S
            self._end(number)

    def _end(self, number: int) -> None:
        self._table[number % len(self._table)] = 0
        self._on_release(self._leases.pop(number).chunk)


def _start_handover(fds: list[int]) -> SharedMemory | None:
    if sys.platform != "linux":
        return None
    offer = SharedMemory(secrets.token_hex(16), secrets.token_hex(16))
    try:
        for fd in fds:
            os.fchmod(fd, 0o400)  # Or any user could open a read-only descriptor again for writing, through /proc.
        read_only = [os.open(f"/proc/self/fd/{fd}", os.O_RDONLY) for fd in fds]
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.bind(socket_address(offer.socket))
        listener.listen(1024)
    except OSError as error:
        log.info("rows will go through the socket, since memory cannot be shared here: %s", error)
        return None
    arguments = listener, offer.ticket.encode(), read_only
    threading.Thread(target=_hand_over, args=arguments, name="queuesvc-handover", daemon=True).start()
    return offer


def _hand_over(listener: socket.socket, ticket: bytes, fds: list[int]) -> None:
    """It has a thread to itself, since any process on the host can connect and then say nothing."""
    while True:
        try:
            connection, _ = listener.accept()
        except OSError:
            time.sleep(HANDOVER_TIMEOUT_S)  # Out of descriptors. Clients use the socket meanwhile.
            continue
        with connection, contextlib.suppress(OSError):
            connection.settimeout(HANDOVER_TIMEOUT_S / 2)
            if hmac.compare_digest(connection.recv(len(ticket) + 1), ticket):
                socket.send_fds(connection, [b"\1"], fds)
