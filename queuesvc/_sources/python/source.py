"""A dataset that the user's Python builds: any object with `__len__` and `__getitem__`."""

import hashlib
import json
import mmap
import os
import random
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.limits import Limits
from queuesvc._base.system import shared_file
from queuesvc._base.text import unknown
from queuesvc._base.types import Array, JsonDict
from queuesvc._pickling.tasks import TASK_NUMBERS, TASKS_FACTORY
from queuesvc._sample.items import ITEM, ITEM_FIELDS, NotATree, encode, is_tree
from queuesvc._sample.parts import SampleParts, Values
from queuesvc._sources.annotations.base import Annotations
from queuesvc._sources.base import Handle, Record, Source
from queuesvc._sources.python import items
from queuesvc._sources.python.probe import probe

_CALL = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")
# A `DataLoader`'s first batch must not wait for a process that would only find these out.
_TASKS_FACTS: JsonDict = {"size": TASK_NUMBERS, "classes": [], "targets": None} | dict.fromkeys(
    ("torch", "trusted", "float_labels"), False
)


class PythonSources:
    def __init__(self) -> None:
        self.options = {
            "python": '"module:factory": a function or class that gives an object with __len__ and __getitem__',
            "args": "the factory's keyword arguments",
            "image": "the key of the image, where items are dicts",
            "label": "the key of the label, where items are dicts",
        }

    def open(self, table: JsonDict, base: Path, classes: list[str] | None, limits: Limits) -> Handle:
        spec = _spec(table, base)
        found = _TASKS_FACTS if spec["call"] == TASKS_FACTORY else probe(spec | {"torch": False})
        if found.get("again"):
            found = probe(spec | {"torch": True})
        if not found["size"]:
            raise ConfigError(f"the dataset from {spec['call']} holds no records")
        own, labels, renumber = found["classes"], found["targets"], None
        if classes and own and classes != own:
            renumber = [_place(name, classes, spec) for name in own]
            labels = labels and _renumbered(np.frombuffer(labels, np.int32), renumber).tobytes()
        # Arguments are left out, for they often hold a path, which may differ between hosts.
        facts = json.dumps([spec["call"], found["size"], classes or own]).encode() + (labels or b"")
        params = {
            "format": "python",
            "spec": spec | {"torch": found["torch"]},
            "size": found["size"],
            "classes": classes or own,
            "renumber": renumber,
            "float_labels": found["float_labels"],
            "fingerprint": hashlib.sha256(facts).hexdigest()[:32],
            "identity": hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()[:32],
            "labels_fd": None,
        }
        if not found["trusted"]:
            return Handle(params)
        fd = shared_file("labels", 0)
        with open(fd, "wb", closefd=False) as file:
            file.write(labels)
        return Handle(params | {"labels_fd": fd}, (fd,))

    def attach(self, params: JsonDict, limits: Limits) -> Source:
        return PythonSource(params)


def _spec(table: JsonDict, base: Path) -> JsonDict:
    call, args = table["python"], table.get("args", {})
    if not isinstance(call, str) or not _CALL.fullmatch(call):
        raise ConfigError(f'python must be "module:factory", not {call!r}')
    if not isinstance(args, dict):
        raise ConfigError(f"args must be a table of keyword arguments, not {args!r}")
    for key in ("image", "label"):
        if not isinstance(table.get(key, ""), str):
            raise ConfigError(f"{key} must be a key of the items of {call}, not {table[key]!r}")
    try:
        args = json.loads(json.dumps(args, default=os.fspath))
    except TypeError:
        raise ConfigError(f"the args of {call} may hold only text, numbers, booleans, lists and tables") from None
    return {
        "call": call,
        "args": args,
        "base": os.path.abspath(base),
        "image": table.get("image"),
        "label": table.get("label"),
    }


def _place(name: str, classes: list[str], spec: JsonDict) -> int:
    if name not in classes:
        raise unknown("class", name, classes, f"{spec['call']}, whose classes come from classes_from")
    return classes.index(name)


def _renumbered(labels: Array, places: list[int]) -> Array:
    named = (labels >= 0) & (labels < len(places))
    return np.where(named, np.array(places, np.int32)[np.where(named, labels, 0)], labels)


def _encoded_fields(values: dict[str, Any]) -> Array:
    """A value that cannot travel becomes None: a stream of images and labels must not fail for it."""
    try:
        return encode(values)
    except NotATree:
        return encode({name: value if is_tree(value) else None for name, value in values.items()})


class PythonSource:
    default_recipe = "raw"
    runs_user_code = True
    controls = None

    def __init__(self, params: JsonDict) -> None:
        self.size: int = params["size"]
        self.classes: list[str] = params["classes"]
        self.fingerprint: str = params["fingerprint"]
        self.identity: str = params["identity"]
        fd = params["labels_fd"]
        self.labels = None if fd is None else np.frombuffer(mmap.mmap(fd, 0, access=mmap.ACCESS_READ), np.int32)
        self._spec: JsonDict = params["spec"]
        self._renumber: list[int] = params["renumber"] or []
        self._float_labels: bool = params["float_labels"]
        self._dataset: Any = None

    def prepare(self) -> None:
        """Build the user's dataset now, and not at the first `read`."""
        if self._dataset is None:
            dataset = items.build(self._spec)
            if len(dataset) != self.size:
                raise ConfigError(
                    f"{self._spec['call']} now gives {len(dataset)} records, but gave {self.size} when the daemon "
                    "started; it must build the same dataset every time"
                )
            self._dataset = dataset

    def read(self, index: int) -> Record:
        return self.read_with_fields(index)[0]

    def read_with_fields(self, index: int) -> tuple[Record, SampleParts]:
        """The record, and a part for the item's other values if it has any."""
        with items.bad_files_named():
            record, others = items.record_of(self._item(index), self._spec)
            return self._relabelled(record), {ITEM_FIELDS: Values(_encoded_fields(others))} if others else {}

    def read_whole(self, index: int) -> SampleParts:
        with items.bad_files_named():
            return {ITEM: Values(encode(self._item(index)))}

    def _item(self, index: int) -> Any:
        self.prepare()
        if self._spec["torch"]:
            # The caller seeded `random` for this sample, but could not seed torch if `prepare` has only now loaded it.
            sys.modules["torch"].default_generator.manual_seed(random.getrandbits(63))
        return self._dataset[int(index)]

    def _relabelled(self, record: Record) -> Record:
        if isinstance(record.label, int) and self._float_labels:
            return record._replace(label=float(record.label))  # or a batch's type would depend on who is in it
        if isinstance(record.label, int) and 0 <= record.label < len(self._renumber):
            return record._replace(label=self._renumber[record.label])
        return record

    def annotations(self) -> Annotations | None:
        return None

    def files(self) -> None:
        return None

    def keys(self, indices: Array) -> list[str]:
        return [str(index) for index in np.asarray(indices).tolist()]

    def find(self, keys: Sequence[str]) -> Array:
        indices = np.array([int(key) if _INDEX.fullmatch(key) else -1 for key in keys], np.int64)
        return np.where(indices < self.size, indices, -1)

    def column(self, name: str) -> Array:
        raise ConfigError(f"there is no column {name!r}: a Python source has no columns")

    def fields(self, indices: Array) -> dict[str, Array | list[str]]:
        return {}

    def stamp(self, index: int) -> None:
        return None

    def read_stack(self, indices: Array) -> None:
        return None
