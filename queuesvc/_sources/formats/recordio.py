"""RecordIO packs, as im2rec and InsightFace write them: `NAME.rec`, and perhaps `NAME.idx` and `property` beside it."""

import array
import io
import posixpath
from collections.abc import Iterator

import numpy as np

from queuesvc._base.encoding import decode_text
from queuesvc._base.errors import BadRecord, DataLoss
from queuesvc._base.types import Array
from queuesvc._formats import recordio
from queuesvc._sources.base import Record
from queuesvc._sources.format import Access, Format, Reader, Table
from queuesvc._sources.formats import record_files
from queuesvc._sources.index.merge import merge
from queuesvc._sources.index.shard_index import ShardIndexBuilder
from queuesvc._sources.index.shard_scan import ShardJob, index_shards
from queuesvc._sources.index.spans import SpanReader
from queuesvc._sources.scan_context import ScanContext

_LABEL, _LABEL_LIST = "label", "labels"
_MAX_INT32 = 2**31 - 1


class RecordIOFormat(Format):
    name = "recordio"

    def select(self, context: ScanContext) -> list[str]:
        named = [name for name in context.files if name.lower().endswith(".rec")]
        # Some people give TFRecord files this extension.
        return named if any(context.head(name, len(recordio.MAGIC)) == recordio.MAGIC for name in named) else []

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        tables = {}
        for split, names in record_files.by_split(context, files).items():
            shards = index_shards(context, scan_pack, [_job(context, name) for name in names])
            tables[split] = merge(context, shards, _LABEL)
        return tables

    def reader(self, table: Table, access: Access) -> Reader:
        return _PackReader(table, access)


def _job(context: ScanContext, name: str) -> ShardJob:
    neighbours = record_files.beside(context, name)
    listing = posixpath.splitext(name)[0] + ".idx"
    face_property = posixpath.join(posixpath.dirname(name), "property")
    if face_property in neighbours:
        context.open(face_property)
    settings = {"max_bytes": context.limits.max_image_bytes, "has_property": face_property in neighbours}
    return ShardJob(name, context.add_shard(name), settings, context.open(listing) if listing in neighbours else None)


def scan_pack(job: ShardJob) -> ShardIndexBuilder:
    """What the labels mean is known only at the end, since InsightFace writes its header after the images."""
    facts, labels = array.array("q"), array.array("f")
    is_face_pack = job.settings["has_property"]
    for key, offset, record in _records(job):
        if not record.image and len(record.labels) > 1:
            is_face_pack = True
            continue
        facts.extend((key, offset, len(record.image), record.stored_bytes, len(record.labels)))
        labels.frombytes(record.labels.tobytes())
    rows = np.frombuffer(facts, np.int64).reshape(-1, 5)
    builder = ShardIndexBuilder(_LABEL)
    values = _label_cells(np.frombuffer(labels, np.float32), rows[:, -1], is_face_pack, builder)
    for row, cells in zip(rows, values, strict=True):
        key, *place, _ = row.tolist()
        builder.add(str(key), place, cells)
    return builder


def _label_cells(
    labels: Array, counts: Array, is_face_pack: bool, builder: ShardIndexBuilder
) -> Iterator[dict[str, object]]:
    """For each record, from all the labels end to end and how many each record has."""
    starts = np.cumsum(counts) - counts
    if is_face_pack or (counts == 1).all():
        first = labels[starts]
        are_classes = ((first == np.round(first)) & (np.abs(first) < _MAX_INT32)).all()
        return ({_LABEL: int(label) if are_classes else label[None]} for label in first)
    name = _LABEL if (counts == counts[0]).all() else _LABEL_LIST
    if name == _LABEL_LIST:
        builder.warn(f"the records have different numbers of labels, so those are in the field {name!r}")
    return ({name: labels[start : start + count]} for start, count in zip(starts, counts, strict=True))


def _records(job: ShardJob) -> Iterator[tuple[int, int, recordio.ImageRecord]]:
    """Keys, offsets and records in the order of the pack. Without a `.idx` file, keys count from 0."""
    file, location, max_bytes = job.shard.open(), job.shard.location, job.settings["max_bytes"]
    if job.side_file is None:
        key = 0
        while (offset := file.tell()) < job.shard.size:
            yield key, offset, recordio.read_record(file, location, offset, max_bytes)
            key += 1
        return
    listing = job.side_file
    for entry in _read_listing(listing.read(0, listing.size), listing.location):
        key, offset = entry.tolist()
        file.seek(offset)
        try:
            yield key, offset, recordio.read_record(file, location, offset, max_bytes)
        except DataLoss as error:
            raise DataLoss(f"{error} (key {key} of {listing.location!r})") from None


def _read_listing(content: bytes, location: str) -> Array:
    """The key and the offset on each line, sorted by offset."""
    numbers = array.array("q")
    for number, line in enumerate(io.StringIO(decode_text(content, location), newline=None), 1):
        words = line.split()
        if words and not (len(words) == 2 and all(word.isdecimal() and len(word) < 19 for word in words)):
            raise DataLoss(f"{location}, line {number}: expected a key and an offset, not {line.strip()[:60]!r}")
        numbers.extend(map(int, words))
    entries = np.frombuffer(numbers, np.int64).reshape(-1, 2)
    return entries[np.argsort(entries[:, 1], kind="stable")]


class _PackReader(SpanReader):
    def __init__(self, table: Table, access: Access) -> None:
        super().__init__(table, access)
        self._stored_bytes = np.asarray(table.places["more"])[:, 0]

    def read(self, index: int) -> Record:
        shard, offset, _ = self.place(index)
        stored = shard.read(offset, int(self._stored_bytes[index]))
        try:
            record = recordio.read_record(io.BytesIO(stored), shard.location, offset, len(stored))
        except DataLoss as error:
            raise BadRecord(str(error)) from None
        return Record(record.image, shard.stamp)
