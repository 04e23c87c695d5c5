"""The client's read-only view of a daemon's arena. `_wire/shared_memory.py` describes the protocol.

Pixels stay in the arena until they are collated, so they are copied only once. Those that the trainer has not taken
within `HOLD_S` are copied out, as is everything if the daemon is short of room. So a trainer pins nothing for long,
and a stream may prefetch more than the arena holds.
"""

import contextlib
import logging
import math
import mmap
import os
import socket
import sys
import weakref
from dataclasses import replace
from typing import NamedTuple, cast

from queuesvc._client.buffer_pool import BufferPool
from queuesvc._client.reorder_buffer import ReceivedRows
from queuesvc._sample.parts import IMAGE, Arrays, split_view_part
from queuesvc._sample.samples import Samples
from queuesvc._wire.codec import ProtocolError
from queuesvc._wire.messages import Rows, SharedMemory
from queuesvc._wire.shared_memory import HANDOVER_TIMEOUT_S, HOLD_S, lease_table, socket_address

log = logging.getLogger("queuesvc")

_RECYCLED_ARRAYS = 6
_mapped: "weakref.WeakSet[SharedArena]" = weakref.WeakSet()


class _Held(NamedTuple):
    rows: "weakref.ref[ReceivedRows]"
    parts: list[str]
    """Those that are views of the arena."""
    until: float


class SharedArena:
    def __init__(self, arena_fd: int, leases_fd: int) -> None:
        self._arena, self._leases = (mmap.mmap(fd, 0, access=mmap.ACCESS_READ) for fd in (arena_fd, leases_fd))
        self._buffers = BufferPool(_RECYCLED_ARRAYS)
        self._held: dict[int, _Held] = {}
        """By lease."""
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

    def receive(self, rows: Rows, lease: int, now: float) -> ReceivedRows:
        """The samples of a message, with views of the arena. Call `release` before anything reads them."""
        samples, table = rows.samples.unpacked(), lease_table(self._leases)
        for name, place in (rows.shared or {}).items():
            try:
                samples.parts[name] = place.view(self._arena)
            except (ValueError, TypeError, OverflowError) as error:
                raise ProtocolError(f"the part {name!r} is not an array in the shared memory: {error}") from None
        # Overwritten pixels do no harm before the batch is checked. Other parts are parsed, so they must be right.
        pixels = [name for name in rows.shared or () if split_view_part(name)[1] == IMAGE]
        samples = self._copied(samples, [name for name in rows.shared or () if name not in pixels])
        received = ReceivedRows(rows.id, rows.stream, rows.credit_due, samples)
        received.is_intact = lambda: bool(table[lease % len(table)] == lease)
        self._held[lease] = _Held(weakref.ref(received), pixels, now + HOLD_S if rows.may_hold and pixels else now)
        return received

    def release(self, now: float) -> list[int]:
        """Copy out the rows that have been held for long enough, and return the leases that are no longer needed."""
        leases = [lease for lease, held in self._held.items() if now >= held.until or held.rows() is None]
        for held in map(self._held.pop, leases):
            if (received := held.rows()) and received.is_intact:
                received.samples = self._copied(received.samples, held.parts)
                received.is_intact = None if received.is_intact() else _never
        return leases

    def close(self) -> None:
        self.release(math.inf)
        self._unmap()

    def _copied(self, samples: Samples, names: list[str]) -> Samples:
        parts = dict(samples.parts)
        for name in names:
            part = cast(Arrays, parts[name])
            values = self._buffers.empty(part.values.shape, part.values.dtype)
            values[...] = part.values
            parts[name] = replace(part, values=values)
        return replace(samples, parts=parts)

    def _unmap(self) -> None:
        for mapping in (self._arena, self._leases):
            with contextlib.suppress(BufferError):  # A view of it is alive, and it is unmapped when that goes.
                mapping.close()

    def _abandon(self) -> None:
        """A forked child cannot use its parent's clients, and would keep the arena alive after the daemon is gone."""
        for held in self._held.values():
            if received := held.rows():
                received.samples, received.is_intact = replace(received.samples, parts={}), _never
        self._unmap()


def _never() -> bool:
    return False


def _abandon_all() -> None:
    for arena in _mapped:
        arena._abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_all)
