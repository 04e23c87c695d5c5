"""`python -m queuesvc_workers.precompile` fills Numba's cache, so that no daemon or stream waits for a compiler."""

import tempfile
from pathlib import Path

from queuesvc import _system
from queuesvc._cache_folder import CacheFolder
from queuesvc._limits import Limits
from queuesvc._recipes import PRESETS, resolve
from queuesvc._types import Plain
from queuesvc_workers.pictures import Pictures
from queuesvc_workers.pipeline import Pipeline

_BEYOND_PRESETS: list[Plain] = [
    {"op": "color_jitter", "brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1},
    {"op": "grayscale", "p": 0.5},
    {"op": "gaussian_blur", "kernel_size": 3},
    {"op": "rand_augment"},
    {"op": "trivial_augment"},
    {"op": "random_erasing"},
]


def main() -> None:
    limits, cache_bytes = Limits(), 1 << 20
    with tempfile.TemporaryDirectory() as scratch:
        folder = CacheFolder(Path(scratch), cache_bytes, named=True)
        Pictures([], limits, _system.shared_file("cache", cache_bytes), cache_bytes, folder).prepare()
    for recipe in (*map(resolve, PRESETS), resolve(_BEYOND_PRESETS)):
        Pipeline(recipe.steps, limits).prepare()


if __name__ == "__main__":
    main()
