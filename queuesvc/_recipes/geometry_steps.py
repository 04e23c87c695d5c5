"""Declarations of the steps that resize, crop, pad, flip and rotate."""

from collections.abc import Sequence

from queuesvc._base.errors import ConfigError
from queuesvc._recipes import values
from queuesvc._recipes.spec import Effect, Shape, StepSpec, argument


def _shorter_side_or_size(value: object) -> int | list[int]:
    sides = values.several(values.integer(1), (1, 2), "the shorter side or [height, width]")(value)
    return sides if len(sides) == 2 else sides[0]


def _padding(value: object) -> list[int]:
    form = "one width, [left and right, top and bottom] or [left, top, right, bottom]"
    sides = values.several(values.integer(), (1, 2, 4), form)(value)
    return sides * (4 // len(sides))


def angles(value: object) -> list[float]:
    if values.is_list(value):
        return values.interval(values.number())(value)
    limit = values.number(0)(value)
    return [0.0 - limit, limit]


def sized(shape: Shape, size: list[int] | tuple[int, int]) -> Shape:
    return shape._replace(height=size[0], width=size[1])


FILL = argument(values.per_channel(values.integer(0, 255)), 0)


class Resampling(StepSpec):
    interpolation: str = argument(
        values.interpolation("nearest", "bilinear", "bicubic", "box", "lanczos", "hamming"), "bilinear"
    )
    antialias: bool = argument(lambda value: value is None or values.boolean(value), True)


class Resize(Resampling, op="resize"):
    size: int | list[int] | None = argument(values.optional(_shorter_side_or_size), None)
    max_size: int | None = argument(values.optional(values.integer(1)), None)

    def check(self) -> None:
        if self.max_size is None:
            if self.size is None:
                raise ConfigError("size is missing")
        elif isinstance(self.size, list):
            raise ConfigError("max_size goes with a size that is the shorter side, not with [height, width]")
        elif self.size is not None and self.max_size <= self.size:
            raise ConfigError(f"max_size ({self.max_size}) must be greater than size ({self.size})")

    def size_for(self, height: int, width: int) -> tuple[int, int]:
        """The size that the step gives an image, rounded as torchvision does."""
        size, max_size = self.size, self.max_size
        if isinstance(size, list):
            return size[0], size[1]
        short, long = min(height, width), max(height, width)
        if size is not None:
            short, long = size, size * long // short
        if max_size is not None and (size is None or long > max_size):
            short, long = max(1, max_size * short // long), max_size
        return (long, short) if width <= height else (short, long)

    def shape_after(self, shape: Shape) -> Shape:
        if shape.height and shape.width:
            return sized(shape, self.size_for(shape.height, shape.width))
        return sized(shape, self.size) if isinstance(self.size, list) else shape

    def min_size_after(self) -> tuple[int, int]:
        return (self.size, self.size) if isinstance(self.size, int) and not self.max_size else (1, 1)


class RandomResizedCrop(Resampling, op="random_resized_crop"):
    size: list[int] = argument(values.size)
    scale: list[float] = argument(values.interval(values.number(0)), (0.08, 1.0))
    ratio: list[float] = argument(values.interval(values.positive), (3 / 4, 4 / 3))
    draws = True

    def shape_after(self, shape: Shape) -> Shape:
        return sized(shape, self.size)


class CropOrPad(StepSpec, op="crop_or_pad"):
    size: list[int] = argument(values.size)
    effect = Effect.KEEPS

    def shape_after(self, shape: Shape) -> Shape:
        return sized(shape, self.size)


class CenterCrop(CropOrPad, op="center_crop"):
    pass


class Pad(StepSpec, op="pad"):
    padding: list[int] = argument(_padding)
    fill: list[int] = FILL
    padding_mode: str = argument(values.choice("constant", "edge", "reflect", "symmetric"), "constant")

    @property
    def effect(self) -> Effect:
        return Effect.APPLIES if any(self.padding) and self.padding_mode == "constant" else Effect.KEEPS

    def check_targets(self, targets: Sequence[str]) -> None:
        target = next((name for name in targets if name in ("boxes", "masks", "keypoints")), None)
        if target and self.padding_mode != "constant":
            raise ConfigError(
                f"padding_mode {self.padding_mode!r} repeats pixels but cannot repeat their {target}; use 'constant'"
            )

    def shape_after(self, shape: Shape) -> Shape:
        shape.check_per_channel("fill", self.fill)
        if shape.height is None or shape.width is None:
            return shape
        left, top, right, bottom = self.padding
        return sized(shape, (top + shape.height + bottom, left + shape.width + right))

    def min_size_after(self) -> tuple[int, int]:
        left, top, right, bottom = self.padding
        return top + 1 + bottom, left + 1 + right


class RandomCrop(Pad, op="random_crop"):
    size: list[int] = argument(values.size)
    padding: list[int] = argument(lambda value: _padding(0 if value is None else value), 0)
    pad_if_needed: bool = argument(values.boolean, False)
    draws = True

    def shape_after(self, shape: Shape) -> Shape:
        (height, width), padded = self.size, super().shape_after(shape)
        too_small = padded.height and padded.width and (padded.height < height or padded.width < width)
        if too_small and not self.pad_if_needed:
            raise ConfigError(
                f"the image is {padded.height} x {padded.width} here, too small for a crop of {height} x {width}; "
                "crop less, or set pad_if_needed"
            )
        return sized(shape, self.size)


class Flip(StepSpec, op="flip"):
    direction: str = argument(values.choice("horizontal", "vertical"), "horizontal")
    flips = True
    effect = Effect.KEEPS


class RandomFlip(Flip, op="random_flip"):
    p: float = argument(values.number(0, 1), 0.5)


class Rotate(StepSpec, op="rotate"):
    degrees: list[float] = argument(angles)
    interpolation: str = argument(values.interpolation("nearest", "bilinear", "bicubic"), "nearest")
    expand: bool = argument(values.boolean, False)
    center: list[float] | None = argument(values.optional(values.several(values.number(), (2,), "[x, y]")), None)
    fill: list[int] = FILL

    @property
    def draws(self) -> bool:
        return self.degrees[0] != self.degrees[1]

    def check(self) -> None:
        if self.expand and self.center is not None:
            raise ConfigError("expand assumes rotation about the middle; leave out center or expand")

    def shape_after(self, shape: Shape) -> Shape:
        shape.check_per_channel("fill", self.fill)
        return shape._replace(height=None, width=None) if self.expand else shape
