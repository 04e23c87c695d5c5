"""Patterns that name many files: `*`, `?`, `[...]`, `**`, `{a,b}` and `{000..127}`."""

import fnmatch
import re
from collections.abc import Iterator

from queuesvc._base.errors import ConfigError
from queuesvc._storage.base import MISSING, Backend, ListingObserver, hidden, raw

_WILD = re.compile(r"[*?\[]")
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_MAX_NAMES = 1_000_000


def expand(pattern: str, backend: Backend, observer: ListingObserver) -> tuple[str, list[tuple[str, int]]]:
    """The folder that the pattern starts with, and the name from there and the length of each file that it matches."""
    if not _WILD.search(pattern) and not _BRACES.search(pattern):
        raise ConfigError(f"{pattern!r} does not exist")
    root = _fixed_part(pattern, backend)
    finder = _Finder(root, backend, observer)
    names: set[str] = set()
    for plain in _without_braces(pattern[len(root) :]):
        found = set(finder.find("", plain.split("/")))
        if not found and not _WILD.search(plain):
            raise ConfigError(f"{root + plain!r}, which {pattern!r} names, does not exist")
        names |= found
    if not names:
        raise ConfigError(f"no file matches {pattern!r}")
    ordered = sorted(names, key=raw)
    entries = list(zip(ordered, backend.lengths(root, ordered), strict=True))
    for name, length in entries:
        if length == MISSING:
            raise ConfigError(f"{root + name!r}, which {pattern!r} matches, is a broken link or not a regular file")
    return root, entries


def _fixed_part(pattern: str, backend: Backend) -> str:
    """A folder that really has brackets in its name belongs to it."""
    root, *parts = re.findall(r"^s3://[^/]*/|[^/]*/", pattern)
    for part in parts:
        if (_WILD.search(part) or "{" in part) and backend.kind(root + part[:-1]) != "folder":
            break
        root += part
    return root


def _without_braces(pattern: str) -> list[str]:
    match = _BRACES.search(pattern)
    if not match:
        return [pattern]
    first, last, listed = match.groups()
    tails = _without_braces(pattern[match.end() :])
    count = listed.count(",") + 1 if listed else int(last) - int(first) + 1
    if count * len(tails) > _MAX_NAMES:
        raise ConfigError(f"the braces in {pattern!r} name more than {_MAX_NAMES} files")
    choices = listed.split(",") if listed else [str(int(first) + n).zfill(len(first)) for n in range(count)]
    return [pattern[: match.start()] + choice + tail for choice in choices for tail in tails]


class _Finder:
    def __init__(self, root: str, backend: Backend, observer: ListingObserver) -> None:
        self._root, self._backend, self._observer = root, backend, observer
        self._listed: dict[str, set[str]] = {}

    def find(self, prefix: str, parts: list[str]) -> Iterator[str]:
        part, *rest = parts
        if part == "**":
            yield from self.find(prefix, rest or ["*"])
            for name, _ in self._backend.walk(self._root + prefix, DependenciesOnly(self._observer)):
                if name[-1] == "/":
                    yield from self.find(prefix + name, rest or ["*"])
            return
        children = self._children(prefix)
        wanted = part + "/" * bool(rest)
        matches = [wanted] if wanted in children else fnmatch.filter(children, wanted) if _WILD.search(part) else []
        for name in matches:
            if name != wanted and hidden(name.rstrip("/")):
                continue
            if rest:
                yield from self.find(prefix + name, rest)
            elif name[-1] != "/":
                yield prefix + name

    def _children(self, prefix: str) -> set[str]:
        if prefix not in self._listed:
            self._observer.depend(self._root + prefix, self._backend.version(self._root + prefix))
            self._listed[prefix] = set(self._backend.children(self._root + prefix))
        return self._listed[prefix]


class DependenciesOnly:
    """For listing what may be no part of the source, and so is not reported as ignored."""

    def __init__(self, observer: ListingObserver) -> None:
        self._observer = observer

    def depend(self, location: str, version: int) -> None:
        self._observer.depend(location, version)

    def ignore(self, name: str, reason: str) -> None:
        pass
