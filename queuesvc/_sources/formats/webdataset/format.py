"""Recognises WebDataset shards, and chooses the label from what all of them hold."""

import math
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._base.types import JsonDict
from queuesvc._formats import streams
from queuesvc._sources.format import Access, Format, Reader, Table
from queuesvc._sources.formats import record_files
from queuesvc._sources.formats.manifest.values import is_missing
from queuesvc._sources.formats.webdataset.members import JSON_LABELS, JSON_PREFIX, LABEL_MEMBERS, as_number, scan_shard
from queuesvc._sources.index.columns import Named
from queuesvc._sources.index.merge import column_names, merge
from queuesvc._sources.index.shard_scan import ShardJob, index_shards
from queuesvc._sources.index.spans import SpanReader
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext


class WebDatasetFormat(Format):
    name = "webdataset"
    options = record_files.COLUMN_OPTIONS

    def select(self, context: ScanContext) -> list[str]:
        return [name for name in context.files if name.lower().endswith((".tar", ".tar.gz", ".tgz"))]

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        settings = {"image": context.option("image", str), "label": record_files.label_option(context)}
        splits = {
            split: index_shards(context, scan_shard, [_job(context, name, settings) for name in names])
            for split, names in record_files.by_split(context, files).items()
        }
        shards = [shard for found in splits.values() for shard in found]
        metas = [shard.index.meta for shard in shards]
        if not any(meta["has_images"] for meta in metas):
            members = {extension for meta in metas for extension in meta["extensions"]}
            if settings["image"] is not None:
                raise unknown("member", settings["image"], members, repr(context.location))
            raise ConfigError(f"{context.location!r} holds no images, only such members as {some(sorted(members))}")
        if any(meta["has_dotted_stems"] for meta in metas):
            context.note_correction("it cut the stems of tar members at their first dot")
        names = sorted(column_names(shards))
        usual = [name for name in names if name in LABEL_MEMBERS] or JSON_LABELS
        label = record_files.label_name(context, "member", names, usual, context.location)
        if label is None and any(meta["has_folders"] for meta in metas):
            context.warn(
                'folders in a WebDataset shard are no classes or splits; if they are meant so, set format = "tar"'
            )
        tables = {split: merge(context, found, label) for split, found in splits.items()}
        if isinstance(label, str) and not label.startswith(JSON_PREFIX):
            _convert_numeric_labels(context, list(tables.values()))
        return tables

    def reader(self, table: Table, access: Access) -> Reader:
        return SpanReader(table, access)


def _job(context: ScanContext, name: str, settings: JsonDict) -> ShardJob:
    def inflate(file: BinaryIO) -> Iterator[bytes]:
        return streams.chunks(streams.Inflated(file, "GZIP", name))

    gzipped = streams.sniff_compression(context.open(name).read(0, 4)) == "GZIP"
    return ShardJob(name, context.add_shard(name, inflate if gzipped else None), settings)


def _convert_numeric_labels(context: ScanContext, tables: list[Table]) -> None:
    """Members are text. Labels become numbers only if all are plainly numbers or missing, so `007` stays a name."""
    named = [(table, table.labels) for table in tables if isinstance(table.labels, Named)]
    names = {name for _, labels in named for name in labels.names}
    missing = set(filter(is_missing, names)).difference(context.classes or ())
    numbers = {name: as_number(name) for name in names - missing}
    if not numbers or any(isinstance(number, str) for number in numbers.values()):
        return
    if missing:
        stand_in = math.nan if any(isinstance(number, float) for number in numbers.values()) else -1
        numbers |= dict.fromkeys(missing, stand_in)
        context.warn(f"labels that read {some(sorted(missing))} are missing numbers, and become {stand_in}")
        context.note_correction("it took labels such as NA for class names, and the numbers beside them too")
    for table, labels in named:
        # A record without the member has the code -1, which picks the last value.
        table.labels = np.array([*(numbers[name] for name in labels.names), -1])[labels.codes]
