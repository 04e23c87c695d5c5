"""The jobs that a child has been told about."""

import functools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from queuesvc._base.limits import Limits
from queuesvc._order.mixture import make_mixture
from queuesvc._order.order import Order
from queuesvc._order.samplers import make_order
from queuesvc._sources.base import Source
from queuesvc._sources.mixed import MixedSource
from queuesvc._wire import children as wire
from queuesvc_workers.runtime.program import Inbox
from queuesvc_workers.runtime.sources import Sources


@dataclass
class Job:
    spec: wire.Define
    source: Source
    """A mixture is one source, with record numbers of its own."""
    tables_fd: int

    @cached_property
    def order(self) -> Order:
        spec, tables = self.spec, self.spec.tables.map(self.tables_fd)
        if isinstance(self.source, MixedSource):
            return make_mixture(self.source.sources, spec.weights, spec.seed, spec.shuffle, spec.sampler, tables)
        return make_order(self.source, spec.seed, spec.shuffle, spec.sampler, tables)

    @cached_property
    def datasets(self) -> dict[int, Source]:
        """Those that it reads, by their numbers in the daemon."""
        if isinstance(self.source, MixedSource):
            return dict(zip(self.spec.mixture, self.source.sources, strict=True))
        return {self.spec.dataset: self.source}

    def locate(self, record: int) -> tuple[int, int]:
        """The number of the record's dataset, and its index there: what the caches know it by."""
        if not self.spec.mixture:
            return self.spec.dataset, record
        assert isinstance(self.source, MixedSource)
        place, index = self.source.locate(record)
        return self.spec.mixture[place], index

    def record_at(self, dataset: int, index: int) -> int:
        """The reverse of `locate`."""
        if isinstance(self.source, MixedSource):
            return int(self.source.numbering.starts[self.spec.mixture.index(dataset)]) + index
        return index

    def label(self, record: int, given: Any) -> Any:
        """The stream's form of a label that came with its item."""
        return self.source.joined_label(record, given) if isinstance(self.source, MixedSource) else given


class Jobs(dict[int, Job]):
    def __init__(self, setup: wire.Setup) -> None:
        super().__init__()
        self._tables_fd = setup.tables_fd
        self.limits = Limits(**setup.limits)
        self.sources = Sources(setup)
        self._mixed = functools.lru_cache(16)(lambda *numbers: MixedSource([self.sources[each] for each in numbers]))

    def apply(self, message: wire.Define | wire.Forget) -> None:
        if isinstance(message, wire.Define):
            source = self._mixed(*message.mixture) if message.mixture else self.sources[message.dataset]
            self[message.job] = Job(message, source, self._tables_fd)
        else:
            del self[message.job]

    def apply_update(self, message: wire.Update, inbox: Inbox) -> None:
        self.sources.apply(message, inbox)
        self._mixed.cache_clear()  # It may hold a dataset that has been detached.
