"""Random numbers that have an address: seed, position, view, and a name with its occurrence.

The generator is SplitMix64's finaliser over a counter, in integer arithmetic. Its outputs are part of the public
contract, and never change.
"""

import hashlib

import numpy as np

from queuesvc._base.types import Array

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mix(values: Array) -> Array:
    """A one-to-one scramble of an array of uint64."""
    x = values ^ (values >> np.uint64(30))
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x


def key(seed: int, name: str, occurrence: int = 0, view: int = 0) -> int:
    """The 64-bit key of one user of randomness, such as the second `random_flip` of a recipe."""
    text = f"{int(seed)}/{view}/{occurrence}/{name}".encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


def bits(key: int | Array, positions: Array, count: int = 1) -> Array:
    """uint64 of shape (positions, count), by one key or one for each. More columns do not change the earlier ones."""
    state = mix(
        mix(np.asarray(positions).astype(np.uint64).reshape(-1) * _GOLDEN + _GOLDEN) ^ np.asarray(key, np.uint64)
    )
    return mix(state[:, None] + np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN)


def uniform(key: int | Array, positions: Array, count: int = 1) -> Array:
    """float64 on [0, 1), of shape (positions, count)."""
    return (bits(key, positions, count) >> np.uint64(11)).view(np.int64) * 2.0**-53


def below(uniforms: Array, limit: Array | int) -> Array:
    """Integers on [0, limit) from the output of `uniform`."""
    return (uniforms * limit).astype(np.int64)
