"""Trains on a GPU from each loader in turn, on the same cores: `make bench-gpu DATA=folder`."""

import argparse
import contextlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torchvision

from benchmarks import meter
from benchmarks.layout import Layout, pictures
from benchmarks.peers.torch_loader import dataset_of
from benchmarks.processes import daemon
from benchmarks.workloads import CORES
from queuesvc.torch import Loader

_BATCH_SIZE = 256
_EPOCH_BATCHES = 4000  # So that no loader is timed across the start of an epoch.


class _Trainer:
    """bfloat16, channels last, SGD, and no compilation."""

    def __init__(self, name: str) -> None:
        self._model = torchvision.models.get_model(name).to("cuda", memory_format=torch.channels_last)
        self._optimizer = torch.optim.SGD(self._model.parameters(), 0.01, momentum=0.9)

    def steps(self, batches: Iterable[Any]) -> Iterator[int]:
        previous = torch.cuda.current_stream().record_event()
        for batch in batches:
            images, labels = (tensor.to("cuda", non_blocking=True) for tensor in batch)
            with torch.autocast("cuda", torch.bfloat16):
                scores = self._model(images.contiguous(memory_format=torch.channels_last))
                loss = torch.nn.functional.cross_entropy(scores, labels)
            self._optimizer.zero_grad()
            loss.backward()
            self._optimizer.step()
            # Steps are counted as the GPU finishes them, while it has the next one to go on with.
            previous.synchronize()
            previous = torch.cuda.current_stream().record_event(torch.cuda.Event(blocking=True))
            yield len(labels)


@contextlib.contextmanager
def _none(folder: Path, workers: int) -> Iterator[Iterable[Any]]:
    images = torch.randn(_BATCH_SIZE, 3, 224, 224, device="cuda").contiguous(memory_format=torch.channels_last)
    yield itertools.repeat((images, torch.randint(1000, [_BATCH_SIZE], device="cuda")))


@contextlib.contextmanager
def _ours(folder: Path, workers: int) -> Iterator[Iterable[Any]]:
    indices = torch.arange(_BATCH_SIZE * _EPOCH_BATCHES).numpy() % len(pictures(folder))
    with (
        daemon(folder, workers=workers, cache=0) as served,
        Loader(served.address, batch_size=_BATCH_SIZE, device="cuda", indices=indices) as loader,
    ):
        yield loader


@contextlib.contextmanager
def _torch(folder: Path, workers: int) -> Iterator[Iterable[Any]]:
    dataset = dataset_of("imagenet", folder, tensors=True)
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=_BATCH_SIZE * _EPOCH_BATCHES)
    yield torch.utils.data.DataLoader(dataset, _BATCH_SIZE, sampler=sampler, num_workers=workers, pin_memory=True)


_LOADERS = {"no loading": _none, "queuesvc": _ours, "torch-v2": _torch}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-gpu", description=__doc__.partition(":")[0])
    parser.add_argument("--data", type=Path, required=True, help="a folder that holds imagenet/")
    parser.add_argument("--models", nargs="+", default=["resnet50", "resnet18"], help="torchvision's names")
    parser.add_argument("--workers", type=int, default=max(CORES - 2, 1), help="of either loader")
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU, and a CUDA build of PyTorch")
    torch.backends.cudnn.benchmark = True
    torch.set_num_threads(1)
    print(f"{torch.cuda.get_device_name()}, {CORES} cores, {args.workers} workers, torch {torch.__version__}\n")
    print("| Images/s |", *(f"{name} |" for name in _LOADERS), "\n|---|" + "--:|" * len(_LOADERS))
    with tempfile.TemporaryDirectory(prefix="queuesvc-bench-") as work:
        folder = Layout(args.data, Path(work)).folder("imagenet")
        for model in args.models:
            trainer, rates = _Trainer(model), {name: list[float]() for name in _LOADERS}
            for _, name in itertools.product(range(args.rounds), _LOADERS):
                with _LOADERS[name](folder, args.workers) as batches:
                    rates[name].append(meter.measure(trainer.steps(batches), args.seconds)["images_per_s"])
            cells = (f"{median(each):,.0f} ({min(each):,.0f} to {max(each):,.0f}) |" for each in rates.values())
            print(f"| {model} |", *cells, flush=True)


if __name__ == "__main__":
    main()
