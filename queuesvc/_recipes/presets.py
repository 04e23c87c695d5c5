"""The built-in recipes. Each is an ordinary list of steps, made from a size."""

from collections.abc import Callable
from typing import NamedTuple

from queuesvc._base.flags import FIXED_STANDARDIZATION, FLIP, NO_MOSAIC, RANDOM_CROP, RANDOM_FLIP, RANDOM_ROTATE
from queuesvc._base.types import JsonDict
from queuesvc._recipes import pretraining_presets as pretraining
from queuesvc._recipes.common_steps import IMAGENET_NORMALIZE, reduced_decode
from queuesvc._recipes.cover import diffusion, diffusion_eval

_CIFAR10 = {"op": "normalize", "mean": [0.4914, 0.4822, 0.4465], "std": [0.247, 0.2435, 0.2616]}
_ZERO_TO_ONE = {"op": "normalize"}
_MEAN_COLOUR = [123, 117, 104]


class Preset(NamedTuple):
    steps: Callable[[list[int]], list[JsonDict]]
    """Takes [height, width], which is empty if there is neither a given size nor a default."""
    eval_steps: Callable[[list[int]], list[JsonDict]]
    size: int | None
    targets: tuple[str, ...] = ()
    eval_targets: tuple[str, ...] = ()
    """Those that the evaluation form adds."""


def _imagenet(size: list[int]) -> list[JsonDict]:
    return [
        reduced_decode(size),
        {"op": "random_resized_crop", "size": size},
        {"op": "random_flip"},
        IMAGENET_NORMALIZE,
    ]


def _imagenet_eval(size: list[int]) -> list[JsonDict]:
    return [
        {"op": "resize", "size": round(max(size) * 256 / 224)},
        {"op": "center_crop", "size": size},
        IMAGENET_NORMALIZE,
    ]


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


def _ssd(size: list[int]) -> list[JsonDict]:
    # torchvision distorts the colours first. After the resize there are fewer pixels, and only the crop is decoded.
    return [
        {"op": "decode", "min_side": 4 * max(size)},
        {"op": "random_zoom_out", "fill": _MEAN_COLOUR},
        {"op": "random_iou_crop"},
        {"op": "resize", "size": size},
        {"op": "random_flip"},
        {"op": "photometric_distort"},
        _ZERO_TO_ONE,
    ]


def _ssd_eval(size: list[int]) -> list[JsonDict]:
    return [{"op": "resize", "size": size}, _ZERO_TO_ONE]


def _yolo(size: list[int]) -> list[JsonDict]:
    affine = {"degrees": 0, "translate": [0.1, 0.1], "scale": [0.5, 1.5], "interpolation": "bilinear", "fill": 114}
    return [
        {"op": "decode", "min_side": max(size)},
        {"op": "mosaic", "size": size, "unless": NO_MOSAIC},
        {"op": "letterbox", "size": size, "when": NO_MOSAIC},
        {"op": "random_affine", **affine, "output_size": size},
        {"op": "filter_boxes", "min_size": 2, "min_visibility": 0.1, "max_aspect_ratio": 100},
        {"op": "random_flip"},
        {"op": "hsv"},
        _ZERO_TO_ONE,
    ]


def _yolo_eval(size: list[int]) -> list[JsonDict]:
    return [{"op": "letterbox", "size": size}, _ZERO_TO_ONE]


def _multiscale(size: list[int]) -> list[JsonDict]:
    """At 800, the shorter side is from 480 to 800 in steps of 32."""
    sides = sorted({max(min(size) * part // 25, 1) for part in range(15, 26)})
    return [
        {"op": "decode", "min_side": min(size)},
        {"op": "random_shortest_size", "min_size": sides, "max_size": _longest_side(size)},
        {"op": "random_flip"},
        _ZERO_TO_ONE,
    ]


def _multiscale_eval(size: list[int]) -> list[JsonDict]:
    return [{"op": "resize", "size": min(size), "max_size": _longest_side(size)}, _ZERO_TO_ONE]


def _longest_side(size: list[int]) -> int:
    return max(size) if size[0] != size[1] else round(size[0] * 1333 / 800)


def _lsj(size: list[int]) -> list[JsonDict]:
    return [
        {"op": "decode", "min_side": 2 * max(size)},
        {"op": "scale_jitter", "target_size": size[::-1]},
        {"op": "fixed_size_crop", "size": size, "fill": _MEAN_COLOUR, "diagonal": True},
        {"op": "random_flip"},
        _ZERO_TO_ONE,
    ]


def _lsj_eval(size: list[int]) -> list[JsonDict]:
    return [{"op": "letterbox", "size": size, "fill": _MEAN_COLOUR, "center": False}, _ZERO_TO_ONE]


def _segment(size: list[int]) -> list[JsonDict]:
    """At 480, the shorter side is from 260 to 1040."""
    least, greatest = max(max(size) * 13 // 24, 1), max(size) * 13 // 6
    return [
        {"op": "decode", "min_side": greatest},
        {"op": "random_resize", "min_size": least, "max_size": greatest},
        {"op": "random_flip"},
        {"op": "fixed_size_crop", "size": size},
        IMAGENET_NORMALIZE,
    ]


def _segment_eval(size: list[int]) -> list[JsonDict]:
    return [{"op": "letterbox", "size": size, "fill": 0, "center": False}, IMAGENET_NORMALIZE]


PRESETS = {
    "imagenet": Preset(_imagenet, _imagenet_eval, 224),
    "imagenet-eval": Preset(_imagenet_eval, _imagenet_eval, 224),
    "facenet": Preset(_facenet, _facenet_eval, 160),
    "arcface": Preset(_arcface, _arcface_eval, 112),
    "cifar": Preset(_cifar, _cifar_eval, 24),
    "cifar-eval": Preset(_cifar_eval, _cifar_eval, 24),
    "cifar32": Preset(_cifar32, _cifar32_eval, 32),
    "diffusion": Preset(diffusion, diffusion_eval, 512),
    "mnist": Preset(_mnist, _mnist, None),
    "dino": Preset(pretraining.dino, pretraining.dino_eval, 224),
    "simclr": Preset(pretraining.simclr, pretraining.simclr_eval, 224),
    "byol": Preset(pretraining.byol, pretraining.dino_eval, 224),
    "clip": Preset(pretraining.clip, pretraining.clip_eval, 224, ("caption",)),
    "raw": Preset(_raw, _raw, None),
    "ssd": Preset(_ssd, _ssd_eval, 300, ("boxes",), ("transform",)),
    "yolo": Preset(_yolo, _yolo_eval, 640, ("boxes",), ("transform",)),
    "multiscale": Preset(_multiscale, _multiscale_eval, 800, ("boxes",), ("transform",)),
    "lsj": Preset(_lsj, _lsj_eval, 1024, ("boxes",), ("transform",)),
    "segment": Preset(_segment, _segment_eval, 480, ("segmentation",), ("transform",)),
}
