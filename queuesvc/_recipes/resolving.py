"""From what a user wrote, a name, a list of steps or a table, to a `Recipe`."""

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
from queuesvc._recipes.spec import STEPS, StepSpec
from queuesvc._recipes.steps import check_step, name_of
from queuesvc._recipes.value_steps import Python
from queuesvc._recipes.views import (
    Views,
    check_views,
    steps_in,
    with_each_step,
    with_views_as_steps,
    with_views_spelled_out,
)
from queuesvc._sample.targets import check_targets

_DEFAULT_LIMITS = Limits()
_TABLE_KEYS = ("steps", "views", "eval_steps", "eval_views", "targets")


def resolve(
    recipe: str | Sequence[Mapping[str, Any]] | Mapping[str, Any],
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
    and `trusted` ones may have Python steps.
    """
    sides = _check_size(default_size if size is None else size)
    if size is not None and sides[0] * sides[1] > limits.max_image_pixels:
        raise ConfigError(f"size {sides[0]} x {sides[1]} is over max_image_pixels ({limits.max_image_pixels})")
    table, name = _look_up(recipe, sides, named or {}, evaluation)
    key = "eval_steps" if evaluation and "eval_steps" in table else "steps"
    given, what = table[key], _label(name, "steps" if isinstance(recipe, str) and recipe in PRESETS else key)
    steps = _check_steps(given, sides, what, limits)
    if not (trusted or isinstance(recipe, str)) and any(
        isinstance(step, Python) for step in with_views_spelled_out(steps)
    ):
        raise ConfigError(
            "only the daemon's own configuration can name a python step; put it in a [recipes.NAME] table"
        )
    if evaluation and (op := _first_random(steps)):
        remedy = (
            "give the recipe eval_steps" if isinstance(recipe, str | Mapping) else "pass a list without random steps"
        )
        raise ConfigError(f"{what} has no evaluation form, as its {op} step is random; {remedy}")
    is_sized_preset = isinstance(recipe, str) and recipe in PRESETS and PRESETS[recipe].size is not None
    if size is not None and not (is_sized_preset or any(map(_lacks_size, given)) or _ends_at(steps, sides)):
        raise ConfigError(
            f"size {sides[0]} x {sides[1]} would have no effect on {what}; "
            "leave it out, or use a recipe with a resize or crop step that has no size of its own"
        )
    return Recipe([step.resolved() for step in steps]).with_targets(table.get("targets"))


def check_named(name: str, table: object, limits: Limits = _DEFAULT_LIMITS) -> None:
    """Check one `[recipes.NAME]` table. Steps may leave out their size, for a dataset or a stream to give."""
    if name in PRESETS:
        raise ConfigError(f"{name!r} is a preset; give [recipes.{name}] another name")
    label = f"recipe {name!r}"
    for key, given in _check_table(label, table).items():
        if key == "targets":
            continue
        what = _label(label, key)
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


def _look_up(
    recipe: object, sides: list[int], named: Mapping[str, JsonDict], evaluation: bool
) -> tuple[Mapping[str, Any], str]:
    """The recipe as a table whose steps are unchecked, and what messages call it."""
    if isinstance(recipe, list | tuple):
        return {"steps": recipe}, "the recipe"
    if isinstance(recipe, Mapping) and "op" not in recipe:
        return _check_table("the recipe", recipe), "the recipe"
    if not isinstance(recipe, str):
        raise ConfigError(f"a recipe is a name or a list of steps, or a table with steps, not {values.shown(recipe)}")
    name = f"recipe {recipe!r}"
    if recipe in PRESETS:
        preset = PRESETS[recipe]
        sides = sides or _check_size(preset.size)
        targets = preset.targets + (preset.eval_targets if evaluation else ())
        return {"steps": preset.steps(sides), "eval_steps": preset.eval_steps(sides), "targets": targets}, name
    if recipe not in named:
        raise unknown("recipe", name_of(recipe), [*PRESETS, *named])
    return _check_table(name, named[recipe]), name


def _label(name: str, key: str) -> str:
    return name if key == "steps" else f"the eval_steps of {name}"


def _check_table(name: str, table: object) -> Mapping[str, Any]:
    if not isinstance(table, Mapping):
        raise ConfigError(f"{name} must be a table with steps, not {values.shown(table)}")
    for key in table:
        if key not in _TABLE_KEYS:
            raise unknown("option", name_of(key), _TABLE_KEYS, name)
    table = with_views_as_steps(table)
    if "steps" not in table:
        raise ConfigError(f"{name} has no steps")
    try:
        check_targets(table.get("targets", ()))
    except ConfigError as error:
        raise ConfigError(f"{name}: {error}") from None
    return table


def _check_steps(
    given: object, sides: list[int], what: str, limits: Limits, check_shapes: bool = True
) -> list[StepSpec]:
    if not isinstance(given, list | tuple):
        raise ConfigError(f"{what} must be a list of steps, not {values.shown(given)}")
    given = given or PRESETS["raw"].steps([])
    decodes = _op(given[0]) == "decode"
    if len(given) - decodes > limits.max_steps:
        raise ConfigError(f"{what} has {len(given) - decodes} steps, over max_steps ({limits.max_steps})")
    labels = [f"step {number} of {what}" for number in range(1, len(given) + 1)]
    if not decodes:
        given, labels = [{"op": "decode"}, *given], [what, *labels]
    steps: list[StepSpec] = []
    for step, label in zip(given, labels, strict=True):
        if steps and _op(step) == "decode":
            raise ConfigError(f"{label} is decode, which can only be the first step")
        if steps and isinstance(steps[-1], Views):
            raise ConfigError(f"{label} follows views, which can only be the last step; put it in each view")
        steps.append(check_step(_with_size(step, sides), what if _op(step) == "views" else label))
        if len(steps) > 2 and steps[-1].comes_first:
            raise ConfigError(
                f"{label} must be the first after decode, since a mosaic's other tiles skip earlier steps"
            )
    if check_shapes:
        final_shapes(steps, limits, labels)
    check_views(steps, what, limits, check_shapes)
    return steps


def _op(step: object) -> str | None:
    op = step.get("op") if isinstance(step, Mapping) else None
    return op if isinstance(op, str) else None


def _with_size(step: Any, sides: list[int]) -> Any:
    if _op(step) == "views":
        return with_each_step(step, lambda inner: inner if _op(inner) == "views" else _with_size(inner, sides))
    return {**step, "size": sides} if sides and _lacks_size(step) else step


def _lacks_size(step: Any) -> bool:
    if _op(step) == "views":
        return any(_op(inner) != "views" and _lacks_size(inner) for inner in steps_in(step))
    spec = STEPS.get(_op(step) or "")
    return spec is not None and "size" in spec.arguments and step.get("size") is None and step.get("max_size") is None


def _first_random(steps: list[StepSpec]) -> str | None:
    return next((step.op for step in with_views_spelled_out(steps) if step.is_random), None)


def _ends_at(steps: list[StepSpec], sides: list[int]) -> bool:
    if isinstance(last := steps[-1], Views):
        return any(_ends_at([*steps[:-1], *group.steps], sides) for group in last.groups)
    return all([shape.height, shape.width] == sides for shape in final_shapes(steps))
