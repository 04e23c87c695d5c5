"""Declarations of the steps that scale, shear or tilt the picture at random. Their arguments are torchvision's."""

from queuesvc._base.errors import ConfigError
from queuesvc._recipes import values
from queuesvc._recipes.geometry_steps import FILL, Resampling, angles, sized
from queuesvc._recipes.spec import Shape, StepSpec, argument

_WARP_FILTER = values.interpolation("nearest", "bilinear", "bicubic")
_MAX_SHEAR = 89
_MAX_SIDES = 4096


def _shear(value: object) -> list[float]:
    """Resolved to [least x, greatest x, least y, greatest y]."""
    form = "a largest angle, [least, greatest] along x, or those and [least, greatest] along y"
    angle = values.number(-_MAX_SHEAR, _MAX_SHEAR)
    given = values.several(angle, (1, 2, 4), form)(value)
    if len(given) == 1:
        given = [0.0 - values.number(0, _MAX_SHEAR)(given[0]), given[0]]
    return [*values.interval(angle)(given[:2]), *values.interval(angle)(given[2:] or [0, 0])]


class _UnknownSize(Resampling):
    draws = True

    def shape_after(self, shape: Shape) -> Shape:
        return shape._replace(height=None, width=None)


class RandomResize(_UnknownSize, op="random_resize"):
    min_size: int = argument(values.integer(1))
    max_size: int = argument(values.integer(1))

    def check(self) -> None:
        if self.max_size <= self.min_size:
            raise ConfigError(f"max_size ({self.max_size}) must be greater than min_size ({self.min_size})")

    def min_size_after(self) -> tuple[int, int]:
        return self.min_size, self.min_size


class RandomShortestSize(_UnknownSize, op="random_shortest_size"):
    min_size: list[int] = argument(values.several(values.integer(1), range(1, _MAX_SIDES), "one side or a list"))
    max_size: int | None = argument(values.optional(values.integer(1)), None)

    @property
    def draws(self) -> bool:  # type: ignore[override]
        return len(set(self.min_size)) > 1


class ScaleJitter(_UnknownSize, op="scale_jitter"):
    target_size: list[int] = argument(values.size)
    """torchvision compares the first with the width and the second with the height."""
    scale_range: list[float] = argument(values.interval(values.positive), (0.1, 2.0))


class RandomAffine(StepSpec, op="random_affine"):
    degrees: list[float] = argument(angles)
    translate: list[float] | None = argument(
        values.optional(values.several(values.number(0, 1), (2,), "[share of the width, share of the height]")), None
    )
    scale: list[float] | None = argument(values.optional(values.interval(values.positive)), None)
    shear: list[float] | None = argument(values.optional(_shear), None)
    interpolation: str = argument(_WARP_FILTER, "nearest")
    fill: list[int] = FILL
    center: list[float] | None = argument(values.optional(values.several(values.number(), (2,), "[x, y]")), None)
    output_size: list[int] | None = argument(values.optional(values.size), None)

    @property
    def ranges(self) -> list[list[float]]:
        """[least, greatest] of the angle, the shifts along x and y, the scale, and the shears along x and y."""
        (across, down), shear = self.translate or (0.0, 0.0), self.shear or [0.0] * 4
        return [self.degrees, [-across, across], [-down, down], self.scale or [1.0, 1.0], shear[:2], shear[2:]]

    @property
    def draws(self) -> bool:
        return any(low != high for low, high in self.ranges)

    def shape_after(self, shape: Shape) -> Shape:
        shape.check_per_channel("fill", self.fill)
        return sized(shape, self.output_size) if self.output_size else shape


class RandomPerspective(StepSpec, op="random_perspective"):
    distortion_scale: float = argument(values.number(0, 1), 0.5)
    interpolation: str = argument(_WARP_FILTER, "bilinear")
    fill: list[int] = FILL
    p: float = argument(values.number(0, 1), 0.5)
    draws = True

    def shape_after(self, shape: Shape) -> Shape:
        shape.check_per_channel("fill", self.fill)
        return shape
