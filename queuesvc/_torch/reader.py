"""One rank's stream, read as tensors at whatever position is asked for."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data._utils.pin_memory import pin_memory

from queuesvc._base.errors import ConfigError, Error, OutOfRange, SampleError
from queuesvc._base.seeding import call_seeded, globals_preserved
from queuesvc._base.types import JsonDict
from queuesvc._client.batch import Batch as ArrayBatch
from queuesvc._client.client import Client
from queuesvc._client.collation import Collator
from queuesvc._client.stream import Stream
from queuesvc._order import draws
from queuesvc._sample.scaling import dtype_name
from queuesvc._torch.batch import Batch, from_arrays
from queuesvc._torch.transfer import Finish, Transfer

if TYPE_CHECKING:
    from queuesvc._torch.translation.rest import RestOfTransform


@dataclass(frozen=True)
class Settings:
    dataset: Any
    """A name, a mixture, or None."""
    options: JsonDict
    """Those of `Client.stream`."""
    device: torch.device | None
    pin_memory: bool
    collate_fn: Callable[[list[Any]], Any] | None = None
    """With one, the stream is of whole items."""
    rest: "RestOfTransform | None" = None


class Read(NamedTuple):
    """The outcome of reading one batch."""

    position: int
    next_position: int
    """After an error that consumes nothing, it is `position`."""
    result: Callable[[], Batch] | Error
    """A function that waits until the batch is on its device."""


class Reader:
    def __init__(self, client: Client, settings: Settings, rank: int, world_size: int) -> None:
        options: JsonDict = settings.options | {"rank": rank, "world_size": world_size}
        self._settings = settings
        if settings.rest:
            options |= {
                "dtype": "float32" if settings.rest.form.is_float else "uint8",
                "layout": "NHWC",
                "dynamic_pad": True,
            }
        self._open = functools.partial(
            client.items if settings.collate_fn else client.stream, settings.dataset, **options
        )
        self._transfer: Transfer | None = None
        self._ahead: Read | None = None
        self._finish: Finish | None = None
        self._earlier_waits_s = 0.0
        self.stream = self._open_as_uint8() or self._open()
        self._rank, self._world_size = rank, world_size

    @property
    def waited_s(self) -> float:
        return self._earlier_waits_s + self.stream.waited_s

    def read(self, position: int, epoch_end: int) -> Read | None:
        """The batch at `position`, or None if the epoch has no more."""
        if self._skip(position, epoch_end) >= epoch_end:
            return None
        ahead, self._ahead = self._ahead, None
        read = ahead if ahead and ahead.position == position else self._read(position, epoch_end)
        if isinstance(read.result, OutOfRange):
            return None
        # The next batch crosses to the device while the trainer works on this one.
        looks_ahead = self._transfer is not None and self._settings.options.get("prefetch") != 0
        if looks_ahead and callable(read.result) and read.next_position < epoch_end:
            self._ahead = self._read(read.next_position, epoch_end)
        return read

    def take_over(self, earlier: "Reader") -> None:
        """Close the reader of the same stream under other options, and go on with its counts."""
        self._earlier_waits_s += earlier.waited_s
        self.stream._reader.bad_keys = earlier.stream._reader.bad_keys
        earlier.close()

    def close(self) -> None:
        self._ahead = None
        self.stream.close()
        if self._transfer is not None:
            self._transfer.close()

    def _open_as_uint8(self) -> Stream | None:
        """A stream of uint8 for the device to finish, where that is possible."""
        options = self._settings.options
        if self._settings.collate_fn or self._settings.rest:
            return None
        wanted = Collator.checked(options.get("dtype", "float32"), options["layout"], False)
        if self._settings.device is None or wanted.dtype.kind == "u":
            return None
        try:
            stream = self._open(dtype="uint8", layout="NHWC")
        except ConfigError:
            return None  # The recipe ends in floats. Any other cause is raised by the next attempt too.
        self._finish = Finish(getattr(torch, dtype_name(wanted.dtype)), wanted.channels_first)
        return stream

    def _skip(self, position: int, epoch_end: int) -> int:
        """A tail that is dropped is passed at once, so that the epoch counts as completed."""
        too_short = epoch_end - position < self.stream.batch_size * self._world_size
        return epoch_end if too_short and self._settings.options["tail"] == "drop" else position

    def _read(self, position: int, epoch_end: int) -> Read:
        """Errors are returned, since one that is met while looking ahead must wait for its turn."""
        try:
            arrays = self._arrays(position)
        except SampleError as error:
            return Read(position, self._skip(self.stream.position, epoch_end), error)
        except Error as error:
            return Read(position, position, error)
        next_position = self._skip(arrays.next_position, epoch_end)
        if self._settings.collate_fn:
            return Read(position, next_position, functools.partial(self._collated, arrays, position))
        if rest := self._settings.rest:
            options = self._settings.options
            wanted = Collator.checked(options.get("dtype", "float32"), options["layout"], False)
            arrays = rest.apply_to_batch(arrays, options.get("seed", 0), wanted.dtype, wanted.channels_first)
        return Read(position, next_position, self._send(from_arrays(arrays, next_position)))

    def _collated(self, items: Any, position: int) -> Any:
        """Masked bad records are left out. A `collate_fn` that draws, as MixUp does, is seeded for the position."""
        settings = self._settings
        assert settings.collate_fn is not None
        seed = draws.key(settings.options.get("seed", 0), f"collate/{self._rank}", position)
        kept = [
            item for item, valid, place in zip(items, items.valid, items.positions, strict=True) if valid or place < 0
        ]
        with globals_preserved():
            batch = call_seeded(seed, settings.collate_fn, kept)
        if settings.device is not None:
            return tree_map_only(torch.Tensor, lambda tensor: tensor.to(settings.device), batch)
        return pin_memory(batch) if settings.pin_memory and torch.cuda.is_available() else batch

    def _arrays(self, position: int) -> ArrayBatch:
        if self.stream.position != position:
            self.stream.load_state_dict(self.stream.state_dict() | {"position": position})
        try:
            return self.stream.next_batch()
        except ConfigError:
            if self._finish is None:
                raise
        # Only the rows themselves show that Python code gave floats, or that padding would not finish as zero.
        uint8_stream, self.stream, self._finish = self.stream, self._open(), None
        self._earlier_waits_s += uint8_stream.waited_s
        uint8_stream.close()
        return self._arrays(position)

    def _send(self, batch: Batch) -> Callable[[], Batch]:
        if self._transfer is None:
            if self._settings.device is None and not (self._settings.pin_memory and torch.cuda.is_available()):
                return lambda: batch
            self._transfer = Transfer(self._settings.device)
        if self._transfer.pins and not self._settings.rest:
            self.stream._reader.collator.allocate_with(self._transfer.empty_pinned)
        return functools.partial(self._transfer.receive, self._transfer.send(batch, self._finish))
