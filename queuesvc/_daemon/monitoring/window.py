"""Recent rates from running totals."""

import itertools
from collections import deque
from collections.abc import Mapping

WINDOW_S = 5.0


class Window:
    """Remembers totals as they were over the last `WINDOW_S`."""

    def __init__(self) -> None:
        self._snapshots: deque[tuple[float, Mapping[str, float]]] = deque()

    def record(self, now: float, totals: Mapping[str, float]) -> None:
        self._snapshots.append((now, totals))
        while len(self._snapshots) > 1 and self._snapshots[1][0] <= now - WINDOW_S:
            self._snapshots.popleft()

    @property
    def span_s(self) -> float:
        return self._snapshots[-1][0] - self._snapshots[0][0] if self._snapshots else 0.0

    def growth(self, name: str) -> float:
        """How much a total has risen. One that has fallen, because its owner restarted, counts as unchanged."""
        return (
            max(self._snapshots[-1][1].get(name, 0) - self._snapshots[0][1].get(name, 0), 0) if self._snapshots else 0.0
        )

    def rate(self, name: str) -> float:
        return self.growth(name) / self.span_s if self.span_s else 0.0

    def share(self, seconds: str) -> float:
        """Seconds are reported a chunk at a time, so the raw rate may be a little over 1."""
        return min(self.rate(seconds), 1.0)

    def active_share(self, name: str) -> float:
        """The part of the window from a total's first rise to its last; all of it if it has hardly moved."""
        rises = [(old[0], new[0]) for old, new in itertools.pairwise(self._snapshots) if new[1][name] > old[1][name]]
        if len(rises) < 2:
            return 1.0
        # It started, or stopped, at some time between two snapshots.
        first = rises[0][0] if rises[0][0] == self._snapshots[0][0] else sum(rises[0]) / 2
        last = rises[-1][1] if rises[-1][1] == self._snapshots[-1][0] else sum(rises[-1]) / 2
        return (last - first) / self.span_s

    def hit_share(self, hits: str, misses: str) -> float | None:
        tries = self.growth(hits) + self.growth(misses)
        return self.growth(hits) / tries if tries else None
