"""Chunks, the unit of work and of memory, and the store that lets streams share them.

A chunk is *pinned* while a worker may write to it, a stream waits for it, or the socket still reads from it. Once
the last of them lets go it is freed, or *kept* for a stream that is likely to ask for the same rows. A kept chunk
gives way as soon as its memory is wanted.
"""

import bisect
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from queuesvc._base.types import Array
from queuesvc._daemon.scheduler.arena import Slots, aligned
from queuesvc._order.sharding import Sharding

KEEP_S = 30.0


@dataclass(eq=False)
class Workload:
    """What has been learnt about one recipe on one dataset."""

    row_bytes: float | None = None
    row_s: float | None = None
    is_remote: bool = False
    """Whether its records come over a network."""
    known_bad: dict[int, tuple[str, str]] = field(default_factory=dict)
    """Records that workers must not touch again, each with the kind of fault and the reason."""

    def learn(self, rows: int, nbytes: int, busy_s: float) -> None:
        # Sizes rise at once and fall slowly, so that the next slot is seldom too small.
        if nbytes:
            self.row_bytes = max(nbytes / rows, 0.9 * (self.row_bytes or 0) + 0.1 * nbytes / rows)
        self.row_s = busy_s / rows if self.row_s is None else (self.row_s + busy_s / rows) / 2


@dataclass(eq=False)
class Job:
    """All that decides the bytes at a position. Streams with the same job can share rows."""

    number: int
    workload: Workload


class RankShard(NamedTuple):
    """One rank's positions in a job. Rows that the trainer chose have a shard to themselves, told by `private`."""

    job: Job
    sharding: Sharding
    phase: int
    private: int = 0


@dataclass(eq=False)
class Chunk:
    """Ordinals `start` to `stop` of a shard, and the slot that holds their pixels."""

    number: int
    shard: RankShard
    start: int
    stop: int
    offset: int
    size: int
    indices: Array
    controls: Array | None = None
    pins: int = 0
    result: Any = None
    nbytes: int = 0
    spilled: int = 0
    """Bytes held outside the arena, because a row did not fit in the slot."""
    stamp: bytes | None = None
    """A digest of the files' lengths and times. None if they cannot be checked later."""
    read_at: int = 0
    """The scheduler's clock when the files were last known to be as `stamp` says."""
    busy: bool = False
    """Queued for a worker, or in its hands."""
    failures: dict[int, int] = field(default_factory=dict)

    @property
    def first(self) -> int:
        return self.shard.sharding.position(self.shard.phase, self.start)


class ChunkStore:
    def __init__(self, capacity: int) -> None:
        self.slots = Slots(capacity)
        self.kept_bytes = 0
        self._spilled = 0
        self._shards: dict[RankShard, list[Chunk]] = {}
        self._kept: dict[Chunk, float] = {}

    @property
    def used_bytes(self) -> int:
        return self.slots.used + self._spilled

    @property
    def available_bytes(self) -> int:
        return self.slots.capacity - self.used_bytes + self.kept_bytes

    def jobs(self) -> set[Job]:
        return {shard.job for shard in self._shards}

    def at_or_after(self, shard: RankShard, ordinal: int) -> Chunk | None:
        """The chunk that holds `ordinal`, or else the next one."""
        chunks = self._shards.get(shard, [])
        place = bisect.bisect(chunks, ordinal, key=lambda chunk: chunk.stop)
        return chunks[place] if place < len(chunks) else None

    def allocate(self, size: int) -> int | None:
        if size > self.available_bytes:
            return None
        while self.used_bytes + size > self.slots.capacity or (offset := self.slots.take(size)) is None:
            if not self._kept:
                return None
            # The newest goes: a stream that lags needs the oldest first.
            self._evict(next(reversed(self._kept)))
        return offset

    def add(self, chunk: Chunk) -> None:
        bisect.insort(self._shards.setdefault(chunk.shard, []), chunk, key=lambda other: other.start)

    def fill(self, chunk: Chunk, rows: int, nbytes: int) -> None:
        """Note what a worker wrote, and take back the part of the slot that it did not need."""
        chunk.stop, chunk.nbytes, chunk.indices = chunk.start + rows, nbytes, chunk.indices[:rows]
        chunk.spilled = nbytes if nbytes > chunk.size else 0
        needed = aligned(nbytes - chunk.spilled)
        self.slots.give_back(chunk.offset + needed, chunk.size - needed)
        chunk.size = needed
        self._spilled += chunk.spilled

    def pin(self, chunk: Chunk) -> None:
        chunk.pins += 1
        if self._kept.pop(chunk, None) is not None:
            self.kept_bytes -= chunk.size

    def unpin(self, chunk: Chunk, now: float, keep_within: int = 0) -> None:
        """Let go of a chunk. The last to do so has it kept, if all that is kept then stays within `keep_within`."""
        chunk.pins -= 1
        if chunk.pins:
            return
        listed = self.at_or_after(chunk.shard, chunk.start) is chunk
        if listed and chunk.result is not None and chunk.size and self.kept_bytes + chunk.size <= keep_within:
            self._kept[chunk] = now
            self.kept_bytes += chunk.size
        else:
            self._free(chunk)

    def withdraw(self, chunk: Chunk) -> None:
        """Offer the chunk to no further stream."""
        if self.at_or_after(chunk.shard, chunk.start) is chunk:
            self._shards[chunk.shard].remove(chunk)
            if not self._shards[chunk.shard]:
                del self._shards[chunk.shard]

    def expire(self, now: float) -> None:
        for chunk in [chunk for chunk, since in self._kept.items() if now - since > KEEP_S]:
            self._evict(chunk)

    def _evict(self, chunk: Chunk) -> None:
        del self._kept[chunk]
        self.kept_bytes -= chunk.size
        self._free(chunk)

    def _free(self, chunk: Chunk) -> None:
        self.withdraw(chunk)
        self.slots.give_back(chunk.offset, chunk.size)
        self._spilled -= chunk.spilled
