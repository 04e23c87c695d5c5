"""The client's read-only view of a daemon's arena. `_wire/shared_memory.py` describes the protocol.

Rows are copied out as they arrive. So nothing that the trainer holds or has prefetched pins the daemon's memory or can
be changed by it, and a stream may prefetch more than the arena holds.
"""

import contextlib
import logging
import mmap
import os
import socket
import sys
import weakref
from dataclasses import replace

from queuesvc._client.buffer_pool import BufferPool
from queuesvc._wire.codec import ProtocolError
from queuesvc._wire.messages import Rows, SharedMemory, WireSamples
from queuesvc._wire.shared_memory import HANDOVER_TIMEOUT_S, lease_table, socket_address

log = logging.getLogger("queuesvc")

_RECYCLED_ARRAYS = 6
_mapped: "weakref.WeakSet[SharedArena]" = weakref.WeakSet()


class SharedArena:
    def __init__(self, arena_fd: int, leases_fd: int) -> None:
        self._arena, self._leases = (mmap.mmap(fd, 0, access=mmap.ACCESS_READ) for fd in (arena_fd, leases_fd))
        self._buffers = BufferPool(_RECYCLED_ARRAYS)
        _mapped.add(self)

    @classmethod
    def attach(cls, offer: SharedMemory) -> "SharedArena | None":
        """None if the daemon's memory is out of reach, as it is from another host or container."""
        if sys.platform != "linux":
            return None
        fds: list[int] = []
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as handover:
                handover.settimeout(HANDOVER_TIMEOUT_S)
                handover.connect(socket_address(offer.socket))
                handover.send(offer.ticket.encode())
                _, fds, _, _ = socket.recv_fds(handover, 1, 2)
            return cls(*fds) if len(fds) == 2 else None
        except (OSError, ValueError) as error:
            log.debug("rows will come through the socket, since the daemon's memory is out of reach: %s", error)
            return None
        finally:
            for fd in fds:
                os.close(fd)

    def copied(self, rows: Rows) -> Rows | None:
        """The message with every part in this process's own memory, or None if its lease ended before that was done."""
        assert rows.lease is not None
        samples = rows.samples.unpacked()
        for name, place in (rows.shared or {}).items():
            try:
                part = place.view(self._arena)
            except (ValueError, TypeError, OverflowError) as error:
                raise ProtocolError(f"the part {name!r} is not an array in the shared memory: {error}") from None
            values = self._buffers.empty(part.values.shape, part.values.dtype)
            values[...] = part.values
            samples.parts[name] = replace(part, values=values)
        table = lease_table(self._leases)
        if table[rows.lease % len(table)] != rows.lease:
            return None
        return replace(rows, samples=WireSamples.of(samples), shared=None, lease=None)

    def close(self) -> None:
        for mapping in (self._arena, self._leases):
            with contextlib.suppress(BufferError):  # A view of it is alive, and it is unmapped when that goes.
                mapping.close()


def _unmap_all() -> None:
    """A forked child cannot use its parent's clients, and would keep the arena in memory after the daemon has gone."""
    for arena in _mapped:
        arena.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unmap_all)
