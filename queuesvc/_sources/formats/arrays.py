"""NumPy's `.npy` and `.npz` files. Arrays are mapped where they lie; compressed ones are inflated once."""

import contextlib
import posixpath
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._base.types import Array
from queuesvc._formats import npy
from queuesvc._formats.idx import ArrayHeader
from queuesvc._formats.streams import chunks, damaged
from queuesvc._sources import splits
from queuesvc._sources.format import Table
from queuesvc._sources.formats import record_files, rows
from queuesvc._sources.formats.pixel_layout import SHAPE_OPTIONS
from queuesvc._sources.label_names import label_names
from queuesvc._sources.scan_context import ScanContext

_IMAGE_WORDS = frozenset(("x", "xs", "image", "images", "img", "imgs", "data", "pixels", "inputs", "features"))
_LABEL_WORDS = frozenset(label_names("arrays"))
_LOCAL_HEADER = struct.Struct("<26xHH")


class _Entry(NamedTuple):
    """An array of which only the header has been read."""

    file: str
    member: zipfile.ZipInfo | None
    header: ArrayHeader

    @property
    def name(self) -> str:
        """The key in a `.npz` file, or a `.npy` file's own name."""
        return (self.member.filename if self.member else posixpath.basename(self.file))[: -len(".npy")]

    @property
    def where(self) -> str:
        return f"{self.file}[{self.name}]" if self.member else self.file

    @property
    def words(self) -> list[str]:
        return splits.words(self.name)

    @property
    def place(self) -> str:
        """Its `.npz` file or its folder."""
        return self.file if self.member else posixpath.dirname(self.file)

    @property
    def pairing(self) -> tuple[str, ...]:
        """The same for images and their labels, as for `x_train` and `y_train`."""
        return self.place, *(word for word in self.words if word not in _IMAGE_WORDS | _LABEL_WORDS)

    @property
    def base_name(self) -> str:
        """Its name without numbers and splits, which is the same for all shards and splits of one array."""
        return "_".join(word for word in self.words if not word.isdigit() and not splits.split_in(word))

    @property
    def split(self) -> str | None:
        return splits.split_in(self.name)

    @property
    def named_as_images(self) -> bool:
        return not _IMAGE_WORDS.isdisjoint(self.words)

    @property
    def named_as_labels(self) -> bool:
        return not _LABEL_WORDS.isdisjoint(self.words)

    def is_called(self, name: str) -> bool:
        """`x` stands for `x_train` and `x_test` too."""
        return name.removesuffix(".npy") in (self.name, self.base_name)


class ArraysFormat(rows.RowsFormat):
    name = "arrays"
    options = record_files.COLUMN_OPTIONS | SHAPE_OPTIONS

    def select(self, context: ScanContext) -> list[str]:
        return [name for name in context.files if name.lower().endswith((".npy", ".npz"))]

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        entries = [entry for name in files for entry in _entries(context, name)]
        images = _images(context, entries)
        others = [entry for entry in entries if entry not in images]
        if not context.is_folder and images[0].member is None:
            others += _label_files(context, images, files)
        labels = {entry: _labels_of(context, entry, images, others) for entry in images}
        used = {*images, *(entry for found in labels.values() for entry in found)}
        for entry in entries:
            if entry not in used:
                context.ignore(entry.where, "an array that is neither the images nor the labels")
        return {
            split: rows.table(context, [_records(context, entry, labels[entry], group) for entry in group])
            for split, group in _by_split(context, images).items()
        }


def _entries(context: ScanContext, name: str) -> list[_Entry]:
    shard = context.open(name)
    if not name.lower().endswith(".npz") and shard.read(0, 2) != b"PK":
        return [_Entry(name, None, npy.read_header(shard.open(), shard.location))]
    with _zip_errors(shard.location, shard.size), zipfile.ZipFile(shard.open()) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        return [_Entry(name, m, npy.read_header(archive.open(m), f"{shard.location}[{m.filename}]")) for m in members]


@contextlib.contextmanager
def _zip_errors(name: str, offset: int) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, struct.error) as error:
        raise damaged(name, offset, f"the .npz file is cut or damaged ({error})") from None


def _images(context: ScanContext, entries: list[_Entry]) -> list[_Entry]:
    names = {entry.name for entry in entries}
    if (chosen := context.option("image", str)) is not None:
        if found := [entry for entry in entries if entry.is_called(chosen)]:
            return found
        raise unknown("array", chosen, names, repr(context.location))
    # Arrays of objects stay candidates, so that they are refused with the right reason.
    possible = [entry for entry in entries if len(entry.header.shape) > 1 or entry.header.dtype.hasobject]
    possible = [entry for entry in possible if not entry.named_as_labels]
    possible = [entry for entry in possible if len(entry.header.shape) > 2] or possible
    found = [entry for entry in possible if entry.named_as_images] or possible
    is_one_array = len({entry.base_name for entry in found}) == 1
    share_a_file_and_split = len({(entry.file, entry.split) for entry in found}) < len(found)
    if not is_one_array or (share_a_file_and_split and not found[0].named_as_images):
        raise record_files.undecided("image", "array", names, [entry.name for entry in found], context.location)
    return found


def _label_files(context: ScanContext, images: list[_Entry], known: list[str]) -> list[_Entry]:
    """Files of labels that lie beside those that the path names."""
    wanted, found = _wanted_labels(context), []
    for name in record_files.beside(context, images[0].file):
        if not name.lower().endswith(".npy") or name in known:
            continue
        candidate = images[0]._replace(file=name)  # only its name is looked at
        if wanted:
            holds_labels = any(map(candidate.is_called, wanted))
        else:
            is_paired = candidate.named_as_labels and any(candidate.pairing == entry.pairing for entry in images)
            holds_labels = is_paired or candidate.name.lower() in _LABEL_WORDS
        if holds_labels:
            found += _entries(context, name)
    return found


def _wanted_labels(context: ScanContext) -> list[str]:
    chosen = record_files.label_option(context)
    return [chosen] if isinstance(chosen, str) else chosen or []


def _labels_of(context: ScanContext, image: _Entry, images: list[_Entry], others: list[_Entry]) -> list[_Entry]:
    is_alone = sum(entry.place == image.place for entry in images) == 1
    near = [entry for entry in others if entry.place == image.place]

    def choose(candidates: list[_Entry]) -> list[_Entry]:
        found = [entry for entry in candidates if entry.pairing == image.pairing]
        if not found and image.split:
            found = [entry for entry in candidates if set(entry.pairing) >= set(image.pairing)]
        if not found and is_alone:
            found = [entry for entry in candidates if entry.split in (image.split, None)]
        if len(found) > 1:
            raise record_files.undecided("label", "array", {e.name for e in near}, [e.name for e in found], image.where)
        return found

    wanted, labels = _wanted_labels(context), []
    for name in wanted:
        if not (found := choose([entry for entry in near if entry.is_called(name)])):
            raise unknown("array", name, {entry.name for entry in near}, f"{context.location!r}, for {image.where!r}")
        labels += found
    if not wanted:
        labels = choose([entry for entry in near if entry.named_as_labels])
    if not labels and image.name == "arr_0" and [entry.name for entry in near] == ["arr_1"]:
        return near  # np.savez(file, images, labels)
    if not labels:
        context.warn(f"no array of labels goes with {image.where!r}, so its labels are -1; the option label names one")
    return labels


def _by_split(context: ScanContext, images: list[_Entry]) -> dict[str, list[_Entry]]:
    paths = {f"{e.file}/{e.name}" if e.member and e.split else e.where: e for e in images}
    return {split: [paths[path] for path in found] for split, found in record_files.by_split(context, paths).items()}


def _records(context: ScanContext, images: _Entry, labels: list[_Entry], group: list[_Entry]) -> rows.FileRecords:
    name = images.where if sum(entry.file == images.file for entry in group) > 1 else images.file
    columns = [_stored(context, entry, "biufSU").view(context.shards) for entry in labels]
    if isinstance(context.options.get("label"), list):
        columns = [_stack(columns, name)]
    return rows.FileRecords(name, _stored(context, images, "biuf"), columns[0] if columns else None)


def _stack(columns: list[Array], name: str) -> Array:
    try:
        return np.column_stack(columns).astype(np.float32)
    except ValueError:
        raise ConfigError(f"the label arrays of {name!r} must all hold numbers, one row for each image") from None


def _stored(context: ScanContext, entry: _Entry, kinds: str) -> rows.StoredArray:
    where, header, member = context.root + entry.where, entry.header, entry.member
    if header.dtype.kind not in kinds or not header.dtype.itemsize:
        pickled = ", and objects are never unpickled" if header.dtype.hasobject else ""
        raise ConfigError(f"{where!r} holds {header.dtype} values{pickled}; save it as a plain array of numbers")
    if member is None:
        shard = context.add_shard(entry.file, mapped=True)
        header.check_size(shard.size, where)
        return rows.StoredArray.from_header(header, shard)
    header.check_size(member.file_size, where)

    def content(file: BinaryIO) -> Iterator[bytes]:
        with _zip_errors(where, member.header_offset), zipfile.ZipFile(file) as archive:
            yield from chunks(archive.open(member))

    if member.compress_type != zipfile.ZIP_STORED:
        shard = context.add_shard(entry.file, content, mapped=True)
        header.check_size(shard.size, where)
        return rows.StoredArray.from_header(header, shard)
    shard = context.add_shard(entry.file, mapped=True)
    header.check_size(sum(map(len, content(shard.open()))), where)  # reading it through tests its checksum
    skipped = sum(_LOCAL_HEADER.unpack(shard.read(member.header_offset, _LOCAL_HEADER.size)))
    return rows.StoredArray.from_header(header, shard, member.header_offset + _LOCAL_HEADER.size + skipped)
