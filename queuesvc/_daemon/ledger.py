"""Running totals of what the workers report."""

import logging
from collections import Counter, defaultdict

from queuesvc._wire.children import Made

log = logging.getLogger("queuesvc")

_MOST_NAMED = 100_000


class Ledger:
    def __init__(self) -> None:
        self.busy_s: defaultdict[int, float] = defaultdict(float)
        """By worker: seconds spent decoding and augmenting."""
        self.read_wait_s: defaultdict[int, float] = defaultdict(float)
        """By worker: seconds spent waiting for storage."""
        self.samples: Counter[int] = Counter()
        self.counters: Counter[str] = Counter()
        """The caches' own counts, over all workers."""
        self.samples_sent = 0
        self.bytes_sent = 0
        self.faulty: set[tuple[str, str]] = set()
        """The dataset and key of each record that has failed."""

    def chunk_made(self, worker: int, dataset: str, made: Made) -> None:
        self.busy_s[worker] += made.busy_s
        self.read_wait_s[worker] += made.read_wait_s
        self.samples[worker] += len(made.samples)
        self.counters.update(made.counters)
        for fault in made.samples.faults:
            if (dataset, fault.key) not in self.faulty and len(self.faulty) < _MOST_NAMED:
                self.faulty.add((dataset, fault.key))
                log.warning("cannot use %r of dataset %r: %s", fault.key, dataset, fault.reason)
