"""Chunks, the unit of work and of memory, and the store that lets streams share them.

A chunk is *pinned* while a worker may write to it, a stream waits for it, or the socket still reads from it. Once
the last of them lets go it is freed, or *kept* for a stream that is likely to ask for the same rows. A kept chunk
gives way as soon as its memory is wanted.
"""

import bisect
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from queuesvc._daemon.scheduler.arena import Slots, aligned
from queuesvc._order.sharding import Sharding, Span

KEEP_S = 30.0


@dataclass(eq=False)
class Workload:
    """What has been learnt about one recipe on one dataset."""

    row_bytes: float | None = None
    row_s: float | None = None
    known_bad: dict[int, str] = field(default_factory=dict)
    """Records that keep crashing or hanging workers, and are not tried again, each with the reason."""

    def learn(self, rows: int, nbytes: int, busy_s: float) -> None:
        """Update the moving averages. Sizes rise at once and fall slowly, so that the next slot is seldom too small."""
        row_bytes, row_s = nbytes / rows, busy_s / rows
        if row_bytes:
            self.row_bytes = max(row_bytes, 0.9 * (self.row_bytes or 0) + 0.1 * row_bytes)
        self.row_s = row_s if self.row_s is None else (self.row_s + row_s) / 2


@dataclass(eq=False)
class Job:
    """All that decides the bytes at a position. Streams with the same job can share rows."""

    number: int
    workload: Workload
    block_s: float = 0.1
    """How long the producer took over its last block. The first guess puts a new job behind the quick ones."""


class RankShard(NamedTuple):
    """One rank's positions in a job. Rows that the trainer chose have a shard to themselves, told by `private`."""

    job: Job
    sharding: Sharding
    phase: int
    private: int = 0


@dataclass(eq=False)
class Chunk:
    """Consecutive rows of a shard, with their record indices, and the slot of the arena that holds their samples."""

    number: int
    shard: RankShard
    span: Span
    offset: int
    size: int
    pins: int = 0
    result: Any = None
    spilled: int = 0
    """Bytes held outside the arena, because a row did not fit in the slot."""
    stamp: bytes | None = None
    """A digest of the files' lengths and times. None if they cannot be checked later."""
    read_at: int = 0
    """The scheduler's clock when the files were last known to be as `stamp` says."""
    busy: bool = False
    """Queued for a worker, or in its hands."""
    started_at: float | None = None
    """When its worker was first seen to be on it."""
    cancelled_at: float | None = None
    failures: Counter[int] = field(default_factory=Counter)
    """By record: how badly workers have fared on it. See `restart.count_failure`."""

    def __post_init__(self) -> None:
        self.start, self.stop = self.span.start, self.span.stop

    @property
    def workload(self) -> Workload:
        return self.shard.job.workload

    @property
    def is_wanted(self) -> bool:
        """Of a busy chunk: whether a stream waits for it. One pin is the worker's."""
        return self.pins > 1


class ChunkStore:
    def __init__(self, capacity: int) -> None:
        self.slots = Slots(capacity)
        self.kept_bytes = 0
        self._spilled = 0
        self._now = 0.0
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
        while self.used_bytes + size > self.slots.capacity or (offset := self.slots.allocate(size)) is None:
            if not self._kept:
                return None
            # The newest goes: a stream that lags needs the oldest first.
            self._evict(next(reversed(self._kept)))
        return offset

    def add(self, chunk: Chunk) -> None:
        bisect.insort(self._shards.setdefault(chunk.shard, []), chunk, key=lambda other: other.start)

    def fill(self, chunk: Chunk, rows: int, nbytes: int) -> None:
        """Note what a worker wrote, and take back the part of the slot that it did not need."""
        if rows < chunk.span.count:
            chunk.span, chunk.stop = chunk.span[:rows], chunk.start + rows
        chunk.spilled = nbytes if nbytes > chunk.size else 0
        needed = aligned(nbytes - chunk.spilled)
        self.slots.free(chunk.offset + needed, chunk.size - needed)
        chunk.size = needed
        self._spilled += chunk.spilled

    def pin(self, chunk: Chunk) -> None:
        chunk.pins += 1
        if self._kept.pop(chunk, None) is not None:
            self.kept_bytes -= chunk.size

    def unpin(self, chunk: Chunk, keep_within: int = 0) -> None:
        """Let go of a chunk. The last to do so has it kept, if all that is kept then stays within `keep_within`."""
        chunk.pins -= 1
        if chunk.pins:
            return
        listed = self.at_or_after(chunk.shard, chunk.start) is chunk
        if listed and chunk.result is not None and chunk.size and self.kept_bytes + chunk.size <= keep_within:
            self._kept[chunk] = self._now
            self.kept_bytes += chunk.size
        else:
            self._free(chunk)

    def withdraw(self, chunk: Chunk) -> None:
        """Offer the chunk to no further stream."""
        if self.at_or_after(chunk.shard, chunk.start) is chunk:
            self._shards[chunk.shard].remove(chunk)
            if not self._shards[chunk.shard]:
                del self._shards[chunk.shard]

    def time_passed(self, now: float) -> None:
        self._now = now
        for chunk in [chunk for chunk, since in self._kept.items() if now - since > KEEP_S]:
            self._evict(chunk)

    def evict_kept(self, jobs: set[Job]) -> None:
        for chunk in [chunk for chunk in self._kept if chunk.shard.job in jobs]:
            self._evict(chunk)

    def _evict(self, chunk: Chunk) -> None:
        del self._kept[chunk]
        self.kept_bytes -= chunk.size
        self._free(chunk)

    def _free(self, chunk: Chunk) -> None:
        self.withdraw(chunk)
        self.slots.free(chunk.offset, chunk.size)
        self._spilled -= chunk.spilled
