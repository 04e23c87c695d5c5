"""Making a user's own code reproducible as it is."""

import random
import sys

import numpy as np


def seed_globals(value: int) -> None:
    """Seed the global generators of `random`, NumPy and, if it has been imported, torch from a 64-bit value."""
    value = int(value)
    low, high = value & 0xFFFFFFFF, value >> 32
    random.seed(value)
    # All three are the Mersenne Twister. The third word keeps NumPy's from repeating the numbers of `random`.
    np.random.seed([low, high, 1])
    generator = getattr(sys.modules.get("torch"), "default_generator", None)
    if generator is not None:
        # `torch.manual_seed` also visits every kind of accelerator, which takes far longer.
        generator.manual_seed(value)
