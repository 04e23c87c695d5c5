"""Parquet files with a column of encoded images, as Hugging Face datasets store them.

Parquet can be entered only at a page, which often holds a whole row group. So the index notes where each image's own
bytes lie: in the file itself if the column is not compressed, and otherwise in a copy that is unpacked once. A read is
then one range of one file, and only the scan needs pyarrow.
"""

import contextlib
import json
import posixpath
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._formats.streams import damaged
from queuesvc._sources.format import Access, Format, Reader, Table
from queuesvc._sources.formats import record_files
from queuesvc._sources.index.cells import TableBuilder
from queuesvc._sources.index.shards import Shard
from queuesvc._sources.index.spans import NOWHERE, SpanReader
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext, key_of

_MAGIC = b"PAR1"
_IMAGE_NAMES = ("image", "img", "jpg", "jpeg", "png", "webp", "image_bytes", "bytes")
_IMAGES_AT_ONCE = 32
_ROWS_AT_ONCE = 1024
_MAX_ROWS_A_BYTE = 64
_BUFFER_BYTES = 1 << 20
_USUAL_GAP_BYTES = 256  # between two values, or two pages

_Span = tuple[int, int]
_NO_IMAGE = (NOWHERE, 0)


class ParquetFormat(Format):
    name = "parquet"
    options = record_files.COLUMN_OPTIONS

    def select(self, context: ScanContext) -> list[str]:
        return [name for name in context.files if name.lower().endswith((".parquet", ".parq", ".pq"))]

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        splits = record_files.by_split(context, files)
        schemas = [_File(context.open(names[0])).schema for names in splits.values() if names]
        types = {field.name: field.type for schema in schemas for field in schema}
        binary = [name for name, kind in types.items() if _holds_bytes(kind)]
        likely = [name for name in binary if name.lower() in _IMAGE_NAMES] or binary
        image = record_files.image_name(context, "column", types, likely, context.location)
        label = record_files.label_name(context, "column", types, record_files.LABEL_NAMES, context.location)
        return {split: _table(context, names, image, label) for split, names in splits.items()}

    def reader(self, table: Table, access: Access) -> Reader:
        return SpanReader(table, access)


def _table(context: ScanContext, files: list[str], image: str, label: str | list[str] | None) -> Table:
    if len(folders := sorted(set(map(posixpath.dirname, files)))) > 1:
        context.warn(f"files from {some(folders)} are served as one dataset; if they are variants, give one's folder")
    builder, labels = TableBuilder(context), [label] if isinstance(label, str) else label or []
    classes: list[str] = []
    for name in context.progress(files, "indexing", "shards"):
        file = _File(context.open(name))
        own = file.class_names(label) if isinstance(label, str) else []
        if classes and own and own != classes:
            raise ConfigError(f"{name!r} names other classes than the files before it in {context.location!r}")
        classes = classes or own
        shard, spans = _place_images(context, name, file, image)
        rows = 0
        for rows, (span, values) in enumerate(zip(spans, file.rows(context, image), strict=False), 1):
            builder.add(f"{key_of(name)}:{rows - 1}", shard.number, *span, values, labels)
        if rows != file.size:
            raise damaged(shard.location, len(_MAGIC), f"a column has only {rows} of the file's {file.size} rows")
    table = builder.finish(label)
    if len(table.keys) and not table.lengths.any():
        raise ConfigError(
            f"no row of {some(files)} has bytes in {image!r}; if it holds only paths, list them in a CSV manifest"
        )
    table.classes = classes
    return table


def _place_images(context: ScanContext, name: str, file: "_File", column: str) -> tuple[Shard, list[_Span]]:
    if (found := file.find_images(column)) is not None:
        return context.add_shard(name), found
    spans: list[_Span] = []

    def unpack(_: BinaryIO) -> Iterator[bytes]:
        offset = 0
        for group in range(file.groups):
            for image in file.images(column, group):
                spans.append(_NO_IMAGE if image is None else (offset, len(image)))
                offset += len(image or b"")
                yield image or b""

    return context.add_shard(name, unpack), spans


def _arrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise ConfigError("reading Parquet needs pyarrow: pip install 'queuesvc[parquet]'") from None
    return pyarrow


def _holds_bytes(kind: Any) -> bool:
    """Whether a column is binary, or Hugging Face's struct of `bytes` and `path`."""
    if _arrow().types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0 and _holds_bytes(kind.field("bytes").type)
    return "binary" in str(kind) and not kind.num_fields


class _File:
    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self._located = len(_MAGIC)
        """The end of the last image that was found in the file."""
        if shard.read(0, 4) != _MAGIC:
            raise damaged(shard.location, 0, f"wrong magic number 0x{shard.read(0, 4).hex()} for a Parquet file")
        with self._reading(shard.size, "the file is cut, or its footer is damaged"):
            self._file = _arrow().parquet.ParquetFile(
                shard.open(), buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
            self.schema = self._file.schema_arrow
        self.groups: int = self._file.num_row_groups
        self.size: int = self._file.metadata.num_rows
        counted = sum(self._file.metadata.row_group(group).num_rows for group in range(self.groups))
        # Run-length coding lets a few bytes stand for billions of rows, and each row costs memory in the index.
        if counted != self.size or self.size > _MAX_ROWS_A_BYTE * shard.size:
            raise damaged(shard.location, shard.size, f"the footer claims {self.size} rows, which the file cannot hold")

    @contextlib.contextmanager
    def _reading(self, offset: int, problem: str) -> Iterator[None]:
        errors = (_arrow().ArrowException, OSError, ValueError, IndexError)
        try:
            yield
        except errors as error:
            raise damaged(self._shard.location, offset, f"{problem} ({str(error).strip()})") from None

    def class_names(self, label: str) -> list[str]:
        with contextlib.suppress(LookupError, TypeError, ValueError):
            names = json.loads(self.schema.metadata[b"huggingface"])["info"]["features"][label]["names"]
            return [str(name) for name in names]
        return []

    def _leaf(self, column: str) -> str:
        if column not in self.schema.names:
            raise unknown("column", column, self.schema.names, repr(self._shard.location))
        kind = self.schema.field(column).type
        if not _holds_bytes(kind):
            raise ConfigError(f"the column {column!r} of {self._shard.location!r} holds {kind}, not encoded images")
        return f"{column}.bytes" if kind.num_fields else column

    def images(self, column: str, group: int) -> Iterator[bytes | None]:
        leaf = self._leaf(column)
        with self._reading(self._located, f"row group {group}, which goes on past here, is damaged"):
            for batch in self._file.iter_batches(_IMAGES_AT_ONCE, [group], [leaf], use_threads=False):
                for value in batch.column(0).to_pylist():
                    yield value["bytes"] if isinstance(value, dict) else value

    def find_images(self, column: str) -> list[_Span] | None:
        """Where each image lies in the file. None if any of them is not there as it is, as under compression.

        They are searched for, since pyarrow ends the process when asked about a column whose footer entry is damaged.
        """
        file, spans = self._shard.open(), []
        for group in range(self.groups):
            seen: dict[int, int] = {}  # a dictionary page holds equal images only once
            for image in self.images(column, group):
                if image is None:
                    spans.append(_NO_IMAGE)
                    continue
                offset = _find(file, image, seen.get(hash(image), self._located))
                if offset is None:
                    return None
                seen[hash(image)], self._located = offset, max(self._located, offset + len(image))
                spans.append((offset, len(image)))
        return spans

    def rows(self, context: ScanContext, image: str) -> Iterator[dict[str, object]]:
        """The other columns of each row."""
        columns = []
        for field in self.schema:
            if field.name != image and ("binary" in str(field.type) or "struct" in str(field.type)):
                context.warn(f"{field.name!r} is not among the fields, for it holds {field.type}")
            elif field.name != image:
                columns.append(field.name)
        if not columns:
            yield from ({} for _ in range(self.size))
            return
        with self._reading(len(_MAGIC), "a column is damaged"):
            for batch in self._file.iter_batches(_ROWS_AT_ONCE, columns=columns, use_threads=False):
                for values in zip(*map(_cells, batch.columns), strict=True):
                    yield dict(zip(batch.schema.names, values, strict=True))


def _cells(column: Any) -> list[object]:
    arrow = _arrow()
    if arrow.types.is_temporal(column.type) or arrow.types.is_decimal(column.type):
        column = column.cast(arrow.string() if arrow.types.is_temporal(column.type) else arrow.float64())
    values = column.to_pylist()
    if getattr(column.type, "value_type", column.type) == arrow.float32():
        return [None if value is None else np.array(value, np.float32) for value in values]
    return values


def _find(file: BinaryIO, image: bytes, start: int) -> int | None:
    gap = _USUAL_GAP_BYTES
    while True:
        file.seek(start)
        window = file.read(len(image) + gap)
        if (place := window.find(image)) >= 0:
            return start + place
        if len(window) < len(image) + gap:
            return None
        start, gap = start + gap, _BUFFER_BYTES
