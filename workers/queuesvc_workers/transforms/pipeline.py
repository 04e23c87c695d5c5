"""Runs a resolved recipe: on one picture at a time, or on a whole stack of small arrays."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from queuesvc._base.limits import Limits
from queuesvc._base.types import Array, JsonDict
from queuesvc._decoders.base import Picture
from queuesvc._decoders.origin import Origin
from queuesvc._order import draws
from queuesvc._recipes import Recipe
from queuesvc._sample.parts import Part, SampleParts
from queuesvc._sample.targets import part_types
from queuesvc_workers.kernels import gather
from queuesvc_workers.transforms import build, choice, stacked
from queuesvc_workers.transforms.base import Step
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.sample import Sample
from queuesvc_workers.transforms.targets import IMPLEMENTATIONS, make_targets
from queuesvc_workers.transforms.targets.base import Target


@dataclass
class Plan:
    """All that is random or conditional about a chunk of rows."""

    active: Array
    """bool (steps, rows): which steps apply to which rows."""
    draws: list[Array]
    """For each step, (rows, any number)."""
    seed: int
    positions: Array
    partners: dict[int, list[int]] = field(default_factory=dict)
    """For each row that is a mosaic, its other records. Whoever knows the dataset fills it in."""

    @cached_property
    def lists(self) -> list[tuple[list[bool], list[Any]]]:
        """The same for each step as Python lists, which are far cheaper to read one row at a time."""
        return list(zip(self.active.tolist(), (step.tolist() for step in self.draws), strict=True))


class Pipeline:
    def __init__(self, steps: list[JsonDict], limits: Limits, view: int = 0, count: int = 1) -> None:
        """`view` keys the draws. A recipe's views count from 1.

        It can stand for `count` views from that one on. A plan then has so many rows for each position.
        """
        recipe = Recipe(steps)
        self.decode, self.can_end_uint8 = recipe.decode, recipe.can_end_uint8
        self.steps, self._branches = choice.flatten(recipe.specs[1:], build)
        self.limits, self.views = limits, range(view, view + count)
        self._in_place_from = max((n for n, step in enumerate(self.steps, 1) if not step.in_place), default=0)
        seen: Counter[str] = Counter()
        self._occurrences = []
        for step in self.steps:
            self._occurrences.append(seen[step.name])
            seen[step.name] += 1

    def prepare(self) -> None:
        """Compile or load the kernels that these steps need on uint8 images, and import Python steps."""
        gather.prepare()
        for step in self.steps:
            step.prepare()

    def plan(self, seed: int, positions: Array, controls: Array) -> Plan:
        controls = np.asarray(controls, np.int64).repeat(len(self.views))
        positions = np.asarray(positions).repeat(len(self.views))
        active = np.ones((len(self.steps), len(positions)), bool)
        drawn: list[Array] = []
        for step, branch, occurrence, applies in zip(
            self.steps, self._branches, self._occurrences, active, strict=True
        ):
            if branch:
                applies &= branch.taken(active, drawn)
            if step.args.when:
                applies &= (controls & step.args.when) != 0
            if step.args.unless:
                applies &= (controls & step.args.unless) == 0
            keys = (draws.key(seed, step.name, occurrence, view) for view in self.views)
            drawn.append(_draw(step, keys, positions, applies))
        return Plan(active, drawn, seed, positions)

    def run(
        self,
        plan: Plan,
        row: int,
        picture: Picture,
        out: Array,
        targets: Sequence[Target] = (),
        partners: Sequence[Sample[Canvas]] = (),
        rooms: Mapping[str, Array] | None = None,
    ) -> SampleParts:
        """The sample of one row. Its image is written at the start of the flat bytes `out` if it fits there.

        `rooms` are such places for the images of views, by the names of their parts.
        """
        sample = Sample(Canvas(picture, self.limits), targets, partners)
        for target in targets:
            target.draw(plan.seed, plan.positions[row])
        self.apply(plan, row, [sample], [out], range(len(self.steps)))
        return self.finish(plan, row, sample, out, rooms or {})

    def apply(
        self, plan: Plan, first_row: int, samples: Sequence[Sample[Canvas]], outs: Sequence[Array], numbers: range
    ) -> None:
        """Run the steps that have these numbers. Each takes all samples in turn, while its code is in the caches."""
        for number in numbers:
            (active, drawn), apply = plan.lists[number], self.steps[number].apply
            if number == self._in_place_from:
                for sample, out in zip(samples, outs, strict=True):
                    sample.image.room = out
            for row, sample in enumerate(samples, first_row):
                if active[row]:
                    apply(sample, drawn[row])

    def finish(
        self, plan: Plan, row: int, sample: Sample[Canvas], out: Array, rooms: Mapping[str, Array]
    ) -> SampleParts:
        return sample.finish(out, self.can_end_uint8)

    def run_stack(self, plan: Plan, images: Array, out: Array, targets: Sequence[str] = ()) -> dict[str, Part] | None:
        """All rows at once, with the values that `run` gives. None means that they must go through `run`."""
        if not all(IMPLEMENTATIONS[name].stackable for name in targets):
            return None
        if images.ndim != 4 or not images.size or images.dtype not in (np.uint8, np.float32):
            return None
        if self.decode.channels == 3 and images.shape[3] == 1:
            images = np.broadcast_to(images, (*images.shape[:3], 3))
        if self.decode.channels not in (None, images.shape[3]):
            return None
        new_targets = partial(make_targets, targets, Origin(*images.shape[1:3]), self.decode)
        made = stacked.run(self.steps, plan.active, plan.draws, images, new_targets, out, self.limits)
        return made and stacked.finish(*made, part_types(targets), out, self.can_end_uint8)


def _draw(step: Step, keys: Iterable[int], positions: Array, applies: Array) -> Array:
    """The step's draws. Rows to which `p` says that it does not apply are cleared in `applies`."""
    if (not step.uniforms and step.args.chance == 1) or not applies.any():
        return np.empty((len(positions), 0))
    # The first number is always the one for `p`, so that changing `p` does not move the others.
    turn = np.fromiter(keys, np.uint64)
    uniforms = draws.uniform(turn[np.arange(len(positions)) % len(turn)], positions, 1 + step.uniforms)
    if step.args.chance < 1:
        applies &= uniforms[:, 0] < step.args.chance
    return step.draw(uniforms[:, 1:])
