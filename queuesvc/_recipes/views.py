"""Declaration of `views`, the last step of a recipe that makes several images of one record.

A table's `views` key is another way to write this step, so a resolved recipe is always one list.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from queuesvc._base.errors import ConfigError
from queuesvc._base.limits import Limits
from queuesvc._base.text import unknown
from queuesvc._base.types import JsonDict
from queuesvc._recipes import values
from queuesvc._recipes.shapes import final_shapes
from queuesvc._recipes.spec import Effect, StepSpec, argument
from queuesvc._recipes.steps import check_step, name_of

MAX_VIEWS = 64
_MAX_STEPS = 1024
"""Of one view, whatever the daemon's `max_steps`, which is checked once they are resolved."""
_KEYS = ("count", "steps")


class ViewGroup(NamedTuple):
    """One entry of `views`: `count` views with the same steps."""

    count: int  # type: ignore[assignment]
    steps: list[StepSpec]


def _groups(value: object) -> list[JsonDict]:
    if not (isinstance(value, list | tuple) and 0 < len(value) <= MAX_VIEWS):
        raise values.Expected(f'a list of 1 to {MAX_VIEWS} tables, such as [{{"count": 2, "steps": [...]}}]')
    groups = [_group(given, f"view {number}") for number, given in enumerate(value, 1)]
    if (total := sum(group["count"] for group in groups)) > MAX_VIEWS:
        raise ConfigError(f"their counts add up to {total}, over the limit of {MAX_VIEWS}")
    return groups


def _group(given: object, name: str) -> JsonDict:
    if not isinstance(given, Mapping) or "op" in given:
        raise ConfigError(f"{name} must be a table with steps and perhaps a count, not {values.shown(given)}")
    for key in given:
        if key not in _KEYS:
            raise unknown("option", name_of(key), _KEYS, name)
    count, steps = given.get("count", 1), given.get("steps")
    try:
        count = values.integer(1, MAX_VIEWS)(count)
    except values.Expected as error:
        raise ConfigError(f"the count of {name} must be {error}, not {values.shown(count)}") from None
    if not isinstance(steps, list | tuple) or len(steps) > _MAX_STEPS:
        raise ConfigError(f"the steps of {name} must be a list of up to {_MAX_STEPS}, not {values.shown(steps)}")
    return {"count": count, "steps": [_step(step, f"step {n} of {name}") for n, step in enumerate(steps, 1)]}


def _step(given: object, where: str) -> JsonDict:
    if isinstance(given, Mapping) and name_of(given.get("op")) == "views":
        raise ConfigError(f"{where} is views, but a view cannot have views of its own")
    step = check_step(given, where)
    if step.op == "decode" or step.comes_first:
        raise ConfigError(f"{where} ({step.op}) reads the record, which all views share; move it to the recipe's steps")
    return step.resolved()


class Views(StepSpec, op="views"):
    views: list[JsonDict] = argument(_groups)
    effect = Effect.KEEPS
    takes_flat = True

    def check(self) -> None:
        if not self.always_applies:
            raise ConfigError("every sample has all the views, so p, when and unless do not apply")

    @cached_property
    def groups(self) -> list[ViewGroup]:
        return [ViewGroup(view["count"], [check_step(step) for step in view["steps"]]) for view in self.views]

    @property
    def flips(self) -> bool:
        return any(step.flips and step.p > 0 for group in self.groups for step in group.steps)

    def check_targets(self, targets: Sequence[str]) -> None:
        for number, group in enumerate(self.groups, 1):
            for step in group.steps:
                try:
                    step.check_targets(targets)
                except ConfigError as error:
                    raise ConfigError(f"the {step.op} step of view {number}: {error}") from None


def check_views(steps: list[StepSpec], what: str, limits: Limits, check_shapes: bool) -> None:
    """If the steps end in views, refuse those that are over a limit, or that no image could pass."""
    *shared, last = steps
    if not isinstance(last, Views):
        return
    total_bytes = 0
    for number, (count, own) in enumerate(last.groups, 1):
        name = f"view {number} of {what}"
        if (length := len(shared) - 1 + len(own)) > limits.max_steps:
            raise ConfigError(f"{name} has {length} steps with the shared ones, over max_steps ({limits.max_steps})")
        if check_shapes:
            labels = [what] * len(shared) + [f"step {n} of {name}" for n in range(1, len(own) + 1)]
            shapes = final_shapes(shared + own, limits, labels)
            total_bytes += count * max((s.height or 1) * (s.width or 1) * (s.channels or 1) for s in shapes)
    if total_bytes > limits.max_image_bytes:
        raise ConfigError(f"the views of {what} are together over max_image_bytes ({limits.max_image_bytes})")


def with_views_as_steps(table: Mapping[str, Any]) -> Mapping[str, Any]:
    """An unchecked recipe table, with `views` and `eval_views` moved to the end of their steps."""
    result = {key: value for key, value in table.items() if key not in ("views", "eval_views")}
    for prefix in ("", "eval_"):
        if f"{prefix}views" in table:
            steps = table.get(f"{prefix}steps", table.get("steps", []))
            last = {"op": "views", "views": table[f"{prefix}views"]}
            result[f"{prefix}steps"] = [*steps, last] if isinstance(steps, list | tuple) else steps
    return result


def steps_in(given: Mapping[str, Any]) -> list[Any]:
    """The steps inside an unchecked `views` step."""
    groups = given["views"] if isinstance(given.get("views"), list | tuple) else []
    return [step for group in groups if _has_steps(group) for step in group["steps"]]


def with_each_step(given: Mapping[str, Any], change: Callable[[Any], Any]) -> Mapping[str, Any]:
    """An unchecked `views` step, with `change` applied to the steps inside it."""
    if not steps_in(given):
        return given
    groups = [{**each, "steps": [*map(change, each["steps"])]} if _has_steps(each) else each for each in given["views"]]
    return {**given, "views": groups}


def _has_steps(group: object) -> bool:
    return isinstance(group, Mapping) and isinstance(group.get("steps"), list | tuple)


def with_views_spelled_out(steps: Sequence[StepSpec]) -> list[StepSpec]:
    """These steps, followed by those inside their views."""
    groups = [group for step in steps if isinstance(step, Views) for group in step.groups]
    return [*steps, *(step for group in groups for step in group.steps)]
