"""Gives the splits of a source their final labels, under one class map."""

import unicodedata
from collections.abc import Callable, Iterable

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._base.types import Array
from queuesvc._sources.format import Table
from queuesvc._sources.index.columns import Named

_INT32 = np.iinfo(np.int32)


def some(names: Iterable[str]) -> str:
    """The first few of some names, for a message."""
    listed = list(names)
    return ", ".join(map(repr, listed[:4])) + (f" and {len(listed) - 4} more" if len(listed) > 4 else "")


def assign_labels(tables: dict[str, Table], imposed: list[str] | None, where: str, warn: Callable[[str], None]) -> None:
    """Replace each table's labels with an int32 or float32 array, and set its classes."""
    named = {split: table.labels for split, table in tables.items() if isinstance(table.labels, Named)}
    classes = imposed if imposed is not None else sorted({name for labels in named.values() for name in labels.names})
    if imposed is None:
        _warn_of_classes(classes, named, warn)
    for split, table in tables.items():
        if isinstance(table.labels, Named):
            table.labels, table.classes = _renumber(table.labels, classes, where), classes
        elif table.labels is None:
            table.labels, table.classes = np.full(len(table.keys), -1, np.int32), classes or table.classes
        elif table.labels.ndim > 1 or table.labels.dtype.kind == "f":
            table.labels = table.labels.astype(np.float32)
        elif named and imposed is None:
            raise ConfigError(f"in {where!r}, {split!r} has numbers for labels but {some(named)} has names")
        else:
            table.labels = _integers(table.labels, table.classes, imposed, where)
            table.classes = imposed or table.classes


def _integers(labels: Array, own: list[str], imposed: list[str] | None, where: str) -> Array:
    if labels.size and not _INT32.min <= int(labels.min()) <= int(labels.max()) <= _INT32.max:
        raise ConfigError(f"the labels of {where!r} run from {labels.min()} to {labels.max()}, and must fit 32 bits")
    labels = labels.astype(np.int32)
    if not imposed or own == imposed:
        return labels
    # The other dataset's numbering wins where these numbers stand for its names, as with folders called 1, 10 and 2.
    values, codes = np.unique(labels, return_inverse=True)
    names = [own[value] if 0 <= value < len(own) else str(value) for value in values.tolist()]
    if own or {name for name in names if name != "-1"} <= set(imposed):
        return _renumber(Named(np.where(labels < 0, -1, codes), names), imposed, where)
    return labels


def _renumber(labels: Named, classes: list[str], where: str) -> Array:
    places = {name: place for place, name in enumerate(classes)}
    # macOS composes the accents of folder names differently from a spreadsheet.
    composed = {unicodedata.normalize("NFC", name): place for name, place in places.items()}
    for name in labels.names:
        if (place := composed.get(unicodedata.normalize("NFC", name))) is not None:
            places.setdefault(name, place)
    if missing := _used(labels) - places.keys():
        raise unknown("class", min(missing), classes, f"{where!r}, whose classes come from classes_from")
    return np.array([*(places.get(name, -1) for name in labels.names), -1], np.int32)[labels.codes]


def _used(labels: Named) -> set[str]:
    return {labels.names[code] for code in np.unique(labels.codes).tolist() if code >= 0}


def _warn_of_classes(classes: list[str], named: dict[str, Named], warn: Callable[[str], None]) -> None:
    if all(name.isascii() and name.isdigit() for name in classes) and classes != sorted(classes, key=int):
        place, name = next((i, a) for i, a in enumerate(classes) if int(a) > min(map(int, classes[i:])))
        warn(
            f"the classes are numbers but sort as text, so {name!r} has label {place}; "
            "pad the names with zeros to have them in numeric order"
        )
    if "train" in named:
        trained = _used(named["train"])
        for split, labels in named.items():
            if extra := sorted(_used(labels) - trained):
                warn(f"{split!r} has classes that 'train' lacks: {some(extra)}")
