"""Each record's upright height and width. A pool of its own reads the headers, and the cache folder keeps the result.

A kept file is `_HEADER`, then little-endian int32 (records, 2).
"""

import contextlib
import logging
import struct
import threading
import zlib
from concurrent.futures import Future

import numpy as np

from queuesvc._base.futures import complete
from queuesvc._base.types import Array
from queuesvc._config.catalog import Dataset
from queuesvc._config.config import Config
from queuesvc._daemon.record_scan import Scan
from queuesvc._daemon.reloading.dataset_futures import DatasetFutures
from queuesvc._storage.cache_folder import CacheFolder

log = logging.getLogger("queuesvc")

_KIND = "sizes"
_MAGIC, _VERSION = b"QSVCSIZE", 1
_HEADER = struct.Struct("<8sII")
"""The magic, the version, and the CRC-32 of the sizes."""


class ImageSizes:
    """For the collector's loop. It never waits."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._futures: DatasetFutures[Array] = DatasetFutures()
        self._one_pool_at_a_time = threading.Lock()

    def get(self, dataset: Dataset) -> Future[Array]:
        """int32 (N, 2), with zeros for a bad record. After a failure, the next call tries again."""
        return self._futures.get(dataset, self._start)

    def _start(self, dataset: Dataset, future: Future[Array]) -> None:
        threading.Thread(
            target=complete, args=(future, self._load_or_read, dataset), name="queuesvc-sizes", daemon=True
        ).start()

    def _load_or_read(self, dataset: Dataset) -> Array:
        source, cache = dataset.source, self._config.cache_folder
        name = f"{source.identity}-{source.fingerprint}"
        # Nothing tells whether a Python source still makes the same pictures.
        kept = None if source.runs_user_code else _load(cache, name, source.size)
        sizes = np.zeros((source.size, 2), np.int32) if kept is None else kept
        # A bad record is tried again, since it may only have been unreadable.
        unknown = np.flatnonzero(sizes[:, 0] == 0)
        if not len(unknown):
            return sizes
        with self._one_pool_at_a_time:
            log.info("dataset %r: reading the sizes of %d images", dataset.name, len(unknown))
            scan = Scan(self._config, [dataset.handle], [source], lambda count: None, sizes_of=unknown)
            (findings,) = scan.run(f"cannot read the image sizes of dataset {dataset.name!r}")
        sizes[unknown] = findings.sides[unknown]
        if findings.bad:
            record, reason = min(findings.bad.items())
            text = "dataset %r: %d bad records have the size (0, 0), such as %r: %s"
            log.warning(text, dataset.name, len(findings.bad), source.keys(np.array([record]))[0], reason)
        if not source.runs_user_code and len(findings.bad) < len(unknown):
            _save(cache, name, sizes)
        return sizes


def _load(cache: CacheFolder, name: str, records: int) -> Array | None:
    """None if the file is missing, damaged or of another version."""
    path, sizes = cache.file(_KIND, name), np.empty((records, 2), "<i4")
    try:
        with path.open("rb") as file:
            is_whole = (header := file.read(_HEADER.size)) and file.readinto(sizes.data) == sizes.nbytes
    except OSError:
        return None
    cache.touch(path)
    return sizes if is_whole and header == _header_of(sizes) else None


def _save(cache: CacheFolder, name: str, sizes: Array) -> None:
    sizes = sizes.astype("<i4", copy=False)
    if cache.make_room(_HEADER.size + sizes.nbytes):
        with contextlib.suppress(OSError), cache.writing(_KIND, name) as file:
            file.write(_header_of(sizes))
            file.write(sizes.data)


def _header_of(sizes: Array) -> bytes:
    return _HEADER.pack(_MAGIC, _VERSION, zlib.crc32(sizes.data))
