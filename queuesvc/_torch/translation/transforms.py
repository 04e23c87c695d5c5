"""Splits a transform into built-in steps and the rest, which runs after them as it is."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array, JsonDict
from queuesvc._recipes import resolve
from queuesvc._sample.translated import ImageForm, Tabulated
from queuesvc._torch.translation.names import Untranslatable, exact_name
from queuesvc._torch.translation.steps import Stage, step_for

_TO_FLOAT_TENSOR = ("v1.ToTensor", "v2.ToTensor", "timm.MaybeToTensor")
_TO_UINT8_TENSOR = ("v1.PILToTensor", "v2.PILToTensor", "timm.MaybePILToTensor", "v2.ToImage")
_TO_DTYPE = ("v1.ConvertImageDtype", "v2.ConvertImageDtype", "v2.ToDtype")
_NORMALIZE = ("v1.Normalize", "v2.Normalize")
_CONVERSIONS = (*_TO_FLOAT_TENSOR, *_TO_UINT8_TENSOR, *_TO_DTYPE, *_NORMALIZE)
_DIVIDE: JsonDict = {"op": "normalize"}


@dataclass(frozen=True)
class Translation:
    steps: list[JsonDict]
    """A resolved recipe, with `decode` first."""
    form: ImageForm
    """What the translated transforms would have made of the image."""
    translated: list[Any]
    rest: list[Any]
    reason: str
    """Why the first of the rest is not translated."""

    def table(self) -> Array | None:
        """What the translated transforms make of each level of each channel, if they end in floats."""
        if not self.form.is_float:
            return None
        levels = Image.fromarray(np.arange(256, dtype=np.uint8)[None]).convert("RGB")
        for transform in self.translated:
            if exact_name(transform) in _CONVERSIONS:
                levels = transform(levels)
        return np.array(np.asarray(levels)[:, 0], order="C")

    def tabulated_rest(self) -> list[Any]:
        """The rest, with a table for its `ToTensor` and `Normalize`, which cost as much as decoding does."""
        start = next((n for n, each in enumerate(self.rest) if exact_name(each) in _CONVERSIONS), len(self.rest))
        conversions = list(itertools.takewhile(lambda each: exact_name(each) in _CONVERSIONS, self.rest[start:]))
        part = _translate(conversions, 3)
        if (table := part.table()) is None:
            return self.rest
        tabulated = Tabulated(part.translated, table, part.form)
        return [*self.rest[:start], tabulated, *self.rest[start + len(part.translated) :]]

    def describe_rest(self) -> str:
        return f"{names_of(self.rest)}, because {name_of(self.rest[0])} {self.reason}"


@dataclass(frozen=True)
class _Prefix:
    """The effect of the transforms that have been translated so far."""

    steps: list[JsonDict] = field(default_factory=list)
    stage: Stage = Stage.PILLOW
    is_tv_image: bool = False

    def recipe(self) -> list[JsonDict]:
        return [*self.steps, _DIVIDE] if self.stage is Stage.FLOAT else self.steps


def translate_transform(transform: Any, channels: int) -> Translation:
    """For a transform that is given Pillow images with 1 or 3 channels."""
    return _translate(list(_flattened(transform)), channels)


def _translate(transforms: list[Any], channels: int) -> Translation:
    decode = {"op": "decode", "channels": channels, "exif": False}
    prefix, steps, count, reason = _Prefix(), resolve([decode]).steps, 0, ""
    for each in transforms:
        try:
            longer = _extended(prefix, each)
            steps = resolve([decode, *longer.recipe()]).steps
        except Untranslatable as error:
            reason = str(error)
        except ConfigError as error:
            reason = f"has arguments that the built-in step does not take ({error})"
        if reason:
            break
        prefix, count = longer, count + 1
    form = ImageForm(prefix.stage >= Stage.UINT8, prefix.stage >= Stage.FLOAT, prefix.is_tv_image)
    return Translation(steps, form, transforms[:count], transforms[count:], reason)


def name_of(transform: object) -> str:
    return getattr(transform, "__name__", type(transform).__name__)


def names_of(transforms: list[Any]) -> str:
    return ", ".join(map(name_of, transforms))


def _flattened(transform: Any) -> Iterator[Any]:
    name = "" if _is_altered(transform) else exact_name(transform)
    if name in ("v1.Compose", "v2.Compose", "torch.Sequential"):
        for each in transform if name == "torch.Sequential" else transform.transforms:
            yield from _flattened(each)
    elif transform is not None:
        yield transform


def _is_altered(transform: object) -> bool:
    """Whether this one object has been given hooks or methods of its own."""
    own = getattr(transform, "__dict__", {})
    return any(own.get(name) for name in ("_forward_hooks", "_forward_pre_hooks", "forward", "get_params", "transform"))


def _extended(prefix: _Prefix, transform: Any) -> _Prefix:
    name, stage = exact_name(transform), prefix.stage
    if _is_altered(transform):
        raise Untranslatable("has hooks or methods of its own")
    if name in _TO_FLOAT_TENSOR and stage is Stage.PILLOW:
        if torch.get_default_dtype() != torch.float32:
            raise Untranslatable(f"gives torch's default type, which is {torch.get_default_dtype()}")
        return replace(prefix, stage=Stage.FLOAT)
    if name in _TO_UINT8_TENSOR and stage is Stage.PILLOW:
        return replace(prefix, stage=Stage.UINT8, is_tv_image=name == "v2.ToImage")
    if name in _TO_DTYPE and stage is not Stage.PILLOW:
        if transform.dtype is torch.uint8 and stage is Stage.UINT8:
            return prefix
        if transform.dtype is not torch.float32 or (stage is Stage.UINT8 and not getattr(transform, "scale", True)):
            raise Untranslatable("has a built-in step only for float32 with scale=True")
        return replace(prefix, stage=max(stage, Stage.FLOAT), is_tv_image=prefix.is_tv_image and name[:2] == "v2")
    if name == "v2.ToPureTensor":
        return replace(prefix, is_tv_image=False)
    if prefix.is_tv_image and name.startswith("v1."):
        raise Untranslatable("is of torchvision's first version, and gets an Image of its second")
    if name in _NORMALIZE and stage is Stage.FLOAT:
        mean, std = (np.asarray(values, np.float64).tolist() for values in (transform.mean, transform.std))
        return replace(prefix, steps=[*prefix.steps, _DIVIDE | {"mean": mean, "std": std}], stage=Stage.NORMALIZED)
    return replace(prefix, steps=[*prefix.steps, step_for(transform, stage)])
