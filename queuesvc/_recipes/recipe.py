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
from queuesvc._recipes.views import Views, with_views_spelled_out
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

    @cached_property
    def views(self) -> list["Recipe"]:
        """For each view, a recipe of the shared steps followed by its own. Empty without views."""
        if not isinstance(last := self.specs[-1], Views):
            return []
        return [view for group in last.views for view in [Recipe(self.steps[:-1] + group["steps"])] * group["count"]]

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
        """The shape of every sample, if the steps fix it and it has no views."""
        if self.views:
            return None
        shape, *others = final_shapes(self.specs)
        if others or shape.height is None or shape.width is None or shape.channels is None:
            return None
        sides = (shape.height, shape.width, shape.channels)
        return (math.prod(sides),) if shape.flat else sides

    @property
    def image_bytes(self) -> int | None:
        """What a sample's pixels are expected to take on the wire, if the steps fix their shapes."""
        if self.views:
            sizes = [view.image_bytes or 0 for view in self.views]
            return sum(sizes) if all(sizes) else None
        return math.prod(self.shape) * (1 if self.can_end_uint8 else 4) if self.shape else None

    @property
    def has_python(self) -> bool:
        return any(isinstance(step, Python) for step in with_views_spelled_out(self.specs))

    @property
    def can_end_uint8(self) -> bool:
        """False if some samples are sure to need floats, whatever the records and controls. All are then sent so."""
        if self.views:
            return all(view.can_end_uint8 for view in self.views)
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
    if isinstance(step, Views):
        groups = (f"{count} x [{' -> '.join(map(_describe, steps))}]" for count, steps in step.groups)
        return f"views({', '.join(groups)})"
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
