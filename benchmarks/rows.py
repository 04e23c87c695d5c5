"""The table: what is measured, against whom, and the targets."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from benchmarks.peers import PEERS
from benchmarks.workloads import CORES, WORKLOADS

OURS = "queuesvc"


@dataclass(frozen=True)
class Run:
    """One measurement of a round. Rows that name equal runs share it."""

    workload: str
    loader: str = OURS
    setup: str = "no-cache"
    """For queuesvc: `no-cache`, `entry-points`, `decoded` or `four-trainers`."""
    workers: int = CORES

    @property
    def key(self) -> str:
        detail = f" {self.setup} workers={self.workers}" if self.loader == OURS else ""
        return f"{self.workload} {self.loader}{detail}"


@dataclass(frozen=True)
class Limit:
    """A figure of queuesvc's own, and its upper bound. Without one, it is only reported."""

    figure: str
    title: str
    template: str
    maximum: float | None = None


@dataclass(frozen=True)
class Row:
    title: str
    run: Run
    targets: Mapping[str, float | None] = field(default_factory=dict)
    """The minimum ratio to each peer. Peers with None run only on request."""
    limits: tuple[Limit, ...] = ()

    def peer_run(self, peer: str) -> Run:
        return Run(self.run.workload, peer)

    def is_mixed(self, peer: str) -> bool:
        """Whether queuesvc has a warm cache while the peer decodes every file. Such a ratio must say so."""
        return self.run.setup in ("entry-points", "decoded") and not PEERS[peer].is_warm


_FIRST_EPOCH = Limit("first_epoch_images_per_s", "images a second in the first epoch", "{:,.0f}")

ROWS = {
    "imagenet": Row(
        "imagenet, no cache",
        Run("imagenet"),
        {
            "dali-cpu": 3.8,
            "ffcv-jpg": 1.2,
            "spdl": 1,
            "torch-v2": 1.4,
            "tf.data-service": 3,
            "tf.data": None,
            "torch": None,
        },
    ),
    "imagenet-entry-points": Row(
        "imagenet, after one epoch, entry points only",
        Run("imagenet", setup="entry-points"),
        {"dali-cpu": 1.8},
        (Limit("kept_ratio", "bytes kept, against the JPEG bytes", "{:.3f}x", 1.2), _FIRST_EPOCH),
    ),
    "imagenet-decoded": Row(
        "imagenet, decoded cache warm",
        Run("imagenet", setup="decoded"),
        {"ffcv-raw": 2, "dali-cpu": 10},
        (Limit("cached_mb", "decoded pictures held in memory", "{:,.0f} MB"), _FIRST_EPOCH),
    ),
    "augment": Row("imagenet with TrivialAugment, no cache", Run("augment"), {"torch-v2": 1.5, "torch": 1.5}),
    "facenet": Row(
        "facenet, JPEG, no cache",
        Run("facenet"),
        {"dali-cpu": 2.2, "torch-v2": 2.5, "tf.data": None, "tf.data-service": None, "torch": None},
    ),
    "facenet-rotate": Row(
        "facenet-rotate, PNG, no cache", Run("facenet-rotate"), {"dali-cpu": 3, "torch-v2": None, "torch": None}
    ),
    "cifar": Row("cifar", Run("cifar"), {"tf.data": 12, "tf.data-service": None, "torch-v2": None, "torch": None}),
    "ssd": Row("ssd, no cache", Run("ssd"), {"dali-cpu": 4, "torch-v2": None}),
    "segment": Row("segment, no cache", Run("segment"), {"albumentations": 3.5, "dali-cpu": None, "torch-v2": None}),
    "yolo": Row("yolo with mosaic, no cache", Run("yolo"), {"ultralytics": 1.8}),
    "yolo-decoded": Row("yolo, decoded cache warm", Run("yolo", setup="decoded"), {"ultralytics-ram": 3}),
    "dino": Row("dino, ten views, no cache", Run("dino"), {"albumentations": 3}),
    "clip": Row("clip from tar shards, no cache", Run("clip"), {"webdataset": 2.5}),
    "four-trainers": Row(
        "four trainers on the same positions",
        Run("imagenet", setup="four-trainers"),
        limits=(
            Limit("worker_cpu_ratio", "workers' CPU, against one trainer's", "{:.2f}x", 1.2),
            Limit("samples_computed_ratio", "`samples_computed`, against one trainer's", "{:.2f}x", 1.2),
        ),
    ),
    "footprint": Row(
        "imagenet, no cache, two workers",
        Run("imagenet", workers=2),
        limits=(
            Limit("daemon_pss_mb", "PSS of the daemon and its children", "{:,.0f} MB", 600),
            Limit("ready_s", "time to `ready`, kernels cached", "{:.2f} s", 3),
        ),
    ),
}


def plan(rows: Iterable[Row], peers: Collection[str] | None) -> list[Run]:
    """A round's runs, each once. `peers` None means those that have a target.

    A workload's runs are together, with queuesvc's in the middle, so that a ratio compares runs close in time.
    """
    runs: dict[Run, None] = {}
    for row in rows:
        chosen = [peer for peer, minimum in row.targets.items() if (minimum if peers is None else peer in peers)]
        runs |= dict.fromkeys([row.run, *map(row.peer_run, chosen)])
    ordered: list[Run] = []
    for workload in WORKLOADS:
        ours = [run for run in runs if run.workload == workload and run.loader == OURS]
        theirs = [run for run in runs if run.workload == workload and run.loader != OURS]
        ordered += [*theirs[::2][::-1], *ours, *theirs[1::2]]
    return ordered
