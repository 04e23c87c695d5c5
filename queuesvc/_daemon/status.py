"""The daemon's picture of itself, as `status --json` prints it."""

import os
import time
from dataclasses import dataclass, field

from queuesvc._config import Config
from queuesvc._core.join import Join
from queuesvc._daemon.crew import PRODUCER, Crew
from queuesvc._daemon.datasets import Catalog
from queuesvc._daemon.ledger import Ledger
from queuesvc._daemon.streams import Streams
from queuesvc._types import Plain
from queuesvc._version import __version__


@dataclass
class Status:
    config: Config
    address: str
    catalog: Catalog
    crew: Crew
    join: Join
    streams: Streams
    ledger: Ledger
    started: float = field(default_factory=time.monotonic)

    def tick(self, now: float) -> None:
        """Called four times a second."""

    def report(self) -> Plain:
        ledger, store = self.ledger, self.join.store
        return {
            "version": __version__,
            "pixel_version": self.crew.pixel_version,
            "address": self.address,
            "pid": os.getpid(),
            "uptime_s": time.monotonic() - self.started,
            "producer": {"pid": self.crew.seats[PRODUCER].process.pid, "blocks": len(self.join.blocks)},
            "workers": [
                {
                    "number": seat,
                    "pid": child.process.pid,
                    "ready": child.ready and child.ending is None,
                    "chunks": len(self.join.workers.get(seat, ())),
                    "samples": ledger.samples[seat],
                    "busy_s": ledger.busy_s[seat],
                    "read_wait_s": ledger.read_wait_s[seat],
                }
                for seat, child in self.crew.seats.items()
                if seat != PRODUCER
            ],
            "restarts": self.crew.restarts,
            "datasets": {
                name: {
                    "size": dataset.source.size,
                    "classes": len(dataset.source.classes),
                    "fingerprint": dataset.source.fingerprint,
                    "recipe": self.catalog.recipes[name].describe(),
                }
                for name, dataset in self.catalog.datasets.items()
            },
            "streams": [
                {
                    "id": stream.serial,
                    "dataset": stream.dataset.name,
                    "position": demand.cursor,
                    "rows_asked": sum(request.stop - request.sent for request in demand.requests),
                    "rows_sent": demand.rows_sent,
                    "rows_taken": stream.rows_taken,
                    "waited_s": stream.waited_s,
                }
                for demand, stream in self.streams.by_demand.items()
            ],
            "memory": {"limit": self.config.memory, "used": store.used_bytes, "kept": store.kept_bytes},
            "cache": {"limit": self.config.cache, **ledger.counters},
            "samples_computed": self.join.samples_computed,
            "samples_sent": ledger.samples_sent,
            "bytes_sent": ledger.bytes_sent,
            "bad_records": len(ledger.faulty),
        }
