import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from queuesvc_workers.kernels.rotate import affine, rotation
from support import golden_arrays, golden_cases
from support.transforms.pixel_checks import difference, distance, fenced, noise, photo, photo_paths, to_pillow

FILTERS = ["nearest", "bilinear", "bicubic"]


def turn(degrees):
    return math.cos(math.radians(degrees % 360)), math.sin(math.radians(degrees % 360))


def rotate(src, cos, sin, out, origin=(0, 0), flip=False, interpolation="bicubic", fill=0, center=None, full_size=None):
    affine(src, rotation(src.shape[:2], cos, sin, center, full_size), out, origin, flip, interpolation, fill)


def rotated(pixels, degrees, **options):
    out = np.empty((*options.get("full_size", pixels.shape[:2]), pixels.shape[2]), pixels.dtype)
    rotate(pixels, *turn(degrees), out, **options)
    return out


@golden_cases("facenet_rotate")
def test_facenet_rotation(case):
    arrays = golden_arrays("facenet")
    assert distance(rotated(arrays[case["input"]], case["angle"]), arrays[case["output"]]) <= case["atol"]


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("options", [{}, {"expand": True}, {"center": (3.5, -2)}], ids=str)
def test_noise_is_within_one_level_of_pillow(name, channels, options):
    fill = (9, 255, 130)[:channels]
    for shape in [(1, 1), (2, 9), (33, 40), (61, 47)]:
        for degrees in (0, 0.01, -7.3, 30, 45, 90, 135, 180, 270, 301):
            pixels = noise(*shape, channels)
            theirs = to_pillow(pixels).rotate(degrees, Image.Resampling[name.upper()], fillcolor=fill, **options)
            ours = rotated(
                pixels,
                degrees,
                interpolation=name,
                fill=fill,
                center=options.get("center"),
                full_size=theirs.size[::-1],
            )
            assert distance(ours, theirs) <= (name != "nearest"), (shape, degrees)


def test_photographs_nearly_always_get_pillows_very_level():
    for number, path in enumerate(photo_paths(every=25)):
        pixels, degrees = photo(path, (182, 182)), number - 9.7
        error = difference(rotated(pixels, degrees), to_pillow(pixels).rotate(degrees, Image.Resampling.BICUBIC))
        assert np.abs(error).max() <= 1
        assert np.abs(error).mean() < 0.02


@pytest.mark.parametrize("name", FILTERS)
def test_flat_images_keep_their_level(name):
    for level in range(256):
        assert (rotated(np.full((20, 20, 3), level, np.uint8), level, interpolation=name, fill=level) == level).all()


@pytest.mark.parametrize("name", FILTERS)
def test_floats_match_pillow_and_are_not_clipped(name):
    pixels = noise(30, 41, 1).astype(np.float32) * 3 - 300
    theirs = to_pillow(pixels).rotate(17, Image.Resampling[name.upper()])
    assert distance(rotated(pixels, 17, interpolation=name), theirs) < 1e-3


@given(
    st.tuples(st.integers(1, 50), st.integers(1, 50), st.sampled_from([3, 3, 3, 1, 4])),
    st.floats(-180, 180),
    st.tuples(st.integers(0, 40), st.integers(0, 40), st.integers(1, 30), st.integers(1, 30)),
    st.sampled_from(FILTERS),
    st.booleans(),
)
def test_a_window_is_part_of_the_whole_and_stays_in_bounds(shape, degrees, window, name, flip):
    top, left, rows, columns = window
    pixels = noise(*shape)
    whole = rotated(pixels, degrees, interpolation=name, fill=7, full_size=(70, 70))
    expected = whole[top : top + rows, left : left + columns][:, :: -1 if flip else 1]
    for at_end in (False, True):
        out = fenced(~expected, at_end)
        rotate(fenced(pixels, at_end), *turn(degrees), out, (top, left), flip, name, 7, full_size=(70, 70))
        assert np.array_equal(out, expected)


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("far", [1e5, -2e9, 1e300, math.inf, math.nan])
def test_a_map_that_misses_the_picture_gives_the_fill(name, far):
    out = np.empty((9, 9, 3), np.uint8)
    affine(noise(9, 9, 3), (1, 0, far, 0, 1, far), out, interpolation=name, fill=5)
    assert (out == 5).all()


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("width", [99_999, 140_000])
def test_very_wide_pictures_do_not_overflow(name, width):
    pixels = noise(2, width, 3)
    assert np.array_equal(rotated(pixels, 180, interpolation=name), pixels[::-1, ::-1])
