"""Scans one shard: groups its members into records, and reads the values of the small ones."""

import contextlib
import io
import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from typing import BinaryIO

import numpy as np

from queuesvc._base.errors import ConfigError, DataLoss
from queuesvc._base.types import Array
from queuesvc._formats import npy, tar
from queuesvc._sources.formats import record_files
from queuesvc._sources.formats.webdataset import stems
from queuesvc._sources.index.cells import MAX_TEXT_BYTES
from queuesvc._sources.index.shard_index import ShardIndexBuilder
from queuesvc._sources.index.shard_scan import ShardJob
from queuesvc._sources.index.spans import NOWHERE
from queuesvc._sources.scan_context import is_image, key_of
from queuesvc._storage.base import hidden

JSON_PREFIX = "json."
LABEL_MEMBERS = (*record_files.LABEL_NAMES, "cls.txt", "label.txt", "class.txt")
JSON_LABELS = tuple(JSON_PREFIX + name for name in record_files.LABEL_NAMES)

_NUMERIC_MEMBERS = ("cls2", "index", "inx", "control", "weight")
_MAX_MEMBER_BYTES = 1 << 20
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FLOAT = re.compile(r"-?[0-9]*\.[0-9]+([eE][-+]?[0-9]+)?|-?[0-9]+[eE][-+][0-9]+")
_BINARY = b"\xff"
"""Stands for content that cannot be a field."""

Members = dict[str, tar.Member]
"""The members of one record, by extension in lower case."""


def scan_shard(job: ShardJob) -> ShardIndexBuilder:
    """The settings are the options `image` and `label`."""
    return _ShardScan(job).run()


class _ShardScan:
    def __init__(self, job: ShardJob) -> None:
        self._name, self._shard = job.name, job.shard
        image, label = job.settings["image"], job.settings["label"]
        self._image_choices = [] if image is None else [choice.lstrip(".").lower() for choice in image.split(";")]
        self._chosen_labels = [label] if isinstance(label, str) else label or []
        self._numeric = (*_NUMERIC_MEMBERS, *(label if isinstance(label, list) else ()))
        self._builder = ShardIndexBuilder(self._chosen_labels or (*LABEL_MEMBERS, *JSON_LABELS))
        self._contents: dict[int, bytes] = {}
        """Of the small members, by offset. They are held to the end, since those of a record need not be adjacent."""

    def run(self) -> ShardIndexBuilder:
        file = self._shard.open()
        members = []
        for member in regular_members(file, self._shard.location, self._ignore):
            members.append(member)
            is_structured = member.name.lower().endswith(("json", "npy"))
            if member.length <= (_MAX_MEMBER_BYTES if is_structured else MAX_TEXT_BYTES) and not is_image(member.name):
                file.seek(member.offset)
                self._contents[member.offset] = file.read(member.length)
        chosen = (*self._image_choices, *self._chosen_labels)
        records = group_members(members, self._shard.location, chosen)
        images = [self._add_record(stem, record) for stem, record in records.items()]
        self._builder.notes = {
            "has_images": any(images),
            "extensions": [] if any(images) else sorted({name for record in records.values() for name in record}),
            "has_folders": len(set(map(posixpath.dirname, records))) > 1,
            "has_dotted_stems": any("." in posixpath.basename(stem) for stem in records),
        }
        return self._builder

    def _ignore(self, member: tar.Member, reason: str) -> None:
        self._builder.ignore(f"{self._name}:{member.name}", reason)

    def _add_record(self, stem: str, record: Members) -> bool:
        """Whether it has an image."""
        key = key_of(stem)
        image = self._image_of(record, key)
        if image is None and not any(extension in self._builder.labels for extension in record):
            for member in record.values():
                self._ignore(member, "a member that goes with no image")
            return False
        values: dict[str, object] = {}
        for extension, member in record.items():
            if member is not image:
                values |= self._values(extension, self._contents.get(member.offset, _BINARY))
        self._builder.add(key, (NOWHERE, 0) if image is None else (image.offset, image.length), values)
        return image is not None

    def _image_of(self, record: Members, key: str) -> tar.Member | None:
        if self._image_choices:
            return next((record[choice] for choice in self._image_choices if choice in record), None)
        images = [extension for extension, member in record.items() if is_image(member.name)]
        if len(images) > 1:
            raise record_files.undecided("image", "member", record, images, f"{key_of(self._name)}:{key}")
        return record[images[0]] if images else None

    def _values(self, extension: str, content: bytes) -> dict[str, object]:
        if extension.endswith("npy"):
            return {extension: _array(content)}
        try:
            text = content.decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            return {extension: _BINARY}
        if extension != "json":
            return {extension: as_number(text) if extension in self._numeric else text or None}
        try:
            parsed = json.loads(text)
        except (ValueError, RecursionError) as error:
            self._builder.warn(f"some json members are not valid JSON ({type(error).__name__})")
            parsed = None
        if not isinstance(parsed, dict):
            return {extension: parsed}
        values = {}
        for name, value in parsed.items():
            valid_name = name.encode(errors="backslashreplace").decode()
            values[JSON_PREFIX + valid_name] = json.dumps(value) if isinstance(value, dict) else value
        return values


def regular_members(file: BinaryIO, location: str, ignore: Callable[[tar.Member, str], None]) -> Iterator[tar.Member]:
    """The files that have an extension and are not hidden. A hard link has the content of its target."""
    earlier: dict[str, tar.Member] = {}
    for member in tar.members(file, location):
        if member.hard_link in earlier:
            member = earlier[member.hard_link]._replace(name=member.name)
        earlier[member.name] = member
        parts = _path_parts(member.name)
        if any(map(hidden, parts)):
            ignore(member, "hidden")
        elif not member.is_file:
            ignore(member, "not a regular file")
        elif not parts[-1].partition(".")[2]:
            ignore(member, "not an image")
        else:
            yield member


def group_members(members: list[tar.Member], location: str, chosen: Collection[str] = ()) -> dict[str, Members]:
    """The records of a shard, by stem. `chosen` are the extensions that options name."""
    cut_names = []
    groups: dict[str, list[str]] = {}
    for member in members:
        *folders, last = _path_parts(member.name)
        start, _, extension = last.partition(".")
        start = "/".join((*folders, start))
        cut_names.append((start, extension))
        groups.setdefault(start, []).append(extension)
    long_stems = stems.long_stems(groups, chosen, LABEL_MEMBERS)
    records: dict[str, Members] = {}
    for member, (stem, extension) in zip(members, cut_names, strict=True):
        if middles := long_stems.get(stem):
            middle, extension = stems.split_extension(extension, middles)
            stem = f"{stem}.{middle}" if middle else stem
        record = records.setdefault(stem, {})
        extension = key_of(extension.lower())
        if extension in record:
            raise ConfigError(f"{location!r} holds {member.name!r} twice; each record needs a name of its own")
        record[extension] = member
    return records


def _path_parts(name: str) -> list[str]:
    return [part for part in name.split("/") if part not in ("", ".")] or ["."]


def _array(content: bytes) -> Array | bytes:
    with contextlib.suppress(DataLoss):
        header = npy.read_header(io.BytesIO(content), "")
        header.check_size(len(content), "")
        if header.dtype.kind in "biuf":
            order = "F" if header.fortran_order else "C"
            return np.ndarray(header.shape, header.dtype, content, header.offset, order=order)  # type: ignore[arg-type]
    return _BINARY


def as_number(text: str) -> int | float | str:
    """`text` itself unless it is plainly a number: `007` is not."""
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text
