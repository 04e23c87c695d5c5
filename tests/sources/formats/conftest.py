import os

import pytest

from queuesvc._base.limits import Limits
from queuesvc._sources import attach, open_datasets
from queuesvc._storage.cache_folder import CacheFolder


class Opener:
    """Opens a source as the daemon does, and gives its attached datasets by name."""

    def __init__(self, base, cache):
        self.base, self.cache, self.handles = base, cache, []

    def __call__(self, path=None, *, classes=None, limits=Limits(), **options):  # noqa: B008
        table = options if path is None else {"path": str(path), **options}
        handles = open_datasets(None, table, base=self.base, cache=self.cache, limits=limits, classes=classes)
        self.handles += handles.values()
        self.warnings = "\n".join(warning for handle in handles.values() for warning in handle.warnings)
        return {name: attach(handle.params, limits) for name, handle in handles.items()}

    def one(self, path=None, **options):
        (source,) = self(path, **options).values()
        return source


@pytest.fixture
def opened(tmp_path, tmp_path_factory):
    opener = Opener(tmp_path, CacheFolder(tmp_path_factory.mktemp("folder"), 2**30, named=False))
    yield opener
    for handle in opener.handles:
        for fd in handle.fds:
            os.close(fd)
