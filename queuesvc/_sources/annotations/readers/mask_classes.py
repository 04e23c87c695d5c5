"""Counts the classes of masks, which no file states."""

import contextlib
import math
from collections.abc import Iterator

from queuesvc._base.errors import BadRecord
from queuesvc._base.types import Array
from queuesvc._sources.annotations.builder import CLASS_MASKS, MaskFile
from queuesvc._sources.annotations.mask_decoding import MaskDecoder, values_of
from queuesvc._sources.annotations.options import Colour
from queuesvc._sources.annotations.readers.job import Job

_IGNORED = 255
_MAX_MASKS, _MAX_PIXELS = 4096, 2**29
"""A few seconds' work, for which the first stream waits."""
_MASKS_AS_EVIDENCE = 16
_MAX_GRAY_LEVELS = 8


def count_classes(job: Job, mask_values: list[tuple[int | Colour, int]] | None) -> int | None:
    """One more than the largest id but 255. None if that would take too many masks to tell."""
    if mask_values:
        return _count({id for _, id in mask_values})
    files = list(job.builder.masks[CLASS_MASKS].values())
    some_files = files[:: math.ceil(len(files) / _MASKS_AS_EVIDENCE)]
    ids, largest = set[int](), 0
    for mask in _decoded(job, some_files):
        ids.update(values_of(mask))
        largest = max(largest, mask.size)
    is_small = largest and len(files) <= min(_MAX_MASKS, _MAX_PIXELS // largest)
    for mask in _decoded(job, files) if is_small and files != some_files else ():
        ids.update(values_of(mask))
    if doubt := _doubt(ids, files[0]):
        job.context.warn(doubt)
    return _count(ids) if is_small else None


def _doubt(ids: set[int], first: MaskFile) -> str | None:
    """Why these may not be the class ids that were meant."""
    if first.location.lower().endswith((".jpg", ".jpeg")):
        return "the masks are JPEGs, whose blurred values are served as class ids; set mask_values, such as [0, 255]"
    if len(ids) == 1:
        return f"the masks hold only the value {min(ids)}, as {first.location!r} does; an alpha channel is not read"
    if ids == {0, _IGNORED} or (0 < len(ids) <= _MAX_GRAY_LEVELS and _count(ids) > 16 * len(ids)):
        return (
            f"the masks' values {sorted(ids)} are served as class ids, of which {_IGNORED} usually means no class; "
            f"if they are gray levels, set mask_values = {sorted(ids)}"
        )
    return None


def _count(ids: set[int]) -> int:
    return 1 + max(ids - {_IGNORED}, default=0)


def _decoded(job: Job, files: list[MaskFile]) -> Iterator[Array]:
    """A mask that cannot be read is reported when it is served."""
    decoder = MaskDecoder(None, job.context.limits)
    contents = job.read_each(file.location for file in files if not file.content)
    for file in files:
        if isinstance(content := file.content or next(contents), bytes):
            with contextlib.suppress(BadRecord):
                yield decoder.decode(content)
