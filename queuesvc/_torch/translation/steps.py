"""The built-in step for each transform that has one."""

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from queuesvc._base.types import JsonDict
from queuesvc._torch.translation.names import Untranslatable, exact_name


class Stage(enum.IntEnum):
    """What the image is when a transform gets it. Many transforms treat each differently."""

    PILLOW = 0
    UINT8 = 1
    FLOAT = 2
    """From 0 to 1. Built-in steps still see levels from 0 to 255, and the division comes last."""
    NORMALIZED = 3


_STAGE_NAMES = ("a Pillow image", "a uint8 tensor", "a float tensor", "a normalised tensor")
_Translator = Callable[[Any, Stage], JsonDict]


def step_for(transform: object, stage: Stage) -> JsonDict:
    """Raises `Untranslatable`. The recipe's own checks have the last word on the arguments."""
    library, _, name = exact_name(transform).partition(".")
    table = _TIMM if library == "timm" else _TORCHVISION if library in ("v1", "v2") else {}
    if name not in table:
        raise Untranslatable("has no built-in step")
    translator, stages = table[name]
    if stage not in stages:
        raise Untranslatable(f"has no built-in step for {_STAGE_NAMES[stage]}")
    return translator(transform, stage)


def _copied(op: str, *names: str) -> _Translator:
    return lambda transform, stage: {"op": op} | {name: getattr(transform, name) for name in names}


def _flip(direction: str) -> _Translator:
    return lambda transform, stage: {"op": "random_flip", "direction": direction, "p": transform.p}


def _filter_name(interpolation: Any) -> Any:
    """An `InterpolationMode`, or one of Pillow's numbers, which recipes take too."""
    return getattr(interpolation, "value", interpolation)


def _resampling(transform: Any, stage: Stage) -> JsonDict:
    name = _filter_name(transform.interpolation)
    if stage is Stage.PILLOW:  # Pillow always antialiases.
        return {"interpolation": "nearest" if name == "nearest-exact" else name}
    if name != "bilinear":
        raise Untranslatable(f"interpolates tensors ({name}) unlike the built-in step")
    return {"interpolation": name, "antialias": transform.antialias is True}


def _resize(transform: Any, stage: Stage) -> JsonDict:
    return {"op": "resize", "size": transform.size, "max_size": transform.max_size} | _resampling(transform, stage)


def _random_resized_crop(transform: Any, stage: Stage) -> JsonDict:
    return _copied("random_resized_crop", "size", "scale", "ratio")(transform, stage) | _resampling(transform, stage)


def _timm_crop(transform: Any, stage: Stage) -> JsonDict:
    chosen = transform.interpolation
    names = [*map(_filter_name, chosen)] if isinstance(chosen, list | tuple) else _filter_name(chosen)
    return _copied("random_resized_crop", "size", "scale", "ratio")(transform, stage) | {"interpolation": names}


def _fill(transform: Any, stage: Stage) -> Any:
    fill = 0 if transform.fill is None else transform.fill
    if isinstance(fill, dict) or (stage is Stage.FLOAT and np.any(fill)):
        raise Untranslatable(f"has a fill ({fill}) that the built-in step cannot take")
    return fill


def _padding(op: str, *names: str) -> _Translator:
    def translate(transform: Any, stage: Stage) -> JsonDict:
        step = _copied(op, "padding", "padding_mode", *names)(transform, stage) | {"fill": _fill(transform, stage)}
        if exact_name(transform) == "v2.RandomCrop" and transform.padding is not None:
            left, right, top, bottom = transform.padding  # It keeps them in the order of `torch.nn.functional.pad`.
            step["padding"] = [left, top, right, bottom]
        if step.get("pad_if_needed") and step["padding_mode"] != "constant" and np.any(step["padding"] or 0):
            raise Untranslatable("pads twice, which mirrors other pixels than the built-in step does")
        return step

    return translate


def _warping(op: str, *names: str) -> _Translator:
    def translate(transform: Any, stage: Stage) -> JsonDict:
        sampling = {"interpolation": _filter_name(transform.interpolation), "fill": _fill(transform, stage)}
        return _copied(op, *names)(transform, stage) | sampling

    return translate


def _color_jitter(transform: Any, stage: Stage) -> JsonDict:
    ranges = {name: getattr(transform, name) for name in ("brightness", "contrast", "saturation", "hue")}
    if ranges["hue"] is not None and ranges["hue"][0] == ranges["hue"][1]:
        raise Untranslatable("shifts hue by a fixed amount, which Pillow rounds more coarsely than the built-in step")
    return {"op": "color_jitter"} | {name: bounds for name, bounds in ranges.items() if bounds is not None}


def _random_grayscale(transform: Any, stage: Stage) -> JsonDict:
    if transform.p == 1:
        raise Untranslatable("has no built-in step with p = 1")
    return {"op": "grayscale", "p": transform.p}


def _random_erasing(transform: Any, stage: Stage) -> JsonDict:
    value = "random" if transform.value is None else transform.value  # v2 keeps "random" as None.
    if stage is not Stage.NORMALIZED and (isinstance(value, str) or np.any(value)):
        raise Untranslatable("has a built-in step before Normalize only with value=0")
    return _copied("random_erasing", "p", "scale", "ratio")(transform, stage) | {"value": value}


def _random_apply(transform: Any, stage: Stage) -> JsonDict:
    if len(transform.transforms) != 1:
        raise Untranslatable("has a built-in step only around a single transform")
    step = step_for(transform.transforms[0], stage)
    return step | {"p": transform.p * step.get("p", 1)}


_PILLOW = {Stage.PILLOW}
_LEVELS = {Stage.PILLOW, Stage.UINT8}
_UNNORMALIZED = {Stage.PILLOW, Stage.UINT8, Stage.FLOAT}
_TENSORS = {Stage.UINT8, Stage.FLOAT, Stage.NORMALIZED}

_TORCHVISION: dict[str, tuple[_Translator, set[Stage]]] = {
    "Resize": (_resize, _UNNORMALIZED),
    "CenterCrop": (_copied("center_crop", "size"), _UNNORMALIZED),
    "Pad": (_padding("pad"), _UNNORMALIZED),
    "RandomCrop": (_padding("random_crop", "size", "pad_if_needed"), _UNNORMALIZED),
    "RandomResizedCrop": (_random_resized_crop, _UNNORMALIZED),
    "RandomHorizontalFlip": (_flip("horizontal"), set(Stage)),
    "RandomVerticalFlip": (_flip("vertical"), set(Stage)),
    "RandomRotation": (_warping("rotate", "degrees", "expand", "center"), _PILLOW),
    "ColorJitter": (_color_jitter, _LEVELS),
    "Grayscale": (_copied("grayscale", "num_output_channels"), _LEVELS),
    "RandomGrayscale": (_random_grayscale, _LEVELS),
    "GaussianBlur": (_copied("gaussian_blur", "kernel_size", "sigma"), _LEVELS),
    "RandomSolarize": (_copied("solarize", "threshold", "p"), _LEVELS),
    "RandAugment": (_warping("rand_augment", "num_ops", "magnitude", "num_magnitude_bins"), _PILLOW),
    "TrivialAugmentWide": (_warping("trivial_augment", "num_magnitude_bins"), _PILLOW),
    "RandomErasing": (_random_erasing, _TENSORS),
    "RandomApply": (_random_apply, set(Stage)),
}
_TIMM: dict[str, tuple[_Translator, set[Stage]]] = {"RandomResizedCropAndInterpolation": (_timm_crop, _PILLOW)}
