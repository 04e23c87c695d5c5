"""The iterators of a `DataLoader`: one that makes its batches itself, and one that has workers make them."""

import warnings
from collections import deque
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data._utils.pin_memory import pin_memory

from queuesvc._base.seeding import globals_preserved
from queuesvc._pickling.packing import Stacked
from queuesvc._pickling.snapshot import SnapshotAddress
from queuesvc._torch.dataloader.batch_maker import BatchMaker
from queuesvc._torch.dataloader.dispatcher import Dispatcher
from queuesvc._torch.dataloader.failure import Failure
from queuesvc._torch.dataloader.passes import Pass
from queuesvc._torch.dataloader.samplers import Samplers
from queuesvc._torch.dataloader.task_file import Task

_TASK_S = 0.02  # A task costs about a millisecond on its way, so batches that take less than this go together.
_MAX_TASK_BATCHES = 64


class _Iterator:
    """As torch's, it can go on after a batch that raised."""

    def __init__(self, loader: Any, current: Pass) -> None:
        self._sampler, self._pass = loader._index_sampler, current

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._sampler)


class InProcessIterator(_Iterator):
    def __init__(self, loader: Any, current: Pass, maker: BatchMaker) -> None:
        super().__init__(loader, current)
        self._maker, self._pin = maker, pinning(loader.pin_memory)

    def __next__(self) -> Any:
        if (request := self._pass.draw()) is None:
            self._pass.is_finished = True
            raise StopIteration
        self._pass.taken += 1
        if (stacked := self._maker.stacked(request, self._pass.seed)) is not None:
            return self._pin([_tensor(each) for each in stacked])
        with globals_preserved():
            return self._pin(self._maker.collated(request, self._pass.seed))


class WorkerIterator(_Iterator):
    def __init__(self, loader: Any, current: Pass, dispatcher: Dispatcher, snapshot: SnapshotAddress) -> None:
        super().__init__(loader, current)
        self._dispatcher: Dispatcher | None = dispatcher
        self._snapshot = snapshot
        self._lookahead = max(1, loader.prefetch_factor * loader.num_workers)
        self._workers = loader.num_workers
        # Before this batch, the sampler may be drawn further ahead than torch would.
        self._free_until = len(self) - 1 if Samplers(self._sampler, None).can_draw_ahead else 0
        self._submitted = current.taken
        self._ready: deque[Any] = deque()
        self._submit(dispatcher)

    def __next__(self) -> Any:
        dispatcher = self._dispatcher
        if dispatcher is not None and not self._ready and len(dispatcher):
            self._ready.extend(dispatcher.take())
        if dispatcher is None or not self._ready:
            self._pass.is_finished |= dispatcher is not None
            self.close()
            raise StopIteration
        batch = self._ready.popleft()
        self._pass.taken += 1
        self._submit(dispatcher)
        if isinstance(batch, Failure):
            raise batch.error()
        return batch

    def close(self) -> None:
        if self._dispatcher is not None:
            self._dispatcher.close()
        self._dispatcher = None
        self._ready.clear()

    def _submit(self, dispatcher: Dispatcher) -> None:
        """Keep as many batches on order as torch does, and as many tasks where batches are quick."""
        while self._is_due() or (len(dispatcher) < self._lookahead and self._submitted < self._free_until):
            count = 1
            if dispatcher.batch_s is not None:
                share = (self._free_until - self._submitted) // self._workers
                count = max(1, min(int(_TASK_S / dispatcher.batch_s), _MAX_TASK_BATCHES, share))
            requests = [request for _ in range(count) if (request := self._pass.draw()) is not None]
            if not requests:
                return
            self._submitted += len(requests)
            dispatcher.submit(Task(self._snapshot, self._pass.seed, requests))

    def _is_due(self) -> bool:
        return self._submitted - self._pass.taken < self._lookahead


def pinning(wanted: bool) -> Callable[[Any], Any]:
    """A function that pins a batch on any thread. Call this on the trainer's, whose current device it reads."""
    if wanted and not torch.cuda.is_available():
        warnings.warn("pin_memory is set, but there is no CUDA device, so batches are not pinned", stacklevel=4)
    if not (wanted and torch.cuda.is_available()):
        return lambda batch: batch
    device = torch.cuda.current_device()

    def pin(batch: Any) -> Any:
        # A new thread starts on device 0, where pinning would leave a context behind for every rank.
        torch.cuda.set_device(device)
        return pin_memory(batch)

    return pin


def _tensor(stacked: Stacked) -> torch.Tensor:
    values = np.empty(stacked.shape, stacked.dtype)
    start = 0
    for rows in stacked.rows:
        values[start : start + len(rows)] = rows
        start += len(rows)
    return torch.from_numpy(values)
