"""Which record stands at each position. Every rule here is a pure function, and part of the public contract."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._base.types import Array, JsonDict
from queuesvc._order import draws
from queuesvc._order.permutation import permute

_ARGUMENTS: dict[str, JsonDict] = {
    "balanced": {},
    "weighted": {"column": "weight"},
    "people": {"people": None, "images": None},
    "window": {"size": None},
}


class Records(Protocol):
    """What a sampler needs to know about a dataset."""

    @property
    def size(self) -> int: ...

    @property
    def labels(self) -> Array | None: ...

    def column(self, name: str) -> Array: ...

    def files(self) -> Array | None: ...


def check_sampler(sampler: Any) -> JsonDict | None:
    """The sampler as a dict with every default filled in."""
    if sampler is None:
        return None
    if isinstance(sampler, str):
        sampler = {"kind": sampler}
    if not isinstance(sampler, Mapping) or "kind" not in sampler:
        raise ConfigError(f"sampler must be a dict with a kind, such as {{'kind': 'balanced'}}, not {sampler!r}")
    kind = validation.choice("sampler", sampler["kind"], list(_ARGUMENTS))
    checked = {"kind": kind, **_ARGUMENTS[kind]}
    for name in sampler:
        if name not in checked:
            raise unknown("argument", name, checked, f"the {kind} sampler")
    for name, default in _ARGUMENTS[kind].items():
        value = sampler.get(name, default)
        if default is None:
            value = validation.integer(f"{name!r} of the {kind} sampler", value, 1, 2**31)
        elif not isinstance(value, str):
            raise ConfigError(f"{name!r} of the {kind} sampler must be a name, not {value!r}")
        checked[name] = value
    return checked


def group_of(sampler: JsonDict | None) -> int:
    """How many consecutive positions must go to the same rank."""
    return sampler["people"] * sampler["images"] if sampler and sampler["kind"] == "people" else 1


class _Groups(NamedTuple):
    """Members sorted by some value: group i is `members[starts[i]:][:counts[i]]`."""

    values: Array
    members: Array
    starts: Array
    counts: Array

    @classmethod
    def by(cls, values: Array) -> "_Groups":
        members = np.argsort(values, kind="stable")
        distinct, starts, counts = np.unique(values[members], return_index=True, return_counts=True)
        return cls(distinct, members, starts, counts)


class Order:
    """Every member once an epoch. The members are the dataset's records, or the subset `indices`."""

    def __init__(self, records: Records, seed: int, shuffle: bool, indices: Array | None, arguments: JsonDict) -> None:
        self._records, self._seed, self._shuffle, self._arguments = records, seed, shuffle, arguments
        self._indices = None if indices is None else validation.record_indices("indices", indices, records.size)
        self._members = records.size if self._indices is None else len(self._indices)
        if not self._members:
            raise ConfigError("indices is empty, so there is nothing to stream")
        self.epoch_size = self._members
        self._check()

    def records(self, positions: Array) -> Array:
        return self._named(self._choose(positions))

    def substitute(self, position: int, record: int, attempt: int) -> int:
        """The record to try when `record`, and `attempt` others after it, were bad at this position."""
        draw = draws.uniform(draws.key(self._seed, "substitute", attempt), np.array([position]))[:, 0]
        return int(self._named(self._stand_in(draw, record))[0])

    def _check(self) -> None:
        """Refuse a dataset that the sampler cannot work on."""

    def _choose(self, positions: Array) -> Array:
        epochs, offsets = np.divmod(positions, self._members)
        return permute(offsets, self._members, self._key("shuffle"), epochs) if self._shuffle else offsets

    def _stand_in(self, draw: Array, record: int) -> Array:
        return draws.below(draw, self._members)

    def _key(self, name: str) -> int:
        return draws.key(self._seed, name)

    def _named(self, members: Array) -> Array:
        return members if self._indices is None else self._indices[members]

    def _of_members(self, column: Array) -> Array:
        return column if self._indices is None else column[self._indices]


class _Weighted(Order):
    def _check(self) -> None:
        name = self._arguments["column"]
        weights = self._of_members(self._records.column(name))
        if weights.ndim != 1 or not np.isfinite(weights).all() or (weights < 0).any() or not weights.any():
            raise ConfigError(f"the column {name!r} must hold one finite weight a row, none negative and not all 0")

    @cached_property
    def _totals(self) -> Array:
        return np.cumsum(self._of_members(self._records.column(self._arguments["column"])), dtype=np.float64)

    def _choose(self, positions: Array) -> Array:
        return self._stand_in(draws.uniform(self._key("weighted"), positions)[:, 0], -1)

    def _stand_in(self, draw: Array, record: int) -> Array:
        total = self._totals[-1]
        return np.searchsorted(self._totals, np.minimum(draw * total, np.nextafter(total, 0)), side="right")


class _Balanced(Order):
    def _check(self) -> None:
        labels = self._records.labels
        if labels is None or labels.ndim != 1 or labels.dtype.kind != "i":
            kind = self._arguments["kind"]
            raise ConfigError(f"the {kind} sampler needs one class a record, known in advance; this dataset has none")
        self._labels = labels

    @cached_property
    def _classes(self) -> _Groups:
        return _Groups.by(self._of_members(self._labels))

    def _choose(self, positions: Array) -> Array:
        draw = draws.uniform(self._key("balanced"), positions, 2)
        return self._within(draws.below(draw[:, 0], len(self._classes.counts)), draw[:, 1])

    def _stand_in(self, draw: Array, record: int) -> Array:
        return self._within(np.searchsorted(self._classes.values, self._labels[[record]]), draw)

    def _within(self, classes: Array, draw: Array) -> Array:
        return self._classes.members[self._classes.starts[classes] + draws.below(draw, self._classes.counts[classes])]


class _People(_Balanced):
    """Groups deal their classes from a deck that is shuffled afresh whenever it runs out."""

    def _check(self) -> None:
        super()._check()
        people, group = self._arguments["people"], group_of(self._arguments)
        if people > (classes := len(np.unique(self._of_members(self._labels)))):
            raise ConfigError(f"the people sampler wants {people} classes in a group, but there are only {classes}")
        self.epoch_size = max(self._members // group, 1) * group

    def _choose(self, positions: Array) -> Array:
        classes, people = self._classes, self._arguments["people"]
        seats, image = np.divmod(positions, self._arguments["images"])
        deals, card = np.divmod(seats, len(classes.counts) // people * people)
        chosen = permute(card, len(classes.counts), self._key("people"), deals)
        counts = classes.counts[chosen]
        for count in np.unique(counts).tolist():
            some = counts == count
            image[some] = permute(image[some] % count, count, self._key("images"), seats[some])
        return classes.members[classes.starts[chosen] + image]


class _Window(Order):
    @cached_property
    def _files(self) -> _Groups | None:
        files = self._records.files()
        return None if files is None else _Groups.by(self._of_members(files))

    def _choose(self, positions: Array) -> Array:
        if not self._shuffle or self._files is None:
            return super()._choose(positions)
        size = min(self._arguments["size"], self._members)
        epochs, offsets = np.divmod(positions, self._members)
        inside = offsets % size
        lengths = np.minimum(size, self._members - (offsets - inside))
        for length in np.unique(lengths).tolist():
            some = lengths == length
            offsets[some] += permute(inside[some], length, self._key("window"), (positions - inside)[some])
        offsets -= inside
        for epoch in np.unique(epochs).tolist():
            offsets[epochs == epoch] = self._through_files(self._files, offsets[epochs == epoch], epoch)
        return offsets

    def _through_files(self, files: _Groups, offsets: Array, epoch: int) -> Array:
        """The members at `offsets` when the files are laid end to end in this epoch's order."""
        order = permute(np.arange(len(files.counts)), len(files.counts), self._key("files"), epoch)
        ends = np.cumsum(files.counts[order])
        place = np.searchsorted(ends, offsets, side="right")
        file = order[place]
        return files.members[files.starts[file] + files.counts[file] - (ends[place] - offsets)]


_KINDS = {"balanced": _Balanced, "weighted": _Weighted, "people": _People, "window": _Window}


def make_order(records: Records, seed: int, shuffle: bool, sampler: JsonDict | None, indices: Array | None) -> Order:
    """`sampler` comes from `check_sampler`."""
    return (_KINDS[sampler["kind"]] if sampler else Order)(records, seed, shuffle, indices, sampler or {})
