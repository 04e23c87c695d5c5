"""Puts a dataset's annotations into the file that all processes of a daemon share, from the cache folder if it can.

That file exists from the start, and is empty until a stream needs it. So workers that are running already can map it.
"""

import contextlib
import hashlib
import json
import os
from pathlib import Path

import numpy as np

from queuesvc._base.types import JsonDict
from queuesvc._sources.annotations.table import AnnotationTable
from queuesvc._sources.format import Access, Table
from queuesvc._sources.formats.archive.members import WithMembers
from queuesvc._sources.formats.archive.unpacked import InsideArchives
from queuesvc._sources.index import index_file
from queuesvc._sources.index.columns import Column, Texts
from queuesvc._sources.scan_context import ScanContext, are_current
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc._version import __version__

VERSION = 4
"""Part of a saved table's name. Raise it when the layout changes, or the same files come to give other annotations."""
FD = "annotations_fd"
"""The shared file, in a handle of a dataset that may have annotations."""


def open_table(params: JsonDict, index: JsonDict, tables: dict[str, Table], access: Access) -> AnnotationTable:
    """`tables` has every split of the source. Only one process at a time may call this while the file is empty."""
    fd = params[FD]
    if not os.fstat(fd).st_size:
        try:
            _fill(params, index, tables, access)
        except BaseException:
            os.ftruncate(fd, 0)
            raise
    return AnnotationTable(index_file.unpack(fd), access, tables[params["split"]].fields)


def side_column(
    params: JsonDict, index: JsonDict, tables: dict[str, Table], access: Access, name: str, indexed: list[str]
) -> Column:
    """From a table among a folder's pictures. `indexed` are the columns that the index has."""
    from queuesvc._sources.annotations.readers import Job
    from queuesvc._sources.annotations.readers.side_columns import read_column

    with contextlib.closing(_context(params, index, access)) as context:
        return read_column(Job(context, index["format"], params["split"], tables, access.shards), name, indexed)


def _cache(params: JsonDict) -> CacheFolder:
    return CacheFolder(Path(params["cache"][0]), params["cache"][1])


def _context(params: JsonDict, index: JsonDict, access: Access) -> ScanContext:
    # An index that release 0.1.0 saved does not say where its annotations are.
    spec = index.get("annotations") or {"location": index["anchor"], "options": {}}
    context = ScanContext(spec["location"], spec["options"], Path("/"), _cache(params), access.limits, progress=False)
    if not isinstance(access.storage, WithMembers):
        return context
    context.list_files()
    return InsideArchives(context, access.storage)


def _fill(params: JsonDict, index: JsonDict, tables: dict[str, Table], access: Access) -> None:
    fd, split = params[FD], params["split"]
    cache = _cache(params)
    fingerprints = [each["fingerprint"] for each in index["splits"].values()]
    stamps = [shard.stamp for shard in access.shards]
    facts = [__version__, VERSION, params["identity"], index.get("annotations"), fingerprints, stamps]
    name = "annotations-" + hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]
    storage = access.storage.outside if isinstance(access.storage, WithMembers) else access.storage
    if index_file.load(cache, name, into=fd) is not None and are_current(index_file.unpack(fd), storage):
        return
    from queuesvc._sources.annotations.readers import Job, read

    with contextlib.closing(_context(params, index, access)) as context:
        content = read(Job(context, index["format"], split, tables, access.shards))
    content["depends_on"] = Texts.of(context.versions)
    content["versions"] = np.fromiter(context.versions.values(), np.int64)
    index_file.save(index_file.pack(content, into=fd), cache, name)
