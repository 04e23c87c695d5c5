"""Which indices and which seed each pass over a loader has, and how a pass is resumed. No I/O.

The sampler and the generators are used exactly when and as often as torch uses them, so the order is torch's in every
epoch. A pass is resumed by running its sampler again from the state that it began in.
"""

import copy
import warnings
import zlib
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from queuesvc._base.errors import ConfigError
from queuesvc._base.seeding import globals_preserved
from queuesvc._base.types import JsonDict
from queuesvc._order import draws
from queuesvc._torch.dataloader.samplers import Samplers
from queuesvc._torch.dataloader.task_file import BatchRequest

_FORMAT = "queuesvc.torch.DataLoader"
_VERSION = 1
_FINISHED = "_iterator_finished"  # torchdata's key, which Accelerate sets itself


@dataclass
class History:
    """What keeps one pass's draws from repeating another's. A loader that a framework rebuilds shares it."""

    generator_seed: int | None
    first_base_seed: int | None = None
    passes: Counter[str] = field(default_factory=Counter)
    """How many passes each epoch has had. The key is `None` where nothing names epochs."""

    @property
    def torch_seed(self) -> int:
        return int(torch.initial_seed()) if self.generator_seed is None else self.generator_seed

    def key_of_next(self, epoch: int | None, goes_on: bool) -> list[Any]:
        """With `goes_on`, the key of the epoch's latest pass, whose first batches are being skipped."""
        count = self.passes[str(epoch)] = max(self.passes[str(epoch)] + (not goes_on), 1)
        # A run that is resumed by its epoch alone has the same seed, but not the same generator to draw one from.
        return [self.first_base_seed if epoch is None else self.torch_seed, epoch, count]


class Pass:
    """One iteration over the sampler."""

    base_seed: int
    key: list[Any]
    """What the draws follow from, on any rank."""
    seed: int

    def __init__(self, sampler: Any, is_batched: bool, start: JsonDict) -> None:
        self.start = start
        self.taken = self.drawn = 0
        self.is_exhausted = self.is_finished = False
        self.checksum = 0
        """Of the first batch's indices."""
        self._sampler, self._is_batched = sampler, is_batched
        self._position = 0
        self._replayed: deque[BatchRequest] = deque()
        self._indices: Iterator[Any] = iter(())

    def open(self, generator: torch.Generator | None) -> None:
        self._indices = iter(self._sampler)
        if self.start["draws_base_seed"]:
            self.base_seed = int(torch.empty((), dtype=torch.int64).random_(generator=generator).item())
        if self.start["opens_twice"]:
            self._indices = iter(self._sampler)

    def draw(self) -> BatchRequest | None:
        return self._replayed.popleft() if self._replayed else self._next()

    def skip(self, taken: int, drawn: int) -> None:
        """Go to where `taken` batches have been handed out, and the sampler has been asked for `drawn`."""
        for _ in range(drawn):
            if (request := self._next()) is None:
                break
            if self.drawn > taken:
                self._replayed.append(request)
        self.taken = min(taken, self.drawn)

    def _next(self) -> BatchRequest | None:
        try:
            indices = next(self._indices)
        except StopIteration:
            self.is_exhausted = True
            return None
        if self._is_batched:
            # A copy, as a sampler may fill the same list again.
            indices = copy.copy(indices) if hasattr(indices, "__len__") else list(indices)
        if not self.drawn and self._is_batched and all(type(index) is int for index in indices):
            self.checksum = zlib.crc32(repr(list(indices)).encode())
        request = BatchRequest(indices, self._position)
        self.drawn += 1
        self._position += len(indices) if self._is_batched else 1
        return request


class Passes:
    def __init__(self, history: History) -> None:
        self.history = history
        self._latest: Pass | None = None
        self._loaded: JsonDict | None = None
        self._has_workers_kept = False

    def begin(self, loader: Any, epoch: int | None) -> Pass:
        """`epoch` is a framework's, and counts where the sampler has none."""
        sampler, skipped = _without_skipping(loader._index_sampler)
        samplers = Samplers(sampler, loader.generator)
        state, self._loaded = self._loaded, None
        if state is not None and _is_unfinished(state, samplers.epoch):
            current = self._resumed(loader, sampler, samplers, state)
        else:
            # As in torch, where the iterator of persistent workers is made once and then only reset.
            is_first = not self._has_workers_kept
            start = {"draws_base_seed": is_first, "opens_twice": is_first and loader.num_workers > 0}
            current = Pass(sampler, loader._auto_collation, samplers.capture() | start)
            epoch = epoch if samplers.epoch is None else samplers.epoch
            current.base_seed = self.history.first_base_seed or 0
            current.open(loader.generator)
            if self.history.first_base_seed is None:
                self.history.first_base_seed = current.base_seed
            current.key = self.history.key_of_next(epoch, goes_on=skipped > 0)
            current.skip(skipped, skipped)
        current.seed = draws.key(current.key[0], f"pass/{current.key[1]}/{current.key[2]}/{samplers.rank}")
        self._latest, self._has_workers_kept = current, loader.persistent_workers
        return current

    def drop_state_at_end(self, loader: Any) -> bool:
        """Whether a state was loaded that is from after a pass's last batch. The next pass is then a new one."""
        saved = self._loaded and self._loaded["pass"]
        if not saved or not hasattr(loader._index_sampler, "__len__") or saved["taken"] < len(loader):
            return False
        self._loaded = None
        return True

    def state_dict(self, loader: Any) -> JsonDict:
        if self._loaded is not None:
            return copy.deepcopy(self._loaded)
        samplers, latest = Samplers(_without_skipping(loader._index_sampler)[0], loader.generator), self._latest
        return {
            "format": _FORMAT,
            "version": _VERSION,
            _FINISHED: latest is None or latest.is_finished,
            "size": _size(loader),
            "batch_size": loader.batch_size,
            "rank": samplers.rank,
            "torch_seed": self.history.torch_seed,
            "first_base_seed": self.history.first_base_seed,
            "passes": dict(self.history.passes),
            "now": samplers.capture(),
            "pass": latest
            and {
                "start": dict(latest.start),
                "key": list(latest.key),
                "base_seed": latest.base_seed,
                "taken": latest.taken,
                "drawn": latest.drawn,
                "is_exhausted": latest.is_exhausted,
                "checksum": latest.checksum,
            },
        }

    def load_state_dict(self, loader: Any, state: Mapping[str, Any]) -> None:
        _check(state, loader)
        samplers = Samplers(_without_skipping(loader._index_sampler)[0], loader.generator)
        # Lightning gives every rank the first one's state, whose generators are no use to a rank with another seed.
        is_own = state["rank"] == samplers.rank or state["torch_seed"] == self.history.torch_seed
        samplers.restore(state["now"], generators=is_own)
        if is_own:
            self.history.first_base_seed = state["first_base_seed"]
            if self.history.generator_seed is not None:
                self.history.generator_seed = state["torch_seed"]
        self.history.passes = Counter(state["passes"])
        self._loaded = copy.deepcopy(dict(state)) | {"is_own": is_own}
        self._has_workers_kept = loader.persistent_workers and state["pass"] is not None

    def load_finished(self, loader: Any, state: JsonDict) -> None:
        """Go on with a new pass, even if the state's was left early. Another kind of loader's state is ignored."""
        if state.get("format") == _FORMAT:
            self.load_state_dict(loader, state | {_FINISHED: True})
            self._loaded = None

    def __getstate__(self) -> JsonDict:
        return vars(self) | {"_latest": None}

    def _resumed(self, loader: Any, sampler: Any, samplers: Samplers, state: JsonDict) -> Pass:
        saved, is_own = state["pass"], state["is_own"]
        current = Pass(sampler, loader._auto_collation, saved["start"])
        with globals_preserved():
            samplers.restore(saved["start"], generators=is_own)
            current.open(loader.generator)
            current.skip(saved["taken"], saved["drawn"] + saved["is_exhausted"])
        current.base_seed, current.key = saved["base_seed"], list(saved["key"])
        if not is_own:
            current.key[0] = self.history.torch_seed
        if state["rank"] == samplers.rank and current.checksum != saved["checksum"]:
            warnings.warn(
                "the sampler gives another order than when the state was saved, so this epoch will repeat some items "
                "and miss others; give the sampler state_dict and load_state_dict, or a torch.Generator",
                stacklevel=4,
            )
        return current


def _without_skipping(sampler: Any) -> tuple[Any, int]:
    """The sampler inside Accelerate's `skip_first_batches`, so that the batches that remain keep their positions."""
    skipped = 0
    while type(sampler).__name__ == "SkipBatchSampler" and type(sampler).__module__.startswith("accelerate."):
        sampler, skipped = sampler.batch_sampler, skipped + sampler.skip_batches
    return sampler, skipped


def _is_unfinished(state: JsonDict, epoch: int | None) -> bool:
    if state[_FINISHED]:
        return False
    saved = state["pass"]
    has_none_left = saved["is_exhausted"] and saved["taken"] == saved["drawn"]
    saved_epoch = (saved["start"] if has_none_left else state["now"])["epoch"]
    return epoch is None or saved_epoch is None or epoch <= saved_epoch


def _size(loader: Any) -> int | None:
    return len(loader.dataset) if hasattr(loader.dataset, "__len__") else None


def _check(state: object, loader: Any) -> None:
    if not isinstance(state, Mapping) or state.get("format") != _FORMAT:
        raise ConfigError(f"cannot resume: this is not a state from the state_dict of a {_FORMAT}")
    if state["version"] != _VERSION:
        raise ConfigError(f"cannot resume: the state has version {state['version']}, and this release reads {_VERSION}")
    if state[_FINISHED]:
        return
    for name, saved, present in (
        ("the dataset's length", state["size"], _size(loader)),
        ("batch_size", state["batch_size"], loader.batch_size),
    ):
        if saved != present:
            raise ConfigError(
                f"cannot resume in mid-epoch: {name} was {saved} and is now {present}; "
                "restore it, or start without the loader's state"
            )
