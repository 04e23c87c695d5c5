"""What several peers need: the list of files, CIFAR's records, and a loader that never ends."""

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


def cifar_records(root: Path) -> NDArray[np.uint8]:
    """All the training records, in memory."""
    data = np.concatenate([np.fromfile(file, np.uint8) for file in sorted(root.glob("data_batch_*.bin"))])
    return data.reshape(-1, _CIFAR_RECORD_BYTES)


def sizes_forever(loader: Iterable[Any]) -> Iterator[int]:
    while True:
        for images, _ in loader:
            yield len(images)
