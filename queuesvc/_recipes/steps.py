"""From one step as a user wrote it to its checked form."""

from collections.abc import Mapping

from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._recipes import (  # noqa: F401 (they fill STEPS)
    colour_steps,
    cover,
    detection_steps,
    geometry_steps,
    value_steps,
    values,
    warp_steps,
)
from queuesvc._recipes.spec import STEPS, StepSpec

_MAX_NAME_CHARACTERS = 100


def name_of(value: object) -> str:
    """What was given as a name, in a form that is cheap to compare and to print."""
    return value[:_MAX_NAME_CHARACTERS] if isinstance(value, str) else values.shown(value)


def check_step(given: object, where: str = "a step") -> StepSpec:
    """`where` is such as "step 2 of the recipe"."""
    if not isinstance(given, Mapping) or "op" not in given:
        raise ConfigError(f'{where} must be a table with an op, such as {{"op": "flip"}}, not {values.shown(given)}')
    op = name_of(given["op"])
    if not isinstance(given["op"], str) or op not in STEPS:
        raise unknown("step", op, STEPS, where)
    spec, where = STEPS[op], f"{where} ({op})"
    for name in given:
        if name != "op" and name not in spec.arguments and name not in spec.ignored:
            raise unknown("argument", name_of(name), spec.arguments, where)
    try:
        return spec(dict(given))
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
