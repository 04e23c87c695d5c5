"""The speed of `imagenet` from S3, with a delay added to each request, against its speed from disk.

The server and the relay would be other machines, but here they take CPU from the daemon. With few cores, `--workers`
below the number of cores leaves them some; the CPU that the daemon itself spends on an image is printed too.
"""

import argparse
import multiprocessing
import os
import statistics
from pathlib import Path

import queuesvc
from benchmarks.meter import family, measure
from benchmarks.processes import REPO, daemon
from checks.s3 import seaweed
from checks.s3.http_relay import HttpRelay


def _relay(delay_s, channel):
    """In its own process, so that it does not wait for the trainer's interpreter."""
    with HttpRelay(seaweed.PORT, delay_s) as relay:
        channel.send(relay.port)
        channel.recv()


def _figures(source, env, args):
    with daemon(source, env=env, workers=args.workers, cache=0) as served, queuesvc.connect(served.address) as client:
        sizes = (len(batch.labels) for batch in client.stream(batch_size=64))
        return measure(sizes, args.seconds, lambda: {"daemon": family(served.pid)})


def main():
    parser = argparse.ArgumentParser(prog="make bench-s3", description=__doc__.splitlines()[0])
    usual = Path(os.environ.get("QUEUESVC_TEST_DATA") or REPO.parent / "shared/data") / "imagenet"
    parser.add_argument("--data", type=Path, default=usual, help="a folder of photographs")
    parser.add_argument("--delay-ms", type=float, default=30)
    parser.add_argument("--workers", type=int, default=max(len(os.sched_getaffinity(0)) // 2, 1))
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    if not args.data.is_dir():
        parser.error(f"{args.data} is not a folder; give DATA=folder")
    with seaweed.server() as store:
        seaweed.upload(store, args.data, "set")
        context = multiprocessing.get_context("spawn")
        here, there = context.Pipe()
        relay = context.Process(target=_relay, args=(args.delay_ms / 1000, there), daemon=True)
        relay.start()
        remote = f"s3://{seaweed.BUCKET}/set", seaweed.environment(here.recv())
        sources = {"disk": (args.data.absolute(), None), f"S3, {args.delay_ms:g} ms a request": remote}
        rounds = [{name: _figures(*source, args) for name, source in sources.items()} for _ in range(args.rounds)]
        here.send("stop")
        relay.join()
    print(f"| Source, {args.workers} workers | Images a second | Daemon's CPU an image | Of the speed from disk |")
    print("|---|--:|--:|--:|")
    rates = {name: statistics.median(one[name]["images_per_s"] for one in rounds) for name in sources}
    for name, rate in rates.items():
        cpu_us = statistics.median(one[name]["cpu_us"] for one in rounds)
        print(f"| {name} | {rate:.0f} | {cpu_us:.0f} µs | {rate / rates['disk']:.0%} |")


if __name__ == "__main__":
    main()
