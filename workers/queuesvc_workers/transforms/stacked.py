"""Runs a recipe of crops, pads, flips and scaling steps on a whole stack, with no Python for each row.

Rows to which the same steps apply form a group, and each group goes through those steps as one sample.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._base.types import Array
from queuesvc._recipes.spec import Effect
from queuesvc._sample.parts import IMAGE, Arrays, Part
from queuesvc._sample.targets import PartType
from queuesvc_workers.transforms import layers
from queuesvc_workers.transforms.base import StackableStep, Step
from queuesvc_workers.transforms.sample import Sample
from queuesvc_workers.transforms.scale_offset import UNCHANGED
from queuesvc_workers.transforms.stack import Stack
from queuesvc_workers.transforms.targets.base import Target

_ROWS_PER_GROUP = 3  # A group costs about as much as this many rows taken one by one.
_ALWAYS_ALLOWED_GROUPS = 4

Group = tuple[Array, Sample[Stack]]
"""Some rows, and the sample that stands for them."""


def run(
    steps: Sequence[Step],
    active: Array,
    draws: Sequence[Array],
    images: Array,
    make_targets: Callable[[], Sequence[Target]],
    out: Array,
    limits: Limits,
) -> tuple[Array, list[Group]] | None:
    """The pixels of all rows, and the groups.

    None if the rows differ in shape or type, if one is bad, or if taking them one by one is quicker.
    """
    stackable = {number: step for number, step in enumerate(steps) if isinstance(step, StackableStep)}
    if any(applies.any() for number, applies in enumerate(active) if number not in stackable):
        return None
    pixels, groups = None, []
    try:
        for rows in _group_rows(active):
            stack = Stack(images, rows, limits)
            sample = Sample(stack, make_targets())
            work = [(stackable[n], draws[n].take(rows, axis=0).T) for n in np.flatnonzero(active[:, rows[0]]).tolist()]
            # The pixels go to their place once nothing can move them, so that statistics need no copy of their own.
            moving = max((n + 1 for n, (step, _) in enumerate(work) if step.args.effect != Effect.SCALES), default=0)
            for step, drawn in work[:moving]:
                step.apply(sample, drawn)
            shape = (len(images), stack.height, stack.width, stack.channels)
            if pixels is None:
                # A stack may take no more memory than one image may, even as floats.
                layers.check_size(stack.height, stack.width, len(images) * stack.channels * 4, limits)
                pixels = layers.allocate(shape, stack.dtype, out)
            if (pixels.shape, pixels.dtype) != (shape, stack.dtype):
                return None
            stack.write(pixels, rows)
            for step, drawn in work[moving:]:
                step.apply(sample, drawn)
            groups.append((rows, sample))
    except BadRecord:
        return None
    return None if pixels is None else (pixels, groups)


def finish(
    pixels: Array, groups: list[Group], types: dict[str, PartType], out: Array, uint8: bool
) -> dict[str, Part] | None:
    """`Sample.finish` for what `run` gave. None if the groups end in different forms."""
    forms = {(sample.image.flat, sample.image.stays_uint8(uint8 and pixels.dtype == np.uint8)) for _, sample in groups}
    if len(forms) > 1:
        return None
    flat, as_bytes = forms.pop()
    scale = offset = None
    if as_bytes:
        width = pixels.shape[3] if any(sample.image.scale_offset.by_channel for _, sample in groups) else 1
        scale, offset = np.empty((2, len(pixels), width), np.float32)
        for rows, sample in groups:
            where = rows if len(groups) > 1 else slice(None)
            scale[where], offset[where] = sample.image.scale_offset.rounded
    else:
        pixels = _as_floats(pixels, groups, out)
    others = {name: np.empty((len(pixels), *each.shape), each.dtype) for name, each in types.items()}
    for rows, sample in groups:
        for target in sample.targets:
            finished: dict[str, Any] = target.finish()
            for name, values in finished.items():
                others[name][rows] = values.array
    image = Arrays(pixels.reshape(len(pixels), -1) if flat else pixels, scale, offset)
    return {IMAGE: image, **{name: Arrays(values) for name, values in others.items()}}


def _group_rows(active: Array) -> list[Array]:
    """No groups, if there would be too many."""
    count = active.shape[1]
    groups: list[Array] = [np.arange(count)] if count else []
    for applies in active[active.any(axis=1) & ~active.all(axis=1)]:
        groups = [some for rows in groups for some in (rows[applies[rows]], rows[~applies[rows]]) if len(some)]
        if len(groups) > max(_ALWAYS_ALLOWED_GROUPS, count // _ROWS_PER_GROUP):
            return []
    return groups


def _as_floats(pixels: Array, groups: list[Group], out: Array) -> Array:
    # All are computed before any is written, as bytes and floats both lie at the start of `out`.
    scaled = [
        (rows, sample.image.scale_offset.applied(pixels[rows]))
        for rows, sample in groups
        if sample.image.scale_offset is not UNCHANGED or pixels.dtype != np.float32
    ]
    floats = pixels if pixels.dtype == np.float32 else layers.allocate(pixels.shape, np.dtype(np.float32), out)
    for rows, values in scaled:
        floats[rows] = values
    return floats
