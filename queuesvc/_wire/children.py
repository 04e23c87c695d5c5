"""What the daemon and its child processes say to each other. Both ends are always of the same release."""

from dataclasses import dataclass, field

from queuesvc._base.types import Array, JsonDict
from queuesvc._order.sharding import Span
from queuesvc._sample.samples import Samples
from queuesvc._sample.shared import SharedArrays
from queuesvc._wire.codec import Codec

# The cells of the int64 status on which a worker publishes what it is doing.
STATUS_CHUNK, STATUS_RECORD, STATUS_PHASE, STATUS_TICKS = range(4)
STATUS_BYTES = 64
IDLE, PREPARING, READING, COMPUTING = range(4)


@dataclass(frozen=True)
class Setup:
    """The first message to every child."""

    parent: int
    path: list[str]
    datasets: list[JsonDict]
    limits: dict[str, int]
    log_format: str
    log_level: str
    recipes: list[list[JsonDict]] = field(default_factory=list)
    """To be compiled before the child says that it is ready."""
    arena_fd: int = -1
    status_fd: int = -1
    cache_fd: int | None = None
    cache_bytes: int = 0
    cache_fill_share: float = 1.0
    cache_folder: JsonDict | None = None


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
    indices: Array | None
    on_error: str
    targets: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Forget:
    job: int


@dataclass(frozen=True)
class DequeueMany:
    job: int
    span: Span


@dataclass(frozen=True)
class KnownBad:
    record: int
    kind: str
    reason: str


@dataclass(frozen=True)
class Task:
    """Make a chunk in a slot of the arena or, given a `stamp`, say whether its files are still the same."""

    chunk: int
    job: int
    first: int
    stride: int
    group: int
    indices: Array
    controls: Array | None
    offset: int
    size: int
    poisoned: list[KnownBad]
    one_by_one: bool
    """A worker has died on this chunk, so each record must be named on the status."""
    stamp: bytes | None = None


@dataclass(frozen=True)
class Ready:
    pixel_version: str = ""


@dataclass(frozen=True)
class Block:
    indices: Array


@dataclass(frozen=True)
class Made:
    samples: Samples
    shared: dict[str, SharedArrays]
    """The parts that lie in the arena. `samples` has only the others: text, and arrays that did not fit the slot."""
    stamp: bytes | None
    busy_s: float
    read_wait_s: float
    counters: dict[str, int]
    is_remote: bool


@dataclass(frozen=True)
class Checked:
    unchanged: bool


@dataclass(frozen=True)
class Failed:
    """In place of `Ready`, or of the answer to the oldest request."""

    reason: str


TO_CHILD = Codec([Setup, Define, Forget, DequeueMany, Task])
FROM_CHILD = Codec([Ready, Block, Made, Checked, Failed])
