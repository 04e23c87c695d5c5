"""queuesvc's trainer, which only takes batches: `python -m benchmarks.trainer MODE ADDRESS WORKLOAD ...`."""

import argparse
import json
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

import psutil

import queuesvc
from benchmarks import meter
from benchmarks.processes import BenchmarkError, Program
from benchmarks.workloads import WORKLOADS

MODES = {
    "measure": "print the figures",
    "measure-warm": "take a whole epoch, then print the figures",
    "drain": "wait for a line, then take the stream to its end",
    "stall": "take one batch, then no more",
}


def start(mode: str, address: str, workload: str, seconds: float = 0, **stream_options: object) -> Program:
    return Program(
        sys.executable, "-m", "benchmarks.trainer", mode, address, workload, seconds, json.dumps(stream_options)
    )


def open_stream(client: Any, workload: str, **options: Any) -> Any:
    job = WORKLOADS[workload]
    return client.stream(batch_size=job.batch_size, dtype=job.dtype, **job.stream, **options)


def batch_sizes(batches: Iterable[Any], workload: str) -> Iterator[int]:
    """The size of each batch, once it is seen to be what the peers must give too."""
    job = WORKLOADS[workload]
    for views, _ in batches:
        for images, side in zip(views if job.view_sides else [views], job.view_sides or [job.side], strict=True):
            if images.dtype != job.dtype or images.shape[1:] != (side, side, 3):
                raise BenchmarkError(f"{workload} gave {images.dtype} {images.shape}, not {job.dtype} of side {side}")
        yield len(images)


def roles(client: Any) -> meter.Roles:
    """This process, and every process of the daemon."""
    status = client.status()
    collector, *children = meter.family(status["pid"])
    producer = psutil.Process(status["producer"]["pid"])
    workers = [child for child in children if child != producer]
    return {"trainer": [psutil.Process()], "collector": [collector], "producer": [producer], "workers": workers}


def _measure(client: Any, stream: Any, workload: str, seconds: float, warm: bool) -> meter.Figures:
    figures = {}
    if warm:
        began = time.perf_counter()
        images = sum(batch_sizes(stream.epoch(), workload))
        figures["first_epoch_images_per_s"] = images / (time.perf_counter() - began)
    return figures | meter.measure(batch_sizes(stream, workload), seconds, lambda: roles(client))


def _wait_for_release() -> None:
    print("ready", flush=True)
    sys.stdin.readline()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("mode", choices=MODES, help="; ".join(f"{mode}: {does}" for mode, does in MODES.items()))
    parser.add_argument("address")
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("seconds", type=float)
    parser.add_argument("options", type=json.loads, help="further arguments of the stream, as JSON")
    args = parser.parse_args()
    with queuesvc.connect(args.address, shared_memory=not WORKLOADS[args.workload].over_tcp) as client:
        if args.mode == "drain":
            client.describe()
            _wait_for_release()
        stream = open_stream(client, args.workload, **args.options)
        if args.mode == "drain":
            print("took", sum(batch_sizes(stream, args.workload)), flush=True)
        elif args.mode == "stall":
            next(stream)
            _wait_for_release()
        else:
            figures = _measure(client, stream, args.workload, args.seconds, warm=args.mode == "measure-warm")
            print("figures", json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
