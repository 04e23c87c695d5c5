"""Free-list allocator for the arena, the shared memory that workers write samples to."""

import bisect

ALIGNMENT = 64


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


class Slots:
    """First fit from the lowest address, so that a lightly used arena touches few pages, and those stay in cache."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity // ALIGNMENT * ALIGNMENT
        self.used = 0
        self._holes: list[tuple[int, int]] = [(0, self.capacity)]

    def allocate(self, size: int) -> int | None:
        """The offset of a new slot of `size` bytes, a multiple of `ALIGNMENT`, or None if no hole is that large."""
        for number, (start, stop) in enumerate(self._holes):
            if stop - start >= size:
                if start + size < stop:
                    self._holes[number] = (start + size, stop)
                else:
                    del self._holes[number]
                self.used += size
                return start
        return None

    def free(self, start: int, size: int) -> None:
        """Free a slot, or the end of one."""
        if not size:
            return
        self.used -= size
        stop = start + size
        low = high = bisect.bisect(self._holes, (start, stop))
        if low and self._holes[low - 1][1] == start:
            low -= 1
            start = self._holes[low][0]
        if high < len(self._holes) and self._holes[high][0] == stop:
            stop = self._holes[high][1]
            high += 1
        self._holes[low:high] = [(start, stop)]
