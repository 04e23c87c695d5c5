"""Declarations of decoding, the steps that are one scale and offset, `flatten` and Python steps."""

from collections.abc import Sequence
from typing import Any

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._recipes import values
from queuesvc._recipes.spec import Effect, Shape, StepSpec, argument
from queuesvc._sample.targets import GEOMETRIC_TARGETS

_AMOUNT = argument(values.optional(values.number(0)), None)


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


class Decode(StepSpec, op="decode"):
    channels: int | None = argument(_channels, 3)
    exif: bool = argument(values.boolean, True)
    min_side: int | None = argument(values.optional(values.integer(1)), None)
    effect = Effect.KEEPS

    def check(self) -> None:
        if not self.always_applies:
            raise ConfigError("every record is decoded, so p, when and unless do not apply")

    def shape_after(self, shape: Shape) -> Shape:
        return Shape(channels=self.channels)


class Scaling(StepSpec):
    effect = Effect.SCALES
    takes_flat = True


class Brightness(Scaling, op="brightness"):
    max_delta: float | None = _AMOUNT
    delta: float | None = argument(values.optional(values.number()), None)

    @property
    def draws(self) -> bool:
        return bool(self.max_delta)

    def check(self) -> None:
        if (self.max_delta is None) == (self.delta is None):
            raise ConfigError("give either max_delta, for a random change, or delta, for a fixed one")


class Contrast(Scaling, op="contrast"):
    lower: float | None = _AMOUNT
    upper: float | None = _AMOUNT
    factor: float | None = _AMOUNT

    @property
    def draws(self) -> bool:
        return self.factor is None

    def check(self) -> None:
        if not (self.lower is None) == (self.upper is None) == (self.factor is not None):
            raise ConfigError("give either lower and upper, for a random factor, or factor, for a fixed one")
        if self.lower is not None and self.upper is not None and self.lower >= self.upper:
            raise ConfigError(f"lower ({self.lower:g}) must be less than upper ({self.upper:g})")


class Normalize(Scaling, op="normalize"):
    mean: list[float] = argument(values.per_channel(values.number()), 0)
    std: list[float] = argument(values.per_channel(values.positive), 1)
    max_value: float = argument(values.positive, 255)
    ignored = ("inplace",)

    @property
    def channels(self) -> int:
        """1 if all channels share one mean and std."""
        return max(len(self.mean), len(self.std))

    def check(self) -> None:
        if len({len(self.mean), len(self.std)} - {1}) > 1:
            raise ConfigError(f"mean has {len(self.mean)} values but std has {len(self.std)}")

    def shape_after(self, shape: Shape) -> Shape:
        if shape.channels is not None and self.channels not in (1, shape.channels):
            raise ConfigError(f"mean and std are for {self.channels} channels but the image has {shape.channels}")
        return shape


class Standardize(Scaling, op="standardize"):
    pass


class Flatten(StepSpec, op="flatten"):
    effect = Effect.KEEPS
    takes_flat = True

    def check_targets(self, targets: Sequence[str]) -> None:
        if target := next((name for name in targets if name in GEOMETRIC_TARGETS), None):
            raise ConfigError(f"it leaves no rows and columns for the {target} to refer to")

    def shape_after(self, shape: Shape) -> Shape:
        return shape._replace(flat=True)


class Python(StepSpec, op="python"):
    call: str = argument(_call)
    args: JsonDict = argument(_keywords, {})
    sample: bool = argument(values.boolean, False, added=True)
    takes_flat = True

    def check_targets(self, targets: Sequence[str]) -> None:
        target = next((name for name in targets if name in GEOMETRIC_TARGETS), None)
        if target and not self.sample:
            raise ConfigError(
                f"{self.call!r} gets only the image, so it cannot move the {target}; "
                "set sample = true, and have it take and return a dict of the image and the targets"
            )

    def shape_after(self, shape: Shape) -> Shape:
        return Shape(flat=shape.flat)
