"""Whether a dataset that has been opened again is the one that is open already."""

from queuesvc._base.types import JsonDict
from queuesvc._sources.base import Handle
from queuesvc._sources.index import index_file


def is_unchanged(old: Handle, new: Handle) -> bool:
    """If so the old handle can stay in use, with all that has been cached or built for it."""
    if _without_numbers(old) != _without_numbers(new):
        return False
    return "index_fd" not in old.plain or index_file.are_equal(old.plain["index_fd"], new.plain["index_fd"])


def _without_numbers(handle: Handle) -> JsonDict:
    return handle.renumbered([-1] * len(handle.fds)).plain
