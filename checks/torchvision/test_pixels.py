"""Steps with their draws fixed, against torchvision's, pixel by pixel on photographs."""

import numpy as np
import pytest
import torch
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from queuesvc_workers.kernels import portable_math
from queuesvc_workers.transforms.colour.auto_augment import OPERATIONS
from support.transforms.pixel_checks import (
    applied,
    difference,
    distance,
    finished,
    photo,
    photo_paths,
    planned,
    samples,
    to_pillow,
)

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
MODE = v2.InterpolationMode


def on_pillow(transform):
    return lambda pixels: np.asarray(transform(to_pillow(pixels)))


def on_tensor(transform):
    return lambda pixels: transform(torch.from_numpy(pixels).permute(2, 0, 1)).permute(1, 2, 0).numpy()


def across_then_down(size, mode):
    """Pillow from 13 on may resize down first, which clips a filter's overshoot elsewhere."""
    return on_pillow(lambda image: F.resize(F.resize(image, [image.height, size[1]], mode), size, mode))


def both(op, transform, pillow, tensor, **arguments):
    """Cases that give the step and torchvision the same arguments, with the tolerance for each kind of image."""
    step, made = {"op": op, **arguments}, transform(**arguments)
    kinds = [(on_pillow(made), pillow), (on_tensor(made), tensor)]
    return [(step, reference, tolerance) for reference, tolerance in kinds if tolerance is not None]


def rotation(degrees, interpolation, **arguments):
    return v2.RandomRotation(degrees, MODE(interpolation), **arguments)


CASES = [
    *both("resize", v2.Resize, 1, 1, size=256),
    *both("resize", v2.Resize, 1, 1, size=[97, 610]),
    *both("resize", v2.Resize, 1, 1, size=200, max_size=230),
    *both("resize", v2.Resize, 1, 1, size=None, max_size=100),
    *both("resize", v2.Resize, None, 1, size=128, antialias=False),
    *[
        ({"op": "resize", "size": 150, "interpolation": name}, on_pillow(v2.Resize(150, MODE(name))), tolerance)
        for name, tolerance in [("nearest", 0), ("box", 1), ("hamming", 1)]
    ],
    *[
        ({"op": "resize", "size": [150, 170], "interpolation": name}, across_then_down([150, 170], MODE(name)), 1)
        for name in ("bicubic", "lanczos")
    ],
    ({"op": "resize", "size": 150, "interpolation": "bicubic"}, on_tensor(v2.Resize(150, MODE.BICUBIC)), 2),
    (
        {"op": "resize", "size": 150, "interpolation": "bicubic", "antialias": False},
        on_tensor(v2.Resize(150, MODE.BICUBIC, antialias=False)),
        2,
    ),
    # No attempt fits, so both take the central crop that has the nearest ratio.
    *both("random_resized_crop", v2.RandomResizedCrop, 1, 1, size=64, scale=[2, 3], ratio=[0.9, 1.1]),
    *[case for size in (101, 100, [601, 90], 700) for case in both("center_crop", v2.CenterCrop, 0, 0, size=size)],
    *both("pad", v2.Pad, 0, 0, padding=3),
    *both("pad", v2.Pad, 0, 0, padding=[3, 8], fill=(1, 2, 3)),
    *[
        case
        for mode in ("edge", "reflect", "symmetric")
        for case in both("pad", v2.Pad, 0, 0, padding=[1, 7, 12, 0], padding_mode=mode)
    ],
    ({"op": "flip"}, on_tensor(F.horizontal_flip), 0),
    ({"op": "flip", "direction": "vertical"}, on_tensor(F.vertical_flip), 0),
    *[
        case
        for name, tolerance in [("nearest", 0), ("bilinear", 1), ("bicubic", 1)]
        for degrees, more in [(17, {}), (-100, {"expand": True}), (90, {"expand": True}), (8, {"center": [9, 40]})]
        for case in both("rotate", rotation, tolerance, None, degrees=[degrees] * 2, interpolation=name, fill=9, **more)
    ],
    ({"op": "normalize", "mean": MEAN, "std": STD}, on_tensor(lambda x: F.normalize(x / 255, MEAN, STD)), 1e-5),
    *[
        case
        for name in ("brightness", "contrast", "saturation")
        for factor in (0.25, 1.75)
        for case in both("color_jitter", v2.ColorJitter, 0, 1, **{name: [factor] * 2})
    ],
    *[case for turn in (-0.5, -0.07, 0.3) for case in both("color_jitter", v2.ColorJitter, None, 1, hue=[turn] * 2)],
    *both("grayscale", v2.Grayscale, 0, 1),
    *both("grayscale", v2.Grayscale, 0, 1, num_output_channels=3),
    *both("gaussian_blur", v2.GaussianBlur, 1, 1, kernel_size=[9, 3], sigma=1.5),
    *both("gaussian_blur", v2.GaussianBlur, None, 1, kernel_size=23, sigma=2.0),
    *both("solarize", v2.RandomSolarize, 0, 0, threshold=128, p=1),
]


@pytest.fixture(scope="module")
def photos():
    return [photo(path) for path in photo_paths(every=25)]


@pytest.mark.filterwarnings("ignore:Scale and ratio")
@pytest.mark.parametrize(("step", "reference", "tolerance"), CASES, ids=[str(case[0]) for case in CASES])
def test_step(photos, step, reference, tolerance):
    assert max(distance(finished(samples([step], pixels)[0]), reference(pixels)) for pixels in photos) <= tolerance


def test_hue_is_close_to_pillows_coarse_one_on_average(photos):
    step = {"op": "color_jitter", "hue": [0.1, 0.1]}
    reference = on_pillow(v2.ColorJitter(hue=step["hue"]))
    assert np.mean([np.abs(difference(samples([step], p)[0].array, reference(p))).mean() for p in photos]) < 1


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize(("interpolation", "tolerance"), [("nearest", 0), ("bilinear", 1)])
@pytest.mark.parametrize(("op", "kind"), [("rand_augment", v2.RandAugment), ("trivial_augment", v2.TrivialAugmentWide)])
def test_auto_augment_operation_at_every_magnitude(photos, op, kind, interpolation, tolerance, name):
    """torchvision's strengths are rounded to float32, which may move a tie; the pixels are compared at exact ones."""
    assert tuple(kind._AUGMENTATION_SPACE) == OPERATIONS
    ours, theirs = planned([{"op": op, "interpolation": interpolation}])[0].steps[0], kind()
    strengths_of, has_sign = kind._AUGMENTATION_SPACE[name]
    for signed in range(-30 if has_sign else 0, 31):
        pixels = photos[signed % len(photos)][:120, :150].copy()
        strengths = strengths_of(31, *pixels.shape[:2])
        strength = 0.0 if strengths is None else round(float(strengths[abs(signed)]), 5) * (-1 if signed < 0 else 1)
        if name == "Solarize":
            assert strength == pytest.approx(1 - signed / 30, abs=1e-5)
            strength = 1 - signed / 30 - 1e-9
        expected = theirs._apply_image_or_video_transform(
            to_pillow(pixels), name, strength, MODE(interpolation), theirs._fill
        )
        cos, sin = portable_math.cos_sin_degrees(np.float64(ours.strongest.degrees * signed / 30))
        errors = np.abs(difference(applied(ours, pixels, [(OPERATIONS.index(name), signed, cos, sin)]), expected)).max(
            axis=2
        )
        if name.startswith("Shear") and interpolation == "bilinear":
            errors[on_the_edge(errors.shape, strength, name)] = 0
        assert errors.max() <= tolerance, signed


def on_the_edge(shape, shear, name):
    """Sheared pixels whose centre is exactly on the edge: in or out by the last bit of torchvision's tangent."""
    y, x = np.indices(shape) + 0.5
    source, side = (x + shear * y, shape[1]) if name == "ShearX" else (y + shear * x, shape[0])
    return (np.abs(source) < 1e-9) | (np.abs(source - side) < 1e-9)
