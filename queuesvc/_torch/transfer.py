"""Takes batches to a device, or into pinned memory, on a thread of its own."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array
from queuesvc._torch.batch import Batch, mapped, rows_of, with_rows

Sent = Future[tuple[Batch, Any]]
"""A batch on its way, and the CUDA event that marks its arrival."""


def checked_device(device: Any) -> torch.device:
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ConfigError(f"device must be such as 'cpu' or 'cuda:0', not {device!r}: {error}") from None
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ConfigError(f"device is '{device}', but PyTorch finds no CUDA device here; use 'cpu' or leave it out")
    return device


@dataclass(frozen=True)
class Finish:
    """Turns uint8 NHWC into what the trainer asked for, bit for bit as the NumPy client does."""

    dtype: torch.dtype
    channels_first: bool

    def __call__(self, batch: Batch) -> Batch:
        rows = rows_of(batch)
        given: tuple[Any, Any, Any] = batch.images, rows.scale, rows.offset
        images: Any = list(map(self._floats, *given)) if isinstance(given[0], list) else self._floats(*given)
        return with_rows(images, batch.labels, replace(rows, scale=None, offset=None), batch.parts)

    def _floats(self, images: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
        if self.channels_first and images.ndim == 4:
            images, scale, offset = (tensor.permute(0, 3, 1, 2) for tensor in (images, scale, offset))
        floats = torch.empty(images.shape, dtype=torch.float32, device=images.device).copy_(images)
        # Two kernels: addcmul, or a compiled form, may round once and not twice.
        floats.mul_(scale).add_(offset)
        return floats.to(self.dtype)


class Transfer:
    """Make it on the trainer's thread once training starts, for that thread's current CUDA device is read here."""

    def __init__(self, device: torch.device | None) -> None:
        """With no device, batches are only pinned."""
        self._device, self._copy_stream = device, None
        self._thread = ThreadPoolExecutor(1, "queuesvc-transfer")
        self.pins = device is None or device.type == "cuda"
        if self.pins:
            index = torch.cuda.current_device() if device is None or device.index is None else device.index
            self._index = index
            # A new thread starts on device 0, where pinning would leave a context behind for every rank.
            self._thread.submit(torch.cuda.set_device, index).result()
            if device is not None:
                self._device, self._copy_stream = torch.device("cuda", index), torch.cuda.Stream(index)

    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Memory to collate images in, on any thread, so that pinning them copies nothing. PyTorch recycles it."""
        with torch.cuda.device(self._index):
            memory = torch.empty(math.prod(shape) * dtype.itemsize, dtype=torch.uint8, pin_memory=True)
        return memory.numpy().view(dtype).reshape(shape)

    def send(self, batch: Batch, finish: Finish | None) -> Sent:
        return self._thread.submit(self._move, batch, finish)

    def receive(self, sent: Sent) -> Batch:
        """The batch, safe to use on the caller's current CUDA stream."""
        batch, arrival = sent.result()
        if arrival is None:
            return batch
        current = torch.cuda.current_stream(self._device)
        current.wait_event(arrival)

        def record_use(tensor: Tensor) -> Tensor:
            # Otherwise the copy stream could reuse the memory while the trainer's kernels are still reading it.
            tensor.record_stream(current)
            return tensor

        return mapped(batch, record_use)

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _move(self, batch: Batch, finish: Finish | None) -> tuple[Batch, Any]:
        if self._device is None:
            return batch.pin_memory(), None
        if self._copy_stream is None:
            batch = batch.to(self._device)
            return finish(batch) if finish else batch, None
        with torch.cuda.stream(self._copy_stream):
            # PyTorch keeps pinned memory from reuse until the copy out of it is done.
            batch = batch.pin_memory().to(self._device, non_blocking=True)
            return finish(batch) if finish else batch, self._copy_stream.record_event()
