"""From what a user wrote, a name or a list of steps, to a `Recipe`."""

from collections.abc import Mapping, Sequence
from typing import Any

from queuesvc._base.errors import ConfigError
from queuesvc._base.limits import Limits
from queuesvc._base.text import unknown
from queuesvc._base.types import JsonDict
from queuesvc._recipes import values
from queuesvc._recipes.presets import PRESETS
from queuesvc._recipes.recipe import Recipe
from queuesvc._recipes.shapes import final_shapes
from queuesvc._recipes.steps import all_steps, check_step, is_random, name_of

_DEFAULT_LIMITS = Limits()


def resolve(
    recipe: str | Sequence[Mapping[str, Any]],
    *,
    size: int | Sequence[int] | None = None,
    default_size: int | Sequence[int] | None = None,
    evaluation: bool = False,
    named: Mapping[str, JsonDict] | None = None,
    trusted: bool = False,
    limits: Limits = _DEFAULT_LIMITS,
) -> Recipe:
    """Check a recipe and fill in its defaults. Whatever the input, the only error is `ConfigError`.

    `size` is a preset's size, or goes to the steps of a custom recipe that leave theirs out; one that would have no
    effect is refused. `default_size` stands in for it, but is dropped where it has no effect. Only `named` recipes
    and `trusted` lists may have Python steps.
    """
    sides = _check_size(default_size if size is None else size)
    if size is not None and sides[0] * sides[1] > limits.max_image_pixels:
        raise ConfigError(f"size {sides[0]} x {sides[1]} is over max_image_pixels ({limits.max_image_pixels})")
    given, what = _look_up(recipe, sides, evaluation, named or {})
    steps = _check_steps(given, sides, what, limits)
    if not (trusted or isinstance(recipe, str)) and Recipe(steps).has_python:
        raise ConfigError(
            "only the daemon's own configuration can name a python step; put it in a [recipes.NAME] table"
        )
    if evaluation and (op := _first_random(steps)):
        remedy = "give the recipe eval_steps" if isinstance(recipe, str) else "pass a list without random steps"
        raise ConfigError(f"{what} has no evaluation form, as its {op} step is random; {remedy}")
    if size is not None and not (any(map(_lacks_size, given)) or _ends_at(steps, sides)):
        raise ConfigError(
            f"size {sides[0]} x {sides[1]} would have no effect on {what}; "
            "leave it out, or use a recipe with a resize or crop step that has no size of its own"
        )
    return Recipe(steps)


def check_named(name: str, table: object, limits: Limits = _DEFAULT_LIMITS) -> None:
    """Check one `[recipes.NAME]` table. Steps may leave out their size, for a dataset or a stream to give."""
    if name in PRESETS:
        raise ConfigError(f"{name!r} is a preset; give [recipes.{name}] another name")
    for key, given in _forms(name, table).items():
        what = _label(name, key)
        # Until the real size is known, shapes say nothing about whether one step fits after another.
        sized = not (isinstance(given, list | tuple) and any(map(_lacks_size, given)))
        steps = _check_steps(given, [1, 1], what, limits, check_shapes=sized)
        if key == "eval_steps" and (op := _first_random(steps)):
            raise ConfigError(f"{what} must have nothing random, but the {op} step is")


def _check_size(size: object) -> list[int]:
    try:
        return [] if size is None else values.size(size)
    except values.Expected as error:
        raise ConfigError(f"size must be {error}, not {values.shown(size)}") from None


def _look_up(recipe: object, sides: list[int], evaluation: bool, named: Mapping[str, JsonDict]) -> tuple[Any, str]:
    """The unchecked steps, and what messages call them."""
    if isinstance(recipe, list | tuple):
        return recipe, "the recipe"
    if not isinstance(recipe, str):
        raise ConfigError(f"a recipe is a name or a list of steps, not {values.shown(recipe)}")
    if recipe in PRESETS:
        preset = PRESETS[recipe]
        make = preset.eval_steps if evaluation else preset.steps
        return make(sides or _check_size(preset.size)), _label(recipe, "steps")
    if recipe not in named:
        raise unknown("recipe", name_of(recipe), [*PRESETS, *named])
    forms = _forms(recipe, named[recipe])
    key = "eval_steps" if evaluation and "eval_steps" in forms else "steps"
    return forms[key], _label(recipe, key)


def _label(name: str, key: str) -> str:
    return f"recipe {name!r}" if key == "steps" else f"the eval_steps of recipe {name!r}"


def _forms(name: str, table: object) -> Mapping[str, Any]:
    if not isinstance(table, Mapping):
        raise ConfigError(f"recipe {name!r} must be a table with steps, not {values.shown(table)}")
    for key in table:
        if key not in ("steps", "eval_steps"):
            raise unknown("option", name_of(key), ("steps", "eval_steps"), f"recipe {name!r}")
    if "steps" not in table:
        raise ConfigError(f"recipe {name!r} has no steps")
    return table


def _check_steps(
    given: object, sides: list[int], what: str, limits: Limits, check_shapes: bool = True
) -> list[JsonDict]:
    if not isinstance(given, list | tuple):
        raise ConfigError(f"{what} must be a list of steps, not {values.shown(given)}")
    given = given or PRESETS["raw"].steps([])
    decodes = _op(given[0]) == "decode"
    if len(given) - decodes > limits.max_steps:
        raise ConfigError(f"{what} has {len(given) - decodes} steps, over max_steps ({limits.max_steps})")
    labels = [f"step {number} of {what}" for number in range(1, len(given) + 1)]
    if not decodes:
        given, labels = [{"op": "decode"}, *given], [what, *labels]
    steps: list[JsonDict] = []
    for step, label in zip(given, labels, strict=True):
        if steps and _op(step) == "decode":
            raise ConfigError(f"{label} is decode, which can only be the first step")
        steps.append(check_step({**step, "size": sides} if sides and _lacks_size(step) else step, label))
    if check_shapes:
        final_shapes(steps, limits, labels)
    return steps


def _op(step: object) -> str | None:
    op = step.get("op") if isinstance(step, Mapping) else None
    return op if isinstance(op, str) else None


def _lacks_size(step: Any) -> bool:
    spec = all_steps().get(_op(step) or "")
    return spec is not None and "size" in spec.arguments and step.get("size") is None and step.get("max_size") is None


def _first_random(steps: list[JsonDict]) -> str | None:
    return next((step["op"] for step in steps if is_random(step)), None)


def _ends_at(steps: list[JsonDict], sides: list[int]) -> bool:
    return all([shape.height, shape.width] == sides for shape in final_shapes(steps))
