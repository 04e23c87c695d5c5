"""Runs a recipe with views: its shared steps once, and then each view's steps with draws of its own.

The record is decoded once, and only where some view looks. So every view first takes its leading crops, flips and
resizes, which compute nothing, and the rest of the steps run once all views have said what they need.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from operator import add

import numpy as np

from queuesvc._base.limits import Limits
from queuesvc._base.types import Array, JsonDict
from queuesvc._decoders.base import Patch, Picture
from queuesvc._recipes import Recipe
from queuesvc._sample import items
from queuesvc._sample.parts import IMAGE, Part, SampleParts, Values, view_part
from queuesvc_workers.transforms import geometry
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.layers import Box, Resized
from queuesvc_workers.transforms.pipeline import Pipeline, Plan
from queuesvc_workers.transforms.sample import Sample

_LAZY_STEPS = (geometry.RandomResizedCrop, geometry.Resize, geometry.RandomCrop, geometry.CropOrPad, geometry.Flip)
_NO_ROOM = np.empty(0, np.uint8)


def make_pipeline(steps: list[JsonDict], limits: Limits) -> Pipeline:
    return (ViewsPipeline if Recipe(steps).views else Pipeline)(steps, limits)


class SharedPicture:
    """Computes one box of a picture, once, for all who look at it."""

    def __init__(self, source: Picture, box: Box) -> None:
        self.source, self.shape = source, source.shape
        self.box = box
        """It must hold every patch that is asked for. It can be narrowed until the first."""
        self._patch: Patch | None = None

    def patch(self, top: int, left: int, height: int, width: int) -> Patch:
        if self._patch is None:
            self._patch = self.source.patch(*self.box)
        return self._patch

    def narrow_to(self, samples: Iterable[Sample[Canvas]]) -> None:
        """To the bounds of what these samples, which were made from this picture, can still come to need."""
        tops, lefts, heights, widths = zip(*[self._needed_by(sample.image) for sample in samples], strict=True)
        top, left = min(tops), min(lefts)
        self.box = Box(top, left, max(map(add, tops, heights)) - top, max(map(add, lefts, widths)) - left)

    def _needed_by(self, image: Canvas) -> Box:
        picture, box = image.window
        while isinstance(picture, Resized):
            box = picture.box
            picture = picture.source
        return box if picture is self else self.box


@dataclass
class ViewsPlan(Plan):
    groups: list[Plan] = field(default_factory=list)


class _Group(Pipeline):
    """Neighbouring views that have the same steps."""

    def __init__(self, steps: list[JsonDict], limits: Limits, view: int, count: int) -> None:
        super().__init__(steps, limits, view, count)
        lazy_count = [*(isinstance(step, _LAZY_STEPS) for step in self.steps), False].index(False)
        self.lazy, self.rest = range(lazy_count), range(lazy_count, len(self.steps))
        self.image_names = [view_part(number - 1, IMAGE) for number in self.views]


class ViewsPipeline(Pipeline):
    def __init__(self, steps: list[JsonDict], limits: Limits) -> None:
        super().__init__(steps[:-1], limits)
        self._in_place_from = len(self.steps)  # The output is for the views alone.
        self._groups: list[_Group] = []
        for _, same in groupby(enumerate(Recipe(steps).views, 1), lambda view: view[1].steps):
            (first, recipe), *others = same
            group = _Group([steps[0], *recipe.steps[len(steps) - 1 :]], limits, first, 1 + len(others))
            group.can_end_uint8 = recipe.can_end_uint8  # The shared steps may have scaled it.
            self._groups.append(group)

    def prepare(self) -> None:
        super().prepare()
        for group in self._groups:
            group.prepare()

    def plan(self, seed: int, positions: Array, controls: Array) -> Plan:
        shared = super().plan(seed, positions, controls)
        return ViewsPlan(**vars(shared), groups=[group.plan(seed, positions, controls) for group in self._groups])

    def run_stack(self, plan: Plan, images: Array, out: Array, targets: Sequence[str] = ()) -> dict[str, Part] | None:
        return None

    def finish(
        self, plan: Plan, row: int, sample: Sample[Canvas], out: Array, rooms: Mapping[str, Array]
    ) -> SampleParts:
        assert isinstance(plan, ViewsPlan)
        picture = SharedPicture(*sample.image.window)
        geometric = [target for target in sample.targets if target.is_geometric]
        started = []
        for group, group_plan in zip(self._groups, plan.groups, strict=True):
            views = [Sample(sample.image.branch(picture), [*map(copy.copy, geometric)]) for _ in group.views]
            outs = [rooms.get(name, _NO_ROOM) for name in group.image_names]
            group.apply(group_plan, row * len(views), views, outs, group.lazy)
            started.append((group, group_plan, views, outs))
        picture.narrow_to(chain.from_iterable(views for _, _, views, _ in started))
        parts: SampleParts = {}
        for group, group_plan, views, outs in started:
            group.apply(group_plan, row * len(views), views, outs, group.rest)
            for number, view, room in zip(group.views, views, outs, strict=True):
                for name, part in view.finish(room, group.can_end_uint8).items():
                    parts[view_part(number - 1, name)] = part
        for target in sample.targets:
            if not target.is_geometric:
                parts |= target.finish()
        if sample.fields:
            parts[items.STEP_FIELDS] = Values(items.encode(sample.fields))
        return parts
