"""The datasets whose records workers can read by themselves."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from queuesvc._base.types import Array
from queuesvc._sample.translated import Files
from queuesvc._torch.translation.coco import COCO_TYPES
from queuesvc._torch.translation.names import Untranslatable, exact_name

Records = tuple[Files | Array, Array]
"""Images and labels."""


def records_of(dataset: Any) -> Records:
    """Raises `Untranslatable`."""
    if reader := _READERS.get(exact_name(dataset)):
        return reader(dataset)
    known = {name.split(".")[1] for name in (*_READERS, *COCO_TYPES)}
    bases = [base.__name__ for base in type(dataset).__mro__[1:] if base.__name__ in known]
    raise Untranslatable(
        f"it is a subclass of {bases[0]}" if bases else "it is not a dataset that has a built-in reader"
    )


def _image_folder(dataset: Any) -> Records:
    folder, torchvision = sys.modules["torchvision.datasets.folder"], sys.modules["torchvision"]
    is_default = dataset.loader is folder.default_loader and torchvision.get_image_backend() == "PIL"
    if not is_default and dataset.loader is not folder.pil_loader:
        raise Untranslatable("it has a loader of its own")
    return _files(dataset.samples)


def _timm_images(dataset: Any) -> Records:
    if exact_name(dataset.reader) != "timm.ReaderImageFolder":
        raise Untranslatable(f"its reader is a {type(dataset.reader).__name__}")
    if (
        dataset.load_bytes
        or dataset.input_img_mode != "RGB"
        or getattr(dataset, "additional_features", None) is not None
    ):
        raise Untranslatable("its items are not just RGB images and labels")
    return _files(dataset.reader.samples)


def _mnist(dataset: Any) -> Records:
    if not isinstance(dataset.data, torch.Tensor) or not dataset.data.is_cpu or dataset.data.dtype != torch.uint8:
        raise Untranslatable("its data is not a uint8 tensor")
    targets = dataset.targets
    return _arrays(dataset.data.numpy()[..., None], targets.tolist() if hasattr(targets, "tolist") else targets, 1)


def _cifar(dataset: Any) -> Records:
    return _arrays(dataset.data, dataset.targets, 3)


def _files(samples: Sequence[Any]) -> Records:
    try:
        paths, labels = [os.fspath(path) for path, _ in samples], [label for _, label in samples]
        files = Files.at(paths)
    except (TypeError, ValueError):
        files = None
    if files is None or len(files) != len(samples):
        raise Untranslatable("its samples are not pairs of a path and a label")
    return files, _labels(labels)


def _arrays(images: Any, labels: Sequence[Any], channels: int) -> Records:
    if type(images) is not np.ndarray or images.dtype != np.uint8 or images.shape[3:] != (channels,):
        raise Untranslatable(f"its data is not uint8 images with {channels} channel(s)")
    if len(labels) != len(images):
        raise Untranslatable("it has not as many targets as images")
    return np.ascontiguousarray(images), _labels(labels)


def _labels(labels: Sequence[Any]) -> Array:
    if not set(map(type, labels)) <= {int, np.int64}:
        raise Untranslatable("its labels are not all integers")
    return np.array(labels, np.int64)


_READERS: dict[str, Callable[[Any], Records]] = {
    "torchvision.ImageFolder": _image_folder,
    "torchvision.MNIST": _mnist,
    "torchvision.FashionMNIST": _mnist,
    "torchvision.KMNIST": _mnist,
    "torchvision.CIFAR10": _cifar,
    "torchvision.CIFAR100": _cifar,
    "timm.ImageDataset": _timm_images,
}
"""Each of these applies its `transform` to a Pillow image, and its `target_transform` to the label."""
