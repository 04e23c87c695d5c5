"""A status report as Prometheus metrics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from queuesvc._base.text import printable
from queuesvc._base.types import JsonDict
from queuesvc._daemon.monitoring.verdict import BOTTLENECKS

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Each row: the metric's name, the path to its value, and its help. A name that ends in _total is a counter.
_DAEMON_METRICS = (
    ("uptime_seconds", "uptime_s", "Time since the datasets were indexed."),
    ("samples_computed_total", "samples_computed", "Samples that workers have made."),
    ("samples_sent_total", "samples_sent", "Samples sent to clients."),
    ("sent_bytes_total", "bytes_sent", "Bytes of pixels sent to clients."),
    ("bad_records_total", "bad_records", "Distinct records that have failed."),
    ("restarts_total", "restarts", "Workers and producers that have been replaced."),
    ("reloads_total", "reloads.succeeded", "Reloads that have been put in place."),
    ("reload_failures_total", "reloads.failed", "Reloads that failed, and changed nothing."),
    ("reload_running", "reloads.running", "1 while a reload is being prepared."),
    ("last_reload_failed", "reloads.last_failed", "1 if the latest reload failed."),
    ("retired_datasets", "reloads.retired_datasets", "Replaced or removed datasets that streams still use."),
    ("log_lines_dropped_total", "log_lines_dropped", "Log lines that standard error did not take in time."),
    ("memory_limit_bytes", "memory.limit", "The bound on samples in flight."),
    ("memory_used_bytes", "memory.used", "Samples in flight, and those kept for sharing."),
    ("memory_kept_bytes", "memory.kept", "Finished samples kept for sharing."),
    ("cache_limit_bytes", "cache.limit", "The bound on the decoded cache."),
    ("cache_stored_bytes_total", "cache.cache_bytes", "Pixels put in the decoded cache."),
    ("cache_hits_total", "cache.cache_hits", "Records found in the decoded cache."),
    ("cache_misses_total", "cache.cache_misses", "Records that the decoded cache could have held, but did not."),
    ("jpeg_entry_hits_total", "cache.entry_hits", "JPEGs decoded from known entry points."),
    ("jpeg_entry_misses_total", "cache.entry_misses", "JPEGs whose entry points were not known yet."),
    ("index_blocks", "queues.index_blocks", "Blocks of indices in the producer's queue."),
    ("rows_asked", "queues.rows_asked", "Rows that clients have asked for, and that are not sent yet."),
    ("chunks_at_workers", "queues.chunks_at_workers", "Chunks that workers hold."),
    ("chunks_in_transit", "queues.chunks_in_transit", "Chunks sent and not yet acknowledged."),
    ("collector_load_ratio", "load.collector", "The collector's recent share of one core."),
)
_WORKER_METRICS = (
    ("worker_ready", "ready", "1 unless the worker is being replaced."),
    ("worker_samples_total", "samples", "Samples that the worker has made."),
    ("worker_busy_seconds_total", "busy_s", "Time spent decoding and augmenting."),
    ("worker_read_wait_seconds_total", "read_wait_s", "Time spent waiting for reads."),
    ("worker_load_ratio", "load", "The recent share of time spent holding a chunk."),
    ("worker_storage_wait_ratio", "storage_wait", "The recent share of time spent waiting for storage."),
    ("worker_cpu_wait_ratio", "cpu_wait", "The recent share of time spent waiting for a core."),
)
_STREAM_METRICS = (
    ("stream_position", "position", "The next position that the daemon expects to send."),
    ("stream_samples_taken_total", "rows_taken", "Samples that the trainer has taken, from all replicas."),
    ("stream_waited_seconds_total", "waited_s", "Time for which the trainer has waited for samples."),
    ("stream_waiting_ratio", "waiting", "The recent share of time for which the trainer has waited."),
)
_DATASET_METRICS = (("dataset_records", "size", "Records in the dataset."),)


def render(status: JsonDict) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Report(status))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


@dataclass(eq=False)
class _Report(Collector):
    status: JsonDict

    def collect(self) -> Iterator[Metric]:
        status = self.status
        # Previews come and go, and each would leave series of its own behind.
        steady = [stream for stream in status["streams"] if stream["waiting"] is not None]
        groups: list[tuple[tuple[tuple[str, str, str], ...], list[str], Mapping[tuple[object, ...], JsonDict]]] = [
            (_DAEMON_METRICS, [], {(): status}),
            (_WORKER_METRICS, ["worker"], {(worker["number"],): worker for worker in status["workers"]}),
            (_STREAM_METRICS, ["stream", "dataset"], {(stream["id"], stream["dataset"]): stream for stream in steady}),
            (_DATASET_METRICS, ["dataset"], {(name,): dataset for name, dataset in status["datasets"].items()}),
        ]
        for rows, labels, owners in groups:
            for name, path, text in rows:
                yield _family(name, text, labels, {key: _at(path, owner) for key, owner in owners.items()})
        yield _family("streams", "Open streams.", [], {(): len(status["streams"])})
        verdicts = {(kind,): kind == status["verdict"]["bottleneck"] for kind in BOTTLENECKS}
        yield _family("bottleneck", "1 for the stage that sets the pace.", ["stage"], dict(verdicts.items()))
        versions = status["version"], status["pixel_version"]
        yield _family("build_info", "The daemon's versions.", ["version", "pixel_version"], {versions: 1})


def _family(name: str, text: str, labels: list[str], values: Mapping[tuple[object, ...], float]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"queuesvc_{name}", text, labels=labels)
    for key, value in values.items():
        family.add_metric([printable(str(part)) for part in key], float(value))
    return family


def _at(path: str, owner: JsonDict) -> float:
    group, _, key = path.rpartition(".")
    return (owner[group] if group else owner)[key]
