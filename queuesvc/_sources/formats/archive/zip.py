"""Zip archives of image folders, read in place. Several are read as if they were unpacked into one folder."""

import bz2
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from queuesvc._base.errors import BadRecord, ConfigError, DataLoss
from queuesvc._base.types import Array
from queuesvc._sources.base import Record, Stamp
from queuesvc._sources.format import Access, Table
from queuesvc._sources.formats.archive.members import MemberReader
from queuesvc._sources.formats.archive.unpacked import ArchiveFormat, merge
from queuesvc._sources.index.shards import Shard
from queuesvc._sources.scan_context import ScanContext, is_image
from queuesvc._storage.base import MISSING

_HEADER = struct.Struct("<4s22xHH")
_SIGNATURE = b"PK\x03\x04"
_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2}
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_BZIP2_BLOCK_BYTES = 2**20
_ENCRYPTED_METHOD = 99
_LINK = 0o120000
# A local header's extra field need not equal the directory's. Reading a little more saves a second request.
_HEADER_SLACK = 64
_PLACES = {
    "shard": np.int32,
    "offset": np.int64,
    "header": np.int32,
    "stored": np.int64,
    "method": np.uint16,
    "crc": np.uint32,
}


class ZipFormat(ArchiveFormat):
    name = "zip"
    places: ClassVar[Mapping[str, tuple[Any, int]]] = {name: (kind, 0) for name, kind in _PLACES.items()}

    def select(self, context: ScanContext) -> list[str]:
        return [name for name in context.files if name.lower().endswith(".zip")]

    def members(self, context: ScanContext, files: list[str]) -> Mapping[str, tuple[int, ...]]:
        archives = {}
        for file in context.progress(files, "indexing", "archives"):
            shard = context.add_shard(file)
            archives[file] = {name: _place(shard, info) for name, info in _entries(shard, context)}
        return merge(context, archives)

    def reader(self, table: Table, access: Access) -> MemberReader:
        return _ZipReader(table, access)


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
    method = _ENCRYPTED_METHOD if info.flag_bits & _ENCRYPTED else info.compress_type
    return info.file_size, shard.number, info.header_offset, header, info.compress_size, method, info.CRC


class _ZipReader(MemberReader):
    def __init__(self, table: Table, access: Access) -> None:
        self._shards = access.shards
        self._places = [np.asarray(table.places[name]).data for name in _PLACES]
        self._lengths = table.lengths.data

    def read(self, index: int) -> Record:
        length = self._lengths[index]
        if length == MISSING:
            raise BadRecord("there is no such file in the archive")
        data = self._unpacked(index, length + 1)
        if len(data) != length or zlib.crc32(data) != self._places[-1][index]:
            raise BadRecord("its data does not match the archive's checksum")
        return Record(data, self._shards[self._places[0][index]].stamp)

    def read_start(self, index: int, length: int) -> bytes:
        return self._unpacked(index, length, max_stored=2 * length + _BZIP2_BLOCK_BYTES)[:length]

    def _unpacked(self, index: int, max_length: int, max_stored: int = 2**63) -> bytes:
        number, offset, header, stored, method, _ = (place[index] for place in self._places)
        if method not in _METHODS:
            raise BadRecord("it is encrypted, or compressed by an unusual method; unpack the archive")
        shard, stored = self._shards[number], min(stored, max_stored)
        entry = shard.read(offset, header + stored)
        if len(entry) < _HEADER.size or not entry.startswith(_SIGNATURE):
            raise BadRecord("its header in the archive is damaged")
        start = _HEADER.size + sum(_HEADER.unpack_from(entry)[1:])
        data = entry[start : start + stored] if start <= header else shard.read(offset + start, stored)
        if method != zipfile.ZIP_STORED:
            unpacker = zlib.decompressobj(-zlib.MAX_WBITS) if method == zipfile.ZIP_DEFLATED else bz2.BZ2Decompressor()
            try:
                data = unpacker.decompress(data, max_length)
            except (zlib.error, OSError) as error:
                raise BadRecord(f"its compressed data is damaged ({error})") from None
        return data

    def stamp(self, index: int) -> Stamp:
        return self._shards[self._places[0][index]].check()

    def files(self) -> Array:
        return np.asarray(self._places[0])
