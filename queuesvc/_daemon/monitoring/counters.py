"""Running totals of what the workers report."""

import logging
from collections import Counter, defaultdict, deque

from queuesvc._config.catalog import Dataset
from queuesvc._config.mixtures import members_of
from queuesvc._sample.samples import Fault
from queuesvc._wire.children import Made

log = logging.getLogger("queuesvc")

_MAX_NAMED = 100_000
_MAX_SHOWN = 5
_MAX_CHARACTERS = 300


class Counters:
    def __init__(self) -> None:
        self.busy_s: defaultdict[int, float] = defaultdict(float)
        """By worker: seconds spent decoding and augmenting."""
        self.read_wait_s: defaultdict[int, float] = defaultdict(float)
        """By worker: seconds spent waiting for storage."""
        self.samples: Counter[int] = Counter()
        self.counters: Counter[str] = Counter()
        """The caches' own counts, over all workers."""
        self.cached_bytes: Counter[int] = Counter()
        """What the decoded cache holds, by dataset number. For the datasets of a mixture it is an estimate."""
        self.samples_sent = 0
        self.bytes_sent = 0
        self.faulty: set[tuple[str, str]] = set()
        """The dataset and key of each record that has failed."""
        self.latest_faults: deque[dict[str, str]] = deque(maxlen=_MAX_SHOWN)

    def chunk_made(self, worker: int, made_from: Dataset, made: Made) -> None:
        dataset = made_from.name
        self.busy_s[worker] += made.busy_s
        self.read_wait_s[worker] += made.read_wait_s
        self.samples[worker] += len(made.samples)
        self.counters.update(made.counters)
        for member in (members := members_of(made_from)):
            self.cached_bytes[member.number] += made.counters.get("cache_bytes", 0) // len(members)
        for fault in made.samples.faults:
            if (dataset, fault.key) not in self.faulty and len(self.faulty) < _MAX_NAMED:
                self.faulty.add((dataset, fault.key))
                self.latest_faults.append(_summary(dataset, fault))
                log.warning("cannot use %r of dataset %r: %s", fault.key, dataset, fault.reason)


def _summary(dataset: str, fault: Fault) -> dict[str, str]:
    """The last line of a traceback is the one that names the error."""
    reason = fault.reason.rstrip().rpartition("\n")[2]
    return {"dataset": dataset, "key": fault.key[-_MAX_CHARACTERS:], "reason": reason[:_MAX_CHARACTERS]}
