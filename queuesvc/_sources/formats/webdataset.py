"""WebDataset shards: tar files in which the members that share a name, up to its first dot, make one record."""

import contextlib
import io
import json
import posixpath
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from queuesvc._base.errors import ConfigError, DataLoss
from queuesvc._base.text import unknown
from queuesvc._base.types import Array
from queuesvc._formats import npy, streams, tar
from queuesvc._sources.format import Access, Format, Reader, Table
from queuesvc._sources.formats import record_files
from queuesvc._sources.index.cells import MAX_TEXT_BYTES, TableBuilder
from queuesvc._sources.index.columns import Named
from queuesvc._sources.index.shards import Shard
from queuesvc._sources.index.spans import NOWHERE, SpanReader
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext, is_image, key_of
from queuesvc._storage.base import hidden

_LABEL_MEMBERS = (*record_files.LABEL_NAMES, "cls.txt", "label.txt", "class.txt")
_NUMERIC_MEMBERS = ("cls2", "index", "inx", "control", "weight")
_JSON = "json."
_MAX_MEMBER_BYTES = 1 << 20
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FLOAT = re.compile(r"-?[0-9]*\.[0-9]+([eE][-+]?[0-9]+)?|-?[0-9]+[eE][-+][0-9]+")

_Sample = dict[str, tar.Member]
"""Members by extension, which is all that follows the first dot."""


class WebDatasetFormat(Format):
    name = "webdataset"
    options = record_files.COLUMN_OPTIONS

    def select(self, context: ScanContext) -> list[str]:
        return [name for name in context.files if name.lower().endswith((".tar", ".tar.gz", ".tgz"))]

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        scans = {split: _Scan(context, names) for split, names in record_files.by_split(context, files).items()}
        if not any(scan.images for scan in scans.values()):
            members = {extension for scan in scans.values() for extension in scan.extensions}
            if (image := context.option("image", str)) is not None:
                raise unknown("member", image, members, repr(context.location))
            raise ConfigError(f"{context.location!r} holds no images, only such members as {some(sorted(members))}")
        names = sorted({name for scan in scans.values() for name in scan.builder.names})
        usual = [name for name in names if name in _LABEL_MEMBERS] or [
            _JSON + name for name in record_files.LABEL_NAMES
        ]
        label = record_files.label_name(context, "member", names, usual, context.location)
        if label is None and any(len(scan.folders) > 1 for scan in scans.values()):
            context.warn("folders in a tar file are not classes; unpack it, or add a .cls member to each record")
        tables = {split: scan.builder.finish(label) for split, scan in scans.items()}
        if isinstance(label, str) and not label.startswith(_JSON):
            _read_numbers(list(tables.values()))
        return tables

    def reader(self, table: Table, access: Access) -> Reader:
        return SpanReader(table, access)


class _Scan:
    def __init__(self, context: ScanContext, files: list[str]) -> None:
        self.builder = TableBuilder(context)
        self.extensions: set[str] = set()
        self.folders: set[str] = set()
        self.images = 0
        self._context = context
        self._image = context.option("image", str)
        label = record_files.label_option(context)
        self._numeric = (*_NUMERIC_MEMBERS, *(label if isinstance(label, list) else ()))
        usual = (*_LABEL_MEMBERS, *(_JSON + name for name in record_files.LABEL_NAMES))
        self._labels = [label] if isinstance(label, str) else label or usual
        for name in context.progress(files, "indexing", "shards"):
            self._add_shard(name)

    def _add_shard(self, name: str) -> None:
        def inflate(file: BinaryIO) -> Iterator[bytes]:
            return streams.chunks(streams.Inflated(file, "GZIP", name))

        gzipped = streams.sniff_compression(self._context.open(name).read(0, 4)) == "GZIP"
        shard = self._context.add_shard(name, inflate if gzipped else None)
        file = shard.open()
        samples: dict[str, _Sample] = {}
        contents: dict[int, bytes] = {}
        for stem, extension, member in self._members(name, shard, file):
            if extension in samples.setdefault(stem, {}):
                raise ConfigError(
                    f"{shard.location!r} holds {member.name!r} twice; each record needs a name of its own"
                )
            samples[stem][extension] = member
            if not is_image(member.name) and member.length <= _MAX_MEMBER_BYTES:
                file.seek(member.offset)
                contents[member.offset] = _short(file.read(member.length), extension)
        for stem, sample in samples.items():
            self._add_sample(name, shard, stem, sample, contents)

    def _members(self, name: str, shard: Shard, file: BinaryIO) -> Iterator[tuple[str, str, tar.Member]]:
        earlier: dict[str, tar.Member] = {}
        for member in tar.members(file, shard.location):
            if member.hard_link in earlier:
                member = earlier[member.hard_link]._replace(name=member.name)
            earlier[member.name] = member
            *folders, last = parts = [part for part in member.name.split("/") if part not in ("", ".")] or ["."]
            stem, _, extension = last.partition(".")
            if any(map(hidden, parts)):
                self._context.ignore(f"{name}:{member.name}", "hidden")
            elif not member.is_file or not extension:
                self._context.ignore(
                    f"{name}:{member.name}", "not an image" if member.is_file else "not a regular file"
                )
            else:
                yield "/".join((*folders, stem)), key_of(extension.lower()), member

    def _add_sample(self, name: str, shard: Shard, stem: str, sample: _Sample, contents: dict[int, bytes]) -> None:
        key = key_of(f"{name}:{stem}")
        self.extensions.update(sample)
        image = self._image_of(sample, key)
        if image is None and not any(extension in self._labels for extension in sample):
            for member in sample.values():
                self._context.ignore(f"{name}:{member.name}", "a member that goes with no image")
            return
        values: dict[str, object] = {}
        for extension, member in sample.items():
            if member is not image:
                values |= self._values(extension, contents.get(member.offset, _BINARY), key)
        self.images += image is not None
        if len(self.folders) < 2:
            self.folders.add(posixpath.dirname(stem))
        place = (NOWHERE, 0) if image is None else (image.offset, image.length)
        self.builder.add(key, shard.number, *place, values, self._labels)

    def _image_of(self, sample: _Sample, key: str) -> tar.Member | None:
        if self._image is not None:
            choices = (choice.lstrip(".").lower() for choice in self._image.split(";"))
            return next((sample[choice] for choice in choices if choice in sample), None)
        images = [extension for extension, member in sample.items() if is_image(member.name)]
        if len(images) > 1:
            raise record_files.undecided("image", "member", sample, images, key)
        return sample[images[0]] if images else None

    def _values(self, extension: str, content: bytes, key: str) -> dict[str, object]:
        if extension.endswith("npy"):
            return {extension: _array(content, key)}
        try:
            text = content.decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            return {extension: _BINARY}
        if extension != "json":
            return {extension: _number(text) if extension in self._numeric else text or None}
        try:
            parsed = json.loads(text)
        except (ValueError, RecursionError) as error:
            self._context.warn(f"some json members are not valid JSON ({type(error).__name__})")
            parsed = None
        if not isinstance(parsed, dict):
            return {extension: parsed}
        return {
            _JSON + name.encode(errors="backslashreplace").decode(): json.dumps(value)
            if isinstance(value, dict)
            else value
            for name, value in parsed.items()
        }


_BINARY = b"\xff"
"""Stands for content that cannot be a field."""


def _short(content: bytes, extension: str) -> bytes:
    """A shard's small members are held until it ends, for nothing makes those of one record adjacent."""
    return content if extension.endswith(("json", "npy")) or len(content) <= MAX_TEXT_BYTES else _BINARY


def _array(content: bytes, key: str) -> Array | bytes:
    with contextlib.suppress(DataLoss):
        header = npy.read_header(io.BytesIO(content), key)
        header.check_size(len(content), key)
        if header.dtype.kind in "biuf":
            return np.ndarray(
                header.shape, header.dtype, content, header.offset, order="F" if header.fortran_order else "C"
            )
    return _BINARY


def _number(text: str) -> int | float | str:
    return int(text) if _INTEGER.fullmatch(text) else float(text) if _FLOAT.fullmatch(text) else text


def _read_numbers(tables: list[Table]) -> None:
    """Members are text. Labels become numbers only if all are plainly numbers, so that `007` stays a name."""
    named = [(table, table.labels) for table in tables if isinstance(table.labels, Named)]
    numbers = {name: _number(name) for _, labels in named for name in labels.names}
    if not any(isinstance(number, str) for number in numbers.values()):
        for table, labels in named:
            table.labels = np.array([*(numbers[name] for name in labels.names), -1])[labels.codes]
