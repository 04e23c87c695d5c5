"""Lays out the workloads made from COCO: the same photographs as COCO JSON, for YOLO, beside masks and in tars."""

import io
import json
import os
import shutil
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, ImageDraw

from benchmarks.processes import BenchmarkError

MAX_PHOTOGRAPHS = 250
COPIES = 20


class Photograph(NamedTuple):
    path: Path
    width: int
    height: int
    objects: list[dict[str, Any]]
    """COCO's annotations, without crowds. There is at least one."""


class Coco(NamedTuple):
    photographs: list[Photograph]
    categories: list[dict[str, Any]]

    @property
    def labels(self) -> dict[int, int]:
        return {category["id"]: label for label, category in enumerate(self.categories)}


def instance_files(data: Path) -> list[Path]:
    found = sorted((data / "coco" / "annotations").glob("instances_*.json"))
    if not found:
        raise BenchmarkError(f"no annotations/instances_*.json in {data / 'coco'}; add it, or leave out its --rows")
    return found


def read(files: list[Path]) -> Coco:
    photographs = []
    for file in files:
        index, objects = json.loads(file.read_bytes()), defaultdict(list)
        folder = file.parent.parent / file.stem.removeprefix("instances_")
        for annotation in index["annotations"]:
            if not annotation["iscrowd"]:
                objects[annotation["image_id"]].append(annotation)
        photographs += [
            Photograph(folder / image["file_name"], image["width"], image["height"], objects[image["id"]])
            for image in index["images"]
            if objects[image["id"]]
        ]
    return Coco(photographs[:MAX_PHOTOGRAPHS], index["categories"])


def _link(coco: Coco, folder: Path) -> Iterator[tuple[Photograph, list[str]]]:
    """Put each photograph in the folder `COPIES` times, and give it with the stems of its copies."""
    folder.mkdir(parents=True)
    for number, photograph in enumerate(coco.photographs):
        stems = [f"{number}-{copy}" for copy in range(COPIES)]
        first = shutil.copyfile(photograph.path, folder / f"{stems[0]}.jpg")
        for stem in stems[1:]:
            os.link(first, folder / f"{stem}.jpg")
        yield photograph, stems


def _as_coco(coco: Coco, folder: Path) -> None:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for (_, width, height, objects), stems in _link(coco, folder / "train"):
        for stem in stems:
            annotations += [
                each | {"id": id, "image_id": len(images)} for id, each in enumerate(objects, len(annotations))
            ]
            images.append({"id": len(images), "file_name": f"{stem}.jpg", "width": width, "height": height})
    (folder / "annotations").mkdir()
    index = {"images": images, "annotations": annotations, "categories": coco.categories}
    (folder / "annotations" / "instances_train.json").write_text(json.dumps(index))


def _as_yolo(coco: Coco, folder: Path) -> None:
    labels = folder / "labels" / "train"
    labels.mkdir(parents=True)
    for (_, width, height, objects), stems in _link(coco, folder / "images" / "train"):
        lines = []
        for each in objects:
            x, y, across, down = each["bbox"]
            shares = (x + across / 2) / width, (y + down / 2) / height, across / width, down / height
            lines.append(" ".join([str(coco.labels[each["category_id"]]), *(f"{share:.6f}" for share in shares)]))
        for stem in stems:
            (labels / f"{stem}.txt").write_text("\n".join(lines) + "\n")
    names = [category["name"] for category in coco.categories]
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/train\nnames: {json.dumps(names)}\n")


def _with_masks(coco: Coco, folder: Path) -> None:
    (folder / "masks").mkdir()
    for (_, width, height, objects), stems in _link(coco, folder / "images"):
        mask = Image.new("L", (width, height))
        for each in objects:
            for polygon in each["segmentation"]:
                ImageDraw.Draw(mask).polygon(polygon, fill=1 + coco.labels[each["category_id"]])
        for stem in stems:
            mask.save(folder / "masks" / f"{stem}.png")


def _as_shards(coco: Coco, folder: Path) -> None:
    """A photograph's caption names its objects."""
    names = {category["id"]: category["name"] for category in coco.categories}
    for copy in range(COPIES):
        with tarfile.open(folder / f"{copy:05}.tar", "w", format=tarfile.USTAR_FORMAT) as shard:
            for number, photograph in enumerate(coco.photographs):
                caption = "a photo of " + ", ".join(sorted({names[each["category_id"]] for each in photograph.objects}))
                for suffix, data in (("jpg", photograph.path.read_bytes()), ("txt", caption.encode())):
                    member = tarfile.TarInfo(f"{number}-{copy}.{suffix}")
                    member.size = len(data)
                    shard.addfile(member, io.BytesIO(data))


WRITERS: dict[str, Callable[[Coco, Path], None]] = {
    "coco": _as_coco,
    "yolo": _as_yolo,
    "segment": _with_masks,
    "clip": _as_shards,
}
"""By the name of a workload's folder."""
