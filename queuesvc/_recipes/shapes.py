"""What a list of steps does to an image's shape, worked out before any record is read."""

from typing import NamedTuple

from queuesvc._base.errors import ConfigError
from queuesvc._base.limits import Limits
from queuesvc._recipes.spec import Shape, StepSpec

_MAX_CASES = 64


class _Case(NamedTuple):
    """One path through the conditional steps: its shape, and the masks that its control must meet or miss."""

    shape: Shape
    met: frozenset[int] = frozenset()
    missed: frozenset[int] = frozenset()


def final_shapes(steps: list[StepSpec], limits: Limits | None = None, labels: list[str] | None = None) -> set[Shape]:
    """Every shape that a sample may end with. A step that no image could pass is a `ConfigError`, under its label."""
    cases = {_Case(Shape())}
    for number, step in enumerate(steps):
        try:
            cases = _advance(cases, step, limits)
        except ConfigError as error:
            raise ConfigError(f"{labels[number] if labels else 'a step'} ({step.op}): {error}") from None
        if len(cases) > _MAX_CASES:
            cases = {_Case(Shape(flat=case.shape.flat)) for case in cases}
    return {case.shape for case in cases}


def _advance(cases: set[_Case], step: StepSpec, limits: Limits | None) -> set[_Case]:
    if not step.takes_flat and any(case.shape.flat and _applying(case, step, case.shape) for case in cases):
        raise ConfigError("it needs rows and columns, so it must come before flatten")
    after: set[_Case] = set()
    refusals = []
    for case in cases:
        try:
            shape = step.shape_after(case.shape)
        except ConfigError as error:
            refusals.append(str(error))
            after.update(_skipping(case, step))
            continue
        if limits:
            _check_limits(step, shape, limits)
        after.update([case] if shape == case.shape else _applying(case, step, shape) + _skipping(case, step))
    if refusals and (len(refusals) == len(cases) or not after):
        raise ConfigError(min(refusals))
    return after


def _applying(case: _Case, step: StepSpec, shape: Shape) -> list[_Case]:
    if step.p == 0 or step.when in case.missed or step.unless in case.met:
        return []
    return [_Case(shape, (case.met | {step.when}) - {0}, (case.missed | {step.unless}) - {0})]


def _skipping(case: _Case, step: StepSpec) -> list[_Case]:
    if step.p < 1:
        return [case]
    cases = []
    if step.when and step.when not in case.met:
        cases.append(case._replace(missed=case.missed | {step.when}))
    if step.unless and step.unless not in case.missed:
        cases.append(case._replace(met=case.met | {step.unless}))
    return cases


def _check_limits(step: StepSpec, shape: Shape, limits: Limits) -> None:
    min_height, min_width = step.min_size_after()
    height, width = max(shape.height or 1, min_height), max(shape.width or 1, min_width)
    if height * width > limits.max_image_pixels:
        raise ConfigError(f"an image of {height} x {width} is over max_image_pixels ({limits.max_image_pixels})")
    if height * width * (shape.channels or 1) > limits.max_image_bytes:
        raise ConfigError(f"an image of {height} x {width} is over max_image_bytes ({limits.max_image_bytes})")
