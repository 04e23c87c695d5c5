"""What the Parquet and Arrow formats share: choosing the columns, and scanning a file."""

import itertools
from collections.abc import Iterator
from typing import BinaryIO

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._sources.format import Access, Format, Reader, Table
from queuesvc._sources.formats import record_files
from queuesvc._sources.formats.columnar.files import FILE_TYPES, ColumnarFile, holds_bytes
from queuesvc._sources.index.merge import merge
from queuesvc._sources.index.shard_index import ShardIndexBuilder
from queuesvc._sources.index.shard_scan import IndexedShard, ShardJob, index_shards
from queuesvc._sources.index.spans import NOWHERE, SpanReader
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext

_IMAGE_NAMES = ("image", "img", "jpg", "jpeg", "png", "webp", "image_bytes", "bytes")
_USUAL_GAP_BYTES = 256  # between two values, or two pages
_SEARCH_BYTES = 1 << 20
_SPLIT_COLUMN = "split"

_Span = tuple[int, int]
_NO_IMAGE = (NOWHERE, 0)


class ColumnarFormat(Format):
    options = record_files.COLUMN_OPTIONS

    def tables(
        self, context: ScanContext, splits: dict[str, list[str]], own_settings: dict[str, JsonDict]
    ) -> dict[str, Table]:
        """`own_settings` has, for any file, "partition" (more columns, equal in all its rows) and "skip_empty"."""
        first_files = [names[0] for names in splits.values() if names]
        schemas = [FILE_TYPES[self.name](context.open(name)).schema for name in first_files]
        types = {field.name: field.type for schema in schemas for field in schema}
        binary = [name for name, kind in types.items() if holds_bytes(kind)]
        likely = [name for name in binary if name.lower() in _IMAGE_NAMES] or binary
        image = record_files.image_name(context, "column", types, likely, context.location)
        columns = {*types, *(name for own in own_settings.values() for name in own.get("partition", ()))}
        label = record_files.label_name(context, "column", sorted(columns), record_files.LABEL_NAMES, context.location)
        settings = {"format": self.name, "image": image, "label": label}
        tables = {}
        for split, names in splits.items():
            jobs = [ShardJob(name, context.open(name), settings | own_settings.get(name, {})) for name in names]
            shards = [_add_shard(context, shard) for shard in index_shards(context, scan_file, jobs)]
            table = tables[split] = merge(context, shards, label)
            table.classes = _classes(context, shards)
            _warn_of_mixed_splits(context, shards)
            if len(table.keys) and not table.lengths.any():
                raise ConfigError(
                    f"no row of {some(names)} has bytes in {image!r}; "
                    "if it holds only paths, list them in a CSV manifest"
                )
        return tables

    def reader(self, table: Table, access: Access) -> Reader:
        return SpanReader(table, access)


def _add_shard(context: ScanContext, scanned: IndexedShard) -> IndexedShard:
    """The shard that records are read from: the file, or else a copy of its images end to end."""
    job, index = scanned

    def unpack(_: BinaryIO) -> Iterator[bytes]:
        return filter(None, FILE_TYPES[job.settings["format"]](job.shard).images(job.settings["image"]))

    shard = context.add_shard(job.name, None if index.meta["in_place"] else unpack)
    return IndexedShard(job._replace(shard=shard), index)


def _classes(context: ScanContext, shards: list[IndexedShard]) -> list[str]:
    classes: list[str] = []
    for job, index in shards:
        own = index.meta["classes"]
        if classes and own and own != classes:
            raise ConfigError(f"{job.name!r} names other classes than the files before it in {context.location!r}")
        classes = classes or own
    return classes


def _warn_of_mixed_splits(context: ScanContext, shards: list[IndexedShard]) -> None:
    splits = sorted({split for shard in shards for split in shard.index.meta["splits"]})
    if len(splits) > 1:
        context.warn(
            f"rows whose {_SPLIT_COLUMN!r} is {some(splits)} are served as one dataset; to keep them apart, "
            f"write the files with partition_cols=[{_SPLIT_COLUMN!r}]"
        )


def scan_file(job: ShardJob) -> ShardIndexBuilder:
    image, label = job.settings["image"], job.settings["label"]
    file = FILE_TYPES[job.settings["format"]](job.shard)
    builder = ShardIndexBuilder(label)
    spans = _find_images(file, image)
    in_place = spans is not None
    if spans is None:
        spans = list(_end_to_end(file.images(image)))
    columns = []
    for field in file.schema:
        if field.name != image and ("binary" in str(field.type) or "struct" in str(field.type)):
            builder.warn(f"{field.name!r} is not among the fields, for it holds {field.type}")
        elif field.name != image:
            columns.append(field.name)
    rows = file.rows(columns) if columns else itertools.repeat({}, len(spans))
    partition = {name: value for name, value in job.settings.get("partition", {}).items() if name not in columns}
    splits: set[str] = set()
    for number, (span, values) in enumerate(zip(spans, rows, strict=True)):
        if span == _NO_IMAGE and job.settings.get("skip_empty"):
            builder.ignore(f"{job.name}:{number}", "a download that failed")
            continue
        builder.add(str(number), span, values | partition)
        if isinstance(split := values.get(_SPLIT_COLUMN), str) and len(splits) < 8:
            splits.add(split)
    classes = file.class_names(label) if isinstance(label, str) else []
    builder.meta = {"in_place": in_place, "classes": classes, "splits": sorted(splits)}
    return builder


def _end_to_end(images: Iterator[bytes | None]) -> Iterator[_Span]:
    offset = 0
    for image in images:
        yield _NO_IMAGE if image is None else (offset, len(image))
        offset += len(image or b"")


def _find_images(file: ColumnarFile, column: str) -> list[_Span] | None:
    """Where each image lies in the file. None if any of them is not there as it is, as under compression.

    They are searched for, since pyarrow ends the process when asked about a column whose footer entry is damaged.
    """
    content, spans = file.shard.open(), []
    seen: dict[int, int] = {}  # a dictionary page holds equal images only once
    for image in file.images(column):
        if image is None:
            spans.append(_NO_IMAGE)
            continue
        offset = _find(content, image, seen.get(hash(image), file.offset))
        if offset is None:
            return None
        seen[hash(image)] = offset
        file.offset = max(file.offset, offset + len(image))
        spans.append((offset, len(image)))
    return spans


def _find(file: BinaryIO, image: bytes, start: int) -> int | None:
    gap = _USUAL_GAP_BYTES
    while True:
        file.seek(start)
        window = file.read(len(image) + gap)
        if (place := window.find(image)) >= 0:
            return start + place
        if len(window) < len(image) + gap:
            return None
        start, gap = start + gap, _SEARCH_BYTES
