import colorsys

import numpy as np
import pytest
from PIL import ImageEnhance, ImageOps

from queuesvc_workers.transforms.colour import adjust
from support.transforms.pixel_checks import distance, noise, photo, photo_paths, to_pillow


@pytest.fixture(scope="module")
def images():
    rgb = [photo(path, (61, 47)) for path in photo_paths(every=100)]
    rgb += [noise(50, 33, 3), noise(40, 40, 3) // 4 + 90, noise(1, 1, 3), noise(2, 9, 3), noise(3, 3, 3)]
    rgb += [np.full((30, 30, 3), 77, np.uint8)]
    return rgb + [pixels[..., :1].copy() for pixels in rgb]


def changed(change, pixels, *arguments):
    pixels = pixels.copy()
    change(pixels, *arguments)
    return pixels


@pytest.mark.parametrize("factor", [0, 0.01, 0.37, 1, 1.6, 1.99, 40])
@pytest.mark.parametrize(
    ("change", "enhancer"),
    [
        (adjust.brightness, ImageEnhance.Brightness),
        (adjust.contrast, ImageEnhance.Contrast),
        (adjust.saturation, ImageEnhance.Color),
        (adjust.sharpness, ImageEnhance.Sharpness),
    ],
)
def test_enhancements_match_pillow(images, change, enhancer, factor):
    for pixels in images:
        # Equal on x86-64. Where Pillow was built to fuse its multiply and add, a truncation may fall the other way.
        assert distance(changed(change, pixels, factor), enhancer(to_pillow(pixels)).enhance(factor)) <= 1


@pytest.mark.parametrize(
    ("change", "reference", "arguments"),
    [
        (adjust.autocontrast, ImageOps.autocontrast, ()),
        (adjust.equalize, ImageOps.equalize, ()),
        *[(adjust.posterize, ImageOps.posterize, (bits,)) for bits in (2, 5, 8)],
        *[(adjust.solarize, ImageOps.solarize, (threshold,)) for threshold in (0, 127.5, 128, 255, 256)],
    ],
)
def test_tables_equal_pillows(images, change, reference, arguments):
    for pixels in images:
        assert distance(changed(change, pixels, *arguments), reference(to_pillow(pixels), *arguments)) == 0


def test_gray_equals_pillows(images):
    for pixels in images:
        assert distance(adjust.gray(pixels), to_pillow(pixels).convert("L")) == 0


@pytest.mark.parametrize("turn", [-0.5, -0.2, -1e-9, 0, 0.03, 1 / 3, 0.5])
def test_hue_is_the_nearest_level_to_the_exact_result(turn):
    pixels = np.concatenate([noise(20, 30, 3), noise(4, 30, 3) // 128 * 255])
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels.reshape(-1, 3).tolist()]
    exact = np.reshape([colorsys.hsv_to_rgb((h + turn) % 1, s, v) for h, s, v in hsv], pixels.shape)
    assert distance(changed(adjust.hue, pixels, turn), exact) < 0.501
