"""Takes one batch, and names its rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import printable
from queuesvc._base.types import Array, JsonDict
from queuesvc._base.validation import INT64_MAX
from queuesvc._client.batch import Batch
from queuesvc._client.client import Client, Description
from queuesvc._client.stream import Stream
from queuesvc._order.samplers import bucket_sizes, check_sampler
from queuesvc._preview.pixels import picture_of, value_range

_MAX_LABEL_VALUES = 4


@dataclass(frozen=True)
class Tile:
    position: int
    """-1 for padding."""
    index: int
    key: str
    label: Any
    caption: str
    """The class, or else the label, as safe text."""
    picture: Image.Image | None
    problem: str | None = None

    def as_json(self) -> JsonDict:
        return {name: getattr(self, name) for name in ("position", "index", "key", "label", "caption", "problem")}


def fetch_tiles(
    client: Client,
    dataset: Description,
    options: JsonDict,
    seek: Callable[[Stream], None] | None = None,
    mixture: Mapping[str, float] | None = None,
) -> list[Tile]:
    """The first batch of a stream with these `options`, once `seek` has set its position."""
    settings: JsonDict = {"on_error": "mask", "max_errors": INT64_MAX, "dynamic_pad": True, "prefetch": 0}
    settings |= options

    def take(dtype: str) -> Batch:
        with client.stream(mixture or dataset.name, dtype=dtype, **settings) as stream:
            if seek is not None:
                seek(stream)
            return stream.next_batch()

    try:
        batch = take("uint8")
    except ConfigError:
        # Only its first rows show that a Python step ends in floats. Any other error is raised again.
        batch = take("float32")
    samples = [_sample(batch, row) for row in range(len(batch.images))]
    black, white = value_range([sample for sample in samples if sample is not None])
    tiles, has_buckets = [], bool(bucket_sizes(check_sampler(options.get("sampler"), options["batch_size"])))
    for row, (key, sample) in enumerate(
        zip(_keys(client, list(mixture or [dataset.name]), batch), samples, strict=True)
    ):
        position, label = int(batch.positions[row]), batch.labels[row]
        picture = None if sample is None or not sample.size else picture_of(sample, black, white)
        caption = "" if sample is None else _caption(label, dataset.classes)
        problem = _problem(position, sample, is_copy=has_buckets and batch.indices[row] in batch.indices[:row])
        tiles.append(Tile(position, int(batch.indices[row]), key, _plain(label), caption, picture, problem))
    return tiles


def _keys(client: Client, datasets: list[str], batch: Batch) -> list[str]:
    """In a mixture, each key follows the name of its dataset."""
    if batch.datasets is None:
        return client.keys(datasets[0], batch.indices)
    keys = np.empty(len(batch.indices), object)
    for place in np.unique(batch.datasets):
        rows = batch.datasets == place
        keys[rows] = [f"{datasets[place]}: {key}" for key in client.keys(datasets[place], batch.indices[rows])]
    return keys.tolist()


def _sample(batch: Batch, row: int) -> Array | None:
    """Without what `dynamic_pad` has added."""
    if not batch.valid[row] or batch.sizes is None:
        return None
    image = batch.images[row]
    return image[tuple(slice(side) for side in batch.sizes[row][: image.ndim])]


def _problem(position: int, sample: Array | None, is_copy: bool) -> str | None:
    if sample is None:
        return "padding" if position < 0 or is_copy else "bad record"
    if not sample.size:
        return "empty"
    return None if np.isfinite(sample).all() else "NaN or infinity"


def _plain(label: Array) -> Any:
    """JSON has no NaN."""
    return np.ma.masked_invalid(np.asarray(label)).tolist()


def _caption(label: Array, classes: Sequence[str]) -> str:
    if label.ndim or label.dtype.kind == "f":
        values = [f"{value:.4g}" for value in label.reshape(-1)[:_MAX_LABEL_VALUES]]
        return ", ".join(values) + (", ..." if label.size > _MAX_LABEL_VALUES else "")
    if 0 <= int(label) < len(classes):
        return printable(classes[int(label)])
    return "no label" if label == -1 else f"label {label}"
