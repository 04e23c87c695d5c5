"""The built-in recipes. Each is an ordinary list of steps, made from a size."""

from collections.abc import Callable
from typing import NamedTuple

from queuesvc._base.flags import FIXED_STANDARDIZATION, FLIP, RANDOM_CROP, RANDOM_FLIP, RANDOM_ROTATE
from queuesvc._base.types import JsonDict

_IMAGENET = {"op": "normalize", "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_CIFAR10 = {"op": "normalize", "mean": [0.4914, 0.4822, 0.4465], "std": [0.247, 0.2435, 0.2616]}


class Preset(NamedTuple):
    steps: Callable[[list[int]], list[JsonDict]]
    """Takes [height, width], which is empty if there is neither a given size nor a default."""
    eval_steps: Callable[[list[int]], list[JsonDict]]
    size: int | None
    targets: tuple[str, ...] = ()


def _imagenet(size: list[int]) -> list[JsonDict]:
    return [
        {"op": "decode", "min_side": 4 * max(size)},
        {"op": "random_resized_crop", "size": size},
        {"op": "random_flip"},
        _IMAGENET,
    ]


def _imagenet_eval(size: list[int]) -> list[JsonDict]:
    return [{"op": "resize", "size": round(max(size) * 256 / 224)}, {"op": "center_crop", "size": size}, _IMAGENET]


def _facenet_ending() -> list[JsonDict]:
    # The original mirrors last. A flip commutes with both standardisations, and here it joins the crop's copy.
    return [
        {"op": "flip", "when": FLIP},
        {"op": "normalize", "mean": 127.5, "std": 128, "max_value": 1, "when": FIXED_STANDARDIZATION},
        {"op": "standardize", "unless": FIXED_STANDARDIZATION},
    ]


def _facenet(size: list[int]) -> list[JsonDict]:
    return [
        {"op": "decode", "exif": False},
        {"op": "rotate", "degrees": 10, "interpolation": "bicubic", "when": RANDOM_ROTATE},
        {"op": "random_crop", "size": size, "when": RANDOM_CROP},
        {"op": "crop_or_pad", "size": size, "unless": RANDOM_CROP},
        {"op": "random_flip", "when": RANDOM_FLIP},
        *_facenet_ending(),
    ]


def _facenet_eval(size: list[int]) -> list[JsonDict]:
    return [{"op": "decode", "exif": False}, {"op": "crop_or_pad", "size": size}, *_facenet_ending()]


def _arcface(size: list[int]) -> list[JsonDict]:
    resize, normalize = _arcface_eval(size)
    return [resize, {"op": "random_flip"}, normalize]


def _arcface_eval(size: list[int]) -> list[JsonDict]:
    return [{"op": "resize", "size": size}, {"op": "normalize", "mean": 0.5, "std": 0.5}]


def _cifar(size: list[int]) -> list[JsonDict]:
    return [
        {"op": "random_crop", "size": size},
        {"op": "random_flip"},
        {"op": "brightness", "max_delta": 63},
        {"op": "contrast", "lower": 0.2, "upper": 1.8},
        {"op": "standardize"},
    ]


def _cifar_eval(size: list[int]) -> list[JsonDict]:
    return [{"op": "crop_or_pad", "size": size}, {"op": "standardize"}]


def _cifar32(size: list[int]) -> list[JsonDict]:
    return [{"op": "pad", "padding": 4}, {"op": "random_crop", "size": size}, {"op": "random_flip"}, _CIFAR10]


def _cifar32_eval(size: list[int]) -> list[JsonDict]:
    return [{"op": "center_crop", "size": size}, _CIFAR10]


def _mnist(size: list[int]) -> list[JsonDict]:
    resize: list[JsonDict] = [{"op": "resize", "size": size}] if size else []
    return [{"op": "decode", "channels": 1}, *resize, {"op": "normalize"}]


def _raw(size: list[int]) -> list[JsonDict]:
    return [{"op": "decode", "channels": None}]


PRESETS = {
    "imagenet": Preset(_imagenet, _imagenet_eval, 224),
    "imagenet-eval": Preset(_imagenet_eval, _imagenet_eval, 224),
    "facenet": Preset(_facenet, _facenet_eval, 160),
    "arcface": Preset(_arcface, _arcface_eval, 112),
    "cifar": Preset(_cifar, _cifar_eval, 24),
    "cifar-eval": Preset(_cifar_eval, _cifar_eval, 24),
    "cifar32": Preset(_cifar32, _cifar32_eval, 32),
    "mnist": Preset(_mnist, _mnist, None),
    "raw": Preset(_raw, _raw, None),
}
