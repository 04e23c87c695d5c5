"""Declarations of decoding, the steps that are one scale and offset, `flatten` and Python steps."""

from typing import Any

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._recipes import values
from queuesvc._recipes.spec import Argument, Effect, Shape, StepSpec


def _channels(value: object) -> int | None:
    # TOML has no null, so 0 means "as stored", as it does in TensorFlow.
    try:
        count = values.optional(values.integer(0, 3))(value)
    except values.Expected:
        count = -1
    if count not in (None, 0, 1, 3):
        raise values.Expected("1, 3, or 0 to leave arrays as they are")
    return count or None


def _call(value: object) -> str:
    if isinstance(value, str):
        module, _, name = value.partition(":")
        if all(part.isidentifier() for part in [*module.split("."), *name.split(".")]):
            return str(value)
    raise values.Expected('"module:function"')


def _keywords(value: object) -> Any:
    table = values.plain(value)
    if not isinstance(table, dict):
        raise values.Expected("a table of keyword arguments")
    return table


def _check_brightness(step: JsonDict) -> None:
    if (step["max_delta"] is None) == (step["delta"] is None):
        raise ConfigError("give either max_delta, for a random change, or delta, for a fixed one")


def _check_contrast(step: JsonDict) -> None:
    given = [name for name in ("lower", "upper", "factor") if step[name] is not None]
    if given not in (["lower", "upper"], ["factor"]):
        raise ConfigError("give either lower and upper, for a random factor, or factor, for a fixed one")
    if step["factor"] is None and step["lower"] >= step["upper"]:
        raise ConfigError(f"lower ({step['lower']:g}) must be less than upper ({step['upper']:g})")


def _check_normalize(step: JsonDict) -> None:
    if len({len(step["mean"]), len(step["std"])} - {1}) > 1:
        raise ConfigError(f"mean has {len(step['mean'])} values but std has {len(step['std'])}")


def _normalized(step: JsonDict, shape: Shape) -> Shape:
    count = max(len(step["mean"]), len(step["std"]))
    if shape.channels is not None and count not in (1, shape.channels):
        raise ConfigError(f"mean and std are for {count} channels but the image has {shape.channels}")
    return shape


_AMOUNT = Argument(values.optional(values.number(0)), None)

STEPS = {
    "decode": StepSpec(
        {
            "channels": Argument(_channels, 3),
            "exif": Argument(values.boolean, True),
            "min_side": Argument(values.optional(values.integer(1)), None),
        },
        effect=Effect.SELECTS,
        shape=lambda step, shape: Shape(channels=step["channels"]),
    ),
    "brightness": StepSpec(
        {"max_delta": _AMOUNT, "delta": Argument(values.optional(values.number()), None)},
        random=lambda step: bool(step["max_delta"]),
        effect=Effect.AFFINE,
        check=_check_brightness,
    ),
    "contrast": StepSpec(
        {"lower": _AMOUNT, "upper": _AMOUNT, "factor": _AMOUNT},
        random=lambda step: step["factor"] is None,
        effect=Effect.AFFINE,
        check=_check_contrast,
    ),
    "normalize": StepSpec(
        {
            "mean": Argument(values.per_channel(values.number()), 0),
            "std": Argument(values.per_channel(values.positive), 1),
            "max_value": Argument(values.positive, 255),
        },
        effect=Effect.AFFINE,
        check=_check_normalize,
        shape=_normalized,
        ignored=("inplace",),
    ),
    "standardize": StepSpec(effect=Effect.AFFINE),
    "flatten": StepSpec(effect=Effect.SELECTS, shape=lambda step, shape: shape._replace(flat=True)),
    "python": StepSpec(
        {"call": Argument(_call), "args": Argument(_keywords, {})}, shape=lambda step, shape: Shape(flat=shape.flat)
    ),
}
