"""`python -m queuesvc_workers.precompile` fills the kernel cache, so that no daemon or stream waits for a compiler."""

import tempfile
from pathlib import Path

from queuesvc._base import system
from queuesvc._base.limits import Limits
from queuesvc._base.types import JsonDict
from queuesvc._recipes import PRESETS, resolve
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc_workers.decode import mask_png
from queuesvc_workers.decode.pictures import Pictures
from queuesvc_workers.kernels import planes
from queuesvc_workers.transforms.targets import IMPLEMENTATIONS, prepare_targets
from queuesvc_workers.transforms.views import make_pipeline

_BEYOND_PRESETS: list[JsonDict] = [
    {"op": "color_jitter", "brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1},
    {"op": "grayscale", "p": 0.5},
    {"op": "gaussian_blur", "kernel_size": 3},
    {"op": "rand_augment"},
    {"op": "trivial_augment"},
    {"op": "random_erasing"},
    {"op": "random_perspective"},
]


def main() -> None:
    limits, cache_bytes = Limits(), 1 << 20
    with tempfile.TemporaryDirectory() as scratch:
        folder = CacheFolder(Path(scratch), cache_bytes, named=True)
        Pictures([], limits, system.shared_file("cache", cache_bytes), cache_bytes, folder).prepare()
    planes.prepare()
    mask_png.prepare()
    for recipe in (*map(resolve, PRESETS), resolve(_BEYOND_PRESETS)):
        make_pipeline(recipe.steps, limits).prepare()
    prepare_targets(list(IMPLEMENTATIONS))


if __name__ == "__main__":
    main()
