"""Makes small datasets and opens them as the daemon does."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from queuesvc._base.limits import Limits
from queuesvc._sources import attach, ignored_files, open_datasets
from queuesvc._storage.cache_folder import CacheFolder


def make_files(root, *names):
    """Each file holds its own name, so a read shows which file it was. A name that ends with / is a folder."""
    for name in names:
        path = Path(root, name)
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(os.fsencode(name))
    return Path(root)


def keys(source):
    return source.keys(np.arange(source.size))


def contents(source):
    return [os.fsdecode(source.read(index).data) for index in range(source.size)]


def label_names(source):
    return [source.classes[label] if label >= 0 else None for label in source.labels]


class Opener:
    """Opens sources with one cache folder, and closes their descriptors at the end."""

    def __init__(self, folder):
        self.base = folder
        self.cache = CacheFolder(folder / "cache", 10**9, named=True)
        self.limits = Limits()
        self.warnings = ""
        self._fds = []

    def handles(self, path, name=None, classes_from=None, **options):
        """`classes_from` is another dataset's class names."""
        table = {"path": str(path), **options}
        handles = open_datasets(name, table, base=self.base, cache=self.cache, limits=self.limits, classes=classes_from)
        self._fds += [fd for handle in handles.values() for fd in handle.fds]
        self.warnings = "\n".join(warning for handle in handles.values() for warning in handle.warnings)
        return handles

    def splits(self, path, **options):
        return {name: attach(handle.params, self.limits) for name, handle in self.handles(path, **options).items()}

    def __call__(self, path, **options):
        (source,) = self.splits(path, **options).values()
        return source

    def ignored(self, path, **options):
        return ignored_files({"path": str(path), **options}, base=self.base, cache=self.cache, limits=self.limits)

    def saved(self, kind="index"):
        return sorted(path for path in self.cache.path.glob(f"queuesvc-{kind}/*") if path.name != "CACHEDIR.TAG")

    def close(self):
        while self._fds:
            os.close(self._fds.pop())


@dataclass
class Records:
    """A dataset as the samplers see it."""

    labels: np.ndarray
    weight: np.ndarray = None
    file_numbers: np.ndarray = None

    @property
    def size(self):
        return len(self.labels)

    def column(self, name):
        return getattr(self, name)

    def files(self):
        return self.file_numbers


def pin(values):
    return hashlib.sha256(np.asarray(values, "<i8").tobytes()).hexdigest()[:16]
