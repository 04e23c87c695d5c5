"""What clients and daemons say to each other. `docs/protocol.md` is the full account."""

from dataclasses import dataclass, field, replace
from typing import cast

from queuesvc._base import errors
from queuesvc._base.types import Array, JsonDict
from queuesvc._sample.parts import IMAGE, Arrays, Part
from queuesvc._sample.samples import Fault, Samples
from queuesvc._sample.shared import SharedArrays
from queuesvc._sample.targets import TARGETS
from queuesvc._wire.codec import ADDED, Codec, ProtocolError

ON_ERROR = ("raise", "substitute", "mask")
MAX_KEYS = 20_000
"""Records that one `keys` or `find` request may name, so that no request holds up the collector for long."""
MAX_HEADER_BYTES = 4 << 20
MAX_REQUESTS = 4096
"""Unfinished `fetch` requests of one stream."""
_ADDED_SAMPLERS = ("buckets", "repeated")
FEATURES = ["recipe_table", "items", "reload", "views", *(f"target:{name}" for name in TARGETS)]
FEATURES += ["column", "image_sizes", "mixture", *(f"sampler:{kind}" for kind in _ADDED_SAMPLERS)]
"""What this daemon can do that the first release could not. That one ignores the keys that ask for them."""

# From a client. `id` is the client's own number for a request, and comes back in the reply.


@dataclass(frozen=True)
class Hello:
    id: int


@dataclass(frozen=True)
class Share:
    """One dataset of a mixture."""

    dataset: str
    weight: float


@dataclass(frozen=True)
class Describe:
    id: int
    dataset: str | None = None
    mixture: list[Share] | None = field(default=None, metadata=ADDED)
    annotations: bool | None = field(default=None, metadata=ADDED)
    """Whether to describe those too, which waits for them to be read."""


@dataclass(frozen=True)
class Keys:
    id: int
    indices: Array
    dataset: str | None = None


@dataclass(frozen=True)
class Find:
    id: int
    keys: list[str]
    dataset: str | None = None
    for_stream: int | None = field(default=None, metadata=ADDED)
    """The indices are those of this stream's data, which a reload may have replaced."""


@dataclass(frozen=True)
class Labels:
    id: int
    dataset: str | None = None


@dataclass(frozen=True)
class Column:
    id: int
    name: str
    dataset: str | None = None


@dataclass(frozen=True)
class ImageSizes:
    id: int
    dataset: str | None = None


@dataclass(frozen=True)
class Status:
    id: int


@dataclass(frozen=True)
class Reload:
    id: int


@dataclass(frozen=True)
class Open:
    """`id` names the stream from here on."""

    id: int
    dataset: str | None = None
    recipe: str | list[JsonDict] | JsonDict | None = None
    size: int | list[int] | None = None
    evaluation: bool = False
    control: int = 0
    seed: int = 0
    shuffle: bool = True
    sampler: JsonDict | None = None
    indices: Array | None = None
    on_error: str = "raise"
    stride: int = 1
    start: int = 0
    targets: list[str] | None = field(default=None, metadata=ADDED)
    """None stands for the recipe's own."""
    items: bool | None = field(default=None, metadata=ADDED)
    """Whether each row is a Python source's whole item, in place of an image."""
    mask_fill: int | None = field(default=None, metadata=ADDED)
    flip_pairs: list[list[int]] | None = field(default=None, metadata=ADDED)
    mixture: list[Share] | None = field(default=None, metadata=ADDED)
    """In place of `dataset`. Records are then numbered as if its datasets lay end to end."""
    shared_memory: bool | None = field(default=None, metadata=ADDED)
    """Whether the client has mapped the arena, so that `Rows` may refer to it."""

    def features(self) -> list[str]:
        """Those of `FEATURES` that a daemon needs to serve this stream."""
        needed = ["recipe_table"] if isinstance(self.recipe, dict) else []
        needed += ["views"] if isinstance(self.recipe, dict) and self.recipe.keys() & {"views", "eval_views"} else []
        needed += ["items"] if self.items else []
        needed += ["mixture"] if self.mixture else []
        needed += [f"sampler:{kind}" for kind in _ADDED_SAMPLERS if self.sampler and self.sampler["kind"] == kind]
        return needed + [f"target:{name}" for name in self.targets or ()]


@dataclass(frozen=True)
class Fetch:
    """`count` rows of the stream's rank, from position `first`; with `indices`, of those records."""

    id: int
    stream: int
    first: int
    count: int
    indices: Array | None = None
    controls: Array | None = None


@dataclass(frozen=True)
class Cancel:
    stream: int
    fetches: list[int]


@dataclass(frozen=True)
class Credit:
    """`messages` more `Rows` have arrived. The rest is for `status`: totals of what the trainer took and waited."""

    stream: int
    messages: int
    rows_taken: int = 0
    waited_s: float = 0.0


@dataclass(frozen=True)
class Close:
    stream: int


@dataclass(frozen=True)
class Release:
    """The rows of this lease will not be read again."""

    lease: int


# From the daemon.


@dataclass(frozen=True)
class SharedMemory:
    """Where a client on the daemon's host can get the arena, and what it must show there."""

    socket: str
    ticket: str = field(repr=False)


@dataclass(frozen=True)
class Welcome:
    id: int
    release: str
    workers: int
    limits: dict[str, int]
    features: list[str] = field(default_factory=list)
    shared_memory: SharedMemory | None = field(default=None, metadata=ADDED)

    def refusal(self, needed: list[str], address: object) -> errors.ConfigError | None:
        """The error for a request that needs a feature which this daemon lacks."""
        missing = next((name for name in needed if name not in self.features), None)
        if missing is None:
            return None
        return errors.ConfigError(
            f"the daemon at {address} (queuesvc {self.release}) lacks the feature {missing!r}; upgrade the daemon"
        )


@dataclass(frozen=True)
class Description:
    id: int
    name: str
    size: int
    classes: list[str]
    fingerprint: str
    recipe: list[JsonDict]
    targets: list[str] = field(default_factory=list)
    annotations: JsonDict | None = field(default=None, metadata=ADDED)
    """Their `fingerprint`, `object_classes` and the other facts that `describe` gives, or else an `error`."""


@dataclass(frozen=True)
class KeyList:
    id: int
    keys: list[str]


@dataclass(frozen=True)
class Numbers:
    """The reply to `Find`, `Labels`, `Column` and `ImageSizes`. Labels are None if only the records can tell."""

    id: int
    values: Array | None
    offsets: Array | None = field(default=None, metadata=ADDED)
    """For a column of text, whose `values` are UTF-8: where each text starts, and where the last one ends."""


@dataclass(frozen=True)
class Report:
    id: int
    status: JsonDict


@dataclass(frozen=True)
class Reloaded:
    id: int
    changes: JsonDict


@dataclass(frozen=True)
class Opened:
    id: int
    dataset: str
    size: int
    epoch_size: int
    fingerprint: str
    recipe: list[JsonDict]
    pixel_version: str
    shape: list[int] | None = None
    uint8: bool = True
    """False if it is known that the recipe ends in floats."""
    targets: list[str] | None = field(default=None, metadata=ADDED)
    corrections: list[str] | None = field(default=None, metadata=ADDED)
    """How release 0.1.0 misread the dataset, which explains why a state that it saved has another fingerprint."""
    keypoint_count: int | None = field(default=None, metadata=ADDED)
    annotations: str | None = field(default=None, metadata=ADDED)
    """Their fingerprint, if the stream has targets that come from them."""
    dataset_sizes: list[int] | None = field(default=None, metadata=ADDED)
    """Of a mixture."""
    buckets: str | None = field(default=None, metadata=ADDED)
    """With that sampler, a digest of which record is in which bucket."""
    view_shapes: list[list[int]] | None = field(default=None, metadata=ADDED)
    """With views, the `shape` of each. It is empty where the recipe does not fix it."""


@dataclass(frozen=True)
class WireSamples:
    """`Samples` in a message, where the image has keys of its own and `parts` holds the others."""

    indices: Array
    labels: Array
    pixels: Array | None
    scale: Array | None = None
    offset: Array | None = None
    shapes: list[list[int]] | None = None
    faults: list[Fault] = field(default_factory=list)
    fields: dict[str, Array | list[str]] = field(default_factory=dict)
    parts: dict[str, Part] | None = field(default=None, metadata=ADDED)
    buckets: Array | None = field(default=None, metadata=ADDED)

    @classmethod
    def of(cls, samples: Samples) -> "WireSamples":
        others = dict(samples.parts)
        image = cast(Arrays | None, others.pop(IMAGE, None))
        wire = cls(
            samples.indices, samples.labels, None, faults=samples.faults, fields=samples.fields, buckets=samples.buckets
        )
        if image is not None:
            wire = replace(wire, pixels=image.values, scale=image.scale, offset=image.offset, shapes=image.shapes)
        return replace(wire, parts=others) if others else wire

    def unpacked(self) -> Samples:
        parts = dict(self.parts or {})
        if self.pixels is not None:
            parts[IMAGE] = Arrays(self.pixels, self.scale, self.offset, self.shapes)
        return Samples(self.indices, self.labels, parts, self.faults, self.fields, self.buckets)


@dataclass(frozen=True)
class Rows:
    """The next rows of the fetch `id`."""

    id: int
    stream: int
    samples: WireSamples
    credit_due: bool = True
    """False if the daemon can go on for a while without the credit, which may then go with the next fetch."""
    shared: dict[str, SharedArrays] | None = field(default=None, metadata=ADDED)
    """The parts that lie in the arena, which `samples` then lacks. They stay there until `lease` ends."""
    lease: int | None = field(default=None, metadata=ADDED)
    may_hold: bool | None = field(default=None, metadata=ADDED)
    """Whether the arena has room for the client to keep the lease for `HOLD_S`, and not release it at once."""


@dataclass(frozen=True)
class Progress:
    """The daemon is alive, which resets the client's inactivity timeout."""


@dataclass(frozen=True)
class Failure:
    """`id` is that of the request, or of the stream, which is then closed. None if the message was unreadable."""

    code: str
    message: str
    id: int | None = None

    @classmethod
    def of(cls, error: Exception, id: int | None) -> "Failure":
        code = next((code for code, kind in _ERRORS.items() if isinstance(error, kind)), "error")
        return cls(code, str(error), id)

    def error(self) -> errors.Error:
        return _ERRORS.get(self.code, errors.Error)(self.message)


UNKNOWN_STREAM = "unknown_stream"
_ERRORS: dict[str, type[errors.Error]] = {
    "auth": errors.AuthError,
    "config": errors.ConfigError,
    "protocol": ProtocolError,
    "unavailable": errors.Unavailable,
}

REQUESTS = Codec(
    [
        Hello,
        Describe,
        Keys,
        Find,
        Labels,
        Column,
        ImageSizes,
        Status,
        Reload,
        Open,
        Fetch,
        Cancel,
        Credit,
        Release,
        Close,
    ]
)
REPLIES = Codec([Welcome, Description, KeyList, Numbers, Report, Reloaded, Opened, Rows, Progress, Failure])
