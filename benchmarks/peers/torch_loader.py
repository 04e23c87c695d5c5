"""PyTorch's DataLoader: on Pillow images, or as torchvision advises (v2, on uint8 tensors until the last step)."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torchvision import datasets, io, transforms
from torchvision.transforms import InterpolationMode, v2

from benchmarks.peers.inputs import cifar_records, sizes_forever
from benchmarks.workloads import CORES, ERASING_P, MEAN, STD, WORKLOADS


def _transform(workload: str, tensors: bool) -> Any:
    ops = v2 if tensors else transforms
    side, flip = WORKLOADS[workload].side, ops.RandomHorizontalFlip()
    to_float = v2.ToDtype(torch.float32, scale=True) if tensors else transforms.ToTensor()
    if workload == "cifar":
        return ops.Compose([ops.RandomCrop(side), flip, ops.ColorJitter(0.25, (0.2, 1.8)), to_float])
    if workload == "imagenet":
        return ops.Compose([ops.RandomResizedCrop(side), flip, to_float, ops.Normalize(MEAN, STD)])
    if workload == "augment":
        erase = ops.RandomErasing(ERASING_P)
        # Pillow images cannot be erased.
        last = [erase, to_float] if tensors else [to_float, erase]
        return ops.Compose(
            [ops.RandomResizedCrop(side), flip, ops.TrivialAugmentWide(), *last, ops.Normalize(MEAN, STD)]
        )
    steps = [ops.RandomCrop(side), flip, to_float, ops.Normalize([0.5] * 3, [128 / 255] * 3)]
    if workload == "facenet-rotate":
        # Tensors have no bicubic rotation. Bilinear is cheaper, so this favours the peer.
        steps.insert(0, ops.RandomRotation(10, InterpolationMode.BILINEAR if tensors else InterpolationMode.BICUBIC))
    return ops.Compose(steps)


class _Cifar(torch.utils.data.Dataset):
    def __init__(self, root: Path, transform: Any, tensors: bool) -> None:
        self._records, self._transform, self._tensors = cifar_records(root), transform, tensors

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        record = self._records[index]
        planes = record[1:].reshape(3, 32, 32)
        image = self._transform(
            torch.from_numpy(planes) if self._tensors else Image.fromarray(planes.transpose(1, 2, 0))
        )
        return (image - image.mean()) / image.std().clamp(min=1e-3), int(record[0])


def dataset_of(workload: str, root: Path, tensors: bool) -> Any:
    transform = _transform(workload, tensors)
    if workload == "cifar":
        return _Cifar(root, transform, tensors)
    if tensors:
        return datasets.ImageFolder(root, transform, loader=partial(io.decode_image, mode="RGB"))
    return datasets.ImageFolder(root, transform)


class Mapped(torch.utils.data.Dataset):
    """Item i is `load(*records[i])`."""

    def __init__(self, load: Callable[..., Any], records: Sequence[Sequence[Any]]) -> None:
        self._load, self._records = load, records

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Any:
        return self._load(*self._records[index])


def sizes_from(dataset: Any, workload: str, collate: Callable[[list[Any]], Any] | None = None) -> Iterator[int]:
    torch.set_num_threads(1)
    options = {"shuffle": True, "num_workers": CORES, "persistent_workers": True, "drop_last": True}
    return sizes_forever(
        torch.utils.data.DataLoader(dataset, WORKLOADS[workload].batch_size, collate_fn=collate, **options)
    )


def batch_sizes(workload: str, root: Path, variant: str) -> Iterator[int]:
    return sizes_from(dataset_of(workload, root, tensors=variant == "v2"), workload)
