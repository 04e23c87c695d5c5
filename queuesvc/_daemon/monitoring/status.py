"""The daemon's status, as `status --json` prints it. `docs/monitoring.md` explains each key."""

import os
import time
from dataclasses import dataclass, field

from queuesvc._base import output
from queuesvc._base.types import JsonDict
from queuesvc._config.catalog import Catalog
from queuesvc._config.config import Config
from queuesvc._daemon.monitoring.counters import Counters
from queuesvc._daemon.monitoring.rates import Rates, load_of
from queuesvc._daemon.monitoring.verdict import judge, storage_wait
from queuesvc._daemon.reloading.reloader import Reloader
from queuesvc._daemon.scheduler.scheduler import Scheduler
from queuesvc._daemon.streams import Stream, Streams
from queuesvc._daemon.worker_pool import PRODUCER, WorkerPool
from queuesvc._version import __version__

_CACHE_COUNTS = ("cache_hits", "cache_misses", "cache_bytes", "entry_hits", "entry_misses", "entry_bytes")
_RATES = ("samples_computed", "samples_sent", "bytes_sent")


@dataclass
class Status:
    config: Config
    address: str
    catalog: Catalog
    pool: WorkerPool
    scheduler: Scheduler
    streams: Streams
    counters: Counters
    reloader: Reloader
    started: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self._rates = Rates(self.pool, self.scheduler, self.streams, self.counters)

    def tick(self, now: float) -> None:
        """Called four times a second."""
        self._rates.tick(now)

    def report(self) -> JsonDict:
        counters, store, recent, stats = self.counters, self.scheduler.store, self._rates.daemon, self._rates.stats()
        streams = [self._stream(stream) for stream in self.streams.by_state.values()]
        return {
            "version": __version__,
            "pixel_version": self.pool.pixel_version,
            "address": self.address,
            "pid": os.getpid(),
            "uptime_s": time.monotonic() - self.started,
            "verdict": judge(stats)._asdict(),
            "window_s": recent.span_s,
            "rates": {f"{name}_per_s": recent.rate(name) for name in _RATES},
            "load": {
                "workers": stats.load,
                "storage_wait": storage_wait(stats.read_wait, stats.cpu_wait),
                "cpu_wait": stats.cpu_wait,
                "collector": stats.collector_load,
            },
            "queues": {
                "index_blocks": len(self.scheduler.blocks),
                "rows_asked": sum(stream["rows_asked"] for stream in streams),
                "chunks_at_workers": sum(map(len, self.scheduler.workers.values())),
                "chunks_in_transit": sum(len(state.in_transit) for state in self.streams.by_state),
            },
            "producer": {"pid": self.pool.children[PRODUCER].process.pid, "blocks": len(self.scheduler.blocks)},
            "workers": [self._worker(worker_id) for worker_id in self.pool.children if worker_id != PRODUCER],
            "restarts": self.pool.restarts,
            "reloads": self.reloader.report(),
            "datasets": {name: self._dataset(name) for name in self.catalog.datasets},
            "streams": streams,
            "memory": {"limit": self.config.memory, "used": store.used_bytes, "kept": store.kept_bytes},
            "cache": {
                "limit": self.config.cache,
                **dict.fromkeys(_CACHE_COUNTS, 0),
                **counters.counters,
                "hit_share": stats.cache_hit_share,
                "entry_hit_share": recent.hit_share("entry_hits", "entry_misses"),
            },
            "samples_computed": self.scheduler.samples_computed,
            "samples_sent": counters.samples_sent,
            "bytes_sent": counters.bytes_sent,
            "bad_records": len(counters.faulty),
            "log_lines_dropped": output.dropped_lines(),
            "latest_bad_records": list(counters.latest_faults),
        }

    def _worker(self, worker_id: int) -> JsonDict:
        child, recent = self.pool.children[worker_id], self._rates.worker(worker_id)
        return {
            "number": worker_id,
            "pid": child.process.pid,
            "ready": child.ready and child.ending is None,
            "chunks": len(self.scheduler.workers.get(worker_id, ())),
            "samples": self.counters.samples[worker_id],
            "busy_s": self.counters.busy_s[worker_id],
            "read_wait_s": self.counters.read_wait_s[worker_id],
            "samples_per_s": recent.rate("samples"),
            "load": load_of(recent),
            "storage_wait": storage_wait(recent.share("read_wait_s"), recent.share("cpu_wait_s")),
            "cpu_wait": recent.share("cpu_wait_s"),
        }

    def _dataset(self, name: str) -> JsonDict:
        source, recipe = self.catalog.datasets[name].source, self.catalog.recipes[name]
        return {
            "size": source.size,
            "classes": len(source.classes),
            "fingerprint": source.fingerprint,
            "recipe": recipe.describe(),
            "shape": list(recipe.shape) if recipe.shape else None,
        }

    def _stream(self, stream: Stream) -> JsonDict:
        state, trainer = stream.state, self._rates.trainer(stream)
        return {
            "id": stream.serial,
            "dataset": stream.dataset.name,
            "fingerprint": stream.dataset.source.fingerprint,
            "position": state.cursor,
            "rows_asked": state.rows_owed,
            "rows_sent": state.rows_sent,
            "rows_taken": stream.rows_taken,
            "waited_s": stream.waited_s,
            "samples_per_s": trainer.samples_per_s if trainer else None,
            "waiting": trainer.waiting if trainer else None,
        }
