"""The bounded queue between the index producer and the workers."""

from typing import NamedTuple

from queuesvc._base.types import Array
from queuesvc._daemon.scheduler.chunks import Job, RankShard
from queuesvc._daemon.scheduler.restart import Exit, RestartBudget

BLOCK_ROWS = 4096


class Produce(NamedTuple):
    """Ask the producer for the record indices of one block of a shard."""

    shard: RankShard
    block: int

    @property
    def first(self) -> int:
        return self.shard.sharding.position(self.shard.phase, self.block * BLOCK_ROWS)


class BlockQueue:
    """Holds at most `capacity` blocks, those on order included. When it is full the least recently read one goes."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._blocks: dict[Produce, Array] = {}
        self._ordered: dict[Produce, bool] = {}  # Whether the running producer has been told.
        self._budget = RestartBudget()

    def __len__(self) -> int:
        return len(self._blocks)

    def dequeue_many(self, shard: RankShard, start: int, most: int) -> Array | None:
        """Up to `most` indices from ordinal `start`, or None until their block has been produced."""
        number, inside = divmod(start, BLOCK_ROWS)
        wanted = Produce(shard, number)
        block = self._blocks.pop(wanted, None)
        if block is None:
            self._order(wanted)
            return None
        self._blocks[wanted] = block
        if inside + most > BLOCK_ROWS // 2:
            self._order(Produce(shard, number + 1))
        return block[inside : inside + most]

    def orders(self) -> list[Produce]:
        """What the producer has not been asked for yet. It answers in the same order."""
        new = [order for order, told in self._ordered.items() if not told]
        self._ordered.update(dict.fromkeys(new, True))
        return new

    @property
    def awaited(self) -> Produce | None:
        """The order that the producer is working on."""
        return next((order for order, told in self._ordered.items() if told), None)

    def block_produced(self, indices: Array | None) -> None:
        """Take the answer to `awaited`. None means that it could not be made."""
        if (order := self.awaited) is not None:
            del self._ordered[order]
            self._budget = RestartBudget()
            if indices is not None:
                self._blocks[order] = indices

    def producer_lost(self, ending: Exit) -> Job | None:
        """Every order goes to its successor, unless one keeps ending producers: that one's job is returned."""
        fatal = self.awaited
        if fatal is None or self._budget.allows_another_try(ending):
            fatal = None
        else:
            self.block_produced(None)
        self._ordered = dict.fromkeys(self._ordered, False)
        return fatal.shard.job if fatal else None

    def shards(self) -> list[RankShard]:
        return [order.shard for order in self._ordered]

    def discard_all_but(self, jobs: set[int]) -> None:
        self._blocks = {order: block for order, block in self._blocks.items() if order.shard.job.number in jobs}

    def _order(self, wanted: Produce) -> None:
        if wanted in self._ordered or wanted in self._blocks or len(self._ordered) >= self.capacity // 2:
            return
        if len(self._blocks) + len(self._ordered) >= self.capacity:
            del self._blocks[next(iter(self._blocks))]
        self._ordered[wanted] = False
