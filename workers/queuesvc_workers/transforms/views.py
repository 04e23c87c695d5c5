"""Runs a recipe with views: its shared steps once, and then each view's steps with draws of its own.

The record is decoded once, and only where some view looks. So every view first takes its leading crops, flips and
resizes, which compute nothing, and the rest of the steps run once all views have said what they need.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from queuesvc._base.limits import Limits
from queuesvc._base.types import Array, JsonDict
from queuesvc._decoders.base import Patch, Picture
from queuesvc._recipes import Recipe
from queuesvc._sample import items
from queuesvc._sample.parts import Part, SampleParts, Values, view_part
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

    def narrow_to(self, images: Sequence[Canvas]) -> None:
        """To the bounds of what these images, which were made from this picture, can still come to need."""
        boxes = [self._needed_by(image) for image in images]
        top, left = min(box.top for box in boxes), min(box.left for box in boxes)
        bottom, right = max(box.top + box.height for box in boxes), max(box.left + box.width for box in boxes)
        self.box = Box(top, left, bottom - top, right - left)

    def _needed_by(self, image: Canvas) -> Box:
        picture, box = image.window
        while isinstance(picture, Resized):
            box = picture.box
            picture = picture.source
        return box if picture is self else self.box


@dataclass
class ViewsPlan(Plan):
    views: list[Plan] = field(default_factory=list)


class ViewsPipeline(Pipeline):
    def __init__(self, steps: list[JsonDict], limits: Limits) -> None:
        super().__init__(steps[:-1], limits)
        self._views: list[Pipeline] = []
        self._lazy_counts: list[int] = []
        for number, recipe in enumerate(Recipe(steps).views, 1):
            view = Pipeline([steps[0], *recipe.steps[len(steps) - 1 :]], limits, number)
            view.can_end_uint8 = recipe.can_end_uint8  # The shared steps may have scaled it.
            self._views.append(view)
            self._lazy_counts.append([*(isinstance(step, _LAZY_STEPS) for step in view.steps), False].index(False))

    def prepare(self) -> None:
        super().prepare()
        for view in self._views:
            view.prepare()

    def plan(self, seed: int, positions: Array, controls: Array) -> Plan:
        shared = super().plan(seed, positions, controls)
        return ViewsPlan(**vars(shared), views=[view.plan(seed, positions, controls) for view in self._views])

    def run_stack(self, plan: Plan, images: Array, out: Array, targets: Sequence[str] = ()) -> dict[str, Part] | None:
        return None

    def finish(self, plan: Plan, row: int, sample: Sample[Canvas], out: Array) -> SampleParts:
        """No view is written to `out`: a slot gathers each view's rows when the chunk is complete."""
        assert isinstance(plan, ViewsPlan)
        picture = SharedPicture(*sample.image.window)
        geometric = [target for target in sample.targets if target.is_geometric]
        branches = [Sample(sample.image.branch(picture), list(map(copy.copy, geometric))) for _ in self._views]
        views = list(zip(self._views, plan.views, self._lazy_counts, branches, strict=True))
        for view, view_plan, lazy_count, branch in views:
            view.apply(view_plan, row, branch, _NO_ROOM, range(lazy_count))
        picture.narrow_to([branch.image for branch in branches])
        parts: SampleParts = {}
        for number, (view, view_plan, lazy_count, branch) in enumerate(views):
            view.apply(view_plan, row, branch, _NO_ROOM, range(lazy_count, len(view.steps)))
            for name, part in view.finish(view_plan, row, branch, _NO_ROOM).items():
                parts[view_part(number, name)] = part
        for target in sample.targets:
            if not target.is_geometric:
                parts |= target.finish()
        if sample.fields:
            parts[items.STEP_FIELDS] = Values(items.encode(sample.fields))
        return parts
