"""TFRecord files of Examples, plain or compressed. Checksums are tested for the index, and again by each `read`."""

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
from queuesvc._base.types import Array, JsonDict
from queuesvc._formats import example, streams, tfrecord
from queuesvc._sources.base import Record
from queuesvc._sources.format import Access, Format, Reader, Table
from queuesvc._sources.formats import pixel_layout, record_files
from queuesvc._sources.formats.example_images import Features, ImageFeature, looks_encoded
from queuesvc._sources.formats.pixel_layout import Shape
from queuesvc._sources.index.merge import merge
from queuesvc._sources.index.shard_index import ShardIndexBuilder
from queuesvc._sources.index.shard_scan import ShardJob, index_shards
from queuesvc._sources.index.shards import Shard
from queuesvc._sources.index.spans import NOWHERE, SpanReader
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext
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
        return {split: _table(context, names, image, label) for split, names in splits.items()}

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
    def all_records() -> Iterator[Features]:
        for shard in map(context.open, files):
            stream = streams.inflate(shard.open(), _compression(shard), shard.location)
            for offset, payload in tfrecord.records(stream, shard.location, context.limits.max_image_bytes):
                with _parsing(shard.location, offset):
                    features = example.parse(payload)
                    for feature in features.values():
                        feature.values()
                yield features

    return itertools.islice(all_records(), _RECORDS_SAMPLED)


def _of_one_dataset(context: ScanContext, files: list[str]) -> list[str]:
    """Files with no feature in common are different datasets. The option `image` picks one, or else the first is."""
    features = {name: set(next(_first_records(context, [name]), ())) for name in files}
    image = context.option("image", str)
    chosen = next((names for names in features.values() if image in names), None)
    chosen = chosen or next(filter(None, features.values()), set())
    unrelated = [name for name, names in features.items() if names and names.isdisjoint(chosen)]
    for name in unrelated:
        context.ignore(name, "records of another dataset")
    if unrelated:
        context.warn(f"files with other features are left out: {some(unrelated)}; a path of their own serves them")
    return [name for name in files if name not in context.ignored]


def _table(context: ScanContext, files: list[str], image: ImageFeature, label: str | list[str] | None) -> Table:
    settings = {"image": image, "label": label, "max_bytes": context.limits.max_image_bytes}
    shards = index_shards(context, scan_file, [ShardJob(name, _add_shard(context, name), settings) for name in files])
    table = merge(context, shards, label)
    metas = [shard.index.meta for shard in shards]
    shape = next((meta["shape"] for meta in metas if meta["shape"]), None)
    spans = table.places["spans"] = np.asarray(table.places.pop("more", ()))
    first_row = 0
    for _, index in shards:
        if index.size and index.meta["shape"] != shape:
            spans[first_row : first_row + index.size] = NOWHERE
        first_row += index.size
    table.meaning = {"image": image, "as_bytes": all(meta["as_bytes"] for meta in metas)}
    table.meta |= {"shape": shape, "all_alike": bool((spans != NOWHERE).all())}
    if isinstance(label, str):  # as TensorFlow Datasets writes them
        table.classes = record_files.class_names(context, files[0], f"{label}.labels.txt")
    return table


def _add_shard(context: ScanContext, name: str) -> Shard:
    compression = _compression(context.open(name))

    def inflate(file: BinaryIO) -> Iterator[bytes]:
        """Record by record, so that what is not a TFRecord is never written out."""
        stream = streams.inflate(file, compression, name)
        for _, payload in tfrecord.records(stream, name, context.limits.max_image_bytes):
            yield tfrecord.frame(payload)

    return context.add_shard(name, inflate if compression else None)


def scan_file(job: ShardJob) -> ShardIndexBuilder:
    """It notes where each image lies in its record, so that most reads need not parse the Example."""
    shard, image = job.shard, ImageFeature(*job.settings["image"])
    builder = ShardIndexBuilder(job.settings["label"])
    builder.meta = {"shape": None, "as_bytes": True}
    names: set[str] = set()
    for offset, payload in tfrecord.records(shard.open(), shard.location, job.settings["max_bytes"]):
        with _parsing(shard.location, offset):
            features = example.parse(payload)
            span = _image_span(image, features, builder.meta) or (NOWHERE, NOWHERE)
            values = {name: feature.values() for name, feature in features.items() if name != image.name}
        builder.add(str(offset), (offset, len(payload), *span), values)
        names.update(features)
    if names and image.name not in names:
        raise ConfigError(
            f"no record of {shard.location!r} has the feature {image.name!r}, which holds the image in "
            f"other files; if it is another dataset, give each a path of its own. It has {sorted(names)}"
        )
    return builder


def _image_span(image: ImageFeature, features: Features, meta: JsonDict) -> tuple[int, int] | None:
    """None for a record that must be parsed when it is read: it is bad, or its shape is not the file's first.

    For plain pixels, `meta` learns that first shape, and whether all values fit a byte.
    """
    if image.kind != "encoded":
        try:
            values = image.values(features)
            shape = image.shape_of(features, len(values))
        except BadRecord:
            return None
        meta["as_bytes"] &= pixel_layout.fits_bytes(values)
        meta["shape"] = meta["shape"] or shape
        if shape != meta["shape"]:
            return None
    return image.span(features)


class _ExampleReader(SpanReader):
    def __init__(self, table: Table, access: Access) -> None:
        super().__init__(table, access)
        self._spans = np.asarray(table.places["spans"])
        self._image = ImageFeature(*table.meaning["image"])
        self._shape: Shape = table.meta["shape"]
        self._as_bytes: bool = table.meaning["as_bytes"]
        self._can_read_stacks = (
            self._shape is not None
            and table.meta["all_alike"]
            and pixel_layout.within_limits(access.limits, self._shape, self._as_bytes)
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

    def read_stack(self, indices: Array) -> Array | None:
        if not self._can_read_stacks:
            return None
        dtype = np.dtype(self._image.span_dtype)
        stack = np.empty((len(indices), math.prod(self._shape) * dtype.itemsize), np.uint8)
        numbers = self._numbers[indices]
        starts = self._offsets[indices].astype(np.int64) + tfrecord.HEADER_BYTES + self._spans[indices, 0]
        for number in np.unique(numbers).tolist():
            rows = np.flatnonzero(numbers == number)
            stack[rows] = sliding_window_view(self._shards[number].map(), stack.shape[1])[starts[rows]]
        return pixel_layout.arrange(stack.view(dtype), self._shape, self._image.planar, self._as_bytes)
