import numpy as np
import pytest

from queuesvc_workers.kernels import rgb
from queuesvc_workers.transforms.colour import adjust
from support.transforms.recipes import noise

PIXELS = noise(1, 31 * rgb.PIXELS, 3)
FACTORS = [0, 0.1, 0.5, 1, 1.1, 2, 63.9, 1e9, *np.random.default_rng(0).uniform(0, 3, 60)]
TURNS = [0, 0.1, 0.25, 0.5, -0.5, -1e-9, *np.random.default_rng(0).uniform(-0.5, 0.5, 60)]


@pytest.mark.parametrize(
    ("change", "amounts"), [(adjust.brightness, FACTORS), (adjust.saturation, FACTORS), (adjust.hue, TURNS)]
)
def test_vectors_give_the_bytes_of_float32(change, amounts):
    for amount in amounts:
        whole, pieces = PIXELS.copy(), PIXELS.copy()
        change(whole, amount)
        for piece in pieces.reshape(-1, 1, 31, 3):  # Too short for a vector.
            change(piece, amount)
        assert np.array_equal(whole, pieces), amount


def test_most_amounts_have_a_multiplier():
    flat = PIXELS.reshape(-1).copy()
    assert np.mean([rgb.blend_gray(flat, np.float32(factor)) == len(flat) for factor in FACTORS]) > 0.8
    assert np.mean([rgb.turn_hue(flat, np.float32(turn % 1 * 6)) == len(flat) for turn in TURNS]) > 0.7
