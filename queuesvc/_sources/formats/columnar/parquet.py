"""Recognises Parquet files as pyarrow does: `key=value` folders are columns, and names that start with `_` no data."""

import contextlib
import posixpath
import re
from urllib.parse import unquote

from queuesvc._base.errors import Error
from queuesvc._base.types import JsonDict
from queuesvc._sources.format import Table
from queuesvc._sources.formats import record_files
from queuesvc._sources.formats.columnar.files import PARQUET_MAGIC, ParquetFile, holds_bytes
from queuesvc._sources.formats.columnar.format import ColumnarFormat
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext, key_of

_EXTENSIONS = (".parquet", ".parq", ".pq")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_FRACTION = re.compile(r"-?[0-9]+(\.[0-9]+)?")


class ParquetFormat(ColumnarFormat):
    name = "parquet"

    def select(self, context: ScanContext) -> list[str]:
        files = [name for name in context.files if name.lower().endswith(_EXTENSIONS)]
        if files:
            return [] if _only_describe_shards(context, files) else files
        # Hive gives its files no extension.
        bare = [name for name in context.files if _partition(name) and "." not in posixpath.basename(name)]
        bare = [name for name in bare if not _is_scratch(name)]
        return bare if bare and context.head(bare[0], len(PARQUET_MAGIC)) == PARQUET_MAGIC else []

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        data = [name for name in files if not _is_scratch(name)] or files
        for name in sorted(set(files).difference(data)):
            context.ignore(name, "unfinished or private, as a leading _ says")
            context.note_correction("it served Parquet files under names that start with _")
        splits = record_files.by_split(context, data)
        for names in splits.values():
            folders = sorted(set(map(_folder_without_partitions, names)))
            if len(folders) > 1:
                context.warn(
                    f"files from {some(folders)} are served as one dataset; if they are variants, give one's folder"
                )
        partitions = _typed_partitions(data)
        if any(partitions.values()):
            context.note_correction("it did not take key=value folders for columns")
        own_settings = {
            # img2dataset keeps a row for each download that failed.
            name: {"partition": partitions[name], "skip_empty": _stem(name) + "_stats.json" in context.files}
            for name in data
        }
        tables = self.tables(context, splits, own_settings)
        if "a download that failed" in context.ignored.values():
            context.note_correction("it took img2dataset's failed downloads for records")
        return tables


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def _only_describe_shards(context: ScanContext, files: list[str]) -> bool:
    """img2dataset writes `00000.parquet`, a list of its downloads, beside the shard `00000.tar`."""
    paired = [name for name in files if any(_stem(name) + kind in context.files for kind in (".tar", ".tfrecord"))]
    if not paired:
        return False
    with contextlib.suppress(Error):  # tar files must not need pyarrow, nor an intact list
        return not any(holds_bytes(field.type) for field in ParquetFile(context.open(paired[0])).schema)
    return True


def _is_scratch(name: str) -> bool:
    """Such as Spark's `_temporary/` and Delta's `_delta_log/`."""
    return any(part.startswith("_") for part in name.split("/"))


def _partition(name: str) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in key_of(name).split("/")[:-1])
    return {unquote(key): unquote(value) for key, equals, value in pairs if key and equals}


def _folder_without_partitions(name: str) -> str:
    return "/".join(folder for folder in name.split("/")[:-1] if "=" not in folder)


def _typed_partitions(files: list[str]) -> dict[str, JsonDict]:
    """Each file's columns from its folders. A column holds numbers if all its values are."""
    partitions = {name: _partition(name) for name in files}
    values: dict[str, set[str]] = {}
    for partition in partitions.values():
        for key, value in partition.items():
            values.setdefault(key, set()).add(value)
    types = {key: _type_of(found - {_HIVE_NULL}) for key, found in values.items()}
    return {
        name: {key: None if value == _HIVE_NULL else types[key](value) for key, value in partition.items()}
        for name, partition in partitions.items()
    }


def _type_of(values: set[str]) -> type:
    if all(map(_INTEGER.fullmatch, values)):
        return int
    return float if all(map(_FRACTION.fullmatch, values)) else str
