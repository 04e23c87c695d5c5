"""Which record stands at each position. Every rule here is a pure function, and part of the public contract.

All work that grows with the dataset is in `build_tables`, and depends on no seed. An `Order` only looks things up.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._base.types import Array, JsonDict
from queuesvc._order import draws
from queuesvc._order.buckets import Buckets, bucket_tables, check_buckets
from queuesvc._order.order import Epochs, Groups, Order, Records, Tables, of_members
from queuesvc._order.permutation import permute

_ARGUMENTS: dict[str, JsonDict] = {
    "balanced": {},
    "weighted": {"column": "weight"},
    "people": {"people": None, "images": None},
    "window": {"size": None},
    "repeated": {"times": 3},
}


def check_sampler(sampler: Any, batch_size: int | None = None) -> JsonDict | None:
    """The sampler as a dict with every default filled in. `batch_size` is the default group of `buckets`."""
    if sampler is None:
        return None
    if isinstance(sampler, str):
        sampler = {"kind": sampler}
    if not isinstance(sampler, Mapping) or "kind" not in sampler:
        raise ConfigError(f"sampler must be a dict with a kind, such as {{'kind': 'balanced'}}, not {sampler!r}")
    kind = validation.choice("sampler", sampler["kind"], [*_ARGUMENTS, "buckets"])
    if kind == "buckets":
        return check_buckets(sampler, batch_size)
    checked = {"kind": kind, **_ARGUMENTS[kind]}
    for name in sampler:
        if name not in checked:
            raise unknown("argument", name, checked, f"the {kind} sampler")
    for name, default in _ARGUMENTS[kind].items():
        value = sampler.get(name, default)
        if not isinstance(default, str):
            value = validation.integer(f"{name!r} of the {kind} sampler", value, 1, 2**31)
        elif not isinstance(value, str):
            raise ConfigError(f"{name!r} of the {kind} sampler must be a name, not {value!r}")
        checked[name] = value
    return checked


def group_of(sampler: JsonDict | None) -> int:
    """How many consecutive positions must go to the same rank."""
    if sampler and sampler["kind"] == "people":
        return sampler["people"] * sampler["images"]
    return sampler["group"] if sampler and bucket_sizes(sampler) else 1


def group_name(sampler: JsonDict | None) -> str:
    """What messages call the result of `group_of`."""
    return "the buckets' group" if bucket_sizes(sampler) else "people x images"


def bucket_sizes(sampler: JsonDict | None) -> list[list[int]]:
    """The height and width of each bucket. Empty for any other sampler."""
    return sampler["sizes"] if sampler and sampler["kind"] == "buckets" else []


class _Weighted(Epochs):
    @staticmethod
    def build_tables(records: Records, arguments: JsonDict, indices: Array | None) -> Tables:
        name = arguments["column"]
        weights = of_members(records.column(name), indices)
        if weights.ndim != 1 or not np.isfinite(weights).all() or (weights < 0).any() or not weights.any():
            raise ConfigError(f"the column {name!r} must hold one finite weight a row, none negative and not all 0")
        return {"totals": np.cumsum(weights, dtype=np.float64)}

    def _choose(self, positions: Array) -> Array:
        return self._pick(draws.uniform(self._key("weighted"), positions)[:, 0], -1)

    def _pick(self, draw: Array, record: int) -> Array:
        totals = self._tables["totals"]
        return np.searchsorted(totals, np.minimum(draw * totals[-1], np.nextafter(totals[-1], 0)), side="right")


class _Balanced(Epochs):
    @staticmethod
    def build_tables(records: Records, arguments: JsonDict, indices: Array | None) -> Tables:
        labels = records.labels
        if labels is None or labels.ndim != 1 or labels.dtype.kind != "i":
            kind = arguments["kind"]
            raise ConfigError(f"the {kind} sampler needs one class a record, known in advance; this dataset has none")
        return Groups.by(of_members(labels, indices))._asdict()

    @property
    def _classes(self) -> Groups:
        return Groups.of(self._tables)

    def _choose(self, positions: Array) -> Array:
        draw = draws.uniform(self._key("balanced"), positions, 2)
        return self._within(draws.below(draw[:, 0], len(self._classes.counts)), draw[:, 1])

    def _pick(self, draw: Array, record: int) -> Array:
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


class _Window(Epochs):
    @staticmethod
    def build_tables(records: Records, arguments: JsonDict, indices: Array | None) -> Tables:
        files = records.files()
        return {} if files is None else Groups.by(of_members(files, indices))._asdict()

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
        files = Groups.of(self._tables)
        order = permute(np.arange(len(files.counts)), len(files.counts), self._key("files"), epoch)
        ends = np.cumsum(files.counts[order])
        place = np.searchsorted(ends, offsets, side="right")
        file = order[place]
        return files.members[files.starts[file] + files.counts[file] - (ends[place] - offsets)]


class Repeated(Order):
    """Each position of another order becomes `times` in a row. So `times` epochs together have every record."""

    def __init__(self, drawn: Order, times: int) -> None:
        self._drawn, self._times = drawn, times
        self.epoch_size = drawn.epoch_size

    def records(self, positions: Array) -> Array:
        return self._drawn.records(positions // self._times)

    def substitute(self, position: int, record: int, attempt: int) -> int:
        return self._drawn.substitute(position // self._times, record, attempt)

    def partners(self, positions: Array, uniforms: Array) -> Array:
        return self._drawn.partners(positions // self._times, uniforms)


_KINDS = {"balanced": _Balanced, "weighted": _Weighted, "people": _People, "window": _Window, "buckets": Buckets}


def _class_of(sampler: JsonDict | None) -> type[Epochs]:
    return _KINDS.get(sampler["kind"], Epochs) if sampler else Epochs


def tables_key(sampler: JsonDict | None) -> Hashable:
    """Equal for samplers whose tables are equal, on the same members."""
    return _class_of(sampler).build_tables, (sampler or {}).get("column"), tuple(map(tuple, bucket_sizes(sampler)))


def build_tables(
    records: Records, sampler: JsonDict | None, indices: Array | None, image_sizes: Array | None = None
) -> Tables:
    """`sampler` comes from `check_sampler`. This takes seconds for ten million records.

    The buckets sampler, and no other, is given the `image_sizes` of all records.
    """
    subset = {}
    if indices is not None:
        indices = subset["indices"] = validation.record_indices("indices", indices, records.size)
        if not len(indices):
            raise ConfigError("indices is empty, so there is nothing to stream")
    if image_sizes is not None:
        return subset | bucket_tables(of_members(image_sizes, indices), bucket_sizes(sampler))
    return subset | _class_of(sampler).build_tables(records, sampler or {}, indices)


def make_order(records: Records, seed: int, shuffle: bool, sampler: JsonDict | None, tables: Tables) -> Order:
    """`tables` come from `build_tables`, for the same records and sampler."""
    order = _class_of(sampler)(records, seed, shuffle, sampler or {}, tables)
    return Repeated(order, sampler["times"]) if sampler and sampler["kind"] == "repeated" else order
