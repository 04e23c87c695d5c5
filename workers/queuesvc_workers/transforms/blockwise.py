"""Runs a recipe of crops, pads, flips and affine steps on a whole block, with no Python for each row.

Rows to which the same steps apply form a group, and each group goes through those steps as one `Block`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc_workers.transforms import layers
from queuesvc_workers.transforms.base import Step
from queuesvc_workers.transforms.block import Block
from queuesvc_workers.transforms.canvas import Sample
from queuesvc_workers.transforms.intensity import Affine
from queuesvc_workers.transforms.scale_offset import UNCHANGED

# A group costs about as much as this many rows taken one by one.
_ROWS_A_GROUP = 3
_FEW_GROUPS = 4


def run(
    steps: Sequence[Step], active: Array, draws: Sequence[Array], images: Array, out: Array, limits: Limits
) -> Sample | None:
    """None if the rows differ in shape or type, if one is bad, or if taking them one by one is quicker."""
    groups = _groups(active)
    if groups is None or any(applies.any() for step, applies in zip(steps, active, strict=True) if not step.blockwise):
        return None
    pixels, blocks = None, []
    try:
        for rows in groups:
            block: Any = Block(images, rows, limits)
            work = [(steps[n], draws[n].take(rows, axis=0).T) for n in np.flatnonzero(active[:, rows[0]]).tolist()]
            # The pixels go to their place once nothing can move them, so that statistics need no copy of their own.
            moving = max((n + 1 for n, (step, _) in enumerate(work) if not isinstance(step, Affine)), default=0)
            for step, drawn in work[:moving]:
                step.apply(block, drawn)
            shape = (len(images), block.height, block.width, block.channels)
            if pixels is None:
                # A block may take no more memory than one image may, even as floats.
                layers.check_size(block.height, block.width, len(images) * block.channels * 4, limits)
                pixels = layers.allocate(shape, block.dtype, out)
            if (pixels.shape, pixels.dtype) != (shape, block.dtype):
                return None
            block.write(pixels, rows)
            for step, drawn in work[moving:]:
                step.apply(block, drawn)
            blocks.append(block)
    except BadRecord:
        return None
    return None if pixels is None else _finish(pixels, groups, blocks, out)


def _groups(active: Array) -> list[Array] | None:
    count = active.shape[1]
    groups: list[Array] = [np.arange(count)] if count else []
    for applies in active[active.any(axis=1) & ~active.all(axis=1)]:
        groups = [part for rows in groups for part in (rows[applies[rows]], rows[~applies[rows]]) if len(part)]
        if len(groups) > max(_FEW_GROUPS, count // _ROWS_A_GROUP):
            return None
    return groups


def _finish(pixels: Array, groups: list[Array], blocks: list[Block], out: Array) -> Sample | None:
    forms = {
        (block.flat, pixels.dtype != np.uint8 or (block.flat and block.scale_offset.by_channel)) for block in blocks
    }
    if len(forms) > 1:
        return None
    flat, floats = forms.pop()
    shape = (len(pixels), -1) if flat else pixels.shape
    if floats:
        return Sample(_as_floats(pixels, groups, blocks, out).reshape(shape), None, None)
    width = pixels.shape[3] if any(block.scale_offset.by_channel for block in blocks) else 1
    scale, offset = np.empty((2, len(pixels), width), np.float32)
    for rows, block in zip(groups, blocks, strict=True):
        where = rows if len(groups) > 1 else slice(None)
        scale[where], offset[where] = block.scale_offset.rounded
    return Sample(pixels.reshape(shape), scale, offset)


def _as_floats(pixels: Array, groups: list[Array], blocks: list[Block], out: Array) -> Array:
    # All are computed before any is written, as bytes and floats both lie at the start of `out`.
    toned = [
        (rows, block.scale_offset.applied(pixels[rows]))
        for rows, block in zip(groups, blocks, strict=True)
        if block.scale_offset is not UNCHANGED
    ]
    values = pixels if pixels.dtype == np.float32 else layers.allocate(pixels.shape, np.dtype(np.float32), out)
    for rows, part in toned:
        values[rows] = part
    return values
