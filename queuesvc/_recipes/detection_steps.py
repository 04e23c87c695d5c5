"""Declarations of the steps that detectors and segmenters are trained with."""

from collections.abc import Sequence

from queuesvc._base.errors import ConfigError
from queuesvc._recipes import values
from queuesvc._recipes.colour_steps import OnLevels
from queuesvc._recipes.geometry_steps import FILL, Resampling, sized
from queuesvc._recipes.spec import Effect, Shape, StepSpec, argument

_GRAY_FILL = argument(values.per_channel(values.integer(0, 255)), 114)
_OBJECT_TARGETS = {"boxes", "masks", "keypoints"}
_MAX_TRIALS = 1000
_MAX_ZOOM = 100


def _overlaps(value: object) -> list[float]:
    given = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1) if value is None else value
    overlaps: list[float] = values.several(values.number(0), range(1, 101), "a list of least overlaps")(given)
    return overlaps


class RandomIouCrop(StepSpec, op="random_iou_crop"):
    min_scale: float = argument(values.number(0, 1), 0.3)
    max_scale: float = argument(values.number(0, 1), 1)
    min_aspect_ratio: float = argument(values.positive, 0.5)
    max_aspect_ratio: float = argument(values.positive, 2)
    sampler_options: list[float] = argument(_overlaps, None)
    trials: int = argument(values.integer(1, _MAX_TRIALS), 40)
    effect = Effect.KEEPS
    draws = True

    def check(self) -> None:
        for name in ("scale", "aspect_ratio"):
            low, high = getattr(self, f"min_{name}"), getattr(self, f"max_{name}")
            if low > high:
                raise ConfigError(f"min_{name} ({low:g}) must be at most max_{name} ({high:g})")

    def check_targets(self, targets: Sequence[str]) -> None:
        if not _OBJECT_TARGETS.intersection(targets):
            raise ConfigError("it chooses its crop by the boxes, so add 'boxes' to targets")

    def shape_after(self, shape: Shape) -> Shape:
        return shape._replace(height=None, width=None)


class RandomZoomOut(StepSpec, op="random_zoom_out"):
    fill: list[int] = FILL
    side_range: list[float] = argument(values.interval(values.number(1, _MAX_ZOOM)), (1, 4))
    p: float = argument(values.number(0, 1), 0.5)
    draws = True

    def shape_after(self, shape: Shape) -> Shape:
        shape.check_per_channel("fill", self.fill)
        return shape._replace(height=None, width=None)


class _Filling(StepSpec):
    """A step that gives its `size`, with the `fill` wherever the picture does not reach."""

    size: list[int]
    fill: list[int]

    def shape_after(self, shape: Shape) -> Shape:
        shape.check_per_channel("fill", self.fill)
        return sized(shape, self.size)


class FixedSizeCrop(_Filling, op="fixed_size_crop"):
    size: list[int] = argument(values.size)
    fill: list[int] = FILL
    diagonal: bool = argument(values.boolean, False)
    draws = True


class Letterbox(_Filling, Resampling, op="letterbox"):
    size: list[int] = argument(values.size)
    fill: list[int] = _GRAY_FILL
    scale_up: bool = argument(values.boolean, True)
    center: bool = argument(values.boolean, True)


class Mosaic(_Filling, op="mosaic"):
    size: list[int] = argument(values.size)
    """Of each tile. The mosaic is twice as high and twice as wide."""
    fill: list[int] = _GRAY_FILL
    comes_first = True
    draws = True

    def shape_after(self, shape: Shape) -> Shape:
        return sized(super().shape_after(shape), (2 * self.size[0], 2 * self.size[1]))


class FilterBoxes(StepSpec, op="filter_boxes"):
    min_size: float = argument(values.number(0), 1)
    min_area: float = argument(values.number(0), 1)
    min_visibility: float = argument(values.number(0, 1), 0)
    max_aspect_ratio: float | None = argument(values.optional(values.number(1)), None)
    ignored = ("labels_getter",)
    effect = Effect.KEEPS


class PhotometricDistort(OnLevels, op="photometric_distort"):
    brightness: list[float] = argument(values.interval(values.number(0)), (0.875, 1.125))
    contrast: list[float] = argument(values.interval(values.number(0)), (0.5, 1.5))
    saturation: list[float] = argument(values.interval(values.number(0)), (0.5, 1.5))
    hue: list[float] = argument(values.interval(values.number(-0.5, 0.5)), (-0.05, 0.05))
    p: float = argument(values.number(0, 1), 0.5)
    """As in torchvision, the chance of each change, not of the step."""
    chance = 1.0
    draws = True


class Hsv(OnLevels, op="hsv"):
    hue: float = argument(values.number(0, 0.5), 0.015)
    saturation: float = argument(values.number(0, 1), 0.7)
    value: float = argument(values.number(0, 1), 0.4)

    @property
    def draws(self) -> bool:
        return any((self.hue, self.saturation, self.value))
