"""Zip archives of image folders, read in place. Several are read as if they were unpacked into one folder."""

import bz2
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator

import numpy as np

from queuesvc._base.errors import BadRecord, ConfigError, DataLoss
from queuesvc._base.types import Array
from queuesvc._sources.base import Record, Stamp
from queuesvc._sources.format import SPLITS, Access, Format, Reader, Table
from queuesvc._sources.formats.manifest import warn_of_unused
from queuesvc._sources.formats.tree import Tree
from queuesvc._sources.index.shards import Shard
from queuesvc._sources.scan_context import Listing, ScanContext, is_image
from queuesvc._storage.base import raw, tree

_HEADER = struct.Struct("<4s22xHH")
_SIGNATURE = b"PK\x03\x04"
_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2}
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_LINK = 0o120000
# A local header's extra field need not equal the directory's. Reading a little more saves a second request.
_HEADER_SLACK = 64
_PLACES = {"shard": np.int32, "offset": np.int64, "header": np.int32, "stored": np.int64, "method": np.uint8}

_Member = tuple[Shard, zipfile.ZipInfo]


class ZipFormat(Format):
    name = "zip"

    def select(self, context: ScanContext) -> list[str]:
        return [name for name in context.files if name.lower().endswith(".zip")]

    def scan(self, context: ScanContext, files: list[str]) -> dict[str, Table]:
        members = _members(context, files)
        entries = ((name, members[name][1].file_size) for name in sorted(members, key=raw))
        listing = Listing(tree(entries, context))
        for name in listing.others:
            context.ignore(name, "not an image")
        folders = Tree(listing, context)
        tables = {}
        top = _top(folders, files)
        branches = folders.branches(top)
        near = {"", top, *(branch.prefix for branch in branches.values())}
        warn_of_unused(context, [*listing.others, *context.files], near, "unpack the archive and give the table's path")
        for split, branch in branches.items():
            table = tables[split] = branch.table(listing)
            rows = (_place(*members[branch.prefix + name]) for name in branch.names(listing))
            places = np.fromiter(rows, [*_PLACES.items(), ("crc", np.uint32)])
            table.places = {name: places[name] for name in (*_PLACES, "crc")}
        return tables

    def reader(self, table: Table, access: Access) -> Reader:
        return _ZipReader(table, access)


def _members(context: ScanContext, files: list[str]) -> dict[str, _Member]:
    members: dict[str, _Member] = {}
    for file in context.progress(files, "indexing", "archives"):
        shard = context.add_shard(file)
        named = dict(_entries(shard, context))
        split = _stem(file)
        apart = len(files) > 1 and split.lower() in SPLITS and not any(name.startswith(split + "/") for name in named)
        for name, info in named.items():
            name = f"{split}/{name}" if apart else name
            if name in members and is_image(name) and not name.startswith("__MACOSX/"):
                raise ConfigError(
                    f"{name!r} is in both {members[name][0].location!r} and {shard.location!r}; serve one of them"
                )
            members[name] = shard, info
    return members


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


def _stem(file: str) -> str:
    return os.path.splitext(os.path.basename(file))[0]


def _top(folders: Tree, files: list[str]) -> str:
    """Zipping a folder puts everything inside that folder's name, which is no class."""
    top = ""
    while len(inner := folders.filled(top)) == 1 and not folders.loose(top):
        name = inner[0][len(top) : -1]
        if name.lower() in SPLITS or not (folders.filled(inner[0]) or name == _stem(files[0])):
            break
        top = inner[0]
    return top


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
