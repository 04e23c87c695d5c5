"""What a loader knows of its dataset."""

import functools
from collections.abc import Mapping
from typing import Any

from queuesvc._base.types import Array
from queuesvc._client.subsets import DatasetArgument
from queuesvc._torch.target import ClientHandle


class Dataset:
    """`loader.dataset`: the facts that scripts read from an `ImageFolder`. The samples stay with the daemon."""

    def __init__(self, handle: ClientHandle, dataset: DatasetArgument, indices: Any) -> None:
        """`indices` holds no masks."""
        description = handle.client.describe(dataset, annotations=False)
        self._handle, self._is_mixture = handle, isinstance(dataset, Mapping)
        self._subsets: dict[str, Array | None]
        if isinstance(dataset, Mapping):
            self._subsets = {name: (indices or {}).get(name) for name in dataset}
            sizes = {name: handle.client.describe(name, annotations=False).size for name in dataset}
        else:
            self._subsets, sizes = {description.name: indices}, {description.name: description.size}
        self._size = sum(sizes[name] if subset is None else len(subset) for name, subset in self._subsets.items())
        self.name = description.name
        self.classes = description.classes
        self.class_to_idx = {each: label for label, each in enumerate(self.classes)}

    def __len__(self) -> int:
        return self._size

    @functools.cached_property
    def targets(self) -> list[Any]:
        """The label of each record, or of each of `indices`. A mixture's datasets lie end to end."""
        client, targets = self._handle.client, []
        for name, subset in self._subsets.items():
            labels = client.labels(name)
            own = (labels if subset is None else labels[subset]).tolist()
            if self._is_mixture and labels.dtype.kind == "i":
                joined = {
                    label: self.class_to_idx[each]
                    for label, each in enumerate(client.describe(name, annotations=False).classes)
                }
                own = [joined.get(label, label) for label in own]
            targets += own
        return targets

    def __repr__(self) -> str:
        return f"<Dataset {self.name!r} of {self._size} records>"
