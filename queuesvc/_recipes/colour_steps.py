"""Declarations of the colour and auto-augment steps."""

from typing import Any, Literal

from queuesvc._base.errors import ConfigError
from queuesvc._recipes import values
from queuesvc._recipes.spec import Effect, Shape, StepSpec, argument


def _jitter(centre: float, low: float, high: float) -> Any:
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

    return argument(check, None)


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


_FACTOR = _jitter(1.0, 0.0, float(values.LARGEST))


class OnLevels(StepSpec):
    """A step that clips at black and white. It works on the uint8 levels, and leaves a scale and offset for later."""

    effect = Effect.KEEPS


class ColorJitter(OnLevels, op="color_jitter"):
    brightness: list[float] | None = _FACTOR
    contrast: list[float] | None = _FACTOR
    saturation: list[float] | None = _FACTOR
    hue: list[float] | None = _jitter(0.0, -0.5, 0.5)

    @property
    def ranges(self) -> list[list[float] | None]:
        return [self.brightness, self.contrast, self.saturation, self.hue]

    @property
    def draws(self) -> bool:
        used = [span for span in self.ranges if span is not None]
        return len(used) > 1 or any(low != high for low, high in used)  # Two fixed changes come in a random order.


class Grayscale(StepSpec, op="grayscale"):
    num_output_channels: int | None = argument(values.optional(_one_or_three), None)

    def channels_for(self, channels: int | None) -> int | None:
        """One by default, as in torchvision's `Grayscale`. A conditional step keeps them, as `RandomGrayscale` does."""
        return self.num_output_channels or (1 if self.always_applies else channels)

    def shape_after(self, shape: Shape) -> Shape:
        return shape._replace(channels=self.channels_for(shape.channels))


class GaussianBlur(StepSpec, op="gaussian_blur"):
    kernel_size: list[int] = argument(_kernel_size)
    sigma: list[float] = argument(_sigma, (0.1, 2.0))

    @property
    def draws(self) -> bool:
        return self.sigma[0] != self.sigma[1]


class Solarize(OnLevels, op="solarize"):
    threshold: float = argument(_threshold)


class AutoAugment(OnLevels):
    num_magnitude_bins: int = argument(values.integer(2), 31)
    interpolation: str = argument(values.interpolation("nearest", "bilinear", "bicubic"), "nearest")
    fill: list[int] = argument(lambda fill: values.per_channel(values.integer(0, 255))(0 if fill is None else fill), 0)

    def shape_after(self, shape: Shape) -> Shape:
        shape.check_per_channel("fill", self.fill)
        return shape


class RandAugment(AutoAugment, op="rand_augment"):
    num_ops: int = argument(values.integer(0, 64), 2)
    magnitude: int = argument(values.integer(), 9)

    @property
    def draws(self) -> bool:
        return self.num_ops > 0

    def check(self) -> None:
        if self.magnitude >= self.num_magnitude_bins:
            raise ConfigError(
                f"magnitude ({self.magnitude}) must be less than num_magnitude_bins ({self.num_magnitude_bins})"
            )


class TrivialAugment(AutoAugment, op="trivial_augment"):
    draws = True


class RandomErasing(StepSpec, op="random_erasing"):
    scale: list[float] = argument(values.interval(values.number(0, 1)), (0.02, 0.33))
    ratio: list[float] = argument(values.interval(values.positive), (0.3, 3.3))
    value: list[float] | Literal["random"] = argument(_erasing_value, 0)
    p: float = argument(values.number(0, 1), 0.5)
    ignored = ("inplace",)
    draws = True

    def shape_after(self, shape: Shape) -> Shape:
        if self.value != "random":
            shape.check_per_channel("value", self.value)
        return shape
