"""Random steps against torchvision's: many results from one photograph, compared by their statistics."""

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from support.transforms.pixel_checks import photo, photo_paths, samples, to_pillow

DRAWS = 4000
# Two samples of this size from one distribution differ by more, in Kolmogorov and Smirnov's sense, once in 100,000.
LIMIT = 0.055
# In levels. Without it, a rounding that moved an outcome as common as "unchanged" would count as a whole difference.
SLACK = 0.1


def statistics(pixels):
    """Numbers that between them notice a change of place, size, angle, colour or sharpness."""
    values = np.atleast_3d(pixels).astype(np.float64)
    height, width, _ = values.shape
    cells = [values[y * height // 3 :, x * width // 3 :][: height // 3, : width // 3] for y, x in np.ndindex(3, 3)]
    return [
        *(cell.mean() for cell in cells),
        *(values[..., channel % values.shape[2]].mean() for channel in range(3)),
        *(np.abs(np.diff(values, axis=axis)).mean() for axis in (0, 1)),
        values.std(),
        np.ptp(values, axis=2).mean(),
        *(255 * (values == 0).all(axis=2).mean(axis=axis).max() for axis in (0, 1)),
        height,
        width,
    ]


def gap(first, second):
    """The largest distance between two samples' distribution functions."""
    first, second = np.sort(first), np.sort(second)
    return max(
        (np.searchsorted(a, a, "right") - np.searchsorted(b, a + SLACK, "right")).max() / len(a)
        for a, b in ((first, second), (second, first))
    )


def largest_gap(step, transform, tensor=False):
    pixels = np.maximum(photo(photo_paths()[7], (60, 45)), 1)
    torch.manual_seed(0)
    if tensor:
        results = (transform(torch.from_numpy(pixels).permute(2, 0, 1)).permute(1, 2, 0) for _ in range(DRAWS))
    else:
        results = (transform(to_pillow(pixels)) for _ in range(DRAWS))
    theirs = np.array([statistics(np.asarray(result)) for result in results])
    ours = np.array([statistics(sample.array) for sample in samples([step], pixels, DRAWS)])
    return max(map(gap, ours.T, theirs.T))


CASES = [
    ("random_resized_crop", v2.RandomResizedCrop, {"size": 24}),
    ("random_resized_crop", v2.RandomResizedCrop, {"size": [20, 30], "scale": [0.6, 1], "ratio": [0.4, 3]}),
    ("random_crop", v2.RandomCrop, {"size": 30}),
    ("random_crop", v2.RandomCrop, {"size": [45, 60], "padding": 4, "padding_mode": "reflect"}),
    ("random_crop", v2.RandomCrop, {"size": 55, "pad_if_needed": True}),
    ("random_flip", v2.RandomHorizontalFlip, {}),
    ("random_flip", lambda direction, p: v2.RandomVerticalFlip(p), {"direction": "vertical", "p": 0.2}),
    ("rotate", v2.RandomRotation, {"degrees": 30}),
    ("rotate", v2.RandomRotation, {"degrees": [10, 100], "expand": True}),
    ("color_jitter", v2.ColorJitter, {"brightness": 1.2, "contrast": 0.8, "saturation": [0.1, 3]}),
    ("color_jitter", v2.ColorJitter, {"hue": 0.3}),
    ("grayscale", v2.RandomGrayscale, {"p": 0.2}),
    ("gaussian_blur", v2.GaussianBlur, {"kernel_size": 9}),
    ("solarize", v2.RandomSolarize, {"threshold": 100, "p": 0.5}),
    ("rand_augment", v2.RandAugment, {}),
    ("rand_augment", v2.RandAugment, {"num_ops": 3, "magnitude": 7, "num_magnitude_bins": 11, "fill": 128}),
    ("trivial_augment", v2.TrivialAugmentWide, {}),
    ("random_erasing", v2.RandomErasing, {}),
    ("random_erasing", v2.RandomErasing, {"p": 1, "scale": [0.3, 0.9], "ratio": [0.2, 2], "value": [9, 200, 70]}),
]


@pytest.mark.parametrize(("op", "kind", "arguments"), CASES, ids=[f"{op} {arguments}" for op, _, arguments in CASES])
def test_distribution(op, kind, arguments):
    tensor = op == "random_erasing" or "hue" in arguments
    assert largest_gap({"op": op, **arguments}, kind(**arguments), tensor) < LIMIT


@pytest.mark.parametrize(
    ("step", "transform"),
    [
        ({"op": "random_resized_crop", "size": 24, "scale": [0.2, 1]}, v2.RandomResizedCrop(24)),
        ({"op": "rand_augment", "magnitude": 11}, v2.RandAugment()),
        ({"op": "color_jitter", "contrast": 0.5}, v2.ColorJitter(contrast=0.4)),
    ],
    ids=lambda value: value["op"] if isinstance(value, dict) else "",
)
def test_the_comparison_notices_a_slightly_wrong_argument(step, transform):
    assert largest_gap(step, transform) > LIMIT
