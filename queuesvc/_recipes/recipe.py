"""A resolved recipe, and what can be told from its steps alone."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

from queuesvc._base.text import printable
from queuesvc._base.types import JsonDict
from queuesvc._decoders.base import DecodeOptions
from queuesvc._recipes.one_of import OneOf
from queuesvc._recipes.shapes import final_shapes
from queuesvc._recipes.spec import Effect, StepSpec
from queuesvc._recipes.steps import check_step
from queuesvc._recipes.value_steps import Decode, Flatten, Normalize, Python
from queuesvc._sample.scaling import stays_uint8
from queuesvc._sample.targets import check_targets


@dataclass(frozen=True)
class Recipe:
    steps: list[JsonDict]
    """As `resolve` gives them: plain data, with `decode` first and every default filled in."""
    targets: list[str] = field(default_factory=list)

    @cached_property
    def specs(self) -> list[StepSpec]:
        """The steps, with typed arguments."""
        return [check_step(step) for step in self.steps]

    def with_targets(self, targets: object) -> "Recipe":
        """The recipe with these targets in place of its own. None keeps its own."""
        return self if targets is None else replace(self, targets=check_targets(targets))

    def describe(self) -> str:
        """One line, without the arguments that have their default."""
        targets = f"; targets: {', '.join(self.targets)}" if self.targets else ""
        return printable(" -> ".join(map(_describe, self.specs))) + targets

    @property
    def decode(self) -> DecodeOptions:
        step = cast(Decode, self.specs[0])
        return DecodeOptions(step.channels, step.exif, step.min_side)

    @cached_property
    def shape(self) -> tuple[int, ...] | None:
        """The shape of every sample, if the steps fix it."""
        shape, *others = final_shapes(self.specs)
        if others or shape.height is None or shape.width is None or shape.channels is None:
            return None
        sides = (shape.height, shape.width, shape.channels)
        return (math.prod(sides),) if shape.flat else sides

    @property
    def has_python(self) -> bool:
        return any(isinstance(step, Python) for step in self.specs)

    @property
    def can_end_uint8(self) -> bool:
        """False if some samples are sure to need floats, whatever the records and controls. All are then sent so."""
        scaled = by_channel = flat = floats = False
        for step in self.specs:
            if isinstance(step, Python):  # It may return uint8.
                scaled = by_channel = flat = floats = False
            elif step.p > 0 and not step.when and not step.unless:
                floats |= scaled and step.effect is Effect.APPLIES
                scaled |= step.effect is Effect.SCALES
                by_channel |= isinstance(step, Normalize) and step.channels > 1
                flat |= isinstance(step, Flatten) and step.always_applies
        return stays_uint8(not floats, flat, by_channel)


def _describe(step: StepSpec) -> str:
    given = {name: getattr(step, name) for name in step.arguments}
    if isinstance(step, OneOf):
        given["steps"] = [[_describe(check_step(inner)) for inner in steps] for steps in step.steps]
    changed = [f"{name}={_text(value)}" for name, value in given.items() if not step.arguments[name].is_default(value)]
    return f"{step.op}({', '.join(changed)})" if changed else step.op


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    # Floats keep every digit that matters: two recipes that differ must not read alike.
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
