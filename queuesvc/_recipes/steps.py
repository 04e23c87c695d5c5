"""The table of all steps, and the check of one."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._base.types import JsonDict
from queuesvc._recipes import geometry_steps, value_steps, values
from queuesvc._recipes.spec import REQUIRED, Argument, Effect, StepSpec

_MASK = Argument(values.integer(0, 2**63 - 1), 0)
_LONGEST_NAME = 100


@cache
def all_steps() -> dict[str, StepSpec]:
    from queuesvc._recipes import colour_steps

    return geometry_steps.STEPS | value_steps.STEPS | colour_steps.STEPS


def spec_of(op: str) -> StepSpec:
    return geometry_steps.STEPS.get(op) or value_steps.STEPS.get(op) or all_steps()[op]


def arguments_of(op: str) -> dict[str, Argument]:
    """The step's own arguments, then the three that say when it applies."""
    spec = spec_of(op)
    return {**spec.arguments, "p": Argument(values.number(0, 1), spec.p), "when": _MASK, "unless": _MASK}


def is_random(step: JsonDict) -> bool:
    random = spec_of(step["op"]).random
    return 0 < step["p"] < 1 or (step["p"] == 1 and (random(step) if callable(random) else random))


def is_certain(step: JsonDict) -> bool:
    """Whether the step applies to every sample."""
    return step["p"] == 1 and not step["when"] and not step["unless"]


def effect_of(step: JsonDict) -> Effect:
    effect = spec_of(step["op"]).effect
    return effect(step) if callable(effect) else effect


def name_of(value: object) -> str:
    """What was given as a name, in a form that is cheap to compare and to print."""
    return value[:_LONGEST_NAME] if isinstance(value, str) else values.shown(value)


def check_step(given: object, where: str) -> JsonDict:
    """The step with every argument checked and every default filled in. `where` is such as "step 2 of the recipe"."""
    if not isinstance(given, Mapping) or "op" not in given:
        raise ConfigError(f'{where} must be a table with an op, such as {{"op": "flip"}}, not {values.shown(given)}')
    op = name_of(given["op"])
    if not isinstance(given["op"], str) or op not in all_steps():
        raise unknown("step", op, all_steps(), where)
    where = f"{where} ({op})"
    arguments = arguments_of(op)
    for name in given:
        if name != "op" and name not in arguments and name not in spec_of(op).ignored:
            raise unknown("argument", name_of(name), arguments, where)
    try:
        step = {"op": op} | {name: _value(given, name, argument) for name, argument in arguments.items()}
        _check_conditions(step)
        spec_of(op).check(step)
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
    return step


def _value(given: Mapping[Any, Any], name: str, argument: Argument) -> Any:
    value = given.get(name, argument.default)
    if value is REQUIRED:
        raise ConfigError(f"{name} is missing")
    try:
        return argument.check(value)
    except values.Expected as error:
        raise ConfigError(f"{name} must be {error}, not {values.shown(value)}") from None


def _check_conditions(step: JsonDict) -> None:
    if step["when"] and not step["when"] & ~step["unless"]:
        raise ConfigError(f"when = {step['when']} with unless = {step['unless']} can never apply")
    if step["op"] == "decode" and not is_certain(step):
        raise ConfigError("every record is decoded, so p, when and unless do not apply")
