"""Finds the files that a manifest names, however its author's system spelt them."""

import array
import os
import posixpath
import re
import unicodedata

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array
from queuesvc._sources.formats.manifest.text import Sheet
from queuesvc._sources.index.columns import Texts, TextsBuilder
from queuesvc._sources.labels import some
from queuesvc._sources.scan_context import ScanContext, is_image, key_of
from queuesvc._sources.splits import words
from queuesvc._storage import S3, is_remote
from queuesvc._storage.base import MISSING, hidden, raw

_ABSOLUTE = ("/", S3)
_MAX_SUBFOLDERS = 50
_FEW_FOLDERS = 8


def normalize_name(name: str) -> str:
    """A name without the differences that Windows, macOS and word processors make: case, and how it is composed."""
    if name.isascii():
        return name.lower()
    # A file name that is not UTF-8 most likely comes from Windows.
    text = name if key_of(name) == name else raw(name).decode("cp1252", "replace")
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())


class Ambiguous(Exception):
    """Its arguments are the files that one name could mean."""


class Finder:
    """Finds the files of one manifest. The index depends on every folder that it lists."""

    def __init__(self, context: ScanContext, base: str, root: str | None) -> None:
        self._context = context
        self._base = base if root is None else root
        self._fixed = root is not None
        self._listings: dict[str, dict[str, str]] = {}

    def roots(self, names: list[str]) -> dict[str, int]:
        """The folders that some of these names may start from, with the number that do."""
        if count := self.count(self._base, names):
            return {self._base: count}
        if self._fixed:
            return {}
        children = self._context.storage.at(self._base).children(self._base)
        folders = [self._base + name for name in children if name[-1] == "/" and not hidden(name[:-1])]
        return {folder: count for folder in folders[:_MAX_SUBFOLDERS] if (count := self.count(folder, names))}

    def count(self, root: str, names: list[str]) -> int:
        """How many of these names are those of files."""
        names = list(filter(None, names))
        # Asking for a few files is much cheaper than listing their folders, and usually settles it.
        found = sum(length != MISSING for length in self._lengths(root, [name.replace("\\", "/") for name in names]))
        if 2 * found > len(names):
            return found
        found = 0
        for name in names:
            try:
                found += self._resolve(root, name) is not None
            except Ambiguous:
                found += 1
            except ConfigError:
                # A neighbouring folder that cannot be listed need not be the dataset's.
                if root == self._base:
                    raise
        return found

    def choose_root(self, names: list[str], where: str) -> str:
        roots = self.roots(names)
        best = [root for root, count in roots.items() if 2 * count > max(roots.values())]
        if len(best) > 1:
            stem = {word for word in words(os.path.basename(where).partition(".")[0]) if not word.isdigit()}
            best = [root for root in best if stem.intersection(words(root[len(self._base) :]))] or best
        if len(best) > 1:
            raise ConfigError(f"the files that {where!r} lists could be in {some(best)}; set root to the right folder")
        if best and best != [self._base]:
            self._context.warn(f"the files that {where!r} lists were found in {best[0]!r}; root chooses another folder")
        return best[0] if best else self._base

    def find_all(self, root: str, sheet: Sheet, keys: Texts) -> tuple[Array, Texts | None]:
        """Each file's length, and each file's name where that is not its key."""
        lengths, paths = array.array("q"), TextsBuilder()
        for chunk in self._context.progress(keys.chunks(), "finding files", "groups"):
            names = [key.replace("\\", "/") for key in chunk]
            found = self._lengths(root, names)
            retried = {}
            for row in np.flatnonzero(np.array(found) == MISSING).tolist():
                try:
                    if (name := self._resolve(root, chunk[row])) is not None:
                        names[row] = retried[row] = name
                except Ambiguous as error:
                    raise ConfigError(
                        f"{sheet.place(len(lengths) + row)}: {chunk[row]!r} could be any of {some(error.args)}; "
                        "write the whole name"
                    ) from None
            for row, length in zip(retried, self._lengths(root, list(retried.values())), strict=True):
                found[row] = length
                if length == MISSING:
                    # The target of a broken link can come back without any change to the link's folder.
                    self._depend(_join(root, names[row]))
            lengths.extend(found)
            paths.extend(["" if name == key else name for name, key in zip(names, chunk, strict=True)])
        self._listings.clear()
        renamed = paths.finish()
        return np.frombuffer(lengths, np.int64), renamed if len(renamed.data) else None

    def _expect(self, folders: list[str]) -> None:
        """Let an object store list many folders in few requests, and not each in its own."""
        remote = [folder.removeprefix(S3) for folder in folders if is_remote(folder)]
        if len(remote) > _FEW_FOLDERS and (common := posixpath.commonpath(remote)):
            self._context.storage.at(S3).expect(f"{S3}{common}/", self._context)

    def _lengths(self, root: str, names: list[str]) -> list[int]:
        """Folders are noted before their files are looked at, so that a change meanwhile shows at the next start."""
        written = sorted({name[: name.rfind("/") + 1] for name in names})
        folders = [_join(root, folder) for folder in written]
        self._expect(folders)
        for folder in folders:
            self._depend(folder)
        at = self._context.storage.at
        if not any(folder.startswith(_ABSOLUTE) for folder in written):
            return at(root).lengths(root, names)
        if not any(map(is_remote, folders)):
            return at("/").lengths("", [_join(root, name) for name in names])
        return [at(whole).lengths("", [whole])[0] for whole in (_join(root, name) for name in names)]

    def _depend(self, location: str) -> None:
        if location not in self._context.versions:
            self._context.depend(location, self._context.storage.at(location).version(location))

    def _resolve(self, root: str, written: str) -> str | None:
        """The name of the file that is meant, from `root`, or None."""
        name = written.replace("\\", "/")
        # Some lists, such as those of Places365, start each path from the root with a slash.
        forms = dict.fromkeys((name, written, name.lstrip("/")))
        return next(filter(None, (self._follow(root, form) for form in forms)), None)

    def _follow(self, root: str, name: str) -> str | None:
        start = re.match(r"s3://[^/]*/|/|", name) if name.startswith(_ABSOLUTE) else None
        path = start[0] if start else ""
        folder, slash, last = name[len(path) :].rpartition("/")
        if self._listing(_join(root, path + folder + slash)):
            path += folder + slash
        else:
            for part in filter(None, folder.split("/")):
                inner = part + "/" if part in (".", "..") else self._match(_join(root, path), part + "/")
                if inner is None:
                    return None
                path += inner
        file = self._match(_join(root, path), last) if last else None
        return None if file is None else path + file

    def _match(self, folder: str, name: str) -> str | None:
        matches = self._listing(folder).get(normalize_name(name))
        if matches is None or "\0" not in matches:
            return matches
        choices = matches.split("\0")
        spelt = unicodedata.normalize("NFC", name)
        for closer in (
            lambda choice: choice == name,
            lambda choice: unicodedata.normalize("NFC", choice) == spelt,
            lambda choice: unicodedata.normalize("NFC", choice).rpartition(".")[0] == spelt,
        ):
            choices = list(filter(closer, choices)) or choices
        if len(choices) > 1:
            raise Ambiguous(*choices)
        return choices[0]

    def _listing(self, folder: str) -> dict[str, str]:
        """The names in a folder, by each normalized form that may stand for them. Several are joined by NUL."""
        if folder not in self._listings:
            self._depend(folder)
            listing = self._listings[folder] = {}
            for name in self._context.storage.at(folder).children(folder):
                forms = {normalize_name(name), normalize_name(key_of(name))}
                if is_image(name):
                    forms.add(normalize_name(name.rpartition(".")[0]))
                for form in forms:
                    listing[form] = f"{listing[form]}\0{name}" if form in listing else name
        return self._listings[folder]


def _join(root: str, name: str) -> str:
    return name if name.startswith(_ABSOLUTE) else root + name
