"""One rank's stream, read as tensors at whatever position is asked for."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from queuesvc._base.errors import ConfigError, Error, OutOfRange, SampleError
from queuesvc._base.types import JsonDict
from queuesvc._client.batch import Batch as ArrayBatch
from queuesvc._client.client import Client
from queuesvc._client.collation import Collator
from queuesvc._client.stream import Stream
from queuesvc._torch.batch import Batch, from_arrays
from queuesvc._torch.transfer import Finish, Transfer


@dataclass(frozen=True)
class Request:
    dataset: str | None
    options: JsonDict
    """Those of `Client.stream`."""
    device: torch.device | None
    pin_memory: bool


class Step(NamedTuple):
    position: int
    following: int
    """The position once the step is taken. After an error that consumes nothing, it is `position`."""
    result: Callable[[], Batch] | Error


class Reader:
    def __init__(self, client: Client, request: Request, rank: int, world_size: int) -> None:
        options: JsonDict = request.options | {"rank": rank, "world_size": world_size}
        self._request = request
        self._open = functools.partial(client.stream, request.dataset, **options)
        self._transfer: Transfer | None = None
        self._ahead: Step | None = None
        self._finish: Finish | None = None
        self._earlier_waits_s = 0.0
        self.stream = self._open_as_bytes() or self._open()
        self._world_size = world_size

    @property
    def waited_s(self) -> float:
        return self._earlier_waits_s + self.stream.waited_s

    def read(self, position: int, end: int) -> Step | None:
        """The step at `position`, or None if the epoch that ends at `end` has no more."""
        if self._skip(position, end) >= end:
            return None
        ahead, self._ahead = self._ahead, None
        step = ahead if ahead and ahead.position == position else self._step(position, end)
        if isinstance(step.result, OutOfRange):
            return None
        # The next batch crosses to the device while the trainer works on this one.
        looks_ahead = self._transfer is not None and self._request.options.get("prefetch") != 0
        if looks_ahead and callable(step.result) and step.following < end:
            self._ahead = self._step(step.following, end)
        return step

    def close(self) -> None:
        self._ahead = None
        self.stream.close()
        if self._transfer is not None:
            self._transfer.close()

    def _open_as_bytes(self) -> Stream | None:
        """A stream of uint8 for the device to finish, where that is possible."""
        options = self._request.options
        wanted = Collator.checked(options.get("dtype", "float32"), options["layout"], False)
        if self._request.device is None or wanted.dtype.kind == "u":
            return None
        try:
            stream = self._open(dtype="uint8", layout="NHWC")
        except ConfigError:
            return None  # The recipe ends in floats. Any other cause is raised by the next attempt too.
        self._finish = Finish(getattr(torch, wanted.dtype.name), wanted.channels_first)
        return stream

    def _skip(self, position: int, end: int) -> int:
        """A tail that is dropped is passed at once, so that the epoch counts as completed."""
        too_short = end - position < self.stream.batch_size * self._world_size
        return end if too_short and self._request.options["tail"] == "drop" else position

    def _step(self, position: int, end: int) -> Step:
        """Errors are returned, since one that is met while looking ahead must wait for its turn."""
        try:
            arrays = self._arrays(position)
        except SampleError as error:
            return Step(position, self._skip(self.stream.position, end), error)
        except Error as error:
            return Step(position, position, error)
        following = self._skip(arrays.next_position, end)
        return Step(position, following, self._send(from_arrays(arrays, following)))

    def _arrays(self, position: int) -> ArrayBatch:
        if self.stream.position != position:
            self.stream.load_state_dict(self.stream.state_dict() | {"position": position})
        try:
            return self.stream.next_batch()
        except ConfigError:
            if self._finish is None:
                raise
        # Only the rows themselves show that Python code gave floats, or that padding would not finish as zero.
        as_bytes, self.stream, self._finish = self.stream, self._open(), None
        self._earlier_waits_s += as_bytes.waited_s
        as_bytes.close()
        return self._arrays(position)

    def _send(self, batch: Batch) -> Callable[[], Batch]:
        if self._transfer is None:
            if self._request.device is None and not (self._request.pin_memory and torch.cuda.is_available()):
                return lambda: batch
            self._transfer = Transfer(self._request.device)
        return functools.partial(self._transfer.receive, self._transfer.send(batch, self._finish))
