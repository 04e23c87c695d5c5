"""Learns a Python source's length, classes and labels in a short-lived child process."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Sequence
from typing import Any

import msgpack
import numpy as np

from queuesvc._errors import BadRecord, ConfigError
from queuesvc._sources import python_items
from queuesvc._system import die_with_parent
from queuesvc._types import Array, Plain

_ITEMS_TRIED = 16
_STDERR = 2


def start_child(module: str, *arguments: str, fds: Sequence[int]) -> "subprocess.Popen[bytes]":
    """Run a module's `main` with this process's import path. What the user's code prints goes to standard error."""
    # A fixed hash seed keeps the order of a set of strings, and so a dataset built from one, the same every time.
    env = {"PYTHONHASHSEED": "0", **os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-P", "-c", f"from {module} import main; main()", *arguments]
    return subprocess.Popen(command, env=env, pass_fds=fds, stdin=subprocess.DEVNULL, stdout=_STDERR)


def probe(spec: Plain) -> Plain:
    """`size`, `classes`, `labels` (int32 bytes or None) and `torch`."""
    found = _ask({**spec, "torch": False})
    return _ask({**spec, "torch": True}) if found.get("again") else found


def _ask(spec: Plain) -> Plain:
    with tempfile.TemporaryFile() as answer:
        child = start_child(__name__, json.dumps(spec), str(answer.fileno()), fds=[answer.fileno()])
        try:
            code = child.wait()
        finally:
            child.kill()
            child.wait()
        answer.seek(0)
        content = answer.read()
    if code or not content:
        raise ConfigError(f"python = {spec['call']!r} ended the process that ran it, with status {code}")
    found: Plain = msgpack.unpackb(content, unicode_errors="surrogateescape")
    if "error" in found:
        raise ConfigError(found["error"])
    return found


def _examine(spec: Plain) -> Plain:
    dataset = python_items.build(spec)
    if not spec["torch"] and _torch_has_drawn():
        return {"again": True}  # torch was imported too late to be seeded, so workers would build something else
    size = len(dataset)
    tried = {}
    with python_items.constant_seeds():
        for index in sorted({size * n // _ITEMS_TRIED for n in range(_ITEMS_TRIED)} if size else ()):
            with contextlib.suppress(BadRecord):
                tried[index] = python_items.read(dataset, index, spec).label
    inner, rows = _unwrap(dataset, size)
    labels = _trusted_targets(inner, rows, tried)
    classes = getattr(inner, "classes", None)
    named = isinstance(classes, list | tuple | np.ndarray) and getattr(inner, "target_transform", None) is None
    return {
        "size": size,
        "classes": [str(name) for name in classes] if named and classes is not None else [],
        "labels": None if labels is None else labels.tobytes(),
        "torch": "torch" in sys.modules,
    }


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


def _trusted_targets(dataset: Any, rows: Array, tried: dict[int, Any]) -> Array | None:
    """`targets`, if nothing transforms them and they agree with every item that was tried."""
    if getattr(dataset, "target_transform", None) is not None or not tried:
        return None
    try:
        targets = np.asarray(dataset.targets)
    except (AttributeError, TypeError, ValueError):
        return None
    if targets.shape != (len(dataset),) or targets.dtype.kind not in "iu":
        return None
    labels = targets[rows].astype(np.int32)
    agree = all(isinstance(label, int) and label == labels[index] for index, label in tried.items())
    return labels if agree and np.array_equal(labels, targets[rows]) else None


def main() -> None:
    die_with_parent()
    spec, fd = json.loads(sys.argv[1]), int(sys.argv[2])
    del sys.argv[1:]  # the user's module may parse the command line as it is imported
    try:
        found = _examine(spec)
    except ConfigError as error:
        found = {"error": str(error)}
    except Exception:
        found = {"error": f"the dataset from {spec['call']} failed:\n{traceback.format_exc().rstrip()}"}
    with open(fd, "wb") as answer:
        answer.write(msgpack.packb(found, unicode_errors="surrogateescape"))
    sys.stdout.flush()
    os._exit(0)  # threads that the user's code started must not keep the daemon waiting
