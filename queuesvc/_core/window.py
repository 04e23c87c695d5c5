"""Recent rates from running totals."""

from collections import deque
from collections.abc import Mapping

WINDOW_S = 5.0


class Window:
    """Remembers totals as they were over the last `WINDOW_S`."""

    def __init__(self) -> None:
        self._marks: deque[tuple[float, Mapping[str, float]]] = deque()

    def mark(self, now: float, totals: Mapping[str, float]) -> None:
        self._marks.append((now, totals))
        while len(self._marks) > 1 and self._marks[1][0] <= now - WINDOW_S:
            self._marks.popleft()

    @property
    def span_s(self) -> float:
        return self._marks[-1][0] - self._marks[0][0] if self._marks else 0.0

    def growth(self, name: str) -> float:
        """How much a total has risen. One that has fallen, because its owner started afresh, counts as still."""
        return max(self._marks[-1][1].get(name, 0) - self._marks[0][1].get(name, 0), 0) if self._marks else 0.0

    def rate(self, name: str) -> float:
        return self.growth(name) / self.span_s if self.span_s else 0.0

    def share(self, seconds: str) -> float:
        """Seconds are reported in lumps, so the raw rate may be a little over 1."""
        return min(self.rate(seconds), 1.0)

    def hit_share(self, hits: str, misses: str) -> float | None:
        tries = self.growth(hits) + self.growth(misses)
        return self.growth(hits) / tries if tries else None
