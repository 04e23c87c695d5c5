"""How a step is implemented."""

from abc import ABC, abstractmethod
from typing import Any

from queuesvc._base.types import Array, JsonDict
from queuesvc_workers.transforms.canvas import Canvas


class Step(ABC):
    """One step of one recipe. The pipeline sees to `p`, `when` and `unless`."""

    uniforms = 0
    """How many random numbers a sample needs. What each one means must never change; more may be added at the end."""
    blockwise = False
    """Whether `apply` also takes a `Block`, with an array of all its rows in place of each draw."""

    def __init__(self, args: JsonDict) -> None:
        self.args = args
        self.name: str = args["op"]
        """Keys the step's draws, together with its occurrence in the recipe."""

    def prepare(self) -> None:  # noqa: B027
        """Compile or load the kernels that `apply` needs."""

    def draw(self, uniforms: Array) -> Array:
        """From float64 (rows, self.uniforms) on [0, 1) to (rows, any number): the work that a chunk can share."""
        return uniforms

    @abstractmethod
    def apply(self, image: Canvas, draws: Any) -> None:
        """Change the image. `draws` is its row of `draw`, as a list. Raises `BadRecord` if the image will not do."""
