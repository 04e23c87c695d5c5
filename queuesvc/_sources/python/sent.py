"""The factory behind a dataset object, or a factory, that a program gave to `serve`."""

from typing import Any

from queuesvc._pickling.snapshot import LoadedSnapshot, SnapshotAddress
from queuesvc._sources.python.items import built


def load(address: list[list[Any]]) -> Any:
    sent = LoadedSnapshot(SnapshotAddress.from_json(address)).section(0)
    return built(sent["dataset"], sent["args"])
