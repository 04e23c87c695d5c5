"""Annotations inside record files: the columns of Parquet and Arrow, the features of TFRecord, and tar members."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from queuesvc._base.errors import BadRecord, InvalidArgument
from queuesvc._base.text import unknown
from queuesvc._base.types import JsonDict
from queuesvc._formats import example, tfrecord
from queuesvc._sources.annotations.builder import CLASS_MASKS, OBJECTS, Item, MaskFile
from queuesvc._sources.annotations.discovery import YOLO_ROW
from queuesvc._sources.annotations.mask_decoding import MaskDecoder
from queuesvc._sources.annotations.options import CAPTION_NAMES, MASK_NAMES
from queuesvc._sources.annotations.readers import captions, objects, voc, yolo
from queuesvc._sources.annotations.readers.job import Job
from queuesvc._sources.annotations.readers.regions import run_lengths_of
from queuesvc._sources.annotations.readers.tables import choose_column
from queuesvc._sources.format import IRREGULAR, Table
from queuesvc._sources.formats.columnar.files import FILE_TYPES, ColumnarFile, holds_bytes
from queuesvc._sources.formats.manifest.table import take_rows
from queuesvc._sources.formats.webdataset import members
from queuesvc._sources.index.cells import TEXT
from queuesvc._sources.index.shards import Shard
from queuesvc._sources.scan_context import is_image, key_of
from queuesvc._storage.base import Missing

_CORNERS = tuple(f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax"))
_CLASS_NAMES, _CLASS_NUMBERS = "image/object/class/text", "image/object/class/label"
_CLASS_MASK, _OBJECT_MASKS = "image/segmentation/class/encoded", "image/object/mask"
_ROWS_AT_ONCE = 64
_SAMPLED = 64


def _text_columns(table: Table) -> list[str]:
    types = table.fields.types if table.fields else {}
    return [*(name for name, kind in types.items() if kind.kind == TEXT), *table.meta.get(IRREGULAR, ())]


def caption_column(table: Table, wanted: str | None) -> str | None:
    texts = _text_columns(table)
    usual = [form.format(name) for form in ("{}", "{}txt", "{}json", "json{}", "image{}") for name in CAPTION_NAMES]
    return choose_column(texts, usual, wanted) or choose_column(texts, (), f"json.{wanted}")


def read_captions(job: Job) -> None:
    """There may be billions, so they stay in the shards' indexes. Only shards whose indexes lack them are read."""
    table, wanted = job.table, job.context.options.get("caption")
    name = job.builder.caption_field = caption_column(table, wanted)
    if name is None:
        if wanted is not None:
            raise unknown("caption column", wanted, _text_columns(table), repr(job.context.location))
        return
    is_unparsed = job.format == "webdataset" and name.endswith(".json")
    shards = range(len(job.shards)) if is_unparsed else table.meta.get(IRREGULAR, {}).get(name)
    if shards and len(rows := np.flatnonzero(np.isin(np.asarray(table.places["shards"]), shards))):
        part = take_rows(replace(table, columns={}), rows)
        for row, value in _stored_values(job, part, name):
            captions.add_captions(job.builder, int(rows[row]), value, repr(part.keys[row]))


def _stored_values(job: Job, table: Table, name: str) -> Iterator[tuple[int, object]]:
    if job.format == "tfrecord":
        return ((record, _values(features, name)) for record, features in _examples(job, table))
    if job.format == "webdataset":
        return ((record, _member_value(job, shard, found, name)) for record, shard, found in _members(job, table))
    return ((record, cells.get(name)) for record, cells in _cells(job, table, [name]))


def _by_shard(job: Job, table: Table) -> Iterator[tuple[Shard, dict[str, int]]]:
    """Each shard, with its records by the part of their keys that follows the shard's name."""
    numbers, start = np.asarray(table.places["shards"]), 0
    for stop in [*(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]:
        shard = job.shards[numbers[start]]
        marker = key_of(shard.location.rpartition("/")[2]) + ":"
        keys = table.keys.take(np.arange(start, stop))
        yield shard, {key.partition(marker)[2]: record for record, key in enumerate(keys, start)}
        start = stop


def _other_tables(job: Job) -> list[Table]:
    return [table for split, table in job.tables.items() if split != job.split]


def _add_rows(job: Job, rows: list[objects.Row], rows_of_other_splits: Iterable[Any]) -> None:
    if any(objects.names_in(row.objects) for row in rows):
        job.builder.names.update(*map(objects.names_in, rows_of_other_splits))
    if rows:
        objects.add_objects(job, rows)


def _add_mask(job: Job, record: int, name: str, content: bytes | None) -> None:
    if content:
        job.builder.masks[CLASS_MASKS][record] = MaskFile(f"{job.table.keys[record]}:{name}", len(content), content)


# Parquet and Arrow


def read_columnar(job: Job) -> None:
    rows, first = [], _columnar_file(job, job.shards[np.asarray(job.table.places["shards"])[0]])
    binary = [field.name for field in first.schema if holds_bytes(field.type)]
    # With one column of pictures, that is the image, whatever its name.
    mask = choose_column(binary[1:] and binary, (*MASK_NAMES, "label", "labels"), job.context.options.get("masks"))
    if "masks" in job.context.options and mask is None:
        raise unknown("column of masks", job.context.options["masks"], binary, repr(job.context.location))
    has_objects = OBJECTS in first.schema.names and "struct" in str(first.schema.field(OBJECTS).type)
    if not mask and not has_objects:
        return
    for record, cells in _cells(job, job.table, [mask, *((OBJECTS, "height", "width") if has_objects else ())]):
        if mask:
            _add_mask(job, record, mask, cells[mask]["bytes"] if isinstance(cells.get(mask), dict) else cells.get(mask))
        if has_objects:
            size = cells.get("height"), cells.get("width")
            rows.append(objects.Row(record, job.table.keys[record], 0, cells.get(OBJECTS), size))
    job.builder.classes = _object_classes(first)
    others = (cells.get(OBJECTS) for table in _other_tables(job) for _, cells in _cells(job, table, [OBJECTS]))
    _add_rows(job, rows, others)


def _columnar_file(job: Job, shard: Shard) -> ColumnarFile:
    """The file itself: a shard's copy holds only its pictures."""
    return FILE_TYPES[job.format](Shard(-1, shard.location, shard.stamp, job.context.storage))


def _cells(job: Job, table: Table, names: list[str | None]) -> Iterator[tuple[int, JsonDict]]:
    for shard, records in _by_shard(job, table):
        file = _columnar_file(job, shard)
        batches = file.batches([name for name in file.schema.names if name in names], _ROWS_AT_ONCE)
        for number, cells in enumerate(row for batch in batches for row in batch.to_pylist()):
            if str(number) in records:
                yield records[str(number)], cells


def _object_classes(file: ColumnarFile) -> list[str] | None:
    """The names of the `ClassLabel` inside `objects`, however Hugging Face has nested it."""

    def search(feature: Any) -> Iterator[list[str]]:
        if isinstance(feature, dict) and isinstance(feature.get("names"), list):
            yield list(map(str, feature["names"]))
        elif isinstance(feature, dict):
            for key in ("feature", *objects.LABEL_KEYS):
                yield from search(feature.get(key))
        elif isinstance(feature, list) and feature:
            yield from search(feature[0])

    with contextlib.suppress(LookupError, TypeError, ValueError):
        return next(search(json.loads(file.schema.metadata[b"huggingface"])["info"]["features"][OBJECTS]), None)
    return None


# TFRecord


def read_examples(job: Job) -> None:
    builder, mask = job.builder, job.context.options.get("masks", _CLASS_MASK)
    sampled = {name for _, features in itertools.islice(_examples(job, job.table), _SAMPLED) for name in features}
    # ImageNet's records have boxes with no class of their own. They are for cropping, and are no objects.
    builder.has_objects = _CORNERS[0] in sampled and not sampled.isdisjoint((_CLASS_NAMES, _CLASS_NUMBERS))
    if not builder.has_objects and mask not in sampled:
        return
    builder.normalized[:] = True
    for record, features in _examples(job, job.table):
        builder.files[record] = job.table.keys[record]
        try:
            _add_mask(job, record, mask, next(iter(_values(features, mask)), None))
            for item in _example_objects(job, features) if builder.has_objects else ():
                builder.add(record, item)
        except (ValueError, TypeError, InvalidArgument) as error:
            builder.fail(record, OBJECTS, repr(job.table.keys[record]), error)
    for table in _other_tables(job) if _CLASS_NAMES in sampled else ():
        builder.names.update(*(_names(features) for _, features in _examples(job, table)))


def _examples(job: Job, table: Table) -> Iterator[tuple[int, dict[str, example.Feature]]]:
    places = zip(np.asarray(table.places["shards"]), np.asarray(table.places["offsets"]), table.lengths, strict=True)
    for record, (shard, offset, length) in enumerate(places):
        yield record, example.parse(job.shards[shard].read(int(offset) + tfrecord.HEADER_BYTES, int(length)))


def _values(features: dict[str, example.Feature], name: str) -> list[Any]:
    return list(features[name].values().tolist()) if name in features else []


def _names(features: dict[str, example.Feature]) -> list[str]:
    return [name.decode(errors="replace") for name in _values(features, _CLASS_NAMES) if isinstance(name, bytes)]


def _example_objects(job: Job, features: dict[str, example.Feature]) -> list[Item]:
    corners = [_values(features, name) for name in _CORNERS]
    labels: list[Any] = _names(features) or _values(features, _CLASS_NUMBERS)
    if any(len(values) != len(labels) for values in corners):
        raise ValueError(f"it has {len(labels)} classes, and {[len(values) for values in corners]} corners of boxes")
    flags = [_values(features, f"image/object/{name}") for name in ("is_crowd", "difficult")]
    masks, decoder = _values(features, _OBJECT_MASKS), MaskDecoder(None, job.context.limits)
    return [
        Item(
            [values[number] for values in corners],
            label,
            crowd=any(any(values[number : number + 1]) for values in flags),
            region=run_lengths_of(decoder.decode(masks[number])) if len(masks) == len(labels) else None,
        )
        for number, label in enumerate(labels)
    ]


# WebDataset


def read_members(job: Job) -> None:
    """Objects are in a record's `json`, `xml` or `txt` member, and its mask in one such as `mask.png`."""
    wanted = job.context.options.get("masks")
    first_shard = job.shards[np.asarray(job.table.places["shards"])[0]]
    sampled = [record for _, record in _records(first_shard, _SAMPLED)]
    pictures = {name for record in sampled for name, member in record.items() if is_image(member.name)}
    mask = wanted.lstrip(".").lower() if wanted else next(filter(members.is_mask, sorted(pictures)), None)
    if wanted and mask not in pictures:
        raise unknown("member of masks", wanted, pictures, repr(job.context.location))
    mask = mask if len(pictures) > 1 else None
    has_objects = any(_json_objects(first_shard, record)[0] for record in sampled)
    if not has_objects:
        _read_box_files(job, first_shard, sampled)
    if not mask and not has_objects:
        return
    rows = []
    for record, shard, found in _members(job, job.table):
        if mask in found:
            _add_mask(job, record, mask, shard.read(found[mask].offset, found[mask].length))
        if has_objects:
            rows.append(objects.Row(record, job.table.keys[record], 0, *_json_objects(shard, found)))
    others = (_json_objects(shard, own)[0] for table in _other_tables(job) for _, shard, own in _members(job, table))
    _add_rows(job, rows, others)


class _MembersAsFiles(Job):
    """Gives the members with one extension to the readers of files. Each is named for its record's key."""

    def __init__(self, job: Job, extension: str, tables: Iterable[Table]) -> None:
        vars(self).update(vars(job))
        self.pictures = list(job.table.keys)
        self.contents = {
            f"{table.keys[record]}.{extension}": shard.read(own[extension].offset, own[extension].length)
            for table in tables
            for record, shard, own in _members(job, table)
            if extension in own
        }

    def read_each(self, locations: Iterable[str]) -> Iterator[bytes | BadRecord]:
        return (self.contents.get(location, Missing(location)) for location in locations)


def _read_box_files(job: Job, shard: Shard, sampled: list[members.Members]) -> None:
    def texts(name: str) -> list[str]:
        found = (shard.read(own[name].offset, own[name].length) for own in sampled if name in own)
        return [text.decode("ascii", "ignore").strip() for text in found if text.strip()]

    if any("<annotation" in text for text in texts("xml")):
        files = _MembersAsFiles(job, "xml", job.tables.values())
        voc.read_voc(files, {name.removesuffix(".xml"): name for name in files.contents})
    elif "caption" not in job.context.options and 2 * sum(map(bool, map(YOLO_ROW.match, texts("txt")))) > len(
        texts("txt")
    ):
        files = _MembersAsFiles(job, "txt", [job.table])
        yolo.read_yolo(files, yolo.Settings(), [f"{key}.txt" for key in files.pictures])
        if job.builder.caption_field == "txt":
            job.builder.caption_field = None
        job.context.warn('YOLO rows in a shard have no class names or keypoints; format = "tar" reads those files too')


def _records(shard: Shard, max_members: int | None = None) -> Iterable[tuple[str, members.Members]]:
    found = members.regular_members(shard.open(), shard.location, lambda member, reason: None)
    return members.group_members(list(itertools.islice(found, max_members)), shard.location).items()


def _members(job: Job, table: Table) -> Iterator[tuple[int, Shard, members.Members]]:
    for shard, records in _by_shard(job, table):
        yield from ((records[key_of(stem)], shard, found) for stem, found in _records(shard) if key_of(stem) in records)


def _member_value(job: Job, shard: Shard, record: members.Members, name: str) -> object:
    """What a field's name stands for: a member, or a key of the `json` member."""
    key = None if name in record else name.removeprefix(members.JSON_PREFIX)
    member = record.get(name if key in (None, name) else "json")
    if member is None or member.length > job.context.limits.max_image_bytes:
        return None
    content = shard.read(member.offset, member.length)
    if not member.name.lower().endswith(".json"):
        return content
    with contextlib.suppress(ValueError, RecursionError, LookupError, TypeError):
        return json.loads(content) if key is None else json.loads(content)[key]
    return None


def _json_objects(shard: Shard, record: members.Members) -> tuple[Any, tuple[Any, Any]]:
    """The objects, under that key or at the top, and the stated size. Text that is no JSON is refused later."""
    if "json" not in record:
        return None, (None, None)
    try:
        content = json.loads(shard.read(record["json"].offset, record["json"].length))
    except (ValueError, RecursionError, BadRecord):
        return "", (None, None)
    if not isinstance(content, dict):
        return None, (None, None)
    found = content.get(OBJECTS, content.get("annotations"))
    boxes = next((content[key] for key in objects.BOX_KEYS if key in content), None)
    if found is None and isinstance(boxes, list) and all(isinstance(box, list) for box in boxes):
        found = content
    return found, (content.get("height"), content.get("width"))
