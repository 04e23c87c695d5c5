"""Where the toolbox's random numbers come from."""

import random
from functools import cache

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._order import draws

Rng = np.random.Generator | np.random.RandomState | random.Random | int | None


def generator(rng: Rng) -> np.random.Generator:
    """`rng`, a new generator seeded with it, or for None NumPy's global one, which `np.random.seed` controls."""
    if isinstance(rng, np.random.Generator):
        return rng
    if rng is None or rng is np.random:  # type: ignore[comparison-overlap]
        return np.random.Generator(np.random.get_bit_generator())  # type: ignore[attr-defined]
    if isinstance(rng, np.random.RandomState):
        return np.random.Generator(rng._bit_generator)  # As `default_rng` does, but only from NumPy 2.2.
    if isinstance(rng, random.Random):
        return np.random.default_rng(rng.getrandbits(64))
    try:
        # TensorFlow takes negative seeds, and NumPy does not.
        return np.random.default_rng(int(rng) % 2**64 if isinstance(rng, int | np.integer) and rng < 0 else rng)
    except (TypeError, ValueError):
        raise ConfigError(f"rng or seed must be a whole number or a random generator, not {rng!r:.100}") from None


def operation_generator(operation: str, seed: Rng, rng: Rng) -> np.random.Generator:
    """The generator for one call of a random operation.

    A graph operation with a `seed` gives a new value at each run. Starting again from the seed at each call would
    give every image the same crop, so an integer `seed` names a sequence that goes on from call to call.
    """
    if rng is None and isinstance(seed, int | np.integer):
        return _sequence(operation, int(seed))
    return generator(seed if rng is None else rng)


@cache
def _sequence(operation: str, seed: int) -> np.random.Generator:
    return np.random.default_rng(draws.key(seed, operation))


def private_generator(seed: Rng) -> np.random.Generator:
    """A generator for use on other threads, whose timing then cannot disturb the numbers that the caller draws."""
    return generator(fixed_seed(seed))


def fixed_seed(seed: Rng) -> int:
    """`seed` if it is an integer, and otherwise one drawn from its generator."""
    return int(seed if isinstance(seed, int | np.integer) else generator(seed).integers(2**63))
