"""Which stage holds training back, from the last few seconds. Every figure here is a share of time, from 0 to 1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

BOTTLENECKS = ("idle", "trainer", "workers", "storage", "memory", "network", "prefetch", "collector")

_WAITING = 0.1
_FULL = 0.7
_MOSTLY = 0.5
_STORAGE_PART = 0.4
_CROWDED = 0.3
_WARM = 0.9
_OF_THE_DAEMON = ("load", "read_wait", "cpu_wait", "collector_load", "short_of_memory", "in_transit")


class Trainer(NamedTuple):
    samples_per_s: float
    waiting: float


@dataclass(frozen=True)
class LoadStats:
    trainers: Sequence[Trainer] = ()
    """Those that have been reading for long enough to judge."""
    load: float = 0.0
    """How much the average worker has a chunk in hand, whatever it does with it."""
    read_wait: float = 0.0
    cpu_wait: float = 0.0
    """How much it could have run, but had no core."""
    collector_load: float = 0.0
    short_of_memory: float = 0.0
    """How much a worker stood idle for want of a slot."""
    in_transit: float = 0.0
    """How much some rows had been sent and not yet acknowledged."""
    is_stuck: bool = False
    """Whether a worker has been on one chunk for seconds. The rows behind it wait, however idle the others are."""
    cache_hit_share: float | None = None
    """None if the decoded cache is off, or does not apply to the data."""
    under_way: float = 1.0
    """How much of the time is left without the calm before the work began, and after it ended."""


class Verdict(NamedTuple):
    bottleneck: str
    text: str


def storage_wait(read_wait: float, cpu_wait: float) -> float:
    """The part of a wait for reads that is surely the storage's: a read also seems slow when its core is taken."""
    return max(read_wait - cpu_wait, 0.0)


def judge(signs: LoadStats) -> Verdict:
    if not signs.trainers:
        return Verdict("idle", "no trainer is reading steadily")
    # A stream that lies open between uses, as one for validation does, says nothing about the others.
    active = [trainer for trainer in signs.trainers if any(trainer)]
    if not active:
        return Verdict("trainer", "trainers have paused, and their next batches are ready when they are")
    waits = [trainer.waiting for trainer in active if trainer.waiting >= _WAITING]
    if not waits:
        return Verdict(
            "trainer",
            f"trainers hardly wait and workers are {signs.load:.0%} busy: the data keeps up, so training sets the pace",
        )
    who = "trainers wait" if len(waits) == len(active) else f"{len(waits)} of {len(active)} trainers must wait"
    signs = _while_under_way(signs)
    bottleneck, cause = _at_the_workers(signs) if signs.load >= _FULL or signs.is_stuck else _elsewhere(signs)
    return Verdict(bottleneck, f"{who} {sum(waits) / len(waits):.0%} of the time and {cause}")


def _while_under_way(signs: LoadStats) -> LoadStats:
    """Workers that have been full for the two seconds since a trainer started have no time to spare."""
    shares: dict[str, Any] = {name: min(vars(signs)[name] / signs.under_way, 1.0) for name in _OF_THE_DAEMON}
    return replace(signs, **shares)


def _at_the_workers(signs: LoadStats) -> tuple[str, str]:
    if (storage := storage_wait(signs.read_wait, signs.cpu_wait)) >= _STORAGE_PART * max(signs.load, _FULL):
        return "storage", f"workers wait {storage:.0%} of theirs for storage: use faster storage, a cache or shards"
    if signs.is_stuck:
        return "workers", "a worker has finished nothing for seconds: a record, a step or a read is very slow, or stuck"
    if signs.cpu_wait >= _CROWDED:
        return "workers", f"workers wait {signs.cpu_wait:.0%} of theirs for a core: add cores, or run less beside them"
    if (signs.cache_hit_share or 0.0) >= _WARM:
        return "workers", "workers are full although the cache is warm: add cores or replicas, or lighten the recipe"
    return "workers", "workers are full: add cores or a cache"


def _elsewhere(signs: LoadStats) -> tuple[str, str]:
    if signs.collector_load >= _FULL:
        return "collector", "the daemon's own process is full: add replicas, or use larger batches"
    if signs.short_of_memory >= _MOSTLY:
        return "memory", "workers lack room for more samples: raise --memory"
    if signs.in_transit >= _MOSTLY:
        return "network", "finished rows are slow to reach them: use a faster link, or a daemon nearer to them"
    return "prefetch", "workers have time to spare: raise prefetch, enqueue further ahead, or look at other replicas"
