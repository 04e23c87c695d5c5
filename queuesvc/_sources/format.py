"""The interface of a dataset format. To add one, subclass `Format` and list it in `registry.py`.

At the first start the daemon lists the source into a `ScanContext`, asks each format to `select` its files, and has the
chosen one `scan` them into a `Table` for each split. The tables are packed into the index, which is kept until the
files change. Every process then maps the index and asks the format for a `Reader`.
"""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Protocol

from queuesvc._base.limits import Limits
from queuesvc._base.types import Array, JsonDict
from queuesvc._sources.base import Handle, Record, Source, Stamp
from queuesvc._sources.index.columns import Column, Named, Texts

if TYPE_CHECKING:
    from queuesvc._sources.index.fields import StoredFields
    from queuesvc._sources.index.shards import Shard
    from queuesvc._sources.scan_context import ScanContext
    from queuesvc._storage import Storage

CONTROL = "control"
"""The column that holds control flags."""
DEFAULT_RECIPE = "default_recipe"
"""In `Table.meta`, where it is not the format's."""
IRREGULAR = "irregular"
"""In `Table.meta`: each column that cannot be a field, with the shards whose indexes do not hold it as text."""


@dataclass
class Table:
    """The records of one split, in order. All but `places` and `meta` goes into the fingerprint."""

    keys: Texts
    """Valid UTF-8: pass file names through `scan_context.key_of`."""
    lengths: Array
    """Bytes in each record. One longer than `max_image_bytes` is refused before its reader is called."""
    labels: Array | Named | None = None
    """Integers stay as they are; floats, or (N, k), become float32; names share one class map; None gives -1."""
    classes: list[str] = field(default_factory=list)
    """Names for integer labels, if the files have them."""
    columns: dict[str, Column] = field(default_factory=dict)
    """Other columns, for `batch.fields` and samplers."""
    places: dict[str, Column] = field(default_factory=dict)
    """Whatever the reader needs, such as shard numbers and offsets: arrays of any length, or texts."""
    meta: JsonDict = field(default_factory=dict)
    """Whatever else the reader needs, as a few values that JSON can hold."""
    meaning: JsonDict = field(default_factory=dict)
    """Settings that change what the same bytes mean, such as a shape."""
    fields: "StoredFields | None" = None
    """Columns that stay on disk. If it has any types, `columns` holds only `control`."""


@dataclass(frozen=True)
class Access:
    """What a reader may use."""

    shards: Sequence["Shard"]
    """By the numbers that `ScanContext.add_shard` gave them."""
    storage: "Storage"
    limits: Limits


class Reader(abc.ABC):
    """Reads one table's records, from any thread. Raises `BadRecord` or `StorageError`, as shards do."""

    @abc.abstractmethod
    def read(self, index: int) -> Record: ...

    @abc.abstractmethod
    def stamp(self, index: int) -> Stamp | None: ...

    def read_stack(self, indices: Array) -> Array | None:
        """As `Source.read_stack`."""
        return None

    def files(self) -> Array | None:
        """As `Source.files`."""
        return None


class Format(abc.ABC):
    name: ClassVar[str]
    """The value of the `format` option."""
    options: ClassVar[Mapping[str, str]] = {}
    """The keys that it takes besides path, format and split, each with a line of help."""
    default_recipe: ClassVar[str] = "imagenet"

    @abc.abstractmethod
    def select(self, context: "ScanContext") -> list[str]:
        """Those of `context.files` that look like this format, by name or, for a few, by `context.head`.

        The first format in the registry to select something is chosen, unless the source is mostly images. If the
        `format` option names this one and it selects nothing, it is given all of `context.files`.
        """

    @abc.abstractmethod
    def scan(self, context: "ScanContext", files: list[str]) -> dict[str, Table]:
        """A table for each split, or one for "train". Raises `ConfigError` or `DataLoss`, naming the file.

        Files that it was not given are counted as ignored, unless it opened them through the context.
        """

    @abc.abstractmethod
    def reader(self, table: Table, access: Access) -> Reader:
        """Must be cheap. The table's arrays are read-only views of the index, and its labels are final."""


class UnindexedSource(Protocol):
    """A source with no files and no index. It is chosen by a key of its own name, in place of `path`."""

    @property
    def options(self) -> Mapping[str, str]:
        """Every key that it takes, its own included, each with a line of help."""

    def open(self, table: JsonDict, base: Path, classes: list[str] | None, limits: Limits) -> Handle:
        """The handle's `params` must have the source's name under "format"."""

    def attach(self, params: JsonDict, limits: Limits) -> Source: ...
