"""The bounded queue between the index producer and the workers."""

from collections import deque
from typing import NamedTuple

from queuesvc._base.types import Array
from queuesvc._daemon.scheduler.chunks import Job, RankShard
from queuesvc._daemon.scheduler.restart import Exit, RestartBudget
from queuesvc._order.sharding import Span

BLOCK_ROWS = 4096
_MAX_AT_PRODUCER = 2  # Enough to keep it busy, and few enough that a quick job never waits behind many slow blocks.


class Produce(NamedTuple):
    """Ask the producer for the record indices of one block of a shard."""

    shard: RankShard
    block: int

    @property
    def span(self) -> Span:
        sharding = self.shard.sharding
        return Span(sharding.position(self.shard.phase, self.block * BLOCK_ROWS), BLOCK_ROWS, sharding)


class BlockQueue:
    """Holds at most `capacity` blocks, those to come included. When it is full the least recently read one goes."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.at_producer: deque[Produce] = deque()
        """What the producer has been asked for. It answers in this order."""
        self._blocks: dict[Produce, Array] = {}
        self._wanted: dict[Produce, None] = {}
        self._budget = RestartBudget()

    def __len__(self) -> int:
        return len(self._blocks)

    def dequeue_many(self, shard: RankShard, start: int, count: int) -> Array | None:
        """Up to `count` indices from ordinal `start`, or None until their block has been produced."""
        number, inside = divmod(start, BLOCK_ROWS)
        key = Produce(shard, number)
        block = self._blocks.pop(key, None)
        if block is None:
            self._want(key)
            return None
        self._blocks[key] = block
        if inside + count > BLOCK_ROWS // 2:
            self._want(Produce(shard, number + 1))
        return block[inside : inside + count]

    def next_requests(self) -> list[Produce]:
        """What to ask the producer for now: the blocks of the quickest jobs first."""
        room = _MAX_AT_PRODUCER - len(self.at_producer)
        requests = sorted(self._wanted, key=lambda key: key.shard.job.block_s)[:room] if room else []
        for request in requests:
            del self._wanted[request]
        self.at_producer += requests
        return requests

    def block_produced(self, indices: Array, busy_s: float = 0.0) -> None:
        key = self.at_producer.popleft()
        key.shard.job.block_s = busy_s
        self._blocks[key] = indices
        self._budget = RestartBudget()

    def block_failed(self) -> Job:
        """Give up on the block that the producer is working on, and return its job."""
        self._budget = RestartBudget()
        return self.at_producer.popleft().shard.job

    def producer_lost(self, ending: Exit) -> Job | None:
        """Its requests go to its successor, unless one keeps killing producers: that one's job is returned."""
        is_fatal = self.at_producer and not self._budget.allows_another_try(ending)
        job = self.block_failed() if is_fatal else None
        self._wanted = dict.fromkeys(self.at_producer) | self._wanted
        self.at_producer.clear()
        return job

    def jobs(self) -> set[Job]:
        """Those with blocks to come."""
        return {key.shard.job for key in (*self.at_producer, *self._wanted)}

    def discard_all_but(self, jobs: set[Job]) -> None:
        self._blocks = {key: block for key, block in self._blocks.items() if key.shard.job in jobs}
        self._wanted = {key: None for key in self._wanted if key.shard.job in jobs}

    def _want(self, key: Produce) -> None:
        to_come = len(self._wanted) + len(self.at_producer)
        if key in self._wanted or key in self.at_producer or key in self._blocks or to_come >= self.capacity // 2:
            return
        if len(self._blocks) + to_come >= self.capacity:
            del self._blocks[next(iter(self._blocks))]
        self._wanted[key] = None
