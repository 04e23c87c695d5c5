"""The transforms that a `Loader` is given beyond those that became built-in steps.

A daemon that the loader started runs them as a Python step. No other may be sent code, so with any other they run in
the trainer's process, with the same draws.
"""

import json
from typing import Any, NamedTuple

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.seeding import call_seeded, globals_preserved
from queuesvc._base.types import Array, JsonDict
from queuesvc._client.batch import Batch
from queuesvc._order import draws
from queuesvc._pickling.snapshot import LoadedSnapshot, Snapshot, SnapshotAddress
from queuesvc._sample.scaling import assignable
from queuesvc._sample.translated import ImageForm

_CALL = "queuesvc._torch.translation.rest:step"


class RestOfTransform(NamedTuple):
    form: ImageForm
    transforms: list[Any]

    def as_step(self) -> tuple[JsonDict, Snapshot]:
        """The step works for as long as the snapshot is kept."""
        snapshot = Snapshot([{"transform": self.transforms, "form": self.form}], "build it from other transforms")
        return {"op": "python", "call": _CALL, "args": {"address": json.dumps(snapshot.address)}}, snapshot

    def apply(self, pixels: Array) -> Array:
        """From (height, width, channels) to the same axes."""
        image = self.form.wrap(np.array(pixels.transpose(2, 0, 1) if self.form.is_tensor else pixels, order="C"))
        for transform in self.transforms:
            image = transform(image)
        if hasattr(image, "getbands"):
            return np.atleast_3d(np.asarray(image))
        if hasattr(image, "permute") and image.ndim in (2, 3):
            return np.asarray(image.reshape(-1, *image.shape[-2:]).permute(1, 2, 0))
        raise ConfigError(
            f"a Loader's transform must give one image, as a tensor or a Pillow image, not a {type(image).__name__} "
            f"{list(getattr(image, 'shape', ''))}; queuesvc.torch.DataLoader takes any transform"
        )

    def apply_to_batch(self, batch: Batch, seed: int, dtype: Any, channels_first: bool) -> Batch:
        """`batch` is padded NHWC. Rows that only fill it up are copies of the row before them."""
        assert batch.sizes is not None
        # The seeds that the Python step has: its third number, after those for `p` and for its `rng`.
        seeds = draws.uniform(draws.key(seed, f"python/{_CALL}"), np.maximum(batch.positions, 0), 3)[:, 2] * 2.0**53
        results: dict[int, Array] = {}
        with globals_preserved():
            for row, (height, width) in enumerate(batch.sizes.tolist()):
                if batch.positions[row] < 0 and row - 1 in results:
                    results[row] = results[row - 1]
                elif height:
                    results[row] = call_seeded(int(seeds[row]), self.apply, batch.images[row, :height, :width])
        shapes = {each.shape for each in results.values()} or {batch.images.shape[1:]}
        if len(shapes) > 1:
            raise ConfigError(
                f"the transform gives images of different shapes, such as {min(shapes)} and {max(shapes)}"
            )
        height, width, channels = shapes.pop()
        images = np.zeros(
            (len(seeds), *((channels, height, width) if channels_first else (height, width, channels))), dtype
        )
        for row, image in results.items():
            images[row] = assignable(image.transpose(2, 0, 1) if channels_first else image, images.dtype)
        return Batch(images, batch.labels, **vars(batch) | {"sizes": None, "scale": None, "offset": None})


def step(image: Array, rng: np.random.Generator, address: str) -> Array:
    if address not in _loaded:
        # Loading imports torch, which the caller notices: it then seeds that too, and calls again.
        sent = LoadedSnapshot(SnapshotAddress.from_json(json.loads(address))).section(0)
        _loaded[address] = RestOfTransform(sent["form"], sent["transform"])
    return _loaded[address].apply(image)


_loaded: dict[str, RestOfTransform] = {}
