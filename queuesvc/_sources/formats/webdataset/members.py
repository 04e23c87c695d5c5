"""Scans one shard: groups its members into records, and reads the values of the small ones."""

import codecs
import contextlib
import functools
import io
import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from typing import BinaryIO, NamedTuple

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
_MASK_MEMBERS = ("mask", "seg", "segmentation", "label", "annotation", "gt")
_TEXT_MEMBER = "txt"
_MAX_MEMBER_BYTES = 1 << 20
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FLOAT = re.compile(r"-?[0-9]*\.[0-9]+([eE][-+]?[0-9]+)?|-?[0-9]+[eE][-+][0-9]+")
_BINARY = b"\xff"
"""Stands for content that cannot be a field."""

Members = dict[str, tar.Member]
"""The members of one record, by extension in lower case."""


class Member(NamedTuple):
    start: str
    """Its name up to the first dot of the last part."""
    extension: str
    """All that follows that dot."""
    is_image: bool
    entry: tar.Member


def scan_shard(job: ShardJob) -> ShardIndexBuilder:
    """The settings are the options `image` and `label`."""
    try:
        return _ShardScan(job).run(record_by_record=True)
    except _NotInOrder:
        return _ShardScan(job).run(record_by_record=False)


class _NotInOrder(Exception):
    """Records cannot be told apart as they come: their members are scattered or linked, or stems may have dots."""


class _ShardScan:
    def __init__(self, job: ShardJob) -> None:
        self._name, self._shard = job.name, job.shard
        image, label = job.settings["image"], job.settings["label"]
        self._image_choices = [] if image is None else [choice.lstrip(".").lower() for choice in image.split(";")]
        self._chosen_labels = [label] if isinstance(label, str) else label or []
        self._chosen = (*self._image_choices, *self._chosen_labels)
        self._numeric = (*_NUMERIC_MEMBERS, *(label if isinstance(label, list) else ()))
        self._builder = ShardIndexBuilder(self._chosen_labels or (*LABEL_MEMBERS, *JSON_LABELS))
        self._contents: dict[int, bytes] = {}
        """Of the small members that are not yet in a record, by offset."""
        self._stems: set[str] = set()
        self._extensions: set[str] = set()
        self._images = 0
        self._has_text = False

    def run(self, record_by_record: bool) -> ShardIndexBuilder:
        """Unless it goes record by record, it holds every small member of the shard until the end."""
        file = self._shard.open()
        members = regular_members(file, self._shard.location, self._ignore, follow_links=not record_by_record)
        pending: list[Member] = []
        for member in members:
            if record_by_record:
                if pending and member.start != pending[0].start:
                    self._add_records(pending)
                    pending = []
                if member.start in self._stems or ("." in member.extension and member.is_image):
                    raise _NotInOrder
            pending.append(member)
            if not member.is_image:
                self._read_content(file, member.entry)
        self._add_records(pending)
        if not self._has_text:  # Members that are all empty are no field, and so not in the fingerprint.
            self._builder.discard(_TEXT_MEMBER)
        self._builder.meta = {
            "has_images": self._images > 0,
            "extensions": [] if self._images else sorted(self._extensions),
            "has_folders": len(set(map(posixpath.dirname, self._stems))) > 1,
            "has_dotted_stems": any("." in posixpath.basename(stem) for stem in self._stems),
        }
        return self._builder

    def _read_content(self, file: BinaryIO, member: tar.Member) -> None:
        is_structured = member.name.lower().endswith(("json", "npy"))
        if member.length <= (_MAX_MEMBER_BYTES if is_structured else MAX_TEXT_BYTES):
            file.seek(member.offset)
            self._contents[member.offset] = file.read(member.length)

    def _add_records(self, members: list[Member]) -> None:
        for stem, record in group_members(members, self._shard.location, self._chosen).items():
            self._stems.add(stem)
            self._extensions.update(record)
            self._add_record(stem, record)
        self._contents.clear()

    def _ignore(self, member: tar.Member, reason: str) -> None:
        self._builder.ignore(f"{self._name}:{member.name}", reason)

    def _add_record(self, stem: str, record: Members) -> None:
        key = key_of(stem)
        image = self._image_of(record, key)
        if image is None and not any(extension in self._builder.labels for extension in record):
            for member in record.values():
                self._ignore(member, "a member that goes with no image")
            return
        values: dict[str, object] = {}
        for extension, member in record.items():
            if member is not image:
                values |= self._values(extension, self._contents.get(member.offset, _BINARY))
        self._builder.add(key, (NOWHERE, 0) if image is None else (image.offset, image.length), values)
        self._images += image is not None

    def _image_of(self, record: Members, key: str) -> tar.Member | None:
        if self._image_choices:
            return next((record[choice] for choice in self._image_choices if choice in record), None)
        images = [extension for extension, member in record.items() if is_image(member.name)]
        if len(images) > 1:
            images = [extension for extension in images if not is_mask(extension)] or images
        if len(images) > 1:
            error = record_files.undecided("image", "member", record, images, f"{key_of(self._name)}:{key}")
            raise ConfigError(f"{error}; if another is its mask, set masks to that one too")
        return record[images[0]] if images else None

    def _values(self, extension: str, content: bytes) -> dict[str, object]:
        if extension.endswith("npy"):
            return {extension: _array(content)}
        try:
            text = content.removeprefix(codecs.BOM_UTF8).decode().strip()
        except UnicodeDecodeError:
            self._has_text |= extension == _TEXT_MEMBER
            return {extension: _BINARY}
        if extension == _TEXT_MEMBER:
            self._has_text |= bool(text)
            if extension not in self._chosen_labels:
                return {extension: text}  # An empty caption is not a missing one.
        if extension != "json":
            return {extension: as_number(text) if extension in self._numeric else text or None}
        try:
            parsed = json.loads(text)
        except (ValueError, RecursionError) as error:
            self._builder.warn(f"some json members are not valid JSON ({type(error).__name__})")
            parsed = None
        if not isinstance(parsed, dict):
            return {extension: parsed}
        return {_json_column(key): json.dumps(value) if type(value) is dict else value for key, value in parsed.items()}


@functools.lru_cache(maxsize=1024)
def _json_column(key: str) -> str:
    return JSON_PREFIX + key.encode(errors="backslashreplace").decode()


def is_mask(extension: str) -> bool:
    """Whether a member such as `mask.png` is a record's mask, if the record has another picture."""
    return extension.partition(".")[0] in _MASK_MEMBERS


def regular_members(
    file: BinaryIO, location: str, ignore: Callable[[tar.Member, str], None], follow_links: bool = True
) -> Iterator[Member]:
    """The files that have an extension and are not hidden. A hard link has the content of its target."""
    earlier: dict[str, tar.Member] = {}
    for entry in tar.members(file, location):
        if follow_links:
            if entry.hard_link in earlier:
                entry = earlier[entry.hard_link]._replace(name=entry.name)
            earlier[entry.name] = entry
        elif entry.hard_link:
            raise _NotInOrder
        folder, slash, last = entry.name.rpartition("/")
        folder, is_hidden = _tidy_folder(folder + slash)
        start, _, extension = last.partition(".")
        if is_hidden or not last or hidden(last):
            ignore(entry, "hidden")
        elif not entry.is_file:
            ignore(entry, "not a regular file")
        elif not extension:
            ignore(entry, "not an image")
        else:
            yield Member(folder + start, extension, is_image(last), entry)


@functools.lru_cache(maxsize=1024)
def _tidy_folder(folder: str) -> tuple[str, bool]:
    """A member's folder without `./` and doubled slashes, and whether it is hidden."""
    parts = [part for part in folder.split("/") if part not in ("", ".")]
    return "".join(part + "/" for part in parts), any(map(hidden, parts))


def group_members(members: list[Member], location: str, chosen: Collection[str] = ()) -> dict[str, Members]:
    """The records of a shard, by stem. `chosen` are the extensions that options name."""
    long_stems = {}
    if any("." in member.extension for member in members):
        groups: dict[str, list[str]] = {}
        for member in members:
            groups.setdefault(member.start, []).append(member.extension)
        long_stems = stems.long_stems(groups, chosen, LABEL_MEMBERS)
    records: dict[str, Members] = {}
    for stem, extension, _, entry in members:
        if middles := long_stems.get(stem):
            middle, extension = stems.split_extension(extension, middles)
            stem = f"{stem}.{middle}" if middle else stem
        record = records.setdefault(stem, {})
        extension = key_of(extension.lower())
        if extension in record:
            raise ConfigError(f"{location!r} holds {entry.name!r} twice; each record needs a name of its own")
        record[extension] = entry
    return records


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
