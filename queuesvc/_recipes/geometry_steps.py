"""Declarations of the steps that resize, crop, pad, flip and rotate."""

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._recipes import values
from queuesvc._recipes.spec import Argument, Effect, Shape, StepSpec


def resized_size(step: JsonDict, height: int, width: int) -> tuple[int, int]:
    """The size that a `resize` step gives an image, rounded as torchvision does."""
    size, max_size = step["size"], step["max_size"]
    if isinstance(size, list):
        return size[0], size[1]
    short, long = min(height, width), max(height, width)
    if size is not None:
        short, long = size, size * long // short
    if size is None or (max_size is not None and long > max_size):
        short, long = max(1, max_size * short // long), max_size
    return (long, short) if width <= height else (short, long)


def _shorter_side_or_size(value: object) -> int | list[int]:
    sides = values.several(values.integer(1), (1, 2), "the shorter side or [height, width]")(value)
    return sides if len(sides) == 2 else sides[0]


def _padding(value: object) -> list[int]:
    form = "one width, [left and right, top and bottom] or [left, top, right, bottom]"
    sides = values.several(values.integer(), (1, 2, 4), form)(value)
    return sides * (4 // len(sides))


def _degrees(value: object) -> list[float]:
    if values.is_list(value):
        return values.interval(values.number())(value)
    most = values.number(0)(value)
    return [0.0 - most, most]


def _check_resize(step: JsonDict) -> None:
    size, max_size = step["size"], step["max_size"]
    if size is None and max_size is None:
        raise ConfigError("size is missing")
    if max_size is not None and isinstance(size, list):
        raise ConfigError("max_size goes with a size that is the shorter side, not with [height, width]")
    if max_size is not None and size is not None and max_size <= size:
        raise ConfigError(f"max_size ({max_size}) must be greater than size ({size})")


def _check_rotate(step: JsonDict) -> None:
    if step["expand"] and step["center"] is not None:
        raise ConfigError("expand assumes rotation about the middle; leave out center or expand")


def _sized(step: JsonDict, shape: Shape) -> Shape:
    height, width = step["size"]
    return shape._replace(height=height, width=width)


def _resized(step: JsonDict, shape: Shape) -> Shape:
    if isinstance(step["size"], list):
        return _sized(step, shape)
    if shape.height is None or shape.width is None:
        return shape
    height, width = resized_size(step, shape.height, shape.width)
    return shape._replace(height=height, width=width)


def _check_fill(step: JsonDict, shape: Shape) -> None:
    if shape.channels is not None and len(step["fill"]) not in (1, shape.channels):
        raise ConfigError(f"fill has {len(step['fill'])} values but the image has {shape.channels} channel(s)")


def _padded(step: JsonDict, shape: Shape) -> Shape:
    _check_fill(step, shape)
    if shape.height is None or shape.width is None:
        return shape
    left, top, right, bottom = step["padding"]
    return shape._replace(height=top + shape.height + bottom, width=left + shape.width + right)


def _randomly_cropped(step: JsonDict, shape: Shape) -> Shape:
    height, width = step["size"]
    shape = _padded(step, shape)
    if shape.height and shape.width and (shape.height < height or shape.width < width) and not step["pad_if_needed"]:
        raise ConfigError(
            f"the image is {shape.height} x {shape.width} here, too small for a crop of {height} x {width}; "
            "crop less, or set pad_if_needed"
        )
    return _sized(step, shape)


def _rotated(step: JsonDict, shape: Shape) -> Shape:
    _check_fill(step, shape)
    return shape._replace(height=None, width=None) if step["expand"] else shape


def _padding_effect(step: JsonDict) -> Effect:
    return Effect.COMPUTES if any(step["padding"]) and step["padding_mode"] == "constant" else Effect.SELECTS


_SIZE = Argument(values.size)
_FILL = Argument(values.per_channel(values.integer(0, 255)), 0)
_PADDING_MODE = Argument(values.choice("constant", "edge", "reflect", "symmetric"), "constant")
_DIRECTION = Argument(values.choice("horizontal", "vertical"), "horizontal")
_RESAMPLING = {
    "interpolation": Argument(
        values.interpolation("nearest", "bilinear", "bicubic", "box", "lanczos", "hamming"), "bilinear"
    ),
    "antialias": Argument(lambda value: value is None or values.boolean(value), True),
}

STEPS = {
    "resize": StepSpec(
        {
            "size": Argument(values.optional(_shorter_side_or_size), None),
            "max_size": Argument(values.optional(values.integer(1)), None),
            **_RESAMPLING,
        },
        check=_check_resize,
        shape=_resized,
    ),
    "center_crop": StepSpec({"size": _SIZE}, effect=Effect.SELECTS, shape=_sized),
    "crop_or_pad": StepSpec({"size": _SIZE}, effect=Effect.SELECTS, shape=_sized),
    "pad": StepSpec(
        {"padding": Argument(_padding), "fill": _FILL, "padding_mode": _PADDING_MODE},
        effect=_padding_effect,
        shape=_padded,
    ),
    "random_crop": StepSpec(
        {
            "size": _SIZE,
            "padding": Argument(lambda value: _padding(0 if value is None else value), 0),
            "pad_if_needed": Argument(values.boolean, False),
            "fill": _FILL,
            "padding_mode": _PADDING_MODE,
        },
        random=True,
        effect=_padding_effect,
        shape=_randomly_cropped,
    ),
    "random_resized_crop": StepSpec(
        {
            "size": _SIZE,
            "scale": Argument(values.interval(values.number(0)), (0.08, 1.0)),
            "ratio": Argument(values.interval(values.positive), (3 / 4, 4 / 3)),
            **_RESAMPLING,
        },
        random=True,
        shape=_sized,
    ),
    "flip": StepSpec({"direction": _DIRECTION}, effect=Effect.SELECTS),
    "random_flip": StepSpec({"direction": _DIRECTION}, p=0.5, effect=Effect.SELECTS),
    "rotate": StepSpec(
        {
            "degrees": Argument(_degrees),
            "interpolation": Argument(values.interpolation("nearest", "bilinear", "bicubic"), "nearest"),
            "expand": Argument(values.boolean, False),
            "center": Argument(values.optional(values.several(values.number(), (2,), "[x, y]")), None),
            "fill": _FILL,
        },
        random=lambda step: step["degrees"][0] != step["degrees"][1],
        check=_check_rotate,
        shape=_rotated,
    ),
}
