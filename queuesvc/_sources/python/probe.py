"""The short-lived program that learns a Python source's length, classes and labels for the daemon."""

import json
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import msgpack
import numpy as np

from queuesvc._base.errors import BadRecord, ConfigError
from queuesvc._base.system import die_with_parent
from queuesvc._base.types import Array, JsonDict
from queuesvc._sources.python import items

_ITEMS_TRIED = 16
_ITEM_TIMEOUT_S = 10


def _answers(spec: JsonDict) -> Iterator[JsonDict]:
    """Better and better answers. An item that kills or hangs this process leaves the last one standing, and is then
    met by a worker, as any such record is."""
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
        "targets": None if targets is None else targets.tobytes(),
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
            with items.constant_seeds():
                label = items.read(dataset, index, spec).label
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
    spec, fd = json.loads(sys.argv[1]), int(sys.argv[2])
    del sys.argv[1:]  # the user's module may parse the command line as it is imported

    def tell(answer: JsonDict) -> None:
        with open(fd, "wb", closefd=False) as file:
            file.seek(0)
            file.write(msgpack.packb(answer, unicode_errors="surrogateescape"))
            file.truncate()

    try:
        for answer in _answers(spec):
            tell(answer)
    except ConfigError as error:
        tell({"error": str(error)})
    except Exception:
        tell({"error": f"the dataset from {spec['call']} failed:\n{traceback.format_exc().rstrip()}"})
    sys.stdout.flush()
    os._exit(0)  # threads that the user's code started must not keep the daemon waiting


if __name__ == "__main__":
    main()
