"""Which record stands at each position. Every rule here is a pure function, and part of the public contract.

All work that grows with the dataset is in `build_tables`, and depends on no seed. An `Order` only looks things up.
"""

from collections.abc import Hashable, Mapping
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

Tables = dict[str, Array]
"""Flat arrays: the subset's `indices`, if there is one, and what the sampler looks up."""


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
        ordered = values[members]
        starts = np.concatenate([[0], np.flatnonzero(ordered[1:] != ordered[:-1]) + 1])
        return cls(ordered[starts], members, starts, np.diff(starts, append=len(values)))

    @classmethod
    def of(cls, tables: Tables) -> "_Groups":
        return cls(*(tables[name] for name in cls._fields))


def _of_members(column: Array, indices: Array | None) -> Array:
    return column if indices is None else column[indices]


class Order:
    """Every member once an epoch. The members are the dataset's records, or the subset `indices`."""

    def __init__(self, records: Records, seed: int, shuffle: bool, arguments: JsonDict, tables: Tables) -> None:
        self._records, self._seed, self._shuffle = records, seed, shuffle
        self._arguments, self._tables = arguments, tables
        self._indices = tables.get("indices")
        self._members = records.size if self._indices is None else len(self._indices)
        self.epoch_size = self._members

    @staticmethod
    def build_tables(records: Records, arguments: JsonDict, indices: Array | None) -> Tables:
        """Refuses a dataset that the sampler cannot work on."""
        return {}

    def records(self, positions: Array) -> Array:
        return self._record_indices(self._choose(positions))

    def substitute(self, position: int, record: int, attempt: int) -> int:
        """The record to try when `record`, and `attempt` others after it, were bad at this position."""
        draw = draws.uniform(draws.key(self._seed, "substitute", attempt), np.array([position]))[:, 0]
        return int(self._record_indices(self._draw_substitute(draw, record))[0])

    def _choose(self, positions: Array) -> Array:
        epochs, offsets = np.divmod(positions, self._members)
        return permute(offsets, self._members, self._key("shuffle"), epochs) if self._shuffle else offsets

    def _draw_substitute(self, draw: Array, record: int) -> Array:
        return draws.below(draw, self._members)

    def _key(self, name: str) -> int:
        return draws.key(self._seed, name)

    def _record_indices(self, members: Array) -> Array:
        return members if self._indices is None else self._indices[members]


class _Weighted(Order):
    @staticmethod
    def build_tables(records: Records, arguments: JsonDict, indices: Array | None) -> Tables:
        name = arguments["column"]
        weights = _of_members(records.column(name), indices)
        if weights.ndim != 1 or not np.isfinite(weights).all() or (weights < 0).any() or not weights.any():
            raise ConfigError(f"the column {name!r} must hold one finite weight a row, none negative and not all 0")
        return {"totals": np.cumsum(weights, dtype=np.float64)}

    def _choose(self, positions: Array) -> Array:
        return self._draw_substitute(draws.uniform(self._key("weighted"), positions)[:, 0], -1)

    def _draw_substitute(self, draw: Array, record: int) -> Array:
        totals = self._tables["totals"]
        return np.searchsorted(totals, np.minimum(draw * totals[-1], np.nextafter(totals[-1], 0)), side="right")


class _Balanced(Order):
    @staticmethod
    def build_tables(records: Records, arguments: JsonDict, indices: Array | None) -> Tables:
        labels = records.labels
        if labels is None or labels.ndim != 1 or labels.dtype.kind != "i":
            kind = arguments["kind"]
            raise ConfigError(f"the {kind} sampler needs one class a record, known in advance; this dataset has none")
        return _Groups.by(_of_members(labels, indices))._asdict()

    @property
    def _classes(self) -> _Groups:
        return _Groups.of(self._tables)

    def _choose(self, positions: Array) -> Array:
        draw = draws.uniform(self._key("balanced"), positions, 2)
        return self._within(draws.below(draw[:, 0], len(self._classes.counts)), draw[:, 1])

    def _draw_substitute(self, draw: Array, record: int) -> Array:
        label = np.asarray(self._records.labels)[[record]]
        return self._within(np.searchsorted(self._classes.values, label), draw)

    def _within(self, classes: Array, draw: Array) -> Array:
        return self._classes.members[self._classes.starts[classes] + draws.below(draw, self._classes.counts[classes])]


class _People(_Balanced):
    """PK sampling. Classes are drawn without replacement, and shuffled afresh when too few are left for a group."""

    def __init__(self, records: Records, seed: int, shuffle: bool, arguments: JsonDict, tables: Tables) -> None:
        super().__init__(records, seed, shuffle, arguments, tables)
        people, group, classes = arguments["people"], group_of(arguments), len(self._classes.counts)
        if people > classes:
            raise ConfigError(f"the people sampler wants {people} classes in a group, but there are only {classes}")
        self.epoch_size = max(self._members // group, 1) * group

    def _choose(self, positions: Array) -> Array:
        classes, people = self._classes, self._arguments["people"]
        draw_number, image = np.divmod(positions, self._arguments["images"])
        shuffle_number, offset = np.divmod(draw_number, len(classes.counts) // people * people)
        chosen = permute(offset, len(classes.counts), self._key("people"), shuffle_number)
        counts = classes.counts[chosen]
        for count in np.unique(counts).tolist():
            some = counts == count
            image[some] = permute(image[some] % count, count, self._key("images"), draw_number[some])
        return classes.members[classes.starts[chosen] + image]


class _Window(Order):
    @staticmethod
    def build_tables(records: Records, arguments: JsonDict, indices: Array | None) -> Tables:
        files = records.files()
        return {} if files is None else _Groups.by(_of_members(files, indices))._asdict()

    def _choose(self, positions: Array) -> Array:
        if not self._shuffle or "members" not in self._tables:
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
            offsets[epochs == epoch] = self._through_files(offsets[epochs == epoch], epoch)
        return offsets

    def _through_files(self, offsets: Array, epoch: int) -> Array:
        """The members at `offsets` when the files are laid end to end in this epoch's order."""
        files = _Groups.of(self._tables)
        order = permute(np.arange(len(files.counts)), len(files.counts), self._key("files"), epoch)
        ends = np.cumsum(files.counts[order])
        place = np.searchsorted(ends, offsets, side="right")
        file = order[place]
        return files.members[files.starts[file] + files.counts[file] - (ends[place] - offsets)]


_KINDS = {"balanced": _Balanced, "weighted": _Weighted, "people": _People, "window": _Window}


def _class_of(sampler: JsonDict | None) -> type[Order]:
    return _KINDS[sampler["kind"]] if sampler else Order


def tables_key(sampler: JsonDict | None) -> Hashable:
    """Equal for samplers whose tables are equal, on the same members."""
    return _class_of(sampler).build_tables, (sampler or {}).get("column")


def build_tables(records: Records, sampler: JsonDict | None, indices: Array | None) -> Tables:
    """`sampler` comes from `check_sampler`. This takes seconds for ten million records."""
    subset = {}
    if indices is not None:
        indices = subset["indices"] = validation.record_indices("indices", indices, records.size)
        if not len(indices):
            raise ConfigError("indices is empty, so there is nothing to stream")
    return subset | _class_of(sampler).build_tables(records, sampler or {}, indices)


def make_order(records: Records, seed: int, shuffle: bool, sampler: JsonDict | None, tables: Tables) -> Order:
    """`tables` come from `build_tables`, for the same records and sampler."""
    return _class_of(sampler)(records, seed, shuffle, sampler or {}, tables)
