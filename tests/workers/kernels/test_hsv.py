import colorsys
import itertools

import numpy as np
import pytest

from queuesvc_workers.kernels import hsv
from support.transforms.recipes import noise

EXTREMES = np.array(list(itertools.product((0, 1, 128, 254, 255), repeat=3)), np.uint8)
PIXELS = np.concatenate([EXTREMES, noise(1500, 3)])[None]


def exact(pixel, turn, saturation, value):
    h, s, v = colorsys.rgb_to_hsv(*pixel)
    return colorsys.hsv_to_rgb((h + turn) % 1, min(s * saturation, 1), min(v * value, 255))


@pytest.mark.parametrize("amounts", [(0.015, 1.7, 0.6), (-0.01, 0.3, 1.4), (0.5, 2, 2), (-0.5, 0, 1), (0.3, 1, 0)])
def test_every_colour_is_within_a_level_of_exact_hsv(amounts):
    pixels = PIXELS.copy()
    hsv.adjust(pixels, *amounts)
    errors = pixels[0] - np.array([exact(pixel, *amounts) for pixel in PIXELS[0].tolist()])
    assert np.abs(errors).max() < 1
    assert abs(errors.mean()) < 0.1


@pytest.mark.parametrize("count", [1, 31, 32, 33, 1625])
def test_no_turn_and_no_gain_change_nothing(count):
    pixels = PIXELS[:, :count].copy()
    hsv.adjust(pixels, 0.0, 1.0, 1.0)
    assert np.array_equal(pixels, PIXELS[:, :count])


@pytest.mark.parametrize("value", [0, 0.61, 1.39, 2])
def test_a_run_of_one_gray_changes_as_a_single_gray_pixel_does(value):
    singles = np.arange(256, dtype=np.uint8).repeat(3).reshape(256, 1, 3)
    runs = singles.repeat(32, axis=1)
    for pixels in (singles, runs):
        hsv.adjust(pixels, 0.2, 1.5, value)
    assert (runs == singles).all()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_reorder(order):
    pixels = PIXELS.copy()
    hsv.reorder(pixels, order)
    assert np.array_equal(pixels, PIXELS[..., order])
