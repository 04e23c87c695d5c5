"""The jobs that a child has been told about."""

from dataclasses import dataclass
from functools import cached_property

from queuesvc._base.limits import Limits
from queuesvc._order.samplers import Order, make_order
from queuesvc._sources import attach
from queuesvc._sources.base import Source
from queuesvc._wire import children as wire


@dataclass
class Job:
    spec: wire.Define
    source: Source
    tables_fd: int

    @cached_property
    def order(self) -> Order:
        tables = self.spec.tables.map(self.tables_fd)
        return make_order(self.source, self.spec.seed, self.spec.shuffle, self.spec.sampler, tables)


class Jobs(dict[int, Job]):
    def __init__(self, setup: wire.Setup) -> None:
        super().__init__()
        self._tables_fd = setup.tables_fd
        self.limits = Limits(**setup.limits)
        self.sources = [attach(plain, self.limits) for plain in setup.datasets]

    def apply(self, message: wire.Define | wire.Forget) -> None:
        if isinstance(message, wire.Define):
            self[message.job] = Job(message, self.sources[message.dataset], self._tables_fd)
        else:
            del self[message.job]
