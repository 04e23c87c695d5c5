"""`one_of`, and a list of filters as `interpolation`: a choice, followed by the steps of all its alternatives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from queuesvc._base.types import Array
from queuesvc._recipes.spec import StepSpec
from queuesvc_workers.transforms.base import StackableStep, Step
from queuesvc_workers.transforms.interfaces import Image
from queuesvc_workers.transforms.sample import Sample


class Choice(StackableStep):
    """Draws the number of an alternative. It changes nothing itself: the plan switches the other alternatives off."""

    uniforms = 1

    @property
    def name(self) -> str:
        return "one_of"

    def draw(self, uniforms: Array) -> Array:
        ends = np.cumsum([alternative.weight for alternative in self.args.alternatives])
        return np.searchsorted(ends[:-1], uniforms * ends[-1], side="right")

    def apply(self, sample: Sample[Image], draws: Any) -> None:
        pass


class Branch(NamedTuple):
    """A step applies only to the rows in which the `Choice` at this place among the steps drew this alternative."""

    choice: int
    alternative: int

    def taken(self, active: Array, drawn: Sequence[Array]) -> Array:
        rows: Array = active[self.choice]
        return rows & (drawn[self.choice][:, 0] == self.alternative) if rows.any() else rows


def flatten(specs: Sequence[StepSpec], build: Callable[[StepSpec], Step]) -> tuple[list[Step], list[Branch | None]]:
    """All steps in one list, and the branch that each is in."""
    steps: list[Step] = []
    branches: list[Branch | None] = []

    def add(spec: StepSpec, branch: Branch | None) -> None:
        place = len(steps)
        steps.append(Choice(spec) if spec.alternatives else build(spec))
        branches.append(branch)
        for number, alternative in enumerate(spec.alternatives):
            for inner in alternative.steps:
                add(inner, Branch(place, number))

    for spec in specs:
        add(spec, None)
    return steps, branches
