"""Zip archives of image folders, read in place. Several are read as if they were unpacked into one folder."""

import bz2
import itertools
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np

from queuesvc._base.errors import BadRecord, ConfigError, DataLoss
from queuesvc._base.types import Array
from queuesvc._sources.base import Record, Stamp
from queuesvc._sources.format import Access, Format, Reader, Table
from queuesvc._sources.formats.archive.unpacked import merge, read_unpacked
from queuesvc._sources.formats.folder.reading import FOLDER_OPTIONS
from queuesvc._sources.index.shards import Shard
from queuesvc._sources.scan_context import ScanContext, is_image
from queuesvc._storage.base import MISSING

_HEADER = struct.Struct("<4s22xHH")
_SIGNATURE = b"PK\x03\x04"
_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2}
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_MAX_SIDE_FILE_BYTES = 2**30
_LINK = 0o120000
# A local header's extra field need not equal the directory's. Reading a little more saves a second request.
_HEADER_SLACK = 64
_PLACES = {"shard": np.int32, "offset": np.int64, "header": np.int32, "stored": np.int64, "method": np.uint8}


class ZipFormat(Format):
    name = "zip"
    options: ClassVar[Mapping[str, str]] = FOLDER_OPTIONS

    def select(self, context: ScanContext) -> list[str]:
        return [name for name in context.files if name.lower().endswith(".zip")]

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        archives = {}
        for file in context.progress(files, "indexing", "archives"):
            shard = context.add_shard(file)
            archives[file] = {name: (shard, info) for name, info in _entries(shard, context)}
        members = merge(context, archives)
        lengths = {name: info.file_size for name, (_, info) in members.items()}
        listing, splits = read_unpacked(context, files, lengths, lambda name: _read_side_file(*members[name]))
        names = (*_PLACES, "crc")
        # The last place is that of a file that a table lists but the archive lacks.
        all_places = itertools.chain((_place(*members[name]) for name in listing.images), [(0,) * len(names)])
        places = np.fromiter(all_places, [*_PLACES.items(), ("crc", np.uint32)])
        for table, rows in splits.values():
            table.places = {name: places[name][rows] for name in names}
        return {split: records.table for split, records in splits.items()}

    def reader(self, table: Table, access: Access) -> Reader:
        return _ZipReader(table, access)


def _read_side_file(shard: Shard, info: zipfile.ZipInfo) -> bytes:
    if info.file_size > _MAX_SIDE_FILE_BYTES:
        raise ConfigError(f"{info.filename!r} in {shard.location!r} is over {_MAX_SIDE_FILE_BYTES} bytes; unpack it")
    try:
        with zipfile.ZipFile(shard.open()) as archive:
            return archive.read(info)
    except (zipfile.BadZipFile, RuntimeError, OSError, EOFError, ValueError, zlib.error, struct.error) as error:
        raise DataLoss(f"cannot read {info.filename!r} in {shard.location!r} ({error})") from None


def _entries(shard: Shard, context: ScanContext) -> Iterator[tuple[str, zipfile.ZipInfo]]:
    try:
        with zipfile.ZipFile(shard.open()) as archive:
            infos = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError, struct.error) as error:
        raise DataLoss(f"{shard.location!r} is not a zip archive, or is cut or damaged ({error})") from None
    for info in infos:
        name = "/".join(part for part in _name(info).split("/") if part not in ("", "."))
        if not name:
            continue
        if info.filename.endswith(("/", "\\")):
            yield name + "/", info
        elif info.external_attr >> 16 & 0o170000 == _LINK:
            context.ignore(name, "a link inside an archive")
        elif is_image(name) and (info.flag_bits & _ENCRYPTED or info.compress_type not in _METHODS):
            how = "encrypted" if info.flag_bits & _ENCRYPTED else f"compressed by method {info.compress_type}"
            raise ConfigError(f"{name!r} in {shard.location!r} is {how}; unpack the archive and serve the folder")
        else:
            yield name, info


def _name(info: zipfile.ZipInfo) -> str:
    """Many tools write UTF-8 without saying so, and some on Windows write backslashes."""
    name = info.filename.replace("\\", "/")
    if name.isascii() or info.flag_bits & _UTF8_NAME:
        return name
    try:
        return name.encode("cp437").decode()
    except UnicodeError:
        return name


def _place(shard: Shard, info: zipfile.ZipInfo) -> tuple[int, ...]:
    header = _HEADER.size + len(info.orig_filename.encode("utf-8", "replace")) + len(info.extra) + _HEADER_SLACK
    if not 0 <= info.header_offset <= shard.size or info.compress_size > shard.size or info.file_size >= 2**63:
        raise DataLoss(f"{shard.location!r} is damaged: its directory puts {info.filename!r} outside the file")
    return shard.number, info.header_offset, header, info.compress_size, info.compress_type, info.CRC


class _ZipReader(Reader):
    def __init__(self, table: Table, access: Access) -> None:
        self._shards = access.shards
        self._places = [np.asarray(table.places[name]).data for name in (*_PLACES, "crc")]
        self._lengths = table.lengths.data

    def read(self, index: int) -> Record:
        number, offset, header, stored, method, crc = (place[index] for place in self._places)
        if self._lengths[index] == MISSING:
            raise BadRecord("there is no such file in the archive")
        shard = self._shards[number]
        entry = shard.read(offset, header + stored)
        if len(entry) < _HEADER.size or not entry.startswith(_SIGNATURE):
            raise BadRecord("its header in the archive is damaged")
        start = _HEADER.size + sum(_HEADER.unpack_from(entry)[1:])
        data = entry[start : start + stored] if start <= header else shard.read(offset + start, stored)
        if method != zipfile.ZIP_STORED:
            unpacker = zlib.decompressobj(-zlib.MAX_WBITS) if method == zipfile.ZIP_DEFLATED else bz2.BZ2Decompressor()
            try:
                data = unpacker.decompress(data, self._lengths[index] + 1)
            except (zlib.error, OSError) as error:
                raise BadRecord(f"its compressed data is damaged ({error})") from None
        if len(data) != self._lengths[index] or zlib.crc32(data) != crc:
            raise BadRecord("its data does not match the archive's checksum")
        return Record(data, shard.stamp)

    def stamp(self, index: int) -> Stamp:
        return self._shards[self._places[0][index]].check()

    def files(self) -> Array:
        return np.asarray(self._places[0])
