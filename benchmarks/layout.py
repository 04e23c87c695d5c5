"""Lays out the workloads' files, from a data folder that holds `imagenet/`, `cifar10/` and `coco/`."""

import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageOps

from benchmarks import coco_layout
from benchmarks.processes import BenchmarkError

MAX_PICTURES = 500
# Each picture is linked this many times, only to lengthen an epoch. Every link is a record of its own to a cache.
COPIES = 10
_FACE_SIZE = (182, 182)
_SUFFIXES = {"imagenet": ".JPEG", "faces-jpg": ".jpg", "faces-png": ".png"}


@dataclass(frozen=True)
class Layout:
    data: Path
    work: Path

    def folder(self, name: str) -> Path:
        """A workload's folder, made on first use, and again if the data changes."""
        sources = self._sources(name)
        listing = [(str(source), source.stat().st_size, source.stat().st_mtime_ns) for source in sources]
        folder = self.work / f"{name}-{hashlib.sha256(ascii(listing).encode()).hexdigest()[:12]}"
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            _write(name, sources, partial)
            partial.rename(folder)
        return folder

    def _sources(self, name: str) -> list[Path]:
        if name in coco_layout.WRITERS:
            return coco_layout.instance_files(self.data)
        return self._cifar_files() if name == "cifar" else self._photographs()

    def _photographs(self) -> list[Path]:
        folder = self.data / "imagenet"
        found = [p for p in folder.glob("[!.]*/[!.]*") if p.suffix.lower() in (".jpg", ".jpeg")]
        if not found:
            raise BenchmarkError(f"no JPEG files in class folders under {folder}; see --data in --help")
        count = min(len(found), MAX_PICTURES)
        found.sort()
        return [found[i * len(found) // count] for i in range(count)]

    def _cifar_files(self) -> list[Path]:
        folder = self.data / "cifar10"
        if not any(folder.glob("data_batch_*.bin")):
            raise BenchmarkError(f"no data_batch_*.bin files in {folder}; add them, or leave `cifar` out of --rows")
        return sorted([*folder.glob("*_batch*.bin"), *folder.glob("batches.meta.txt")])


def _write(name: str, sources: list[Path], folder: Path) -> None:
    if name in coco_layout.WRITERS:
        coco_layout.WRITERS[name](coco_layout.read(sources), folder)
        return
    for number, source in enumerate(sources):
        if name == "cifar":
            shutil.copyfile(source, folder / source.name)
        else:
            _place(source, folder / source.parent.name, number, name)


def _place(source: Path, folder: Path, number: int, kind: str) -> None:
    folder.mkdir(exist_ok=True)
    first, *links = (folder / f"{number}-{copy}{_SUFFIXES[kind]}" for copy in range(COPIES))
    if kind == "imagenet":
        shutil.copyfile(source, first)
    else:
        with Image.open(source) as picture:
            ImageOps.fit(picture.convert("RGB"), _FACE_SIZE).save(first, quality=90, icc_profile=None)
    for link in links:
        os.link(first, link)


def pictures(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in _SUFFIXES.values())


def decoded_bytes(folder: Path) -> int:
    """What all of a workload's pictures take as RGB pixels."""
    total = 0
    for path in pictures(folder):
        with Image.open(path) as picture:
            total += picture.width * picture.height * 3
    return total
