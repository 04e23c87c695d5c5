"""Gives the splits of a source their final labels, under one class map."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._base.types import Array
from queuesvc._sources.format import Table
from queuesvc._sources.index.columns import Named

NO_LABELS = "every label is -1"
"""In the warning of a format that knows why."""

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
        elif named and imposed is None and (by_number := _by_number(table.labels, classes)):
            table.labels, table.classes = _renumber(by_number, classes, where), classes
        elif named and imposed is None:
            raise ConfigError(
                f"in {where!r}, {split!r} has numbers for labels but {some(named)} has names; "
                "set classes to the names in the order of those numbers"
            )
        else:
            table.labels = _integers(table.labels, table.classes, imposed, where)
            table.classes = imposed or table.classes


def _integers(labels: Array, own: list[str], imposed: list[str] | None, where: str) -> Array:
    if labels.size and not _INT32.min <= int(labels.min()) <= int(labels.max()) <= _INT32.max:
        raise ConfigError(f"the labels of {where!r} run from {labels.min()} to {labels.max()}, and must fit 32 bits")
    labels = labels.astype(np.int32)
    if not imposed or own == imposed:
        return labels
    if own:
        values, codes = np.unique(labels, return_inverse=True)
        names = [own[value] if 0 <= value < len(own) else str(value) for value in values.tolist()]
        return _renumber(Named(np.where(labels < 0, -1, codes), names), imposed, where)
    by_number = _by_number(labels, imposed)
    return _renumber(by_number, imposed, where) if by_number else labels


def _by_number(labels: Array, classes: list[str]) -> Named | None:
    """Numbers as names, if each is the name of a class, as with folders called 1, 10 and 2, or 00001 and 00002."""
    numbers = {int(name): name for name in classes if re.fullmatch(r"-?[0-9]{1,18}", name)}
    values, codes = np.unique(labels, return_inverse=True)
    if not set(values.tolist()) - {-1} <= numbers.keys():
        return None
    is_named = (labels != -1) | (-1 in numbers)
    return Named(np.where(is_named, codes, -1), [numbers.get(value, "") for value in values.tolist()])


def _renumber(labels: Named, classes: list[str], where: str) -> Array:
    places = {name: place for place, name in enumerate(classes)}
    # macOS composes the accents of folder names differently from a spreadsheet.
    composed = {unicodedata.normalize("NFC", name): place for name, place in places.items()}
    for name in labels.names:
        if (place := composed.get(unicodedata.normalize("NFC", name))) is not None:
            places.setdefault(name, place)
    spellings = Counter(name.casefold() for name in places)
    in_any_case = {name.casefold(): place for name, place in places.items() if spellings[name.casefold()] == 1}
    for name in labels.names:
        if name.casefold() in in_any_case:
            places.setdefault(name, in_any_case[name.casefold()])
    if missing := _used(labels) - places.keys():
        raise unknown("class", min(missing), classes, f"{where!r}, whose classes come from classes or classes_from")
    return np.array([*(places.get(name, -1) for name in labels.names), -1], np.int32)[labels.codes]


def _used(labels: Named) -> set[str]:
    return {labels.names[code] for code in np.unique(labels.codes).tolist() if code >= 0}


def _warn_of_classes(classes: list[str], named: dict[str, Named], warn: Callable[[str], None]) -> None:
    if all(name.isascii() and name.isdigit() for name in classes) and classes != sorted(classes, key=int):
        place, name = next((i, a) for i, a in enumerate(classes) if int(a) > min(map(int, classes[i:])))
        warn(
            f"the classes are numbers but sort as text, so {name!r} has label {place}; "
            "to have them in numeric order, list them in classes, or give it their count if they start at 0"
        )
    if "train" in named:
        trained = _used(named["train"])
        for split, labels in named.items():
            if extra := sorted(_used(labels) - trained):
                warn(f"{split!r} has classes that 'train' lacks: {some(extra)}")


def used_names(tables: Iterable[Table]) -> set[str]:
    """The class names that the files give."""
    return {name for t in tables for name in (t.labels.names if isinstance(t.labels, Named) else t.classes)}


def warn_of_uniform_labels(where: str, table: Table, advice: str, warn: Callable[[str], None]) -> None:
    """Nothing can be learnt from labels that are all the same. `advice` gives the likely cause and its fix."""
    labels = np.asarray(table.labels)
    if labels.ndim > 1 or labels.dtype.kind != "i" or labels.min() != labels.max():
        return
    label = int(labels[0])
    if label == -1:
        warn(f"every label of {where!r} is -1: {advice}")
    elif len(labels) > 1:
        name = table.classes[label] if 0 <= label < len(table.classes) else label
        warn(f"one class, {name!r}, holds every record of {where!r}: {advice}")
