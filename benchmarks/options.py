"""What the two commands share: where the data and the working files are, and how a run begins."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.layout import MAX_PICTURES, Layout
from benchmarks.processes import BenchmarkError

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def absolute(text: str) -> Path:
    return Path(text).expanduser().resolve()


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
    return float(text)


def add_folders(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=absolute,
        metavar="DIR",
        help=f"holds imagenet/ (class folders of JPEGs, of which {MAX_PICTURES} are used), cifar10/ (binary files) "
        "and coco/ (as downloaded)",
    )
    parser.add_argument(
        "--work",
        type=absolute,
        default=CACHE / "queuesvc-benchmarks",
        metavar="DIR",
        help="keeps the workloads, and FFCV's files of about 4 GB (default: %(default)s)",
    )


def begin(args: argparse.Namespace) -> Layout:
    """Set the user's own settings aside, and compile the kernels, so that neither is measured."""
    if args.data is None or not args.data.is_dir():
        raise BenchmarkError("--data must name a folder that holds imagenet/, cifar10/ and coco/")
    for name in [name for name in os.environ if name.startswith("QUEUESVC_")]:
        del os.environ[name]
    if subprocess.run([sys.executable, "-m", "queuesvc_workers.precompile"], stdout=sys.stderr).returncode:
        raise BenchmarkError("the kernels did not compile")
    return Layout(args.data, args.work)
