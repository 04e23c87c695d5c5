import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from queuesvc_workers.kernels.resize import resize, source_span
from support.transforms.pixel_checks import difference, distance, fenced, noise, photo, photo_paths, to_pillow

FILTERS = ["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]
SIZES = [
    (1, 1, 5, 7),
    (9, 4, 1, 1),
    (15, 5, 33, 31),
    (16, 16, 16, 32),
    (64, 96, 32, 48),
    (70, 50, 224, 224),
    (300, 260, 224, 224),
    (140, 143, 20, 20),
    (700, 900, 31, 45),
    (3000, 40, 2, 40),
]


def resized(pixels, height, width, **options):
    out = np.empty((height, width, pixels.shape[2]), pixels.dtype)
    resize(pixels, 0, 0, *pixels.shape[:2], out, **options)
    return out


def by_pillow(pixels, height, width, name):
    # Across first. Which pass comes first depends on Pillow's version, and shows where a filter overshoots.
    kind = Image.Resampling[name.upper()]
    return to_pillow(pixels).resize((width, len(pixels)), kind).resize((width, height), kind)


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("channels", [1, 3])
def test_noise_is_within_one_level_of_pillow(name, channels):
    for rows, columns, height, width in SIZES:
        for pixels in (noise(rows, columns, channels), (noise(rows, columns, channels) & 1) * 255):
            ours = resized(pixels, height, width, interpolation=name)
            assert distance(ours, by_pillow(pixels, height, width, name)) <= (name != "nearest")


def test_crops_of_all_photographs_are_within_one_level_of_pillow_and_unbiased():
    rng = np.random.default_rng(0)
    out, biases = np.empty((224, 224, 3), np.uint8), []
    for path in photo_paths():
        pixels = photo(path)
        height, width = (int(rng.integers(side // 4, side + 1)) for side in pixels.shape[:2])
        top, left = int(rng.integers(len(pixels) - height + 1)), int(rng.integers(pixels.shape[1] - width + 1))
        resize(pixels, top, left, height, width, out)
        crop = to_pillow(pixels).crop((left, top, left + width, top + height))
        error = out.astype(np.int16) - np.asarray(crop.resize((224, 224), Image.Resampling.BILINEAR))
        assert np.abs(error).max() <= 1, path
        biases.append(error.mean())
    assert abs(np.mean(biases)) < 0.03


@pytest.mark.parametrize("name", FILTERS)
def test_flat_images_keep_their_level(name):
    for rows, columns, height, width in SIZES:
        for level in (0, 1, 127, 254, 255):
            flat = np.full((rows, columns, 3), level, np.uint8)
            assert (resized(flat, height, width, interpolation=name) == level).all()


@pytest.mark.parametrize("name", FILTERS)
def test_the_same_size_changes_nothing(name):
    pixels = noise(37, 41, 3)
    assert np.array_equal(resized(pixels, 37, 41, interpolation=name), pixels)


@pytest.mark.parametrize("name", FILTERS)
def test_floats_match_pillow_and_are_not_clipped(name):
    pixels = noise(40, 31, 1).astype(np.float32) * 3 - 300
    assert distance(resized(pixels, 17, 50, interpolation=name), by_pillow(pixels, 17, 50, name)) < 1e-3


@pytest.mark.parametrize("channels", [2, 3, 4, 7])
def test_channels_do_not_mix(channels):
    pixels = noise(45, 60, channels)
    apart = [resized(pixels[..., c : c + 1].copy(), 33, 37) for c in range(channels)]
    assert np.array_equal(resized(pixels, 33, 37), np.concatenate(apart, axis=2))


def test_without_antialiasing_only_the_nearest_two_pixels_count():
    pixels = noise(200, 120, 3)
    middles = pixels.reshape(5, 40, 3, 40, 3)[:, 19:21, :, 19:21].mean(axis=(1, 3))
    assert np.abs(difference(resized(pixels, 5, 3, antialias=False), middles)).max() <= 0.5


@st.composite
def axes(draw):
    out_size = draw(st.integers(1, 70))
    first = draw(st.integers(0, out_size - 1))
    return draw(st.integers(1, 150)), out_size, first, draw(st.integers(1, out_size - first))


@given(
    axes(), axes(), st.sampled_from(FILTERS), st.booleans(), st.booleans(), st.integers(1, 4), st.sampled_from("BBBf")
)
def test_a_window_is_part_of_the_whole_and_touches_only_its_span(down, across, name, antialias, flip, channels, dtype):
    (height, full_height, top, rows), (width, full_width, left, columns) = down, across
    pixels = noise(height, width, channels).astype(dtype)
    whole = resized(pixels, full_height, full_width, interpolation=name, antialias=antialias)
    expected = whole[top : top + rows, left : left + columns][:, :: -1 if flip else 1]
    (y0, y1), (x0, x1) = source_span(*down, name, antialias), source_span(*across, name, antialias)
    for at_end in (False, True):
        src, out = fenced(pixels[y0:y1, x0:x1], at_end), fenced(~expected if dtype == "B" else -expected, at_end)
        resize(src, -y0, -x0, height, width, out, flip, name, antialias, (full_height, full_width), (top, left))
        assert np.array_equal(out, expected)


@pytest.mark.parametrize(
    ("box", "out", "options", "message"),
    [
        ((-1, 0, 8, 8), np.empty((4, 4, 3), np.uint8), {}, "outside"),
        ((0, 1, 8, 8), np.empty((4, 4, 3), np.uint8), {}, "outside"),
        ((0, 0, 0, 8), np.empty((4, 4, 3), np.uint8), {}, "cannot resize 0"),
        ((0, 0, 8, 8), np.empty((4, 4, 3), np.uint8), {"origin": (1, 0)}, "cannot resize"),
        ((0, 0, 8, 8), np.empty((4, 4, 1), np.uint8), {}, "channels"),
        ((0, 0, 8, 8), np.empty((4, 4, 3), np.float32), {}, "uint8"),
        ((0, 0, 8, 8), np.empty((4, 8, 3), np.uint8)[:, ::2], {}, "contiguous"),
        ((0, 0, 8, 8), np.empty((4, 4, 3), np.uint8), {"interpolation": "linear"}, "bilinear"),
    ],
)
def test_a_wrong_call_is_refused(box, out, options, message):
    with pytest.raises(ValueError, match=message):
        resize(noise(8, 8, 3), *box, out, **options)
