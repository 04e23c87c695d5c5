"""What a loader knows of its daemon and its dataset."""

import functools
import os
from collections.abc import Sequence
from typing import Any

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array, JsonDict
from queuesvc._client.client import Client, connect


class ClientHandle:
    """The user's client, or one made from an address, which is made again in each process that it is taken to."""

    def __init__(self, target: Client | str | Sequence[str]) -> None:
        if not isinstance(target, Client | str | list | tuple):
            raise ConfigError(
                f"a Loader takes a client or an address first, not {type(target).__name__}; "
                'to keep a Dataset of your own, serve it: queuesvc.serve(python="module:factory")'
            )
        self._target = target
        self._own: Client | None = None
        self._pid = os.getpid()

    @property
    def client(self) -> Client:
        if isinstance(self._target, Client):
            return self._target
        if self._own is None or self._pid != os.getpid():
            self._own, self._pid = connect(self._target), os.getpid()
        return self._own

    def close(self) -> None:
        if self._own is not None:
            self._own.close()

    def __getstate__(self) -> JsonDict:
        if isinstance(self._target, Client):
            raise ConfigError("a Loader that was given a client cannot be copied or pickled; give it the address")
        return vars(self) | {"_own": None}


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
