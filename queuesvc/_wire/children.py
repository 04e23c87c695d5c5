"""What the daemon and its child processes say to each other. Both ends are always of the same release."""

import mmap
from dataclasses import dataclass, field

import numpy as np

from queuesvc._base.types import Array, JsonDict
from queuesvc._order.sharding import Span
from queuesvc._sample.samples import Samples
from queuesvc._sample.shared import SharedArrays
from queuesvc._sample.targets import TargetOptions
from queuesvc._wire.codec import Codec

# The int64 cells of a child's status, in memory that it shares with the daemon. The daemon writes only the last.
STATUS_CHUNK, STATUS_RECORD, STATUS_PHASE, STATUS_UPDATES, STATUS_CANCELLED = range(5)
STATUS_BYTES = 64
IDLE, PREPARING, READING, COMPUTING = range(4)
DIGEST_BYTES = 16


@dataclass(frozen=True)
class Setup:
    """The first message to every child."""

    parent: int
    path: list[str]
    datasets: list[JsonDict | None]
    """By number. None stands for one that has been released."""
    limits: dict[str, int]
    log_format: str
    log_level: str
    recipes: list[list[JsonDict]] = field(default_factory=list)
    """To be compiled before the child says that it is ready."""
    is_replacement: bool = False
    """The daemon is serving already. One dataset's storage may be down, and must not keep the child from the others."""
    arena_fd: int = -1
    tables_fd: int = -1
    status_fd: int = -1
    cache_fd: int | None = None
    cache_bytes: int = 0
    cache_fill_share: float = 1.0
    cache_folder: JsonDict | None = None


@dataclass(frozen=True)
class TableLayout:
    dtype: str
    start: int
    length: int


@dataclass(frozen=True)
class SharedTables:
    """Where a job's sampler tables and subset lie in the file `Setup.tables_fd`."""

    offset: int = 0
    size: int = 0
    layout: dict[str, TableLayout] = field(default_factory=dict)

    def map(self, fd: int, access: int = mmap.ACCESS_READ) -> dict[str, Array]:
        pages = mmap.mmap(fd, self.size, access=access, offset=self.offset) if self.size else b""
        return {name: np.frombuffer(pages, each.dtype, each.length, each.start) for name, each in self.layout.items()}


@dataclass(frozen=True)
class Define:
    """Everything that decides a job's bytes."""

    job: int
    dataset: int
    steps: list[JsonDict]
    control: int
    seed: int
    shuffle: bool
    sampler: JsonDict | None
    tables: SharedTables
    on_error: str
    targets: list[str] = field(default_factory=list)
    items: bool = False
    target_options: TargetOptions | None = None
    mixture: list[int] = field(default_factory=list)
    """A mixture's datasets, of which `dataset` is the first."""
    weights: list[float] = field(default_factory=list)
    """Empty in the evaluation of a mixture."""
    bucket_steps: list[list[JsonDict]] = field(default_factory=list)
    """The steps at each bucket's size. `steps` are the first's."""


@dataclass(frozen=True)
class Forget:
    job: int


@dataclass(frozen=True)
class Attach:
    """A dataset from a reload. Its descriptors come with the message; the numbers in it are the daemon's."""

    dataset: int
    params: JsonDict
    fds: list[int]


@dataclass(frozen=True)
class Detach:
    dataset: int


@dataclass(frozen=True)
class ExtendPath:
    """More folders to look in for the user's Python."""

    path: list[str]


@dataclass(frozen=True)
class RenewCache:
    """An empty decoded cache, whose descriptor comes with the message, takes the place of the old one."""


Update = Attach | Detach | ExtendPath | RenewCache
"""What follows from a reload. None of them has a reply."""


@dataclass(frozen=True)
class DequeueMany:
    job: int
    span: Span


@dataclass(frozen=True)
class KnownBad:
    """A bad record. In a `Task`, one that keeps crashing or hanging workers."""

    record: int
    reason: str


@dataclass(frozen=True)
class Task:
    """Make a chunk in a slot of the arena or, given a `stamp`, say whether its files are still the same."""

    chunk: int
    job: int
    span: Span
    offset: int
    size: int
    known_bad: list[KnownBad]
    one_by_one: bool
    """A worker has died on this chunk, so each record must be named in the status."""
    stamp: bytes | None = None

    @property
    def indices(self) -> Array:
        return np.asarray(self.span.indices)


@dataclass(frozen=True)
class Examine:
    """Decode these records for `queuesvc check`, or read only their headers."""

    dataset: int
    start: int
    stop: int
    sizes_only: bool = False


@dataclass(frozen=True)
class Examined:
    """Each array has a row for each record. A digest is of the decoded pixels."""

    sides: Array
    labels: Array
    digests: Array
    bad: list[KnownBad]


@dataclass(frozen=True)
class Ready:
    pixel_version: str = ""


@dataclass(frozen=True)
class Block:
    indices: Array
    busy_s: float


@dataclass(frozen=True)
class Made:
    samples: Samples
    shared: dict[str, SharedArrays]
    """The parts that lie in the arena. `samples` has only the others: text, and arrays that did not fit the slot."""
    rows: int
    """How many of the samples count. If storage failed on one, the chunk ends before it."""
    stamp: bytes | None
    busy_s: float
    read_wait_s: float
    counters: dict[str, int]


@dataclass(frozen=True)
class Checked:
    unchanged: bool


@dataclass(frozen=True)
class Unreadable:
    """Storage failed before the chunk had a row. `record` is -1 if the whole dataset is out of reach."""

    record: int
    reason: str


@dataclass(frozen=True)
class Cancelled:
    """The chunk was dropped, as `STATUS_CANCELLED` asked."""


@dataclass(frozen=True)
class Failed:
    """In place of `Ready`, or of the answer to the oldest request."""

    reason: str


TO_CHILD = Codec([Setup, Define, Forget, Attach, Detach, ExtendPath, RenewCache, DequeueMany, Task, Examine])
FROM_CHILD = Codec([Ready, Block, Made, Checked, Examined, Unreadable, Cancelled, Failed])
