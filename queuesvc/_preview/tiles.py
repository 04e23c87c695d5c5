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
from queuesvc._preview.rows import View, pictures_of, problem_in, views_of

_MAX_LABEL_VALUES = 4
_MAX_TEXT_CHARACTERS = 1000


@dataclass(frozen=True)
class Tile:
    position: int
    """-1 for padding."""
    index: int
    key: str
    label: Any
    caption: str
    """The number of objects, the class, or else the label, as safe text."""
    picture: Image.Image | None
    problem: str | None = None
    text: str | None = None
    """The `caption` target, as safe text."""
    shows_targets: bool = False

    def as_json(self) -> JsonDict:
        names = ("position", "index", "key", "label", "caption", "problem", *(["text"] if self.text else []))
        return {name: getattr(self, name) for name in names}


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
    rows = [views_of(batch, row) for row in range(len(batch.indices))]
    keys = _keys(client, list(mixture or [dataset.name]), batch)
    pictures = pictures_of(rows, dataset.object_classes)
    has_buckets = bool(bucket_sizes(check_sampler(options.get("sampler"), options["batch_size"])))
    tiles = []
    for row, (views, key, picture) in enumerate(zip(rows, keys, pictures, strict=True)):
        position, index, label = int(batch.positions[row]), int(batch.indices[row]), batch.labels[row]
        is_padding = position < 0 or (has_buckets and index in batch.indices[:row])
        problem = problem_in(views) if views else "padding" if is_padding else "bad record"
        heading = _heading(views[0], label, dataset.classes) if views else ""
        text = batch.captions and printable(" ".join(batch.captions[row][:_MAX_TEXT_CHARACTERS].split()))
        shows_targets = any(view.objects is not None or view.class_map is not None for view in views)
        tiles.append(Tile(position, index, key, _plain(label), heading, picture, problem, text or None, shows_targets))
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


def _plain(label: Array) -> Any:
    """JSON has no NaN."""
    return np.ma.masked_invalid(np.asarray(label)).tolist()


def _heading(view: View, label: Array, classes: Sequence[str]) -> str:
    if view.objects is not None:
        count = len(view.objects["labels"])
        return "1 object" if count == 1 else f"{count} objects"
    if view.class_map is not None and not label.ndim and label == -1:
        ids = np.unique(view.class_map).tolist()
        return "ids " + ", ".join(map(str, ids[:_MAX_LABEL_VALUES])) + (", ..." if ids[_MAX_LABEL_VALUES:] else "")
    if label.ndim or label.dtype.kind == "f":
        values = [f"{value:.4g}" for value in label.reshape(-1)[:_MAX_LABEL_VALUES]]
        return ", ".join(values) + (", ..." if label.size > _MAX_LABEL_VALUES else "")
    if 0 <= int(label) < len(classes):
        return printable(classes[int(label)])
    return "no label" if label == -1 else f"label {label}"
