"""TFRecord files of Examples, plain or compressed. Checksums are tested for the index, and again by each `read`."""

import array
import contextlib
import io
import itertools
import math
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from queuesvc._base.errors import BadRecord, ConfigError, DataLoss, InvalidArgument
from queuesvc._base.types import Array
from queuesvc._formats import example, streams, tfrecord
from queuesvc._sources.base import Record
from queuesvc._sources.format import Access, Format, Reader, Table
from queuesvc._sources.formats import pixel_layout, record_files
from queuesvc._sources.formats.example_images import Features, ImageFeature, looks_encoded
from queuesvc._sources.formats.pixel_layout import Shape
from queuesvc._sources.index.cells import TableBuilder
from queuesvc._sources.index.shards import Shard
from queuesvc._sources.index.spans import NOWHERE, SpanReader
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext, key_of
from queuesvc._storage import is_remote

_NAME = re.compile(
    r"\.(tfrecords?|tfrec|tfr|records?)([-_.]\d+(-of-\d+)?)?(\.(gz|gzip|zz|zlib|z))?$|-\d+-of-\d+(\.gz)?$",
    re.IGNORECASE,
)
_IMAGE_NAMES = (
    *("image", "image/encoded", "image_raw", "image/raw", "image_bytes", "image_floats", "image_data", "image/data"),
    *("img", "img_raw", "img_bytes", "raw_image", "encoded", "jpeg", "jpg", "png", "pixels", "x"),
)
_LABEL_NAMES = (*record_files.LABEL_NAMES, "image/class/label", "image/label", "image_class", "image_label")
_FILES_SNIFFED = 8
_RECORDS_SAMPLED = 8
_HEAD_BYTES = 1024
_MAX_MAPPED = 64  # each mapping holds a descriptor


class TFRecordFormat(Format):
    name = "tfrecord"
    options = record_files.COLUMN_OPTIONS | pixel_layout.SHAPE_OPTIONS | pixel_layout.DTYPE_OPTION

    def select(self, context: ScanContext) -> list[str]:
        if named := [name for name in context.files if _NAME.search(name)]:
            return named
        # TensorBoard's logs have the same framing.
        names = [name for name in context.files if "tfevents" not in name]
        if any(_is_tfrecord(context, name) for name in names[:_FILES_SNIFFED]):
            return [name for name in names if _is_tfrecord(context, name)]
        return []

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        splits = record_files.by_split(context, _of_one_dataset(context, files))
        samples = [features for names in splits.values() for features in _first_records(context, names)]
        if not samples:
            return {}
        names, where = sorted({name for features in samples for name in features}), context.location
        likely = [name for name in names if name.lower() in _IMAGE_NAMES]
        likely = likely or [name for name in names if looks_encoded([s[name] for s in samples if name in s])]
        image = ImageFeature.choose(
            context, record_files.image_name(context, "feature", names, likely, where), samples, where
        )
        label = record_files.label_name(context, "feature", names, _LABEL_NAMES, where)
        return {split: _Scan(context, image, label).table(names) for split, names in splits.items()}

    def reader(self, table: Table, access: Access) -> Reader:
        return _ExampleReader(table, access)


def _is_tfrecord(context: ScanContext, name: str) -> bool:
    with contextlib.suppress(DataLoss, BadRecord):
        head = context.head(name, _HEAD_BYTES)
        stream = streams.inflate(io.BytesIO(head), tfrecord.compression_of(head), name)
        return tfrecord.is_header(streams.read_up_to(stream, tfrecord.HEADER_BYTES))
    return False


def _compression(shard: Shard) -> streams.Compression | None:
    return tfrecord.compression_of(shard.read(0, tfrecord.HEADER_BYTES))


@contextlib.contextmanager
def _parsing(name: str, offset: int) -> Iterator[None]:
    try:
        yield
    except InvalidArgument as error:
        raise streams.damaged(name, offset, str(error)) from None


def _first_records(context: ScanContext, files: list[str]) -> Iterator[Features]:
    def everything() -> Iterator[Features]:
        for shard in map(context.open, files):
            stream = streams.inflate(shard.open(), _compression(shard), shard.location)
            for offset, payload in tfrecord.records(stream, shard.location, context.limits.max_image_bytes):
                with _parsing(shard.location, offset):
                    features = example.parse(payload)
                    for feature in features.values():
                        feature.values()
                yield features

    return itertools.islice(everything(), _RECORDS_SAMPLED)


def _of_one_dataset(context: ScanContext, files: list[str]) -> list[str]:
    """Files with no feature in common are different datasets. The option `image` picks one, or else the first is."""
    features = {name: set(next(_first_records(context, [name]), ())) for name in files}
    image = context.option("image", str)
    chosen = next((names for names in features.values() if image in names), None)
    chosen = chosen or next(filter(None, features.values()), set())
    apart = [name for name, names in features.items() if names and names.isdisjoint(chosen)]
    for name in apart:
        context.ignore(name, "records of another dataset")
    if apart:
        context.warn(f"files with wholly other features are left out: {some(apart)}; a path of their own serves them")
    return [name for name in files if name not in context.ignored]


class _Scan:
    """Makes one split's table. It notes where each image lies, so that most reads need not parse the Example."""

    def __init__(self, context: ScanContext, image: ImageFeature, label: str | list[str] | None) -> None:
        self._context, self._image, self._label = context, image, label
        self._labels = [label] if isinstance(label, str) else label or []
        self._builder = TableBuilder(context)
        self._spans = array.array("q")
        self._shape: Shape | None = None
        self._as_bytes = True

    def table(self, files: list[str]) -> Table:
        for name in self._context.progress(files, "indexing", "shards"):
            self._add_file(name)
        table = self._builder.finish(self._label)
        spans = np.array(self._spans, np.int64).reshape(-1, 2)
        table.places["spans"] = spans.astype(np.int32) if spans.max(initial=0) < 2**31 else spans
        table.meaning = {"image": self._image, "as_bytes": self._as_bytes}
        table.meta = {"shape": self._shape, "all_alike": bool((spans != NOWHERE).all())}
        if isinstance(self._label, str):  # as TensorFlow Datasets writes them
            table.classes = record_files.class_names(self._context, files[0], f"{self._label}.labels.txt")
        return table

    def _add_file(self, name: str) -> None:
        shard, names = self._shard(name), set[str]()
        for offset, payload in tfrecord.records(shard.open(), shard.location, self._context.limits.max_image_bytes):
            with _parsing(shard.location, offset):
                features = example.parse(payload)
                self._spans.extend(self._span(features) or (NOWHERE, NOWHERE))
                values = {key: feature.values() for key, feature in features.items() if key != self._image.name}
            self._builder.add(f"{key_of(name)}:{offset}", shard.number, offset, len(payload), values, self._labels)
            names.update(features)
        if names and self._image.name not in names:
            raise ConfigError(
                f"no record of {shard.location!r} has the feature {self._image.name!r}, which holds the image in "
                f"other files; if it is another dataset, give each a path of its own. It has {sorted(names)}"
            )

    def _shard(self, name: str) -> Shard:
        compression = _compression(self._context.open(name))

        def inflate(file: BinaryIO) -> Iterator[bytes]:
            """Record by record, so that what is not a TFRecord is never written out."""
            stream = streams.inflate(file, compression, name)
            for _, payload in tfrecord.records(stream, name, self._context.limits.max_image_bytes):
                yield tfrecord.frame(payload)

        return self._context.add_shard(name, inflate if compression else None)

    def _span(self, features: Features) -> tuple[int, int] | None:
        """None for a record that must be parsed when it is read: its shape is not the first one's, or it is bad."""
        if self._image.kind != "encoded":
            try:
                values = self._image.values(features)
                shape = self._image.shape_of(features, len(values))
            except BadRecord:
                return None
            self._as_bytes &= pixel_layout.fits_bytes(values)
            self._shape = self._shape or shape
            if shape != self._shape:
                return None
        return self._image.span(features)


class _ExampleReader(SpanReader):
    def __init__(self, table: Table, access: Access) -> None:
        super().__init__(table, access)
        self._spans = np.asarray(table.places["spans"])
        self._image = ImageFeature(*table.meaning["image"])
        self._shape: Shape = table.meta["shape"]
        self._as_bytes: bool = table.meaning["as_bytes"]
        self._gathers = (
            self._shape is not None
            and table.meta["all_alike"]
            and pixel_layout.within(access.limits, self._shape, self._as_bytes)
            and len(access.shards) <= _MAX_MAPPED
            and all(shard.copy or not is_remote(shard.location) for shard in access.shards)
        )

    def read(self, index: int) -> Record:
        shard, offset, length = self.place(index)
        framed = shard.read(offset, tfrecord.HEADER_BYTES + length + tfrecord.FOOTER_BYTES)
        try:
            payload = tfrecord.read_record(io.BytesIO(framed), shard.location, offset, length) or b""
        except DataLoss as error:
            raise BadRecord(str(error)) from None
        start, end = self._spans[index].tolist()
        if start == NOWHERE:
            features = example.parse(payload)
            values = self._image.values(features)
            shape = self._image.shape_of(features, len(values))
        elif self._image.kind == "encoded":
            return Record(payload[start:end], shard.stamp)
        else:
            values, shape = np.frombuffer(payload[start:end], self._image.span_dtype), self._shape
        return Record(pixel_layout.arrange(values[None], shape, self._image.planar, self._as_bytes)[0], shard.stamp)

    def read_block(self, indices: Array) -> Array | None:
        if not self._gathers:
            return None
        dtype = np.dtype(self._image.span_dtype)
        block = np.empty((len(indices), math.prod(self._shape) * dtype.itemsize), np.uint8)
        numbers = self._numbers[indices]
        starts = self._offsets[indices] + tfrecord.HEADER_BYTES + self._spans[indices, 0]
        for number in np.unique(numbers).tolist():
            rows = np.flatnonzero(numbers == number)
            block[rows] = sliding_window_view(self._shards[number].map(), block.shape[1])[starts[rows]]
        return pixel_layout.arrange(block.view(dtype), self._shape, self._image.planar, self._as_bytes)
