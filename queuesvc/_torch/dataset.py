"""What a loader knows of its dataset."""

import functools
from typing import Any

from queuesvc._base.types import Array
from queuesvc._torch.target import ClientHandle


class Dataset:
    """`loader.dataset`: the facts that scripts read from an `ImageFolder`. The samples stay with the daemon."""

    def __init__(self, handle: ClientHandle, name: str | None, indices: Array | None) -> None:
        description = handle.client.describe(name)
        self._handle, self._indices = handle, indices
        self._size = description.size if indices is None else len(indices)
        self.name = description.name
        self.classes = description.classes
        self.class_to_idx = {each: label for label, each in enumerate(self.classes)}

    def __len__(self) -> int:
        return self._size

    @functools.cached_property
    def targets(self) -> list[Any]:
        """The label of each record, or of each of `indices`."""
        labels = self._handle.client.labels(self.name)
        return (labels if self._indices is None else labels[self._indices]).tolist()

    def __repr__(self) -> str:
        return f"<Dataset {self.name!r} of {self._size} records>"
