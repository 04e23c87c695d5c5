"""How a step is declared. Its implementation, under the same name, is in `queuesvc_workers.transforms`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from queuesvc._base.types import JsonDict
from queuesvc._recipes.values import Check

REQUIRED: Any = object()


class Argument(NamedTuple):
    check: Check
    default: Any = REQUIRED
    """It goes through `check` too."""


class Shape(NamedTuple):
    """What is known of an image's shape before any record is read."""

    height: int | None = None
    width: int | None = None
    channels: int | None = None
    flat: bool = False


class Effect(Enum):
    """What a step does to values, which decides whether a sample can travel as uint8."""

    SELECTS = auto()
    """It picks or moves pixels, so a scale and offset can be left for later."""
    AFFINE = auto()
    """It only changes the scale and offset."""
    COMPUTES = auto()
    """It needs the real values: uint8 stays uint8, but after an affine step the image becomes float32."""


@dataclass(frozen=True)
class StepSpec:
    """The callables take the step with every argument filled in, and raise `ConfigError` with the reason alone."""

    arguments: Mapping[str, Argument] = field(default_factory=dict)
    p: float = 1.0
    """The default of `p`, the chance that the step is applied."""
    random: bool | Callable[[JsonDict], bool] = False
    """Whether it draws anything, `p` aside."""
    effect: Effect | Callable[[JsonDict], Effect] = Effect.COMPUTES
    check: Callable[[JsonDict], None] = lambda step: None
    """Rules that span several arguments."""
    shape: Callable[[JsonDict, Shape], Shape] = lambda step, shape: shape
    """The shape after the step, from the shape before it."""
    ignored: tuple[str, ...] = ()
    """torchvision's arguments that cannot change the result. They are accepted, and left out of the resolved step."""
