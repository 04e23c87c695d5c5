"""How a step is implemented."""

import inspect
from abc import ABC, abstractmethod
from typing import Any

from queuesvc._base.types import Array
from queuesvc._recipes.spec import StepSpec
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.interfaces import Image
from queuesvc_workers.transforms.sample import Sample

IMPLEMENTATIONS: dict[type, type["Step"]] = {}
"""By the class that declares the step."""


class Step(ABC):
    """One step of one recipe. The pipeline handles `p`, `when` and `unless`."""

    args: StepSpec
    """A subclass says which step it implements by annotating this with the step's class."""
    uniforms = 0
    """How many random numbers a sample needs. What each one means must never change; more may be added at the end."""
    in_place = False
    """Whether it adds no layer to the image, so that the pixels may already lie in the output."""

    def __init_subclass__(cls) -> None:
        if spec := inspect.get_annotations(cls).get("args"):
            IMPLEMENTATIONS[spec] = cls

    def __init__(self, args: StepSpec) -> None:
        self.args = args

    @property
    def name(self) -> str:
        """Keys the step's draws, together with its occurrence in the recipe."""
        return self.args.op

    def prepare(self) -> None:  # noqa: B027
        """Compile or load the kernels that `apply` needs."""

    def draw(self, uniforms: Array) -> Array:
        """From float64 (rows, self.uniforms) on [0, 1) to (rows, any number): the work that a chunk can share."""
        return uniforms

    @abstractmethod
    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        """Change the sample. `draws` is its row of `draw`, as a list. Raises `BadRecord` if it cannot be changed."""


class StackableStep(Step):
    """A step that needs only what `Canvas` and `Stack` share. For a stack, each draw is an array of all its rows."""

    @abstractmethod
    def apply(self, sample: Sample[Image], draws: Any) -> None: ...
