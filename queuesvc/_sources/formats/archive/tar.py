"""Tar archives of image folders: class folders, splits, a tar for each class, or tars inside a tar."""

import bz2
import io
import itertools
import lzma
import os
import posixpath
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, ClassVar, NamedTuple, cast

import numpy as np

from queuesvc._base.errors import DataLoss
from queuesvc._formats import streams, tar
from queuesvc._sources.annotations import pairing
from queuesvc._sources.format import Access, Table
from queuesvc._sources.formats.archive.members import MemberReader
from queuesvc._sources.formats.archive.unpacked import ArchiveFormat, are_named_for_classes, has_table, merge
from queuesvc._sources.formats.folder.side_files import folder_of, is_candidate
from queuesvc._sources.index.shards import Shard
from queuesvc._sources.index.spans import NOWHERE, SpanReader
from queuesvc._sources.scan_context import ScanContext, is_image
from queuesvc._storage.base import hidden

_SHARD_EXTENSIONS = (".tar", ".tar.gz", ".tgz")
_EXTENSIONS = (*_SHARD_EXTENSIONS, ".tar.bz2", ".tar.xz")
_MAX_NESTING = 3
_ENOUGH_COMPANIONS = 16
_ENOUGH_PICTURES = 20_000


class _Member(NamedTuple):
    length: int
    shard: int
    offset: int


class TarFormat(ArchiveFormat):
    name = "tar"
    places: ClassVar[Mapping[str, tuple[Any, int]]] = {"shards": (np.int32, 0), "offsets": (np.int64, NOWHERE)}

    def select(self, context: ScanContext) -> list[str]:
        """Tars that are not WebDataset shards. The largest one decides."""
        files = [name for name in context.files if name.lower().endswith(_EXTENSIONS)]
        if not files or context.options.keys() & {"format", "class_folders", "label_file", "split_file"}:
            return files
        largest = max(files, key=context.files.__getitem__)
        if not largest.lower().endswith(_SHARD_EXTENSIONS):
            return files
        names = None if "image" in context.options else _names_without_companions(context.open(largest))
        if names is None:
            return []
        folders = {folder_of(name) for name in names if is_image(name)}
        if not folders:
            return files if any(name.lower().endswith(_EXTENSIONS) for name in names) else []
        has_side_file = has_table(context.files) or any(map(is_candidate, names))
        is_tree = _has_siblings(folders) or _has_masks(names)
        return files if is_tree or has_side_file or are_named_for_classes(files) else []

    def members(self, context: ScanContext, files: list[str]) -> Mapping[str, tuple[int, ...]]:
        archives = {}
        for file in context.progress(files, "indexing", "archives"):
            whole = context.open(file)
            archives[file] = _members(context, file, whole, 0, whole.size, depth=0)
        context.note_correction("it read a tar of image folders as a WebDataset shard, without its classes and splits")
        return merge(context, archives)

    def reader(self, table: Table, access: Access) -> MemberReader:
        return _TarReader(table, access)


class _TarReader(SpanReader, MemberReader):
    def read_start(self, index: int, length: int) -> bytes:
        shard, offset, _ = self.place(index)
        return shard.read(offset, length)


def _has_siblings(folders: set[str]) -> bool:
    """Whether there are two folders of which neither is inside the other, as classes and splits are."""
    return any(not inner.startswith(outer) for outer, inner in itertools.pairwise(sorted(folders)))


def _has_masks(names: list[str]) -> bool:
    """Whether they are such as `1_mask.png` beside `1.jpg`, of which a shard would make two records."""
    pictures = {name.rpartition(".")[0] for name in names if is_image(name)}
    masks = [name for name in names if name.lower().endswith(".png") and pairing.has_mask_suffix(name)]
    masks = [name for name in masks if "." not in pairing.stem_of(name).removeprefix(pairing.mask_stem(name))]
    return 3 * sum(folder_of(name) + pairing.mask_stem(name) in pictures for name in masks) >= len(pictures)


def _names_without_companions(shard: Shard) -> list[str] | None:
    """Enough of a tar's names to tell its layout, or None if its pictures come with members of the same stem.

    `tarfile` can stop early in a compressed file. Damage is left to the scan, which reports it.
    """
    names: list[str] = []
    pictures, others, folders = set[str](), set[str](), set[str]()
    paired = 0
    try:
        with tarfile.open(fileobj=shard.open(), mode="r:*") as archive:
            for member in archive:
                name = _clean(member.name)
                if member.isdir() or not name or any(map(hidden, name.split("/"))):
                    continue
                names.append(name)
                stem = folder_of(name) + posixpath.basename(name).partition(".")[0]
                if is_image(name):
                    paired += stem in others
                    pictures.add(stem)
                    folders.add(folder_of(name))
                elif not name.lower().endswith(".xml"):
                    paired += stem in pictures
                    others.add(stem)
                if paired >= _ENOUGH_COMPANIONS or name.endswith(".cls"):
                    return None
                if len(names) >= _ENOUGH_PICTURES and (len(folders) > 1 or folders == {""}):
                    break
    except (tarfile.TarError, OSError, EOFError, ValueError, RecursionError, MemoryError, OverflowError, zlib.error):
        return None
    return None if paired and 2 * paired >= len(pictures) else names


def _members(context: ScanContext, file: str, shard: Shard, start: int, size: int, depth: int) -> dict[str, _Member]:
    """The files of the tar that takes `size` bytes of `shard` from `start`, with those of the tars inside it."""
    where = shard.location if depth == 0 else f"a tar inside {shard.location}"
    head = shard.read(start, tar.BLOCK_BYTES)
    if not tar.is_header(head) and head.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ")):
        compressed = _window(shard, start, size)
        shard = context.add_shard(file, lambda _: _decompress(compressed, head, where))
        start, size = 0, shard.size
    elif depth == 0:
        shard = context.add_shard(file)
    members: dict[str, _Member] = {}
    for member in tar.members(_window(shard, start, size), where):
        name, target = _clean(member.name), _clean(member.hard_link or "")
        if target in members:
            members[name] = members[target]
        elif name and member.is_file:
            members[name] = _Member(member.length, shard.number, start + member.offset)
        elif name:
            context.ignore(name, "a link inside an archive")
    inner = [name for name in members if name.lower().endswith(_EXTENSIONS) and not hidden(posixpath.basename(name))]
    if inner and depth == _MAX_NESTING:
        raise DataLoss(f"{shard.location!r} has tars nested over {_MAX_NESTING} deep; unpack it")
    by_folder: dict[str, dict[str, dict[str, _Member]]] = {}
    for name in inner:
        length, _, offset = members.pop(name)
        content = _members(context, file, shard, offset, length, depth + 1)
        by_folder.setdefault(folder_of(name), {})[posixpath.basename(name)] = content
    for folder, archives in by_folder.items():
        members |= {folder + name: member for name, member in merge(context, archives).items()}
    return members


def _decompress(file: BinaryIO, head: bytes, where: str) -> Iterator[bytes]:
    if head.startswith(b"\x1f\x8b"):
        yield from streams.chunks(streams.Inflated(file, "GZIP", where))
        return
    try:
        with bz2.open(file) if head.startswith(b"BZh") else lzma.open(file) as content:
            yield from streams.chunks(content)
    except (OSError, EOFError, lzma.LZMAError) as error:
        raise DataLoss(f"it is cut or damaged ({error})") from None


def _clean(name: str) -> str:
    return "/".join(part for part in name.split("/") if part not in ("", "."))


def _window(shard: Shard, start: int, size: int) -> BinaryIO:
    return shard.open() if size == shard.size else cast(BinaryIO, _Window(shard.open(), start, size))


class _Window(io.BufferedIOBase):
    """A part of a file, as a file."""

    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        self._file, self._start, self._size, self._position = file, start, size, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        left = max(self._size - self._position, 0)
        self._file.seek(self._start + self._position)
        data = self._file.read(left if size is None or size < 0 else min(size, left))
        self._position += len(data)
        return data
