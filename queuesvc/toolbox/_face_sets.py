"""FaceNet's datasets: lists of classes, and how they are split, filtered and sampled."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from queuesvc._base.errors import ConfigError, NotFound
from queuesvc._base.text import unknown
from queuesvc._base.validation import integer
from queuesvc.toolbox._random import Rng, generator

_BINS = 100


@dataclass
class ImageClass:
    name: str
    image_paths: list[str]

    def __len__(self) -> int:
        return len(self.image_paths)

    def __str__(self) -> str:
        return f"{self.name}, {len(self)} images"


class TooFewImages(ConfigError, IndexError):
    """The original runs off the end of its classes."""


class _NoNotes:
    def depend(self, location: str, version: int) -> None:
        pass

    def ignore(self, name: str, reason: str) -> None:
        pass


def get_dataset(path: str | os.PathLike[str], has_class_directories: bool = True) -> list[ImageClass]:
    """A class for each folder in `path`, even an empty one, with the images and labels that the daemon would serve."""
    # Imported here, since the daemon's sources are a large import.
    from queuesvc._sources.scan_context import is_image
    from queuesvc._storage.local import LocalFiles

    root = os.path.expanduser(path)
    if not os.path.isdir(root):
        raise NotFound(f"the dataset {root!r} is not a folder")
    classes: dict[str, list[str]] = {}
    for name, _ in LocalFiles().walk(os.path.join(os.path.abspath(root), ""), _NoNotes()):
        folder, slash, _ = name.partition("/")
        if slash:
            paths = classes.setdefault(folder, [])
            if is_image(name):
                paths.append(os.path.join(root, name))
    return [ImageClass(name, classes[name]) for name in sorted(classes)]


def get_image_paths_and_labels(dataset: Sequence[ImageClass]) -> tuple[list[str], list[int]]:
    """Every path in flat order, and the number of its class."""
    paths = [path for group in dataset for path in group.image_paths]
    return paths, [label for label, group in enumerate(dataset) for _ in group.image_paths]


def split_dataset(
    dataset: Sequence[ImageClass], split_ratio: float, min_nrof_images_per_class: int, mode: str, *, rng: Rng = None
) -> tuple[list[ImageClass], list[ImageClass]]:
    """(train, test), with about `split_ratio` of each class ("SPLIT_IMAGES") or of the classes ("SPLIT_CLASSES").

    When images are split, a class that would train on fewer than the minimum leaves both sets.
    """
    if mode not in ("SPLIT_IMAGES", "SPLIT_CLASSES"):
        raise unknown("mode", mode, ["SPLIT_IMAGES", "SPLIT_CLASSES"])
    if not 0 <= split_ratio <= 1:
        raise ConfigError(f"split_ratio must be from 0 to 1, not {split_ratio}")
    draws = generator(rng)
    if mode == "SPLIT_CLASSES":
        classes = [dataset[i] for i in draws.permutation(len(dataset))]
        kept = round(len(classes) * (1 - split_ratio))
        return classes[:kept], classes[kept:]
    train, test = [], []
    for group in dataset:
        paths = _shuffled(group, draws)
        kept = min(math.floor(len(paths) * (1 - split_ratio)), len(paths) - 1)
        if paths and kept >= min_nrof_images_per_class:
            train.append(ImageClass(group.name, paths[:kept]))
            test.append(ImageClass(group.name, paths[kept:]))
    return train, test


def find_threshold(var: ArrayLike, percentile: float) -> float:
    """The percentile of `var`, as read from a histogram of 100 bins."""
    values = np.asarray(var)
    if not values.size or not np.isfinite(values).all():
        raise ConfigError("the distances must be finite numbers, and there must be at least one")
    if not 0 <= percentile <= 100:
        raise ConfigError(f"percentile must be from 0 to 100, not {percentile}")
    counts, edges = np.histogram(values, _BINS)
    fractions = counts.cumsum().astype(np.float32) / np.float32(values.size)  # The original's precision.
    return float(np.interp(percentile * 0.01, fractions, (edges[:-1] + edges[1:]) / 2))


def filter_dataset(
    dataset: Sequence[ImageClass],
    distances: ArrayLike | Mapping[str, Any],
    percentile: float,
    min_nrof_images_per_class: int,
) -> list[ImageClass]:
    """A copy without the images at or above that percentile of distance to their class's centre.

    `distances` has one for each image, in flat order. It may also be the original's file, opened: any mapping with
    `distance_to_center` and `image_list`. A class goes only if it lost an image and now has fewer than the minimum.
    """
    if isinstance(distances, str | os.PathLike):
        raise ConfigError(f"open the file first: filter_dataset(dataset, h5py.File({os.fspath(distances)!r}), ...)")
    paths, _ = get_image_paths_and_labels(dataset)
    if isinstance(distances, Mapping):
        listed, values = list(map(os.fsdecode, distances["image_list"])), np.asarray(distances["distance_to_center"])
        if set(listed).isdisjoint(paths):
            raise ConfigError(f"image_list has none of the dataset's paths: {listed[:1]} against {paths[:1]}")
    else:
        listed, values = paths, np.asarray(distances)
    if values.shape != (len(listed),):
        raise ConfigError(f"give one distance for each of the {len(listed)} images, not shape {values.shape}")
    far = {listed[i] for i in np.flatnonzero(values >= find_threshold(values, percentile))}
    filtered = [ImageClass(group.name, [path for path in group.image_paths if path not in far]) for group in dataset]
    return [
        new for new, old in zip(filtered, dataset, strict=True) if len(new) >= min(len(old), min_nrof_images_per_class)
    ]


def sample_people(
    dataset: Sequence[ImageClass], people_per_batch: int, images_per_person: int, *, rng: Rng = None
) -> tuple[list[str], list[int]]:
    """Exactly P x K paths, grouped by class, and the count from each. Small classes make for more than P of them."""
    wanted = integer("people_per_batch", people_per_batch, 1) * integer("images_per_person", images_per_person, 1)
    draws = generator(rng)
    paths: list[str] = []
    counts = []
    for i in draws.permutation(len(dataset)):
        taken = _shuffled(dataset[i], draws)[: min(images_per_person, wanted - len(paths))]
        paths += taken
        counts.append(len(taken))
        if len(paths) == wanted:
            return paths, counts
    raise TooFewImages(
        f"{len(dataset)} classes give only {len(paths)} images at {images_per_person} each, and {wanted} are needed; "
        "lower people_per_batch"
    )


def _shuffled(group: ImageClass, draws: np.random.Generator) -> list[str]:
    return [group.image_paths[i] for i in draws.permutation(len(group.image_paths))]
