"""The short-lived program that learns a Python source's length, classes and labels for the daemon."""

import json
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from queuesvc._base import launch
from queuesvc._base.errors import BadRecord, ConfigError
from queuesvc._base.system import die_with_parent
from queuesvc._base.types import Array, JsonDict
from queuesvc._sample.items import encode
from queuesvc._sources.python import items
from queuesvc._wire.channel import parent_channel, start_child
from queuesvc._wire.codec import Codec

_ITEMS_TRIED = 16
_ITEM_TIMEOUT_S = 10


@dataclass(frozen=True)
class Message:
    content: str
    """The spec, or an answer. It is JSON, which unlike msgpack can carry a name that is not UTF-8."""
    targets: Array | None = None


_CODEC = Codec([Message])


def probe(spec: JsonDict) -> JsonDict:
    """Ask a child, since the daemon's process must not import the user's code."""
    process, channel = start_child("queuesvc._sources.python", _CODEC, _CODEC)
    last = None
    try:
        channel.send(Message(json.dumps(spec)))
        for message in channel.receive_until_exit(process):
            last = message
        status = process.wait()
    finally:
        channel.connection.close()
        launch.stop([process], 0, 0)
    if last is None:
        raise ConfigError(f"the process that ran python = {spec['call']!r} {launch.how_it_ended(status)}")
    answer: JsonDict = json.loads(last.content)
    if "error" in answer:
        raise ConfigError(answer["error"])
    return answer | {"targets": None if last.targets is None else last.targets.tobytes()}


def _answers(spec: JsonDict) -> Iterator[JsonDict]:
    """Each answer replaces the one before. If an item kills or hangs this process, the last answer is used, and a
    worker later treats that item like any other such record."""
    dataset = items.build(spec)
    if not spec["torch"] and _torch_has_drawn():
        yield {"again": True}  # torch was imported too late to be seeded, so workers would build something else
        return
    size = len(dataset)
    inner, rows = _unwrap(dataset, size)
    transformed = getattr(inner, "target_transform", None) is not None
    targets = None if transformed else _targets(inner, rows)
    classes = None if transformed else getattr(inner, "classes", None)
    facts = {
        "size": size,
        "classes": [str(name) for name in classes] if isinstance(classes, list | tuple | np.ndarray) else [],
        "targets": targets,
    }
    tried: dict[int, object] = {}

    def answer() -> JsonDict:
        agree = targets is not None and all(isinstance(y, int) and y == targets[i] for i, y in tried.items())
        floats = any(isinstance(label, float) for label in tried.values())
        return facts | {"trusted": agree and bool(tried), "float_labels": floats, "torch": "torch" in sys.modules}

    yield answer()
    for index, label in _some_labels(dataset, size, spec):
        tried[index] = label
        yield answer()


def _some_labels(dataset: Any, size: int, spec: JsonDict) -> Iterator[tuple[int, object]]:
    """The labels of items spread over the dataset. If every one of them fails in the user's code, that is raised."""
    indices = sorted({size * n // _ITEMS_TRIED for n in range(_ITEMS_TRIED)}) if size else []
    failures = []
    for index in indices:
        signal.alarm(_ITEM_TIMEOUT_S)
        try:
            with items.constant_seeds(), items.bad_files_named():
                label = _label_of(dataset[index], spec)
        except BadRecord:
            continue
        except Exception as error:
            failures.append(error)
            continue
        finally:
            signal.alarm(0)
        yield index, label
    if failures and len(failures) == len(indices):
        raise failures[0]


def _label_of(item: Any, spec: JsonDict) -> object:
    """None for an item that can only be served whole."""
    try:
        return items.record_of(item, spec)[0].label
    except items.NotAnImage:
        if spec["image"] or spec["label"]:
            raise
    encode(item)
    return None


def _torch_has_drawn() -> bool:
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    return not torch.equal(torch.get_rng_state(), torch.Generator().manual_seed(torch.initial_seed()).get_state())


def _unwrap(dataset: Any, size: int) -> tuple[Any, Array]:
    """The dataset under any `Subset`s, and the rows of it that they choose."""
    rows = np.arange(size)
    while type(dataset).__name__ == "Subset" and hasattr(dataset, "dataset") and hasattr(dataset, "indices"):
        dataset, rows = dataset.dataset, np.asarray(dataset.indices, np.int64)[rows]
    return dataset, rows


def _targets(dataset: Any, rows: Array) -> Array | None:
    try:
        targets = np.asarray(dataset.targets)
    except (AttributeError, TypeError, ValueError):
        return None
    if targets.shape != (len(dataset),) or targets.dtype.kind not in "iu":
        return None
    labels = targets[rows].astype(np.int32)
    return labels if np.array_equal(labels, targets[rows]) else None


def main() -> None:
    die_with_parent()
    channel = parent_channel(_CODEC, _CODEC)
    spec = json.loads(channel.receive_only().content)

    def send(answer: JsonDict) -> None:
        targets = answer.pop("targets", None)
        channel.send(Message(json.dumps(answer), targets))

    try:
        for answer in _answers(spec):
            send(answer)
    except ConfigError as error:
        send({"error": str(error)})
    except Exception:
        send({"error": f"the dataset from {spec['call']} failed:\n{traceback.format_exc().rstrip()}"})
    sys.stdout.flush()
    os._exit(0)  # threads that the user's code started must not keep the daemon waiting
