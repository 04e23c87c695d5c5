"""What the PyTorch examples have in common: a small network, a step of training, and validation."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

import queuesvc
from queuesvc.torch import Loader

Options = dict[str, Any]


@contextlib.contextmanager
def address_of(source: str) -> Iterator[str]:
    """A daemon's address as it is, or that of a private daemon for a data path."""
    if source.startswith(("tcp://", "ipc://")):
        yield source
    else:
        with queuesvc.serve(source) as daemon:
            yield daemon.address


def splits(client: queuesvc.Client) -> tuple[Options, Options]:
    """The options of a training and a validation loader. Data with no such split has a fifth set aside."""
    train, names = client.describe(), client.status()["datasets"]
    for name in ("val", "valid", "validation", "test"):
        if name in names and client.describe(name).fingerprint != train.fingerprint:
            return {}, {"dataset": name, "evaluation": True}
    order = np.random.RandomState(0).permutation(train.size)
    held_out, rest = np.split(order, [len(order) // 5])
    return {"indices": rest}, {"indices": held_out, "evaluation": True}


def network(loader: Loader) -> nn.Module:
    """A network for the loader's channels and classes, at any image size."""
    images, _ = next(iter(loader))
    classes = len(loader.dataset.classes) or max(loader.dataset.targets) + 1
    layers = []
    for narrow, wide in ((images.shape[1], 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(narrow, wide, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(wide), nn.ReLU()]
    layers += [nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(64 * 2 * 2, classes)]
    return nn.Sequential(*layers).to(images.device)


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, images: torch.Tensor, labels: torch.Tensor) -> None:
    model.train()
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()


@torch.no_grad()
def score(model: nn.Module, loader: Loader) -> torch.Tensor:
    """How many of this rank's records the model gets right, and how many there are. Padding is not counted."""
    model.eval()
    counts = []
    for batch in loader:
        right = model(batch.images).argmax(1) == batch.labels
        counts.append(torch.stack([(right & batch.valid).sum(), batch.valid.sum()]))
    return torch.stack(counts).sum(0)


def accuracy(counts: torch.Tensor) -> str:
    right, total = counts.tolist()
    return f"{right / total:.1%} of {total} held-out images"
