"""Which stage holds training back, from the last few seconds. Every figure here is a share of time, from 0 to 1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

BOTTLENECKS = ("idle", "trainer", "workers", "storage", "memory", "network", "prefetch", "collector")

_WAITING = 0.1
_FULL = 0.7
_MOSTLY = 0.5
_STORAGE_PART = 0.4
_SHORT_OF_CORES = 0.3
_WARM = 0.9
_DAEMON_SHARES = (
    "load", "read_wait", "cpu_wait", "collector_load", "collector_cpu_wait", "short_of_memory", "in_transit"
)  # fmt: skip
_ADD_CORES = "add cores, or run less beside the daemon"


class Trainer(NamedTuple):
    samples_per_s: float
    waiting: float


@dataclass(frozen=True)
class LoadStats:
    trainers: Sequence[Trainer] = ()
    """Those that have been reading for long enough to judge."""
    load: float = 0.0
    """The average worker has a chunk, whatever it does with it."""
    read_wait: float = 0.0
    cpu_wait: float = 0.0
    """The average worker could run, but has no core."""
    collector_load: float = 0.0
    collector_cpu_wait: float = 0.0
    short_of_memory: float = 0.0
    """A worker is idle because no slot is free."""
    in_transit: float = 0.0
    """Most of what some stream holds has been sent and not yet acknowledged."""
    is_stuck: bool = False
    """Whether a worker has been on one chunk for seconds. The rows behind it wait, however idle the others are."""
    cache_hit_share: float | None = None
    """None if the decoded cache is off, or does not apply to the data."""
    active_share: float = 1.0
    """The time from when work began until it ended."""


class Verdict(NamedTuple):
    bottleneck: str
    text: str


def storage_wait(read_wait: float, cpu_wait: float) -> float:
    """The part of a wait for reads that is surely the storage's: a read also seems slow when its core is taken."""
    return max(read_wait - cpu_wait, 0.0)


def judge(stats: LoadStats) -> Verdict:
    if not stats.trainers:
        return Verdict("idle", "no trainer is reading steadily")
    # A stream that lies open between uses, as one for validation does, says nothing about the others.
    active = [trainer for trainer in stats.trainers if any(trainer)]
    if not active:
        return Verdict("trainer", "trainers have paused, and their next batches are ready when they are")
    waits = [trainer.waiting for trainer in active if trainer.waiting >= _WAITING]
    if not waits:
        return Verdict(
            "trainer",
            f"trainers hardly wait and workers are {stats.load:.0%} busy: the data keeps up, so training sets the pace",
        )
    who = "trainers wait" if len(waits) == len(active) else f"{len(waits)} of {len(active)} trainers must wait"
    stats = _while_active(stats)
    waiting = sum(waits) / len(waits)
    are_workers_full = stats.load >= _FULL or stats.is_stuck
    bottleneck, cause = _why_workers_are_full(stats) if are_workers_full else _why_workers_are_idle(stats, waiting)
    return Verdict(bottleneck, f"{who} {waiting:.0%} of the time and {cause}")


def _while_active(stats: LoadStats) -> LoadStats:
    """Workers that have been full for the two seconds since a trainer started have no time to spare."""
    shares: dict[str, Any] = {name: min(vars(stats)[name] / stats.active_share, 1.0) for name in _DAEMON_SHARES}
    return replace(stats, **shares)


def _why_workers_are_full(stats: LoadStats) -> tuple[str, str]:
    storage = storage_wait(stats.read_wait, stats.cpu_wait)
    if storage >= _STORAGE_PART * max(stats.load, _FULL):
        return "storage", f"workers wait {storage:.0%} of the time for storage: use faster storage, a cache or shards"
    if stats.cpu_wait >= _SHORT_OF_CORES:
        return _workers_lack_cores(stats)
    if stats.is_stuck:
        return "workers", "a worker has finished nothing for seconds: a record, a step or a read is very slow, or stuck"
    if (stats.cache_hit_share or 0.0) >= _WARM:
        return "workers", "workers are full although the cache is warm: add cores or replicas, or lighten the recipe"
    return "workers", "workers are full: add cores or a cache"


def _why_workers_are_idle(stats: LoadStats, waiting: float) -> tuple[str, str]:
    """With too few cores, workers idle and acknowledgements lag as if another stage were slow."""
    if stats.collector_load + stats.collector_cpu_wait >= _FULL:
        if stats.collector_load > stats.collector_cpu_wait:
            return "collector", "the daemon's own process is full: add replicas, or use larger batches"
        if stats.cpu_wait < _SHORT_OF_CORES:
            return _collector_lacks_cores(stats)
        return _workers_lack_cores(stats)
    if stats.short_of_memory >= _MOSTLY:
        return "memory", "workers lack room for more samples: raise --memory"
    if stats.in_transit - stats.collector_cpu_wait >= _MOSTLY:
        advice = "use a faster link or a nearer daemon, and see that the trainers have a core to receive them"
        return "network", f"finished rows are slow to reach them: {advice}"
    if stats.cpu_wait + stats.collector_cpu_wait >= min(_SHORT_OF_CORES, waiting * _MOSTLY):
        is_collector_worse = stats.collector_cpu_wait * _MOSTLY > stats.cpu_wait
        return _collector_lacks_cores(stats) if is_collector_worse else _workers_lack_cores(stats)
    return "prefetch", "workers have time to spare: raise prefetch, enqueue further ahead, or look at other replicas"


def _workers_lack_cores(stats: LoadStats) -> tuple[str, str]:
    return "workers", f"workers wait {stats.cpu_wait:.0%} of the time for a core: {_ADD_CORES}"


def _collector_lacks_cores(stats: LoadStats) -> tuple[str, str]:
    return "collector", f"the daemon's own process waits {stats.collector_cpu_wait:.0%} for a core: {_ADD_CORES}"
