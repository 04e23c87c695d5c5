"""The speed of `imagenet` from S3, with a delay added to each request, against its speed from disk.

The server and the delay line would be other machines, but here they take CPU from the daemon. With few cores,
`--workers` below the number of cores leaves them some; what each spends on an image is printed too.
"""

import argparse
import contextlib
import multiprocessing
import os
import socket
import tempfile
from pathlib import Path
from statistics import median

import psutil

import queuesvc
from benchmarks.meter import family, measure
from benchmarks.processes import REPO, daemon
from checks.s3 import delay_line, seaweed

_COLUMNS = ("images_per_s", "daemon_cpu_us", "server_cpu_us", "line_cpu_us")


@contextlib.contextmanager
def _delayed_port(target_port, delay_s):
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        line = multiprocessing.get_context("spawn").Process(
            target=delay_line.run, args=(listener, target_port, delay_s), daemon=True
        )
        line.start()
        try:
            yield listener.getsockname()[1]
        finally:
            line.kill()
            line.join()


@contextlib.contextmanager
def _meter(source, env, args, stand_ins):
    """Gives a function that measures one round. Each round has a stream of its own, so none works out of turn."""
    with daemon(source, env=env, workers=args.workers, cache=0) as served, queuesvc.connect(served.address) as client:

        def one_round(seed):
            with client.stream(batch_size=64, seed=seed) as stream:
                sizes = (len(batch.labels) for batch in stream)
                return measure(sizes, args.seconds, lambda: {"daemon": family(served.pid), **stand_ins})

        yield one_round


def _rounds(args, scratch):
    flags, env = seaweed.https(scratch) if args.https else ((), {})
    scheme, target_port = ("https", seaweed.HTTPS_PORT) if args.https else ("http", seaweed.PORT)
    with seaweed.server(flags) as store, _delayed_port(target_port, args.delay_ms / 1000) as port:
        seaweed.upload(store, args.data, "set")
        env |= seaweed.environment(ENDPOINT_URL=f"{scheme}://127.0.0.1:{port}")
        stand_ins = {"server": [], "line": []}
        for child in psutil.Process().children():
            stand_ins["server" if child.name() == "weed" else "line"].append(child)
        with (
            _meter(args.data.absolute(), None, args, stand_ins) as disk,
            _meter(f"s3://{seaweed.BUCKET}/set", env, args, stand_ins) as remote,
        ):
            for number in range(args.rounds):
                figures = {take: take(number) for take in ((remote, disk) if number % 2 else (disk, remote))}
                yield figures[disk], figures[remote]


def main():
    parser = argparse.ArgumentParser(prog="make bench-s3", description=__doc__.splitlines()[0])
    usual = Path(os.environ.get("QUEUESVC_TEST_DATA") or REPO.parent / "shared/data") / "imagenet"
    parser.add_argument("--data", type=Path, default=usual, help="a folder of photographs")
    parser.add_argument("--delay-ms", type=float, default=30)
    parser.add_argument("--https", action="store_true")
    parser.add_argument("--workers", type=int, default=max(len(os.sched_getaffinity(0)) // 2, 1))
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if not args.data.is_dir():
        parser.error(f"{args.data} is not a folder; give DATA=folder")
    with tempfile.TemporaryDirectory(prefix="queuesvc-s3-") as scratch:
        rounds = list(_rounds(args, scratch))
    print(f"| Source, `--workers {args.workers}` | Images/s | CPU µs an image: daemon | Server | Delay line |")
    print("|---|--:|--:|--:|--:|")
    for name, figures in zip(("disk", f"S3, {args.delay_ms:g} ms a request"), zip(*rounds, strict=True), strict=True):
        medians = (median(one[key] for one in figures) for key in _COLUMNS)
        print(f"| {name} |", *(f"{value:,.0f} |" for value in medians))
    kept = [remote["images_per_s"] / disk["images_per_s"] for disk, remote in rounds]
    print(f"\nS3 keeps {median(kept):.1%} of the speed from disk (rounds from {min(kept):.0%} to {max(kept):.0%}).")


if __name__ == "__main__":
    main()
