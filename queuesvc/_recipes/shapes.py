"""What a list of steps does to an image's shape, worked out before any record is read."""

from typing import NamedTuple

from queuesvc._base.errors import ConfigError
from queuesvc._base.limits import Limits
from queuesvc._base.types import JsonDict
from queuesvc._recipes.spec import Effect, Shape
from queuesvc._recipes.steps import effect_of, spec_of

_MAX_CASES = 64


class _Case(NamedTuple):
    """One way through the conditional steps: its shape, and the masks that its control must meet or miss."""

    shape: Shape
    met: frozenset[int] = frozenset()
    missed: frozenset[int] = frozenset()


def final_shapes(steps: list[JsonDict], limits: Limits | None = None, labels: list[str] | None = None) -> set[Shape]:
    """Every shape that a sample may end with. A step that no image could pass is a `ConfigError`, under its label."""
    cases = {_Case(Shape())}
    for number, step in enumerate(steps):
        try:
            cases = _advance(cases, step, limits)
        except ConfigError as error:
            raise ConfigError(f"{labels[number] if labels else 'a step'} ({step['op']}): {error}") from None
        if len(cases) > _MAX_CASES:
            cases = {_Case(Shape(flat=case.shape.flat)) for case in cases}
    return {case.shape for case in cases}


def _advance(cases: set[_Case], step: JsonDict, limits: Limits | None) -> set[_Case]:
    takes_flat = step["op"] in ("python", "flatten") or effect_of(step) is Effect.AFFINE
    if not takes_flat and any(case.shape.flat and _applying(case, step, case.shape) for case in cases):
        raise ConfigError("it needs rows and columns, so it must come before flatten")
    after: set[_Case] = set()
    refusals = []
    for case in cases:
        try:
            shape = spec_of(step["op"]).shape(step, case.shape)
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


def _applying(case: _Case, step: JsonDict, shape: Shape) -> list[_Case]:
    if step["p"] == 0 or step["when"] in case.missed or step["unless"] in case.met:
        return []
    return [_Case(shape, (case.met | {step["when"]}) - {0}, (case.missed | {step["unless"]}) - {0})]


def _skipping(case: _Case, step: JsonDict) -> list[_Case]:
    if step["p"] < 1:
        return [case]
    ways = []
    if step["when"] and step["when"] not in case.met:
        ways.append(case._replace(missed=case.missed | {step["when"]}))
    if step["unless"] and step["unless"] not in case.missed:
        ways.append(case._replace(met=case.met | {step["unless"]}))
    return ways


def _check_limits(step: JsonDict, shape: Shape, limits: Limits) -> None:
    # Where the records decide the size, the step's own arguments still give the least that it can be.
    left, top, right, bottom = step.get("padding", (0, 0, 0, 0))
    least = step["size"] if step["op"] == "resize" and isinstance(step["size"], int) and not step["max_size"] else 1
    height, width = max(shape.height or least, top + 1 + bottom), max(shape.width or least, left + 1 + right)
    if height * width > limits.max_image_pixels:
        raise ConfigError(f"an image of {height} x {width} is over max_image_pixels ({limits.max_image_pixels})")
    if height * width * (shape.channels or 1) > limits.max_image_bytes:
        raise ConfigError(f"an image of {height} x {width} is over max_image_bytes ({limits.max_image_bytes})")
