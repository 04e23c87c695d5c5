"""Annotations of the size of COCO's training set: time and memory to read them, and time to open them again.

    python -m benchmarks.annotation_scale [--images 118000] [--objects 860000] [--folder KEEP]

The JSON is generated, with polygons of COCO's length and precision. The pictures are links to a few empty files, since
none is decoded. Each opening runs in a new process, and covers the index of the pictures too.
"""

import argparse
import json
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from queuesvc._base.limits import Limits
from queuesvc._sources import attach, open_datasets
from queuesvc._storage.cache_folder import CacheFolder

_DISTINCT_SHAPES = 2000
_MEAN_POINTS = 26
_LINKS_TO_A_FILE = 10_000
_JSON = "annotations/instances_train2017.json"


def make_dataset(root: Path, images: int, objects: int) -> None:
    rng = np.random.default_rng(0)
    names = [f"{number:012}.jpg" for number in range(images)]
    for folder in ("train2017", "annotations"):
        (root / folder).mkdir(parents=True)
    for number, name in enumerate(names):
        if number % _LINKS_TO_A_FILE:
            os.link(root / "train2017" / names[number - number % _LINKS_TO_A_FILE], root / "train2017" / name)
        else:
            (root / "train2017" / name).touch()
    shapes = []
    for count in rng.integers(3, 2 * _MEAN_POINTS - 2, _DISTINCT_SHAPES):
        points = rng.uniform(0, 480, (count, 2)).round(2)
        box = [*points.min(axis=0), *np.ptp(points, axis=0).round(2)]
        shapes.append(json.dumps({"segmentation": [points.ravel().tolist()], "area": rng.random(), "bbox": box})[1:-1])
    head = {
        "images": [{"file_name": name, "height": 480, "width": 640, "id": id} for id, name in enumerate(names)],
        "categories": [{"id": id, "name": f"class {id}"} for id in range(1, 81)],
    }
    with open(root / _JSON, "w") as file:
        file.write(json.dumps(head)[:-1] + ', "annotations": [')
        for id, image in enumerate(rng.integers(0, images, objects).tolist()):
            facts = f'"iscrowd": 0, "image_id": {image}, "category_id": {id % 80 + 1}, "id": {id}'
            file.write(f"{',' * bool(id)}{{{shapes[id % _DISTINCT_SHAPES]}, {facts}}}")
        file.write("]}")


def _open(path: Path, cache: Path) -> str:
    began, began_cpu, limits = time.perf_counter(), time.process_time(), Limits()
    (handle,) = open_datasets(None, {"path": path}, base=cache, cache=CacheFolder(cache, 2**34), limits=limits).values()
    annotations = attach(handle.params, limits).annotations()
    if annotations is None or annotations.warnings:
        raise RuntimeError("the generated annotations were not read cleanly")
    seconds, peak_mb = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    shared_mb = sum(os.fstat(fd).st_size for fd in handle.fds) / 2**20
    cpu_s = time.process_time() - began_cpu
    memory = f"peak of the process {peak_mb:.0f} MiB, shared table {shared_mb:.0f} MiB"
    return f"{seconds:.1f} s ({cpu_s:.1f} s of CPU), {memory}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=118_000)
    parser.add_argument("--objects", type=int, default=860_000)
    parser.add_argument("--folder", type=Path, help="where to keep the generated dataset for another run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = args.folder or Path(scratch, "coco")
        if not root.exists():
            make_dataset(root, args.images, args.objects)
        print(f"{(root / _JSON).stat().st_size / 1e6:.0f} MB of JSON", flush=True)
        for source, path in (("the folder", root), ("the file", root / _JSON)):
            for start in ("first", "again"):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    result = pool.submit(_open, path, Path(scratch, "cache")).result()
                print(f"{source}, {start}: {result}", flush=True)


if __name__ == "__main__":
    main()
