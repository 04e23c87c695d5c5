"""A mixture of datasets by weight. Its records are numbered as if the datasets lay end to end."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array, JsonDict
from queuesvc._order import draws
from queuesvc._order.interleaving import Interleaving
from queuesvc._order.order import Order, Records, Tables
from queuesvc._order.samplers import Repeated, group_of, make_order

MAX_DATASETS = 256
_MIN_WEIGHT = 1e-30


def check_weights(mixture: Mapping[Any, Any]) -> dict[str, float]:
    if not 0 < len(mixture) <= MAX_DATASETS:
        raise ConfigError(f"a mixture needs a weight for each of 1 to {MAX_DATASETS} datasets, not {len(mixture)}")
    for name, weight in mixture.items():
        if not isinstance(name, str):
            raise ConfigError(f"a mixture maps the names of datasets to weights, but has {validation.shown(name)}")
        if not (validation.is_real(weight) and _MIN_WEIGHT <= weight <= 1 / _MIN_WEIGHT):
            remedy = "; leave the dataset out" if validation.is_real(weight) and weight == 0 else ""
            raise ConfigError(
                f"the weight of {name[:200]!r} must be a positive number, not {validation.shown(weight)}{remedy}"
            )
    return {name: float(weight) for name, weight in mixture.items()}


class Numbering:
    """Between a mixture's record numbers and those of its datasets."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.starts = np.array([0, *itertools.accumulate(sizes)], np.int64)
        """Each dataset's first record, and then the number of all."""

    def split(self, records: Any) -> tuple[Any, Any]:
        """The place of each record's dataset, and its index there. Takes an array or one number."""
        places = np.searchsorted(self.starts, records, side="right") - 1
        return places, records - self.starts[places]

    def subsets(self, indices: Array | None) -> list[Array | None]:
        """Each dataset's part of the mixture's subset. One that has no part in it is taken whole."""
        count = len(self.starts) - 1
        if indices is None:
            return [None] * count
        places, own = self.split(validation.record_indices("indices", indices, int(self.starts[-1])))
        subsets = [own[places == place] for place in range(count)]
        return [subset if len(subset) else None for subset in subsets]


def join_tables(tables: Sequence[Tables]) -> Tables:
    """The tables of a mixture, from those of its datasets."""
    return {f"{place}/{name}": table for place, own in enumerate(tables) for name, table in own.items()}


def make_mixture(
    datasets: Sequence[Records],
    weights: Sequence[float],
    seed: int,
    shuffle: bool,
    sampler: JsonDict | None,
    tables: Tables,
) -> Order:
    """The sampler orders each dataset by itself. `tables` come from `join_tables`.

    Without `weights`, an epoch is an epoch of each dataset, one after another.
    """
    if sampler and sampler["kind"] == "repeated":
        return Repeated(make_mixture(datasets, weights, seed, shuffle, None, tables), sampler["times"])
    orders = []
    for place, records in enumerate(datasets):
        prefix = f"{place}/"
        own = {name.removeprefix(prefix): table for name, table in tables.items() if name.startswith(prefix)}
        # With one seed, datasets of equal size would be shuffled alike.
        own_seed = draws.key(seed, "dataset", place) if place else seed
        orders.append(make_order(records, own_seed, shuffle, sampler, own))
    numbering = Numbering([records.size for records in datasets])
    group = group_of(sampler)
    turns = Interleaving(weights, seed) if weights else _Succession([order.epoch_size // group for order in orders])
    return _Mixture(orders, numbering, turns, group)


class _Succession:
    """Each dataset takes all its turns of an epoch in a row."""

    def __init__(self, counts: Sequence[int]) -> None:
        self._counts, self._numbering = np.array(counts, np.int64), Numbering(counts)

    def locate(self, turns: Array) -> tuple[Array, Array]:
        """As `Interleaving.locate`."""
        epochs, offsets = np.divmod(turns, self._numbering.starts[-1])
        places, own = self._numbering.split(offsets)
        return places, epochs * self._counts[places] + own


class _Mixture(Order):
    """The datasets take turns, a group of positions at a time, and each goes on through its own order."""

    def __init__(
        self, orders: list[Order], numbering: Numbering, turns: Interleaving | _Succession, group: int
    ) -> None:
        self._orders, self._starts, self._turns, self._group = orders, numbering.starts, turns, group
        self.epoch_size = sum(order.epoch_size for order in orders)

    def records(self, positions: Array) -> Array:
        records = np.empty(len(positions), np.int64)
        for place, rows, own in self._by_dataset(positions):
            records[rows] = self._starts[place] + self._orders[place].records(own)
        return records

    def substitute(self, position: int, record: int, attempt: int) -> int:
        ((place, _, own),) = self._by_dataset(np.array([position]))
        start = int(self._starts[place])
        return start + self._orders[place].substitute(int(own[0]), record - start, attempt)

    def partners(self, positions: Array, uniforms: Array) -> Array:
        partners = np.empty(uniforms.shape, np.int64)
        for place, rows, own in self._by_dataset(positions):
            partners[rows] = self._starts[place] + self._orders[place].partners(own, uniforms[rows])
        return partners

    def buckets(self, positions: Array) -> Array | None:
        buckets = np.empty((len(positions), 2), np.int32)
        for place, rows, own in self._by_dataset(positions):
            if (found := self._orders[place].buckets(own)) is None:
                return None
            buckets[rows] = found
        return buckets

    def _by_dataset(self, positions: Array) -> Iterator[tuple[int, Array, Array]]:
        """Each dataset's place, which of the positions are its own, and where those are in its own order."""
        turns, inside = np.divmod(positions, self._group)
        places, earlier = self._turns.locate(turns)
        for place in np.unique(places).tolist():
            rows = places == place
            yield place, rows, earlier[rows] * self._group + inside[rows]
