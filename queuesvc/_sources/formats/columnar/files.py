"""One Parquet or Arrow file, read through pyarrow."""

import abc
import contextlib
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._formats.streams import damaged
from queuesvc._sources.index.shards import Shard

PARQUET_MAGIC = b"PAR1"
_ARROW_FILE_MAGIC = b"ARROW1"
_END_OF_ARROW_STREAM = b"\xff" * 4 + bytes(4)
_IMAGES_AT_ONCE = 32
_ROWS_AT_ONCE = 1024
_MAX_ROWS_A_BYTE = 64
_BUFFER_BYTES = 1 << 20


def import_pyarrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise ConfigError("reading Parquet or Arrow needs pyarrow: pip install 'queuesvc[parquet]'") from None
    return pyarrow


def holds_bytes(kind: Any) -> bool:
    """Whether a column is binary, or Hugging Face's struct of `bytes` and `path`."""
    if import_pyarrow().types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0 and holds_bytes(kind.field("bytes").type)
    return "binary" in str(kind) and not kind.num_fields


class ColumnarFile(abc.ABC):
    """Raises `DataLoss` for whatever pyarrow cannot read."""

    schema: Any

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.offset = len(PARQUET_MAGIC)
        """For messages: how far the file is known to be intact."""

    @abc.abstractmethod
    def batches(self, columns: list[str], rows_at_once: int) -> Iterator[Any]:
        """pyarrow's record batches, with those columns."""

    def class_names(self, label: str) -> list[str]:
        """The names of a Hugging Face `ClassLabel` column."""
        with contextlib.suppress(LookupError, TypeError, ValueError):
            names = json.loads(self.schema.metadata[b"huggingface"])["info"]["features"][label]["names"]
            return [str(name) for name in names]
        return []

    def images(self, column: str) -> Iterator[bytes | None]:
        if column not in self.schema.names:
            raise unknown("column", column, self.schema.names, repr(self.shard.location))
        kind = self.schema.field(column).type
        if not holds_bytes(kind):
            raise ConfigError(f"the column {column!r} of {self.shard.location!r} holds {kind}, not encoded images")
        for batch in self.batches([column], _IMAGES_AT_ONCE):
            with self._reading(self.offset, f"the column {column!r} is damaged"):
                values = batch.column(0).to_pylist()
            for value in values:
                yield value["bytes"] if isinstance(value, dict) else value

    def rows(self, columns: list[str]) -> Iterator[dict[str, object]]:
        for batch in self.batches(columns, _ROWS_AT_ONCE):
            with self._reading(self.offset, "a column is damaged"):
                cells = [_cells(column) for column in batch.columns]
            for values in zip(*cells, strict=True):
                yield dict(zip(batch.schema.names, values, strict=True))

    @contextlib.contextmanager
    def _reading(self, offset: int, problem: str) -> Iterator[None]:
        errors = (import_pyarrow().ArrowException, OSError, ValueError, IndexError)
        try:
            yield
        except errors as error:
            raise damaged(self.shard.location, offset, f"{problem} ({str(error).strip()})") from None


def _cells(column: Any) -> list[object]:
    arrow = import_pyarrow()
    if arrow.types.is_temporal(column.type):
        column = column.cast(arrow.string())
    elif arrow.types.is_decimal(column.type):
        column = column.cast(arrow.float64())
    values = column.to_pylist()
    if getattr(column.type, "value_type", column.type) == arrow.float32():
        return [None if value is None else np.array(value, np.float32) for value in values]
    return values


class ParquetFile(ColumnarFile):
    def __init__(self, shard: Shard) -> None:
        super().__init__(shard)
        if (magic := shard.read(0, len(PARQUET_MAGIC))) != PARQUET_MAGIC:
            raise damaged(shard.location, 0, f"wrong magic number 0x{magic.hex()} for a Parquet file")
        with self._reading(shard.size, "the file is cut, or its footer is damaged"):
            self._file = import_pyarrow().parquet.ParquetFile(
                shard.open(), buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
            self.schema = self._file.schema_arrow
        metadata = self._file.metadata
        self._group_sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        # Run-length coding lets a few bytes stand for billions of rows, and each row costs memory in the index.
        if sum(self._group_sizes) != metadata.num_rows or metadata.num_rows > _MAX_ROWS_A_BYTE * shard.size:
            problem = f"the footer claims {metadata.num_rows} rows, which the file cannot hold"
            raise damaged(shard.location, shard.size, problem)

    def batches(self, columns: list[str], rows_at_once: int) -> Iterator[Any]:
        for group, size in enumerate(self._group_sizes):
            rows = 0
            with self._reading(self.offset, f"row group {group}, which goes on past here, is damaged"):
                for batch in self._file.iter_batches(rows_at_once, [group], columns, use_threads=False):
                    rows += batch.num_rows
                    yield batch
            if rows != size:
                problem = f"a column has {rows} of the {size} rows of row group {group}"
                raise damaged(self.shard.location, self.offset, problem)


class ArrowFile(ColumnarFile):
    """Arrow's stream format, which Hugging Face writes, or its file format, which is that stream and a footer."""

    def __init__(self, shard: Shard) -> None:
        super().__init__(shard)
        self._has_footer = shard.read(0, len(_ARROW_FILE_MAGIC)) == _ARROW_FILE_MAGIC
        with self._reading(0, "the file is cut, damaged or not in Arrow's format"):
            self.schema = self._open().schema
        # pyarrow takes a stream that is cut between two batches for a whole one.
        ending = shard.read(shard.size - len(_END_OF_ARROW_STREAM), len(_END_OF_ARROW_STREAM))
        if not self._has_footer and ending != _END_OF_ARROW_STREAM:
            raise damaged(shard.location, shard.size, "the file is cut: it lacks the mark that ends an Arrow stream")

    def _open(self) -> Any:
        ipc = import_pyarrow().ipc
        return (ipc.open_file if self._has_footer else ipc.open_stream)(self.shard.open())

    def batches(self, columns: list[str], rows_at_once: int) -> Iterator[Any]:
        with self._reading(self.offset, "a batch that goes on past here is cut or damaged"):
            reader = self._open()
            for whole in map(reader.get_batch, range(reader.num_record_batches)) if self._has_footer else reader:
                batch = whole.select(columns)
                # Arrow has no checksums, and pyarrow trusts the offsets that it reads.
                batch.validate(full=True)
                for start in range(0, batch.num_rows, rows_at_once):
                    yield batch.slice(start, rows_at_once)


FILE_TYPES: dict[str, type[ColumnarFile]] = {"parquet": ParquetFile, "arrow": ArrowFile}
"""By the name of their format."""
