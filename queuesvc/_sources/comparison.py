"""Whether a dataset that has been opened again is the one that is open already."""

import os

from queuesvc._base.types import JsonDict
from queuesvc._sources.annotations import store
from queuesvc._sources.base import Handle
from queuesvc._sources.index import index_file
from queuesvc._sources.scan_context import are_current
from queuesvc._storage import Storage


def is_unchanged(old: Handle, new: Handle) -> bool:
    """If so the old handle can stay in use, with all that has been cached or built for it."""
    if _without_numbers(old) != _without_numbers(new):
        return False
    if "index_fd" in old.params and not index_file.are_equal(old.params["index_fd"], new.params["index_fd"]):
        return False
    return store.FD not in old.params or _annotations_hold(old.params[store.FD])


def _annotations_hold(fd: int) -> bool:
    if not os.fstat(fd).st_size:
        return True  # No stream has needed them yet, so they will be read as they are then.
    try:
        return are_current(index_file.unpack(fd), Storage())
    except (ValueError, TypeError):
        return False  # They are being written at this moment.


def _without_numbers(handle: Handle) -> JsonDict:
    return handle.renumbered([-1] * len(handle.fds)).params
