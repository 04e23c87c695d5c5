"""How the index grows: time and memory at two sizes of dataset.

    python -m benchmarks.index_scale [--records 200000 2000000] [--workers 1 2 4] [--source manifest]
    python -m benchmarks.index_scale --source shards [--records 300000 3000000]

Folders and manifests are measured through a real daemon. Every record has a path of its own, as long as ImageNet's.
Shards are as img2dataset writes them, and are measured while they are indexed. Class folders and shards are links to
one of each, with tiny images, so the dataset takes a moment to make and the file system answers from memory.
"""

import argparse
import contextlib
import hashlib
import io
import json
import math
import os
import re
import subprocess
import sys
import tarfile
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
_PER_SHARD = 5000
_SAMPLING_S = 0.02


@dataclass(frozen=True)
class Memory:
    """Megabytes of data over the daemon, its producer and its workers."""

    early: float
    late: float
    samples: int
    """How many were taken between the two."""


def _tiny_jpeg() -> bytes:
    picture = io.BytesIO()
    Image.new("RGB", (8, 8), "teal").save(picture, "JPEG")
    return picture.getvalue()


def make_shard(path: Path, records: int) -> None:
    """A picture, a caption and img2dataset's twelve facts for each record."""
    picture = _tiny_jpeg()
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as shard:
        for number in range(records):
            key = f"{number:09}"
            digest = hashlib.sha256(key.encode()).hexdigest()
            caption = f"A photograph of thing {number}, on a wooden table beside a window in the morning"
            facts = {
                "url": f"https://images.example.org/uploads/2021/06/{digest[:40]}/photograph.jpg",
                "caption": caption,
                "similarity": 0.3 + number % 100 / 1000,
                "key": key,
                "status": "success",
                "error_message": None,
                "width": 256,
                "height": 256,
                "original_width": 600 + number % 400,
                "original_height": 400 + number % 300,
                "exif": "{}",
                "sha256": digest,
            }
            members = {"jpg": picture, "json": json.dumps(facts, indent=4).encode(), "txt": caption.encode()}
            for extension, content in members.items():
                member = tarfile.TarInfo(f"{key}.{extension}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))


def make_dataset(folder: Path, records: int) -> dict[str, Path]:
    """The same records as a folder and as a manifest. Their number is rounded up to whole classes."""
    picture = _tiny_jpeg()
    names = [f"photograph_{number:06}.JPEG" for number in range(_PER_CLASS)]
    for path in (folder / "files", folder / "classes"):
        path.mkdir(parents=True)
    for name in names:
        (folder / "files" / name).write_bytes(picture)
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


_INDEX_PROGRAM = """
import sys
from pathlib import Path
from benchmarks.index_scale import index_s
print("ready", flush=True)
input()
print(index_s(Path(sys.argv[1]), Path(sys.argv[2])), flush=True)
"""


@dataclass(frozen=True)
class Indexing:
    seconds: float
    peak_mb: float
    """Over the process and those that it starts, above what it took before it began."""


def indexing(source: Path, cache: Path) -> Indexing:
    """One start's indexing, in a new process."""
    command = [sys.executable, "-c", _INDEX_PROGRAM, str(source), str(cache)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin and process.stdout
        process.stdout.readline()
        before = peak = _private_and_index_mb(process.pid)
        print(file=process.stdin, flush=True)
        while process.poll() is None:
            with contextlib.suppress(OSError, psutil.Error):  # a process ended meanwhile
                peak = max(peak, _private_and_index_mb(process.pid))
            time.sleep(_SAMPLING_S)
        return Indexing(float(process.stdout.readline()), peak - before)


def _private_and_index_mb(pid: int) -> float:
    """The index lies in a nameless file, which takes memory whether or not it is mapped."""
    statuses = "".join(Path(f"/proc/{process.pid}/status").read_text() for process in family(pid))
    private = 1024 * sum(map(int, re.findall(r"^RssAnon:\s+(\d+) kB", statuses, re.M)))
    nameless = [fd.stat() for fd in Path(f"/proc/{pid}/fd").iterdir() if os.readlink(fd).startswith("/memfd:")]
    return (private + sum({file.st_ino: file.st_size for file in nameless}.values())) / 1e6


def report_shards(counts: list[int], per_shard: int, scratch: Path) -> None:
    make_shard(scratch / "shard.tar", per_shard)
    print("| Records | Shards | First start | One more shard | Second start | Peak memory | Index | On disk |")
    print("|--:|--:|--:|--:|--:|--:|--:|--:|")
    for count in counts:
        folder, cache = scratch / str(count), scratch / f"cache-{count}"
        folder.mkdir()
        shards = math.ceil(count / per_shard)
        records = shards * per_shard
        for number in range(shards):
            (folder / f"{number:05}.tar").symlink_to(scratch / "shard.tar")
        first = indexing(folder, cache)
        second = indexing(folder, cache)
        index, store = (_bytes_in(cache / f"queuesvc-{kind}") / records for kind in ("index", "shards"))
        (folder / f"{shards:05}.tar").symlink_to(scratch / "shard.tar")
        more = indexing(folder, cache)
        peak_mb = max(first.peak_mb, more.peak_mb)
        cells = (
            f"{records:,} | {shards} | {first.seconds:.1f} s",
            f"{more.seconds:.2f} s, {more.seconds / first.seconds:.1%} | {second.seconds:.2f} s",
            f"{peak_mb:.0f} MB, {peak_mb * 1e6 / records:.0f} B a record | {index:.0f} B | {index + store:.0f} B",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.index_scale", description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, nargs="+", help="two counts; for shards, any number of them")
    parser.add_argument("--workers", type=int, nargs="*", default=[1, 2, 4])
    parser.add_argument("--source", choices=["manifest", "folder", "shards"], default="manifest")
    parser.add_argument("--per-shard", type=int, default=_PER_SHARD, help="records in each shard")
    parser.add_argument("--seconds", type=float, default=3, help="how long to stream between two looks at memory")
    args = parser.parse_args()
    if args.source == "shards":
        with tempfile.TemporaryDirectory(prefix="queuesvc-index-") as scratch:
            report_shards(args.records or [300_000, 3_000_000], args.per_shard, Path(scratch))
        return
    counts = [math.ceil(count / _PER_CLASS) * _PER_CLASS for count in args.records or (200_000, 2_000_000)]
    few, many = counts[0], counts[-1]
    if len(counts) != 2 or not 0 < few < many:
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
