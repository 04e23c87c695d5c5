"""Records that are the rows of arrays in mapped files: MNIST, CIFAR, fixed-length records and NumPy's files."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array
from queuesvc._formats.idx import ArrayHeader
from queuesvc._sources.base import Record, Stamp
from queuesvc._sources.format import Access, Format, Reader, Table
from queuesvc._sources.formats import pixel_layout
from queuesvc._sources.formats.pixel_layout import Shape
from queuesvc._sources.index.columns import Named, Texts
from queuesvc._sources.index.shards import Shard
from queuesvc._sources.scan_context import ScanContext, key_of

_CHANNELS = (1, 3, 4)


class StoredArray(NamedTuple):
    """An array inside a shard."""

    shard: int
    offset: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None

    @classmethod
    def from_header(cls, header: ArrayHeader, shard: Shard, start: int = 0) -> "StoredArray":
        strides = None
        if header.fortran_order:
            strides = tuple(header.dtype.itemsize * math.prod(header.shape[:axis]) for axis in range(len(header.shape)))
        return cls(shard.number, start + header.offset, header.dtype.str, header.shape, strides)

    def view(self, shards: Sequence[Shard]) -> Array:
        """Read-only. Take a new one for each use: that checks the file."""
        content = shards[self.shard].map()
        if not math.prod(self.shape):
            return np.empty(self.shape, self.dtype)
        return np.ndarray(self.shape, self.dtype, content, self.offset, self.strides)


class FileRecords(NamedTuple):
    """The records of one file."""

    name: str
    images: StoredArray
    labels: Array | None


def _detect_layout(context: ScanContext, file: FileRecords) -> tuple[Shape, bool]:
    """The shape of a record of this array, and whether its channels come first."""
    sides = file.images.shape[1:]
    planar, given = pixel_layout.planar_option(context), pixel_layout.shape_option(context)
    what = f"a row of {file.name!r}"
    if not 1 <= len(sides) <= 3 or not all(sides):
        raise ConfigError(f"{file.name!r} has shape {file.images.shape}; images are (N, H, W), NHWC, NCHW or flat rows")
    if len(sides) == 1:
        shape = given or pixel_layout.guess_square(context, sides[0], what)
    elif len(sides) == 2:
        shape, planar = (sides[0], sides[1], 1), False
        if sides[1] == 3 and given is None:
            context.warn("the arrays are read as stacks of gray images 3 pixels wide; RGB images must be (N, H, W, 3)")
    else:
        if planar is None and (sides[0] in _CHANNELS) == (sides[2] in _CHANNELS):
            raise ConfigError(
                f"cannot tell which axis of {file.name!r}, {file.images.shape}, holds the channels; "
                'set layout to "NHWC" or "NCHW"'
            )
        planar = sides[0] in _CHANNELS if planar is None else planar
        shape = (sides[1], sides[2], sides[0]) if planar else (sides[0], sides[1], sides[2])
    if math.prod(shape) != math.prod(sides) or given not in (None, shape):
        raise ConfigError(f"{what} has shape {list(sides)}, which does not fit the option shape, {list(given or ())}")
    return shape, bool(planar)


def table(context: ScanContext, files: Sequence[FileRecords], layout: tuple[Shape, bool] | None = None) -> Table:
    """`layout` is the shape of a record and whether its channels come first. By default it is detected."""
    first = files[0]
    for file in files:
        if (file.images.shape[1:], file.images.dtype) != (first.images.shape[1:], first.images.dtype):
            found = (f"{p.name!r} holds {np.dtype(p.images.dtype).name} {p.images.shape}" for p in (first, file))
            raise ConfigError(" but ".join(found) + "; the rows of one dataset must be alike")
    shape, planar = layout or _detect_layout(context, first)
    counts = [file.images.shape[0] for file in files]
    prefixes = [key_of(file.name) for file in files]
    as_bytes = all(pixel_layout.fits_bytes(file.images.view(context.shards)) for file in files)
    return Table(
        keys=Texts.of(
            f"{prefix}:{row}" for prefix, count in zip(prefixes, counts, strict=True) for row in range(count)
        ),
        lengths=np.full(sum(counts), math.prod(shape) * np.dtype(first.images.dtype).itemsize),
        labels=_labels(files),
        meta={"arrays": [file.images for file in files]},
        meaning={"shape": shape, "planar": planar, "dtype": first.images.dtype, "as_bytes": as_bytes},
    )


def _labels(files: Sequence[FileRecords]) -> Array | Named | None:
    labelled = [file for file in files if file.labels is not None]
    if not labelled:
        return None
    columns = [_label_column(file, labelled[0].name) for file in files]
    if len({(column.shape[1:], column.dtype.kind in "SU") for column in columns}) > 1:
        raise ConfigError(f"the labels of {[file.name for file in files]} are not all of one kind")
    labels = np.concatenate(columns)
    if labels.dtype.kind in "SU":
        return Named.of(
            key_of(name.decode(errors="surrogateescape") if isinstance(name, bytes) else name)
            for name in labels.tolist()
        )
    return labels


def _label_column(file: FileRecords, labelled: str) -> Array:
    labels, count = file.labels, file.images.shape[0]
    if labels is None:
        raise ConfigError(f"{labelled!r} has labels but {file.name!r} has none")
    if labels.shape[:1] != (count,):
        raise ConfigError(f"{file.name!r} has {count} images, but its labels have shape {labels.shape}")
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim > (1 if labels.dtype.kind in "SU" else 2):
        raise ConfigError(
            f"the labels of {file.name!r} have shape {labels.shape}; each must be a name, a number or a vector"
        )
    return labels


class RowsFormat(Format):
    def reader(self, table: Table, access: Access) -> Reader:
        return _RowsReader(table, access)


class _RowsReader(Reader):
    def __init__(self, table: Table, access: Access) -> None:
        self._shards = access.shards
        self._arrays = [StoredArray(*array) for array in table.meta["arrays"]]
        self._starts = [0, *itertools.accumulate(array.shape[0] for array in self._arrays)]
        self._layout = table.meaning["shape"], table.meaning["planar"], table.meaning["as_bytes"]
        shape, _, as_bytes = self._layout
        self._within_limits = pixel_layout.within_limits(access.limits, shape, as_bytes)

    def read(self, index: int) -> Record:
        file = bisect.bisect_right(self._starts, index) - 1
        array = self._arrays[file]
        row = array.view(self._shards)[index - self._starts[file]].copy()
        return Record(pixel_layout.arrange(row[None], *self._layout)[0], self._shards[array.shard].stamp)

    def stamp(self, index: int) -> Stamp:
        return self._shards[self._arrays[bisect.bisect_right(self._starts, index) - 1].shard].check()

    def files(self) -> Array:
        return np.repeat([array.shard for array in self._arrays], np.diff(self._starts))

    def read_stack(self, indices: Array) -> Array | None:
        if not self._within_limits:
            return None  # each record is then refused by name
        first = self._arrays[0]
        if len(self._arrays) == 1:
            return pixel_layout.arrange(first.view(self._shards)[indices], *self._layout)
        files = np.searchsorted(self._starts, indices, "right") - 1
        stack = np.empty((len(indices), *first.shape[1:]), first.dtype)
        for file in np.flatnonzero(np.bincount(files)).tolist():
            rows = np.flatnonzero(files == file)
            stack[rows] = self._arrays[file].view(self._shards)[indices[rows] - self._starts[file]]
        return pixel_layout.arrange(stack, *self._layout)
