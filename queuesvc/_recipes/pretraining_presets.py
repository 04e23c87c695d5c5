"""The steps of the presets for self-supervised and image-text training. `docs/pretraining.md` names their sources."""

from queuesvc._base.types import JsonDict
from queuesvc._recipes.common_steps import IMAGENET_NORMALIZE, reduced_decode

_CLIP_NORMALIZE = {
    "op": "normalize",
    "mean": [0.48145466, 0.4578275, 0.40821073],
    "std": [0.26862954, 0.26130258, 0.27577711],
}
_ZERO_TO_ONE = {"op": "normalize"}
_MILD_JITTER = {"op": "color_jitter", "brightness": 0.4, "contrast": 0.4, "saturation": 0.2, "hue": 0.1, "p": 0.8}
_STRONG_JITTER = {"op": "color_jitter", "brightness": 0.8, "contrast": 0.8, "saturation": 0.8, "hue": 0.2, "p": 0.8}
_SOLARIZE = {"op": "solarize", "threshold": 128, "p": 0.2}
_DINO_KERNEL = 13
"""DINO blurs with Pillow, which has no kernel size. This reaches three times the largest sigma."""


def dino(size: list[int]) -> list[JsonDict]:
    small = [max(1, round(side * 96 / 224)) for side in size]
    large_view, small_view = _view(size, (0.4, 1), _MILD_JITTER), _view(small, (0.05, 0.4), _MILD_JITTER)
    return _with_views(
        size,
        (1, [*large_view, _blur(_DINO_KERNEL, 1), IMAGENET_NORMALIZE]),
        (1, [*large_view, _blur(_DINO_KERNEL, 0.1), _SOLARIZE, IMAGENET_NORMALIZE]),
        (8, [*small_view, _blur(_DINO_KERNEL, 0.5), IMAGENET_NORMALIZE]),
    )


def dino_eval(size: list[int]) -> list[JsonDict]:
    return [*_central(size, 256 / 224), IMAGENET_NORMALIZE]


def byol(size: list[int]) -> list[JsonDict]:
    view, kernel = _view(size, (0.08, 1), _MILD_JITTER), _tenth_of(size)
    return _with_views(
        size,
        (1, [*view, _blur(kernel, 1), IMAGENET_NORMALIZE]),
        (1, [*view, _blur(kernel, 0.1), _SOLARIZE, IMAGENET_NORMALIZE]),
    )


def simclr(size: list[int]) -> list[JsonDict]:
    return _with_views(size, (2, [*_view(size, (0.08, 1), _STRONG_JITTER), _blur(_tenth_of(size), 0.5), _ZERO_TO_ONE]))


def simclr_eval(size: list[int]) -> list[JsonDict]:
    return [*_central(size, 256 / 224), _ZERO_TO_ONE]


def clip(size: list[int]) -> list[JsonDict]:
    return [reduced_decode(size), _crop(size, (0.9, 1)), _CLIP_NORMALIZE]


def clip_eval(size: list[int]) -> list[JsonDict]:
    return [*_central(size, 1), _CLIP_NORMALIZE]


def _with_views(size: list[int], *groups: tuple[int, list[JsonDict]]) -> list[JsonDict]:
    views = [{"count": count, "steps": steps} for count, steps in groups]
    return [reduced_decode(size), {"op": "views", "views": views}]


def _view(size: list[int], area: tuple[float, float], jitter: JsonDict) -> list[JsonDict]:
    return [_crop(size, area), {"op": "random_flip"}, jitter, {"op": "grayscale", "p": 0.2}]


def _crop(size: list[int], area: tuple[float, float]) -> JsonDict:
    return {"op": "random_resized_crop", "size": size, "scale": area, "interpolation": "bicubic"}


def _blur(kernel_size: int, p: float) -> JsonDict:
    return {"op": "gaussian_blur", "kernel_size": kernel_size, "sigma": (0.1, 2.0), "p": p}


def _tenth_of(size: list[int]) -> int:
    """Made odd, as a kernel's side must be."""
    return min(size) // 20 * 2 + 1


def _central(size: list[int], margin: float) -> list[JsonDict]:
    resize = {"op": "resize", "size": round(max(size) * margin), "interpolation": "bicubic"}
    return [resize, {"op": "center_crop", "size": size}]
