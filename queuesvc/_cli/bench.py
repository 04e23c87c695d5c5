"""`queuesvc bench ADDRESS`."""

import argparse
import json
import time

from queuesvc._base import validation
from queuesvc._base.text import format_bytes
from queuesvc._cli.options import add_client_arguments, client_from
from queuesvc._config.options import OPTIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_client_arguments(parser)
    parser.add_argument("--dataset", metavar="NAME", help="default: train, or the only one")
    parser.add_argument("--batch-size", metavar="N", type=int, default=64, help="default: 64")
    parser.add_argument("--recipe", metavar="NAME", help="default: the dataset's")
    parser.add_argument("--size", metavar="N|HxW", help="default: the dataset's")
    parser.add_argument("--control", metavar="FLAGS", type=int, default=0, help="control flags for every sample")
    parser.add_argument("--dtype", default="float32", help="float32 (the default), float16 or uint8")
    parser.add_argument("--seconds", type=float, default=5.0, help="time to measure, after a warm-up (default: 5)")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(args: argparse.Namespace) -> int:
    seconds = validation.seconds("--seconds", args.seconds)
    options = {name: getattr(args, name) for name in ("batch_size", "recipe", "control", "dtype")}
    size = None if args.size is None else OPTIONS["size"].read("--size", args.size)
    with client_from(args) as client, client.stream(args.dataset, size=size, dynamic_pad=True, **options) as stream:
        next(stream)
        for duration_s in (min(seconds / 4, 1.0), seconds):
            began, images, nbytes = time.perf_counter(), 0, 0
            while (elapsed_s := time.perf_counter() - began) < duration_s or not images:
                batch = next(stream).images
                views = batch if isinstance(batch, list) else [batch]
                images, nbytes = images + len(views[0]), nbytes + sum(view.nbytes for view in views)
    if args.json:
        print(json.dumps({"images_per_s": images / elapsed_s, "images": images, "seconds": elapsed_s}))
    else:
        shape = " x ".join(map(str, views[0].shape)) + (f", the first of {len(views)} views" if views[1:] else "")
        speed = f"{format_bytes(nbytes / elapsed_s)}/s of {views[0].dtype}"
        print(f"{images / elapsed_s:.0f} images/s ({speed}, in batches of {shape})")
    return 0
