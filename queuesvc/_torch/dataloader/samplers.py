"""What can be learnt of a loader's samplers, and how their random state is saved."""

import base64
import copy
import os
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils import data

from queuesvc._base.types import JsonDict

_TORCH_SAMPLERS = (
    data.BatchSampler,
    data.SequentialSampler,
    data.RandomSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
    data.DistributedSampler,
)


class Samplers:
    """A loader's sampler or batch sampler, and those that it wraps."""

    def __init__(self, outermost: Any, generator: torch.Generator | None) -> None:
        self._chain = list(_chain(outermost))
        self._generator = generator
        self.are_torchs = all(type(each) in _TORCH_SAMPLERS for each in self._chain)

    @property
    def epoch(self) -> int | None:
        """What `set_epoch` was last given, if a sampler has that method."""
        return next((int(each.epoch) for each in self._with_epochs()), None)

    @property
    def rank(self) -> int:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return int(torch.distributed.get_rank())
        for each in self._chain:
            for name in ("rank", "process_index"):
                if isinstance(getattr(each, name, None), int):
                    return int(getattr(each, name))
        return int(rank) if (rank := os.environ.get("RANK", "")).isdigit() else 0

    @property
    def can_draw_ahead(self) -> bool:
        """Whether drawing further ahead than torch does, short of the last batch, changes no generator."""
        return self.are_torchs and not any(_draws_as_it_goes(each) for each in self._chain)

    def capture(self) -> JsonDict:
        """Everything that decides the next indices. It is plain data, apart from a sampler's own `state_dict`."""
        state = {
            "torch": _text(torch.get_rng_state().numpy()),
            "generators": {name: _text(each.get_state().numpy()) for name, each in self._generators().items()},
            "epoch": self.epoch,
            "samplers": [copy.deepcopy(each.state_dict()) for each in self._stateful()],
        }
        if not self.are_torchs:
            version, words, gauss = random.getstate()
            name, keys, *rest = np.random.get_state()
            state |= {"random": [version, _text(np.array(words, "<u4")), gauss], "numpy": [name, _text(keys), *rest]}
        return state

    def restore(self, state: JsonDict, generators: bool) -> None:
        """Without `generators`, only the samplers' own state is restored."""
        if state["epoch"] is not None:
            for each in self._with_epochs():
                each.set_epoch(state["epoch"])
        for each, own in zip(self._stateful(), state["samplers"], strict=False):
            each.load_state_dict(copy.deepcopy(own))
        if not generators:
            return
        torch.set_rng_state(torch.from_numpy(_array(state["torch"], "u1")))
        for name, generator in self._generators().items():
            if name in state["generators"]:
                generator.set_state(torch.from_numpy(_array(state["generators"][name], "u1")))
        if "random" in state:
            (version, words, gauss), (name, keys, *rest) = state["random"], state["numpy"]
            random.setstate((version, tuple(_array(words, "<u4").tolist()), gauss))
            np.random.set_state((name, _array(keys, "<u4"), *rest))

    def _with_epochs(self) -> Iterator[Any]:
        for each in self._chain:
            if hasattr(each, "set_epoch") and isinstance(getattr(each, "epoch", None), int | np.integer):
                yield each

    def _stateful(self) -> list[Any]:
        return [each for each in self._chain if hasattr(each, "state_dict") and hasattr(each, "load_state_dict")]

    def _generators(self) -> dict[str, torch.Generator]:
        found = {"loader": self._generator}
        for depth, each in enumerate(reversed(self._chain)):
            found |= {f"{depth}.{name}": value for name, value in getattr(each, "__dict__", {}).items()}
        return {name: value for name, value in found.items() if isinstance(value, torch.Generator)}


def _chain(sampler: Any) -> Iterator[Any]:
    seen = set()
    while sampler is not None and id(sampler) not in seen:
        seen.add(id(sampler))
        yield sampler
        inner = getattr(sampler, "batch_sampler", None)
        sampler = getattr(sampler, "sampler", None) if inner is None else inner


def _draws_as_it_goes(sampler: Any) -> bool:
    if type(sampler) is not data.RandomSampler or sampler.generator is None:
        return False
    return bool(sampler.replacement or sampler.num_samples != len(sampler.data_source))


def _text(array: Any) -> str:
    return base64.b64encode(array.tobytes()).decode()


def _array(text: str, dtype: str) -> Any:
    return np.frombuffer(base64.b64decode(text), dtype).copy()
