"""A resolved recipe, and what can be told from its steps alone."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from queuesvc._base.text import printable
from queuesvc._base.types import JsonDict
from queuesvc._decoders.base import DecodeOptions
from queuesvc._recipes.shapes import final_shapes
from queuesvc._recipes.spec import REQUIRED, Effect
from queuesvc._recipes.steps import arguments_of, effect_of, is_certain
from queuesvc._sample.targets import check_targets


@dataclass(frozen=True)
class Recipe:
    steps: list[JsonDict]
    """As `resolve` gives them: `decode` first, and every default filled in."""
    targets: list[str] = field(default_factory=list)

    def with_targets(self, targets: object) -> "Recipe":
        """The recipe with these targets in place of its own. None keeps its own."""
        return self if targets is None else replace(self, targets=check_targets(targets))

    def describe(self) -> str:
        """One line, without the arguments that have their default."""
        return printable(" -> ".join(map(_describe, self.steps)))

    @property
    def decode(self) -> DecodeOptions:
        step = self.steps[0]
        return DecodeOptions(step["channels"], step["exif"], step["min_side"])

    @cached_property
    def shape(self) -> tuple[int, ...] | None:
        """The shape of every sample, if the steps fix it."""
        shape, *others = final_shapes(self.steps)
        if others or shape.height is None or shape.width is None or shape.channels is None:
            return None
        sides = (shape.height, shape.width, shape.channels)
        return (math.prod(sides),) if shape.flat else sides

    @property
    def has_python(self) -> bool:
        return any(step["op"] == "python" for step in self.steps)

    @property
    def can_end_uint8(self) -> bool:
        """False if samples are sure to need floats, whatever the records and the controls."""
        scaled = by_channel = flat = floats = False
        for step in self.steps:
            if step["op"] == "python":  # It may return uint8.
                scaled = by_channel = flat = floats = False
            elif step["p"] > 0 and not step["when"] and not step["unless"]:
                floats |= scaled and effect_of(step) is Effect.COMPUTES
                scaled |= effect_of(step) is Effect.AFFINE
                by_channel |= step["op"] == "normalize" and len(step["mean"] + step["std"]) > 2
                flat |= step["op"] == "flatten" and is_certain(step)
        return not (floats or (flat and by_channel))


def _describe(step: JsonDict) -> str:
    changed = [
        f"{name}={_text(step[name])}"
        for name, argument in arguments_of(step["op"]).items()
        if argument.default is REQUIRED or step[name] != argument.check(argument.default)
    ]
    return f"{step['op']}({', '.join(changed)})" if changed else step["op"]


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    # Floats keep every digit that matters: two recipes that differ must not read alike.
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
