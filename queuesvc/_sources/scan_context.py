"""The state of one scan of a source: its file listing, and the warnings and dependencies that the scan collects."""

import array
import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sized
from pathlib import Path
from typing import TypeVar

from queuesvc._base.errors import ConfigError, DataLoss
from queuesvc._base.limits import Limits
from queuesvc._base.types import JsonDict
from queuesvc._decoders.formats import IMAGE_EXTENSIONS
from queuesvc._sources.index.columns import TextsBuilder
from queuesvc._sources.index.shard_store import ShardStore
from queuesvc._sources.index.shards import Copies, Shard, Unpack, verbatim
from queuesvc._storage import Storage, is_remote
from queuesvc._storage.base import MISSING, UNSURE, tree
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc._storage.patterns import expand

T = TypeVar("T")

_UNSAFE = re.compile(r"[\udc80-\udcff]|\\(?=x[0-9a-f]{2})")


def is_image(name: str) -> bool:
    _, dot, extension = name.rpartition(".")
    return bool(dot) and extension.lower() in IMAGE_EXTENSIONS


def key_of(name: str) -> str:
    """A file's name as valid text: a byte that is not UTF-8 becomes `\\xNN`, and no two names become the same."""
    if name.isascii() and "\\" not in name:
        return name
    return _UNSAFE.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", name)


def are_current(saved: JsonDict, storage: Storage) -> bool:
    """Whether every file and folder that a scan depended on still has the version that was saved with its result."""
    versions = zip(saved["depends_on"], saved["versions"].tolist(), strict=True)
    return all(
        version != UNSURE and storage.at(location).version(location) == version for location, version in versions
    )


class Listing:
    """The content of a folder or an archive, in order. Images are packed, for there may be millions."""

    def __init__(self, entries: Iterable[tuple[str, int]]) -> None:
        self.folders: list[str] = []
        self.others: dict[str, int] = {}
        self.image_lengths = array.array("q")
        images = TextsBuilder()
        for name, length in entries:
            if is_image(name):
                images.append(name)
                self.image_lengths.append(length)
            elif name[-1] == "/":
                self.folders.append(name)
            else:
                self.others[name] = length
        self.images = images.finish()


class ScanContext:
    """Names are relative to `root`, which ends with a slash: the folder, a file's folder, or a pattern's fixed part."""

    def __init__(
        self, location: str, options: JsonDict, base: Path, cache: CacheFolder, limits: Limits, progress: bool
    ) -> None:
        self.location, self.options, self.base, self.limits = location, options, base, limits
        self.storage = Storage()
        self.root = ""
        self.is_folder = False
        self.listing = Listing(())
        self.files: dict[str, int] = {}
        """The length of each file that is not an image, in order."""
        self.shards: list[Shard] = []
        self.copies: Copies | None = None
        self.store: ShardStore | None = None
        self.warnings: list[str] = []
        self.corrections: list[str] = []
        self.classes: list[str] | None = None
        """The class names that another dataset or the option `classes` imposes."""
        self.annotations: JsonDict | None = None
        """How to find the source's annotations later, if it may have any."""
        self.members: JsonDict | None = None
        """The fields of a `Table` of all the files in its archives, if those have annotations or a table."""
        self.has_own_targets = False
        """Whether it has boxes, masks or captions, and so needs no labels."""
        self.ignored: dict[str, str] = {}
        self.opened: set[str] = set()
        self.versions: dict[str, int] = {}
        self._cache, self._progress = cache, progress

    def list_files(self) -> None:
        backend = self.storage.at(self.location)
        kind = backend.kind(self.location)
        self.is_folder = kind == "folder"
        if kind == "folder":
            self.root = self.location.rstrip("/") + "/"
            entries: Iterable[tuple[str, int]] = backend.walk(self.root, self)
        elif kind == "file":
            name = os.path.basename(self.location)
            self.root = self.location.removesuffix(name)
            self.depend(self.location, backend.version(self.location))
            entries = [(name, backend.stat(self.location)[0])]
        else:
            self.root, matches = expand(self.location, backend, self)
            entries = tree(iter(matches), self)
        self.listing = Listing(self.progress(entries, "listing", "files"))
        self.files = {name: length for name, length in self.listing.others.items() if length != MISSING}

    def head(self, name: str, length: int = 512) -> bytes:
        """A file's first bytes, for telling its format."""
        location = self.root + name
        return self.storage.at(location).read_range(location, 0, length)[0] if self.files[name] else b""

    def open(self, name: str) -> Shard:
        """A file that only the scan reads, such as a list of class names. The index is rebuilt when it changes."""
        location = self.root + name
        backend = self.storage.at(location)
        self.opened.add(name)
        self.depend(location, backend.version(location))
        return Shard(-1, location, backend.stat(location), self.storage)

    def read_side_file(self, location: str) -> bytes:
        """The content of a small file, which may lie outside the source. The index is rebuilt when it changes."""
        backend = self.storage.at(location)
        self.depend(location, backend.version(location))
        shard = Shard(-1, location, backend.stat(location), self.storage)
        return shard.read(0, shard.size)

    def add_shard(self, name: str, unpack: Unpack | None = None, *, mapped: bool = False) -> Shard:
        """A file that readers will find in `Access.shards`, at its `number`.

        With `unpack`, such as a decompressor, the shard is what that makes of the file, written out once.
        With `mapped`, `Shard.map` works: a remote file is then copied.
        """
        shard = self.open(name)
        if unpack or (mapped and is_remote(shard.location)):
            self.copies = self.copies or Copies(self._cache)
            try:
                copy = self.copies.add((unpack or verbatim)(shard.open()))
            except DataLoss as error:
                raise DataLoss(f"cannot read {shard.location!r}: {error}") from None
            shard = Shard(-1, shard.location, shard.stamp, self.storage, copy)
        shard.number = len(self.shards)
        self.shards.append(shard)
        return shard

    def shard_store(self) -> ShardStore:
        """Where the indexes of this folder's shards are kept, whichever of them the source's path covers."""
        self.store = self.store or ShardStore(self._cache, self.root)
        return self.store

    def option(self, name: str, kind: type[T]) -> T | None:
        value = self.options.get(name)
        if value is not None and type(value) is not kind:
            wanted = {str: "text", int: "an integer", bool: "true or false", list: "a list"}.get(kind, kind.__name__)
            raise ConfigError(f"the option {name!r} of {self.location!r} must be {wanted}, not {value!r}")
        return value

    def depend(self, location: str, version: int) -> None:
        self.versions.setdefault(location, version)

    def ignore(self, name: str, reason: str) -> None:
        """`reason` is a short phrase, the same for all files of a kind: they are counted by it."""
        self.ignored.setdefault(name, reason)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def note_correction(self, reason: str) -> None:
        """Release 0.1.0 misread this source. `reason` says how, to whoever resumes from a state that it saved."""
        if reason not in self.corrections:
            self.corrections.append(reason)

    def ignored_counts(self) -> dict[str, int]:
        return dict(Counter(self.ignored.values()).most_common())

    def progress(self, items: Iterable[T], doing: str, unit: str) -> Iterator[T]:
        """`items`, with a progress bar if one is wanted and they take a while."""
        if not self._progress:
            return iter(items)
        from tqdm import tqdm

        total = len(items) if isinstance(items, Sized) else None
        return iter(tqdm(items, doing, total, unit=f" {unit}", unit_scale=True, delay=0.5, leave=False))

    def close(self) -> None:
        if self.store:
            self.store.close()
            self.store = None
        if self.copies:
            self.copies.forget()
            with contextlib.suppress(OSError):
                os.close(self.copies.fd)
            self.copies = None
