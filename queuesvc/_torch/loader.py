"""`Loader`: a stream that behaves like a `DataLoader`."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch

from queuesvc._base import validation
from queuesvc._base.errors import Cancelled, ConfigError, Error
from queuesvc._base.types import JsonDict
from queuesvc._client import state
from queuesvc._client.client import rank_of
from queuesvc._client.options import Options, saved_in
from queuesvc._client.subsets import DatasetArgument, without_masks
from queuesvc._order.schedule import ceil_div
from queuesvc._torch import frameworks
from queuesvc._torch.batch import Batch
from queuesvc._torch.dataset import Dataset
from queuesvc._torch.progress import Progress, Start
from queuesvc._torch.reader import Reader, Settings
from queuesvc._torch.target import ClientHandle, Target, is_path
from queuesvc._torch.transfer import checked_device

_IGNORED_ARGUMENTS = ("num_workers", "persistent_workers", "prefetch_factor")
_REFUSED_ARGUMENTS = {
    "generator": "pass seed",
    "worker_init_fn": "the daemon seeds every sample by itself",
    "batch_sampler": "pass batch_size, and sampler={'kind': ...} or indices",
}


class Loader:
    """Gives one epoch of `(images, labels)` tensors for each iteration. Use it from one thread at a time.

    `client` is a client, what `connect` takes, or a data path or TOML file, on which the loader starts a private daemon
    with `num_workers`. The options are those of `Client.stream`, but `layout` defaults to NCHW, `rank` to "auto", and
    `shuffle` to False with `evaluation=True`. With a `device`, batches arrive there, having crossed as uint8 where the
    recipe allows. A torchvision `transform` takes the place of the recipe. With a `collate_fn`, batches are what it
    makes of a Python source's items.
    """

    batch_sampler = None
    _is_accelerate_prepared = True  # so that `Accelerator.prepare_data_loader` does not try to shard it again

    def __init__(
        self,
        client: Target,
        dataset: DatasetArgument = None,
        *,
        batch_size: int,
        device: torch.device | str | int | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        rank: int | str = "auto",
        world_size: int | None = None,
        transform: Callable[[Any], Any] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        **stream_options: Any,
    ) -> None:
        options = _stream_options(
            stream_options | {"batch_size": batch_size}, validation.boolean("drop_last", drop_last)
        )
        device = None if device is None else checked_device(device)
        pin_memory = validation.boolean("pin_memory", pin_memory)
        if collate_fn is not None:
            if transform is not None:
                raise ConfigError(
                    "a collate_fn gets the items as the dataset makes them; give the dataset the transform"
                )
            if "layout" not in stream_options:
                del options["layout"]
        self._transform = None
        if transform is not None:
            # Imported here, since a loader without one needs only the client's dependencies.
            from queuesvc._torch.translation.loader_transform import LoaderTransform

            self._transform = LoaderTransform(transform, options, is_path(client))
        daemon_options = {"workers": stream_options.get("num_workers") or None}
        self._rank, self._world_size = rank, world_size
        self._handle = ClientHandle(
            client, daemon_options | (self._transform.daemon_options if self._transform else {})
        )
        self._current_reader: Reader | None = None
        self._opened_for: tuple[int, int, int] | None = None
        """The process id, rank and world size of the current reader."""
        self._closed = False
        try:
            if self._transform is not None:
                options = self._transform.stream_options(self._handle.client, dataset, options)
            if options.get("indices") is not None:
                options["indices"] = without_masks(dataset, options["indices"], self._handle.client._size_of)
            rest = self._transform.rest if self._transform else None
            self._settings = Settings(dataset, options, device, pin_memory, collate_fn, rest)
            stream = self._reader().stream
            self.dataset = Dataset(self._handle, dataset, options.get("indices"))
        except BaseException:
            self.close()
            raise
        self._progress = Progress(stream.epoch_size, stream.position)
        self._state = stream.state_dict()
        self._options = Options(options)

    @property
    def batch_size(self) -> int:
        return int(self._settings.options["batch_size"])

    @property
    def num_workers(self) -> int:
        """0: the workers are the daemon's."""
        return frameworks.marked(0, lambda dataset, batch_sampler, **_: _RestOfEpoch(self, batch_sampler.skip_batches))

    @property
    def drop_last(self) -> bool:
        return self._settings.options["tail"] == "drop"

    @property
    def sampler(self) -> "Sampler":
        return Sampler(self)

    @property
    def epoch(self) -> int:
        """The epoch that the next batch is in, or the number of epochs completed: where a resumed script goes on."""
        return self._progress.position // self._progress.epoch_size

    @property
    def waited_s(self) -> float:
        """Seconds that the trainer has spent waiting for the daemon."""
        return self._current_reader.waited_s if self._current_reader else 0.0

    @property
    def native_steps(self) -> list[JsonDict]:
        """The built-in steps that stand in for `transform`, in the form of a recipe."""
        return self._transform.steps[1:] if self._transform else []

    def explain(self) -> str:
        """What runs where, and why."""
        if self._transform is not None:
            return self._transform.explain()
        if self._settings.collate_fn is not None:
            return "The daemon's workers make the items, and collate_fn runs in this process."
        return "The daemon's workers run the recipe. There is no transform to translate."

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return self._reader().stream.steps_per_epoch

    def __iter__(self) -> "EpochIterator":
        return EpochIterator(self)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next loop's epoch. It starts at its beginning, unless a state from within it was just loaded."""
        self._progress.set_epoch(epoch)
        self._options.forget_earlier()

    def set_options(self, **changes: Any) -> None:
        """Change `recipe`, `size` or `control` from the next batch on, also inside a loop. States record them."""
        if self._transform is not None and (replaced := changes.keys() & {"recipe", "size"}):
            raise ConfigError(f"this loader's transform takes the place of a recipe, so it has no {min(replaced)}")
        self._use(self._options.changed(changes), self._progress.position)

    def state_dict(self, after: Batch | None = None) -> JsonDict:
        """A stream's checkpoint, which serves for every rank. It counts the batches that have been handed out.

        A trainer that prefetches further names the last batch that it has really used as `after`.
        """
        if after is not None and not isinstance(after, Batch):
            raise ConfigError(f"after must be a batch of this loader, not {type(after).__name__}")
        position = self._progress.position if after is None else after.next_position
        return state.at(self._state, position, self._options.at(None if after is None else position))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next loop go on from a checkpoint, at any batch size, world size or recipe."""
        stream = self._reader().stream
        # The loader applies the options itself, since they decide whether batches can cross as uint8.
        stream.load_state_dict({**state_dict, "options": None} if isinstance(state_dict, Mapping) else state_dict)
        self._use(saved_in(state_dict), stream.position)
        self._progress.resume(stream.position)
        self._options.forget_earlier()

    def close(self) -> None:
        """End the stream, and the connection if the loader made it. Dropping the loader does the same."""
        self._closed = True
        if self._current_reader is not None:
            self._current_reader.close()
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> JsonDict:
        return vars(self) | {"_current_reader": None}

    def __repr__(self) -> str:
        return f"<Loader of {self.dataset.name!r} at position {self._progress.position}>"

    def _use(self, options: JsonDict | None, position: int) -> None:
        if (values := self._options.values(options)) != self._options.values(self._options.current):
            earlier = self._reader()
            settings = dataclasses.replace(self._settings, options=self._settings.options | values)
            reader = Reader(self._handle.client, settings, *self._ranks())
            try:
                reader.stream.load_state_dict(self._state)  # The daemon may have other data by now.
            except ConfigError:
                reader.close()
                raise
            self._settings, self._current_reader = settings, reader
            reader.take_over(earlier)
        self._options.record(position, options)

    def _ranks(self) -> tuple[int, int]:
        """Looked up for each loop, since launchers often set up the process group after the loader is built."""
        if self._rank == "auto" and torch.distributed.is_available() and torch.distributed.is_initialized():
            world_size = torch.distributed.get_world_size() if self._world_size is None else self._world_size
            return rank_of(torch.distributed.get_rank(), world_size)
        return rank_of(self._rank, self._world_size)

    def _reader(self) -> Reader:
        rank, world_size = self._ranks()
        key = os.getpid(), rank, world_size
        if self._current_reader is None or self._opened_for != key:
            if self._closed:
                raise Cancelled("the loader is closed")
            self._current_reader = Reader(self._handle.client, self._settings, rank, world_size)
            self._opened_for = key
        return self._current_reader


class _RestOfEpoch:
    """What Accelerate's `skip_first_batches` returns for a `Loader`, as when Hugging Face's `Trainer` resumes."""

    def __init__(self, loader: Loader, skipped: int) -> None:
        self._loader, self._skipped = loader, skipped

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return max(len(self._loader) - self._skipped, 0)

    def __iter__(self) -> "EpochIterator":
        loader = self._loader
        loader._progress.skip(self._skipped * loader.batch_size * loader._ranks()[1])
        return iter(loader)


class Sampler:
    """`loader.sampler`: what scripts use of a `DistributedSampler`."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        """This rank's share of an epoch, rounded up."""
        _, world_size = self._loader._ranks()
        return ceil_div(self._loader._progress.epoch_size, world_size)


class EpochIterator:
    """One epoch, or the rest of one. It can go on after an error."""

    _start: Start
    _position: int

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._reader: Reader | None = None
        self._ended = False

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Batch:
        if self._ended:
            raise StopIteration
        progress = self._loader._progress
        if self._reader is None:
            # Deferred: Lightning makes iterators that it never uses, and calls `set_epoch` after making one.
            self._reader, self._start = self._loader._reader(), progress.begin()
            self._position = self._start.position
        self._start.calls_left -= 1
        end = (self._start.epoch + 1) * progress.epoch_size
        read = (self._loader._current_reader or self._reader).read(self._position, end)
        if read is None:
            self._ended, self._start.calls_left = True, 0
            if self._position % progress.epoch_size:  # It was resumed in a tail that is dropped.
                progress.position = end
            raise StopIteration
        outcome = read.result if isinstance(read.result, Error) else read.result()
        self._position = progress.position = read.next_position
        if isinstance(outcome, Error):
            raise outcome
        return outcome


def _stream_options(given: JsonDict, drop_last: bool) -> JsonDict:
    """The options of `Client.stream` that these arguments, some of them a `DataLoader`'s, stand for."""
    for name, advice in _REFUSED_ARGUMENTS.items():
        if given.get(name) is not None:
            raise ConfigError(f"a Loader takes no {name}: {advice}")
    if isinstance(given.get("sampler"), torch.utils.data.Sampler):
        raise ConfigError(
            f"a Loader takes no {type(given['sampler']).__name__}: it shuffles and shares records among ranks by "
            "itself; for another order pass shuffle=False, indices, or sampler={'kind': ...}"
        )
    options = {"layout": "NCHW", "shuffle": not given.get("evaluation"), "tail": "drop" if drop_last else "even"}
    torch_only = (*_IGNORED_ARGUMENTS, *_REFUSED_ARGUMENTS)
    options |= {name: value for name, value in given.items() if name not in torch_only}
    if options["tail"] == "wrap":
        raise ConfigError("a Loader's batches stay within their epoch; for tail='wrap' use client.stream")
    if drop_last and options["tail"] != "drop":
        raise ConfigError(f"drop_last=True means tail='drop', but tail is {options['tail']!r}; pass only one of them")
    return options
