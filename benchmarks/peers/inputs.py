"""What several peers need: lists of files, COCO's and CIFAR's records, and a loader that never ends."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CIFAR_RECORD_BYTES = 1 + 3 * 32 * 32


def files_and_labels(root: Path) -> tuple[list[str], list[int]]:
    labels = {folder: label for label, folder in enumerate(sorted(root.iterdir()))}
    files = sorted(root.glob("*/*"))
    return [str(file) for file in files], [labels[file.parent] for file in files]


def images_and_masks(root: Path) -> list[tuple[str, str]]:
    return [(str(image), str(root / "masks" / f"{image.stem}.png")) for image in sorted(root.glob("images/*"))]


def coco_records(root: Path) -> list[tuple[str, list[list[float]], list[int]]]:
    """Each picture's path, its boxes as corners, and their categories."""
    index = json.loads((root / "annotations" / "instances_train.json").read_bytes())
    records: dict[int, Any] = {
        each["id"]: (str(root / "train" / each["file_name"]), [], []) for each in index["images"]
    }
    for annotation in index["annotations"]:
        (x, y, width, height), (_, boxes, labels) = annotation["bbox"], records[annotation["image_id"]]
        boxes.append([x, y, x + width, y + height])
        labels.append(annotation["category_id"])
    return list(records.values())


def cifar_records(root: Path) -> NDArray[np.uint8]:
    """All the training records, in memory."""
    data = np.concatenate([np.fromfile(file, np.uint8) for file in sorted(root.glob("data_batch_*.bin"))])
    return data.reshape(-1, _CIFAR_RECORD_BYTES)


def sizes_forever(loader: Iterable[Any]) -> Iterator[int]:
    while True:
        for images, _ in loader:
            yield len(images)
