"""Seeds the generators that a user's code draws from, so that it is reproducible as it is."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

_T = TypeVar("_T")
_ALBUMENTATIONS = "albumentations.core.composition"


class _SharedGenerator:
    """Stands in for a generator that each albumentations transform keeps for itself and seeds from the system.

    As an attribute of the base classes, it reaches transforms wherever they are held, and those made during a call.
    """

    def __init__(self, name: str, make: Callable[[int], object]) -> None:
        self.name, self._make = name, make
        self.seed(0)

    def seed(self, value: int) -> None:
        self._value = value
        self._generator: object = None
        self._explicit: dict[int, object] = {}

    def __get__(self, transform: object, owner: type) -> object:
        if id(transform) in self._explicit:
            return vars(transform)[self.name]
        if self._generator is None:
            self._generator = self._make(self._value)
        return self._generator

    def __set__(self, transform: object, generator: object) -> None:
        vars(transform)[self.name] = generator
        # A seed that the code gives for this very sample, such as its index, is as reproducible as ours.
        if getattr(transform, "seed", None) is not None:
            self._explicit[id(transform)] = transform


_SHARED = (
    _SharedGenerator("random_generator", np.random.default_rng),
    _SharedGenerator("py_random", lambda value: random.Random(value | 1 << 64)),
)
_sharing: list[type] = []
"""The classes that have the shared generators now."""


def seed_globals(value: int) -> None:
    """Seed `random`, NumPy and, if they have been imported, torch and albumentations from a 64-bit value."""
    value = int(value)
    low, high = value & 0xFFFFFFFF, value >> 32
    random.seed(value)
    # All three are the Mersenne Twister. The third word keeps NumPy's from repeating the numbers of `random`.
    np.random.seed([low, high, 1])
    if (generator := _torch_generator()) is not None:
        # `torch.manual_seed` also visits every kind of accelerator, which takes far longer.
        generator.manual_seed(value)
    if _ALBUMENTATIONS in sys.modules:
        _seed_albumentations(value)


def call_seeded(seed: int, function: Callable[..., _T], *arguments: Any) -> _T:
    """Call after `seed_globals`. A call that imports one of the libraries, too late for its seed, is made again."""
    while True:
        had = "torch" in sys.modules, _ALBUMENTATIONS in sys.modules
        seed_globals(seed)
        result = function(*arguments)
        if had == ("torch" in sys.modules, _ALBUMENTATIONS in sys.modules):
            return result


@contextlib.contextmanager
def globals_preserved() -> Iterator[None]:
    """Undo `seed_globals` and any draws afterwards, for a process that has other uses for its generators."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        if (generator := _torch_generator()) is not None:
            restore.callback(generator.set_state, generator.get_state())
        if not _sharing:
            restore.callback(_release_albumentations)
        yield


def _torch_generator() -> Any:
    return getattr(sys.modules.get("torch"), "default_generator", None)


def _seed_albumentations(value: int) -> None:
    if not _sharing:
        module = sys.modules[_ALBUMENTATIONS]
        _sharing.extend((module.BasicTransform, module.BaseCompose))
        for base in _sharing:
            for shared in _SHARED:
                setattr(base, shared.name, shared)
    for shared in _SHARED:
        shared.seed(value)


def _release_albumentations() -> None:
    while _sharing:
        base = _sharing.pop()
        for shared in _SHARED:
            delattr(base, shared.name)
