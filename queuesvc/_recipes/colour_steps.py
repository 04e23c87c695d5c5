"""Declarations of the colour and auto-augment steps."""

from typing import Any

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._recipes import values
from queuesvc._recipes.spec import Argument, Effect, Shape, StepSpec

JITTERS = ("brightness", "contrast", "saturation", "hue")


def gray_channels(step: JsonDict, channels: int | None) -> int | None:
    """One by default, as in torchvision's `Grayscale`; unchanged for a conditional step, as in `RandomGrayscale`."""
    conditional = step["p"] < 1 or step["when"] or step["unless"]
    return step["num_output_channels"] or (channels if conditional else 1)


def _jitter(centre: float, low: float, high: float) -> Argument:
    """A largest change or [least, greatest], resolved to the latter, or to None if it changes nothing."""

    def check(value: object) -> list[float] | None:
        if value is None:
            return None
        if values.is_list(value):
            span = values.interval(values.number(low, high))(value)
        else:
            change = values.number(0, high)(value)
            span = [max(centre - change, low), min(centre + change, high)]
        return None if span == [centre, centre] else span

    return Argument(check, None)


def _one_or_three(value: object) -> int:
    count = values.integer(-values.LARGEST)(value)
    if count not in (1, 3):
        raise values.Expected("1 or 3")
    return count


def _kernel_size(value: object) -> list[int]:
    sides = values.several(values.integer(1, 1023), (1, 2), "one side or [width, height]")(value)
    if not all(side % 2 for side in sides):
        raise values.Expected("odd")
    return [sides[0], sides[-1]]


def _sigma(value: object) -> list[float]:
    given = values.several(values.positive, (1, 2), "one value or [least, greatest]")(value)
    return values.interval(values.positive)([given[0], given[-1]])


def _erasing_value(value: object) -> Any:
    if not isinstance(value, str):
        return values.per_channel(values.number())(value)
    if value != "random":
        raise values.Expected("a number, a list with one for each channel, or 'random'")
    return "random"


def _threshold(value: object) -> float:
    level: float = values.number(0, 256)(value)
    if 0 < level < 1:  # torchvision's form for floats. As a level, it would invert all but black.
        raise values.Expected(f"a level from 0 to 256, such as {round(level * 255)}")
    return level


def _check_magnitude(step: JsonDict) -> None:
    if step["magnitude"] >= step["num_magnitude_bins"]:
        raise ConfigError(
            f"magnitude ({step['magnitude']}) must be less than num_magnitude_bins ({step['num_magnitude_bins']})"
        )


def _check_per_channel(step: JsonDict, name: str, shape: Shape) -> None:
    if shape.channels is not None and step[name] != "random" and len(step[name]) not in (1, shape.channels):
        raise ConfigError(f"{name} has {len(step[name])} values but the image has {shape.channels} channel(s)")


def _augmented(step: JsonDict, shape: Shape) -> Shape:
    _check_per_channel(step, "fill", shape)
    return shape


def _erased(step: JsonDict, shape: Shape) -> Shape:
    _check_per_channel(step, "value", shape)
    return shape


def _is_range(span: list[float] | None) -> bool:
    return span is not None and span[0] != span[1]


def _jitters_at_random(step: JsonDict) -> bool:
    spans = [step[name] for name in JITTERS if step[name] is not None]
    return len(spans) > 1 or any(map(_is_range, spans))  # Two fixed changes still come in a random order.


_FACTOR = _jitter(1.0, 0.0, float(values.LARGEST))
_AUGMENTING = {
    "num_magnitude_bins": Argument(values.integer(2), 31),
    "interpolation": Argument(values.interpolation("nearest", "bilinear", "bicubic"), "nearest"),
    "fill": Argument(lambda value: values.per_channel(values.integer(0, 255))(0 if value is None else value), 0),
}

# The steps that clip at black and white work on the levels beneath any scale and offset, which they leave for later.
STEPS = {
    "color_jitter": StepSpec(
        {"brightness": _FACTOR, "contrast": _FACTOR, "saturation": _FACTOR, "hue": _jitter(0.0, -0.5, 0.5)},
        random=_jitters_at_random,
        effect=Effect.SELECTS,
    ),
    "grayscale": StepSpec(
        {"num_output_channels": Argument(values.optional(_one_or_three), None)},
        shape=lambda step, shape: shape._replace(channels=gray_channels(step, shape.channels)),
    ),
    "gaussian_blur": StepSpec(
        {"kernel_size": Argument(_kernel_size), "sigma": Argument(_sigma, (0.1, 2.0))},
        random=lambda step: _is_range(step["sigma"]),
    ),
    "solarize": StepSpec({"threshold": Argument(_threshold)}, effect=Effect.SELECTS),
    "rand_augment": StepSpec(
        {"num_ops": Argument(values.integer(0, 64), 2), "magnitude": Argument(values.integer(), 9), **_AUGMENTING},
        random=lambda step: step["num_ops"] > 0,
        effect=Effect.SELECTS,
        check=_check_magnitude,
        shape=_augmented,
    ),
    "trivial_augment": StepSpec(_AUGMENTING, random=True, effect=Effect.SELECTS, shape=_augmented),
    "random_erasing": StepSpec(
        {
            "scale": Argument(values.interval(values.number(0, 1)), (0.02, 0.33)),
            "ratio": Argument(values.interval(values.positive), (0.3, 3.3)),
            "value": Argument(_erasing_value, 0),
        },
        p=0.5,
        random=True,
        shape=_erased,
        ignored=("inplace",),
    ),
}
