"""`queuesvc.torch.DataLoader` against torch's, with the same objects: python -m benchmarks.drop_in --data DIR"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import timm
import torch
from timm.data.transforms_factory import create_transform
from torchvision import datasets

from benchmarks import meter, options, tables
from benchmarks.peers.inputs import sizes_forever
from benchmarks.peers.torch_loader import dataset_of
from benchmarks.processes import BenchmarkError
from benchmarks.results import hardware
from benchmarks.workloads import CORES, WORKLOADS
from queuesvc.torch import DataLoader

_FIRST_BATCH_TARGET_S = 3.0


class Script(NamedTuple):
    description: str
    dataset: Callable[[Path], Any]
    target: float
    translate: bool = True


def _usual(root: Path) -> Any:
    return dataset_of("imagenet", root, tensors=False)


def _timm(root: Path) -> Any:
    transform = create_transform(
        224,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
    )
    return datasets.ImageFolder(root, transform)


SCRIPTS = {
    "usual": Script("`ImageFolder`, torchvision's usual transform", _usual, 4.0),
    "timm": Script("`ImageFolder`, timm's RandAugment and erasing", _timm, 2.0),
    "python": Script("the first, with `translate=False`", _usual, 0.95, translate=False),
}


def _run(kind: Any, dataset: Any, seconds: float, **own: Any) -> meter.Figures:
    """The loader is dropped on return, which ends its processes."""
    began = time.perf_counter()
    loader = kind(dataset, WORKLOADS["imagenet"].batch_size, True, num_workers=CORES, persistent_workers=True, **own)
    batch_sizes = sizes_forever(loader)
    next(batch_sizes)
    first_batch_s = time.perf_counter() - began
    return meter.measure(batch_sizes, seconds, lambda: {"all": meter.family()}) | {"first_batch_s": first_batch_s}


def _line(script: Script, rounds: list[tuple[meter.Figures, meter.Figures]]) -> list[str]:
    def medians(figure: str, form: str) -> str:
        return " / ".join(format(median(each[figure] for each in side), form) for side in zip(*rounds, strict=True))

    ratios = [ours["images_per_s"] / theirs["images_per_s"] for ours, theirs in rounds]
    later_s = median(ours["first_batch_s"] - theirs["first_batch_s"] for ours, theirs in rounds)
    return [
        script.description,
        medians("images_per_s", ",.0f"),
        medians("pss_mb", ",.0f"),
        f"**{median(ratios):.2f}x** ({min(ratios):.2f} to {max(ratios):.2f})",
        tables.against_target(f"{script.target:g}x", median(ratios) >= script.target),
        f"{later_s:.1f} s",
        tables.against_target(f"{_FIRST_BATCH_TARGET_S:g} s", later_s <= _FIRST_BATCH_TARGET_S),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    options.add_folders(parser)
    parser.add_argument("--scripts", nargs="+", choices=list(SCRIPTS), default=list(SCRIPTS))
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--seconds", type=options.positive, default=3.0, help="timed in each run")
    parser.add_argument("--no-cache", action="store_true", help="keep no JPEG entry points between epochs")
    args = parser.parse_args()
    root = options.begin(args).folder("imagenet")
    lines = []
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update({"QUEUESVC_CACHE": "0"} if args.no_cache else {"QUEUESVC_CACHE_DIR": cache})
        for script in (SCRIPTS[name] for name in args.scripts):
            dataset, rounds = script.dataset(root), []
            for _ in range(args.rounds):
                ours = _run(DataLoader, dataset, args.seconds, translate=script.translate)
                rounds.append((ours, theirs := _run(torch.utils.data.DataLoader, dataset, args.seconds)))
                print(
                    script.description,
                    *({k: round(v, 1) for k, v in each.items()} for each in (ours, theirs)),
                    file=sys.stderr,
                )
            lines.append(_line(script, rounds))
    header = ["Script", "Images/s, queuesvc / torch", "PSS MB", "Ratio", "Target", "First batch later by", "Target"]
    print(tables.table(header, lines))
    print(f"\n{hardware()}; torch {torch.__version__}, timm {timm.__version__}.")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"benchmarks: {error}")
