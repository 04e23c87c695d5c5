"""Declaration of `one_of`, the step that holds other steps."""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._recipes import values
from queuesvc._recipes.spec import Alternative, Effect, Shape, StepSpec, argument
from queuesvc._recipes.steps import check_step

_MAX_ENTRIES = 128
"""Choices and steps together, at any depth."""
_MAX_DEPTH = 4
_REFUSED = ("decode", "flatten", "python")


def _as_steps(choice: Any) -> Sequence[Any]:
    return choice if isinstance(choice, list | tuple) else [choice]


def _check_extent(choices: Sequence[Any]) -> None:
    """Refuse a nest that is too large or deep, before any of it is resolved."""
    pending, entries = [(choices, 1)], 0
    while pending:
        choices, depth = pending.pop()
        for choice in choices:
            entries += 1 + len(_as_steps(choice))
            if entries > _MAX_ENTRIES or depth > _MAX_DEPTH:
                raise ConfigError(f"it may hold {_MAX_ENTRIES} choices and steps in all, at most {_MAX_DEPTH} deep")
            inner = (step.get("steps") for step in _as_steps(choice) if isinstance(step, Mapping))
            pending += [(steps, depth + 1) for steps in inner if isinstance(steps, list | tuple)]


def _choices(value: object) -> list[list[JsonDict]]:
    if not (isinstance(value, list | tuple) and value):
        raise values.Expected("a list of choices, each a step or a list of steps")
    _check_extent(value)
    return [_resolved(_as_steps(choice), number) for number, choice in enumerate(value, 1)]


def _resolved(steps: Sequence[Any], choice: int) -> list[JsonDict]:
    resolved = []
    for number, given in enumerate(steps, 1):
        where = f"step {number} of choice {choice}"
        step = check_step(given, where)
        if step.op in _REFUSED:
            raise ConfigError(f"{where} is {step.op}, which cannot be inside one_of")
        if number > 1 and step.comes_first:
            raise ConfigError(f"{where} ({step.op}) must be the first, since a mosaic's other tiles skip earlier steps")
        resolved.append(step.resolved())
    return resolved


def _common(first: Shape, second: Shape) -> Shape:
    """What is known of an image that has either shape."""
    height, width, channels = (a if a == b else None for a, b in zip(first[:3], second[:3], strict=True))
    return Shape(height, width, channels)


def _shape_after(shape: Shape, step: StepSpec) -> Shape:
    after = step.shape_after(shape)
    return after if step.always_applies else _common(shape, after)


class OneOf(StepSpec, op="one_of"):
    steps: list[list[JsonDict]] = argument(_choices)
    weights: list[float] | None = argument(
        values.optional(values.several(values.number(0), range(1, _MAX_ENTRIES), "a list of numbers")), None
    )

    def check(self) -> None:
        if self.weights is not None and len(self.weights) != len(self.steps):
            raise ConfigError(f"there are {len(self.steps)} choices but {len(self.weights)} weights")
        if self.weights is not None and not any(self.weights):
            raise ConfigError("at least one weight must be above 0")

    @cached_property
    def alternatives(self) -> list[Alternative]:
        weighted = zip(self.weights or [1.0] * len(self.steps), self.steps, strict=True)
        return [Alternative(weight, [check_step(step) for step in steps]) for weight, steps in weighted if weight]

    @property
    def _inner(self) -> list[StepSpec]:
        return [step for alternative in self.alternatives for step in alternative.steps]

    @property
    def draws(self) -> bool:
        return any(step.is_random for step in self._inner)

    @property
    def effect(self) -> Effect:
        effects = {step.effect for step in self._inner}
        return next((effect for effect in (Effect.APPLIES, Effect.SCALES) if effect in effects), Effect.KEEPS)

    @property
    def comes_first(self) -> bool:
        return any(step.comes_first for step in self._inner)

    @property
    def flips(self) -> bool:
        return any(step.flips for step in self._inner)

    def check_targets(self, targets: Sequence[str]) -> None:
        for step in self._inner:
            try:
                step.check_targets(targets)
            except ConfigError as error:
                raise ConfigError(f"its {step.op} step: {error}") from None

    def shape_after(self, shape: Shape) -> Shape:
        return reduce(_common, (reduce(_shape_after, steps, shape) for _, steps in self.alternatives))
