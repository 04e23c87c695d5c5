"""What the measurements share. In all of them the trainer that is timed is this process."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import queuesvc
from benchmarks import meter, trainer
from benchmarks.layout import Layout
from benchmarks.processes import Daemon, daemon

ROUNDS = 3


@dataclass(frozen=True)
class Finding:
    title: str
    value: float
    template: str = "{:,.0f}"
    minimum: float | None = None
    maximum: float | None = None


@dataclass(frozen=True)
class Setting:
    files: Layout
    scratch: Path
    seconds: float

    def imagenet(self, **options: Any) -> contextlib.AbstractContextManager[Daemon]:
        """A daemon that serves `imagenet` with no cache."""
        return daemon(self.files.folder("imagenet"), recipe="imagenet", cache=0, **options)


@contextlib.contextmanager
def imagenet_stream(address: str, shared_memory: bool = True) -> Iterator[tuple[Any, Iterator[int]]]:
    """A client, and the sizes of the batches that it takes."""
    with queuesvc.connect(address, shared_memory=shared_memory) as client:
        yield client, trainer.batch_sizes(trainer.open_stream(client, "imagenet"), "imagenet")


def imagenet_rate(address: str, seconds: float, shared_memory: bool = True) -> float:
    with imagenet_stream(address, shared_memory) as (_, batch_sizes):
        return meter.measure(batch_sizes, seconds)["images_per_s"]


def compare(usual: Callable[[], float], changed: Callable[[], float], title: str, minimum: float) -> list[Finding]:
    """Two rates, taken in alternating rounds, and their median ratio."""
    rates: dict[Callable[[], float], list[float]] = {usual: [], changed: []}
    for number in range(ROUNDS):
        for take in (changed, usual) if number % 2 else (usual, changed):
            rates[take].append(take())
    ratio = median(after / before for before, after in zip(rates[usual], rates[changed], strict=True))
    return [
        Finding("images a second, as usual", median(rates[usual])),
        Finding(f"images a second, {title}", median(rates[changed])),
        Finding("throughput kept", ratio, "{:.1%}", minimum=minimum),
    ]
