"""The tokeniser of image_text.py. The workers import it, so it is a module of its own that does not load PyTorch."""

import re
import zlib
from typing import Any

import numpy as np

VOCABULARY, LENGTH, PADDING = 4096, 24, 0


def tokenise(sample: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    """A Python step that adds `tokens`. Words are hashed, which needs no vocabulary file."""
    words = re.findall(r"\w+", sample["caption"].casefold())[:LENGTH]
    ids = [1 + zlib.crc32(word.encode()) % (VOCABULARY - 1) for word in words]
    return sample | {"tokens": ids + [PADDING] * (LENGTH - len(ids))}
