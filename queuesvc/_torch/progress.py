"""Where a loader is, and where its next loop starts. No I/O.

Every loop starts a new epoch, however the last one ended. `set_epoch` and a checkpoint choose another start, and one
peek at the first batch does not use that choice up.
"""

from dataclasses import dataclass

from queuesvc._base import validation
from queuesvc._order.sharding import MAX_POSITION


@dataclass
class Start:
    epoch: int
    position: int
    calls_left: int = 2
    """How many more calls of `next` it takes before a new loop starts somewhere else."""
    resumed: bool = False


class Progress:
    position: int
    """What the trainer has taken, over all ranks: the checkpoint."""
    _start: Start

    def __init__(self, epoch_size: int, position: int) -> None:
        self.epoch_size = epoch_size
        self._choose(Start(position // epoch_size, position, resumed=position > 0))

    def resume(self, position: int) -> None:
        self._choose(Start(position // self.epoch_size, position, resumed=True))

    def set_epoch(self, epoch: int) -> None:
        epoch = validation.integer("epoch", epoch, 0, MAX_POSITION // self.epoch_size)
        start, first = self._start, epoch * self.epoch_size
        # The epoch's end counts as inside it: a script that saved after the last batch has nothing left to do there.
        if start.resumed and start.calls_left > 0 and first <= start.position <= first + self.epoch_size:
            self._choose(Start(epoch, start.position, resumed=True))
        else:
            self._choose(Start(epoch, first))

    def skip(self, positions: int) -> None:
        """Make the next loop start this far into its epoch."""
        epoch = self.begin().epoch
        self._choose(Start(epoch, epoch * self.epoch_size + min(positions, self.epoch_size), resumed=True))

    def begin(self) -> Start:
        """The start of a new loop, which counts its calls of `next` off `calls_left`."""
        if self._start.calls_left <= 0:
            epoch = self._start.epoch + 1
            self._start = Start(epoch, epoch * self.epoch_size, calls_left=1)
        return self._start

    def _choose(self, start: Start) -> None:
        self._start, self.position = start, start.position
