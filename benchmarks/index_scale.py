"""How the index grows: time and memory at two sizes of dataset, through a real daemon.

    python -m benchmarks.index_scale [--records 200000 2000000] [--workers 1 2 4] [--source manifest]

Every record has a path of its own, as long as ImageNet's. The class folders are links to one folder of tiny images, so
the dataset takes a moment to make and the file system answers from memory.
"""

import argparse
import io
import math
import os
import re
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from PIL import Image

import queuesvc
from benchmarks.meter import family, pss_mb
from benchmarks.processes import daemon
from queuesvc._base.limits import Limits
from queuesvc._sources import open_datasets
from queuesvc._storage.cache_folder import CacheFolder

_PER_CLASS = 2000
_BATCH = 256


@dataclass(frozen=True)
class Memory:
    """Megabytes of data over the daemon, its producer and its workers."""

    early: float
    late: float
    samples: int
    """How many were taken between the two."""


def make_dataset(folder: Path, records: int) -> dict[str, Path]:
    """The same records as a folder and as a manifest. Their number is rounded up to whole classes."""
    picture = io.BytesIO()
    Image.new("RGB", (8, 8), "teal").save(picture, "JPEG")
    names = [f"photograph_{number:06}.JPEG" for number in range(_PER_CLASS)]
    for path in (folder / "files", folder / "classes"):
        path.mkdir(parents=True)
    for name in names:
        (folder / "files" / name).write_bytes(picture.getvalue())
    with open(folder / "list.csv", "w") as manifest:
        manifest.write("path,label\n")
        for label in range(math.ceil(records / _PER_CLASS)):
            (folder / "classes" / f"n{label:08}").symlink_to(folder / "files")
            manifest.writelines(f"classes/n{label:08}/{name},{label}\n" for name in names)
    return {"manifest": folder / "list.csv", "folder": folder / "classes"}


def index_s(source: Path, cache: Path) -> float:
    """The time that a start spends on this source, the file system's own time included."""
    began = time.perf_counter()
    folder = CacheFolder(cache, 2**40, named=True)
    handles = open_datasets(None, {"path": str(source)}, base=Path.cwd(), cache=folder, limits=Limits())
    elapsed = time.perf_counter() - began
    for fd in handles["train"].fds:
        os.close(fd)
    return elapsed


def data_mb(processes: list[psutil.Process]) -> float:
    """PSS less the pages of libraries, whose share moves whenever another program starts or ends."""
    rollups = "".join(Path(f"/proc/{process.pid}/smaps_rollup").read_text() for process in processes)
    sizes = re.findall(r"^Pss_(?:Anon|Shmem): +(\d+) kB", rollups, re.M)
    return sum(map(int, sizes)) * 1024 / 1e6 if sizes else pss_mb(processes)


def _pull(batches: Iterator[object], seconds: float) -> int:
    count, end = 0, time.perf_counter() + seconds
    while time.perf_counter() < end:
        next(batches)
        count += _BATCH
    return count


def memory(source: Path, cache: Path, workers: int, seconds: float) -> Memory:
    with (
        daemon(source, cache_dir=cache, cache=0, memory="16MB", recipe="raw", workers=workers) as served,
        queuesvc.connect(served.address) as client,
    ):
        batches = iter(client.stream(batch_size=_BATCH, dtype="uint8"))
        next(batches)
        _pull(batches, seconds / 2)
        processes = family(served.pid)
        early = data_mb(processes)
        samples = _pull(batches, seconds)
        return Memory(early, data_mb(processes), samples)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.index_scale", description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, nargs=2, default=[200_000, 2_000_000], metavar=("FEW", "MANY"))
    parser.add_argument("--workers", type=int, nargs="*", default=[1, 2, 4])
    parser.add_argument("--source", choices=["manifest", "folder"], default="manifest")
    parser.add_argument("--seconds", type=float, default=3, help="how long to stream between two looks at memory")
    args = parser.parse_args()
    few, many = counts = [math.ceil(count / _PER_CLASS) * _PER_CLASS for count in args.records]
    if not 0 < few < many:
        parser.error(f"--records takes two counts, the second larger by at least {_PER_CLASS}")
    with tempfile.TemporaryDirectory(prefix="queuesvc-index-") as scratch:
        sources = {count: make_dataset(Path(scratch, str(count)), count)[args.source] for count in counts}
        cache = Path(scratch, "cache")
        print("| Records | First start | Second start | Ratio |\n|--:|--:|--:|--:|")
        for count, source in sources.items():
            first, second = index_s(source, cache), index_s(source, cache)
            print(f"| {count:,} | {first:.2f} s | {second:.3f} s | {first / second:.0f}x |", flush=True)
        print(f"\n| Workers | Memory at {few:,} | Memory at {many:,} | Bytes a record | Growth while streaming |")
        print("|--:|--:|--:|--:|--:|")
        if args.workers:
            # A daemon that has to compile its kernels is larger.
            memory(Path(scratch, str(few), "files"), cache, 1, 0)
        # The first of these indexes the sources itself, so that whatever indexing leaves behind is counted.
        for workers in args.workers:
            small, large = (memory(sources[count], Path(scratch, "own"), workers, args.seconds) for count in counts)
            each = (large.late - small.late) * 1e6 / (many - few)
            growth = f"{large.late - large.early:+.1f} MB over {large.samples:,} samples"
            print(f"| {workers} | {small.late:.0f} MB | {large.late:.0f} MB | {each:.0f} | {growth} |", flush=True)


if __name__ == "__main__":
    main()
