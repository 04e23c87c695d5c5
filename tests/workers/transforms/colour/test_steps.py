from collections import Counter

import numpy as np
import pytest

from queuesvc._base.errors import BadRecord, ConfigError
from queuesvc._recipes import resolve
from queuesvc_workers.transforms.colour import adjust
from support.transforms.pixel_checks import distance, finished, noise, planned, run, samples

NORMALIZE = {"op": "normalize", "mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.25]}
JITTER = {"op": "color_jitter", "brightness": 0.4, "contrast": [0.5, 0.7], "saturation": 1.5, "hue": 0.1}
ON_LEVELS = [JITTER, {"op": "solarize", "threshold": 100}, {"op": "rand_augment"}, {"op": "trivial_augment"}]
ALL = [*ON_LEVELS, {"op": "grayscale"}, {"op": "gaussian_blur", "kernel_size": 5}, {"op": "random_erasing"}]


def name(step):
    return step["op"]


def test_jitter_draws_torchvisions_ranges_in_any_order():
    draws = planned([JITTER], 24_000)[1].draws[0]
    assert np.allclose(draws[:, :4].min(axis=0), [0.6, 0.5, 0, -0.1], atol=1e-3)
    assert np.allclose(draws[:, :4].max(axis=0), [1.4, 0.7, 2.5, 0.1], atol=1e-3)
    orders = Counter(map(tuple, draws[:, 4:].tolist()))
    assert len(orders) == 24
    assert np.allclose(list(orders.values()), 1000, rtol=0.12)


def test_jitter_applies_what_it_drew():
    pixels, changes = noise(20, 20, 3), [adjust.brightness, adjust.contrast, adjust.saturation, adjust.hue]
    for draws, sample in zip(planned([JITTER], 10)[1].draws[0], samples([JITTER], pixels, 10), strict=True):
        expected = pixels.copy()
        for which in draws[4:].astype(int):
            changes[which](expected, draws[which])
        assert np.array_equal(sample.array, expected)


@pytest.mark.parametrize(
    ("arguments", "given", "made"),
    [({}, 3, 1), ({"num_output_channels": 3}, 3, 3), ({"num_output_channels": 3}, 1, 3), ({"p": 0.999}, 3, 3)],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_grayscale(arguments, given, made, dtype):
    pixels = noise(6, 7, given).astype(dtype)
    luma = pixels @ ([0.299, 0.587, 0.114] if given == 3 else [1])
    gray = run({"op": "grayscale", **arguments}, pixels)
    assert gray.dtype == dtype
    assert distance(gray, np.dstack([luma] * made)) < (0.51 if dtype == np.uint8 else 1e-3)


def test_a_conditional_grayscale_keeps_the_recipes_shape():
    assert resolve([{"op": "center_crop", "size": 8}, {"op": "grayscale", "p": 0.2}]).shape == (8, 8, 3)


@pytest.mark.parametrize("shape", [(30, 41, 3), (9, 9, 1), (2, 3, 4), (1, 1, 3)])
@pytest.mark.parametrize(("size", "sigma"), [([3, 3], 0.8), ([23, 23], 2), ([7, 1], 5), ([5, 9], 0.1)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_blur_is_a_gaussian_with_reflected_edges(shape, size, sigma, dtype):
    pixels = expected = noise(*shape).astype(dtype)
    for axis, side in zip((1, 0), size, strict=True):
        bell = np.exp(-0.5 * ((np.arange(side) - side // 2) / sigma) ** 2)
        padded = np.pad(expected, [(side // 2 * (a == axis),) * 2 for a in range(3)], "reflect")
        expected = np.lib.stride_tricks.sliding_window_view(padded, side, axis) @ (bell / bell.sum())
    blurred = run({"op": "gaussian_blur", "kernel_size": size, "sigma": sigma}, pixels)
    assert blurred.dtype == dtype
    assert distance(blurred, expected) < (0.501 if dtype == np.uint8 else 1e-3)


def test_erasing_fills_one_box_half_of_the_time():
    erased = samples([{"op": "random_erasing", "value": [1, 2, 3]}], np.full((60, 80, 3), 9, np.uint8), 1000)
    boxes = []
    for sample in erased:
        rows, columns = np.nonzero(sample.array[..., 0] != 9)
        if len(rows):
            assert (sample.array[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1] == [1, 2, 3]).all()
            boxes.append((len(rows) / 4800, (np.ptp(rows) + 1) / (np.ptp(columns) + 1)))
    assert 450 < len(boxes) < 550
    assert np.allclose(np.min(boxes, axis=0), [0.02, 0.3], rtol=0.15)
    assert np.allclose(np.max(boxes, axis=0), [0.33, 3.3], rtol=0.15)


def test_erasing_gives_up_if_no_box_fits():
    pixels = noise(10, 10, 3)
    assert np.array_equal(run({"op": "random_erasing", "p": 1, "scale": [1, 1]}, pixels), pixels)


def test_erasing_after_normalize_writes_the_value_itself():
    pixels, erase = noise(30, 30, 3) | 1, {"op": "random_erasing", "p": 1}
    box = run(erase, pixels) == 0
    plain, sample = finished(samples([NORMALIZE], pixels)[0]), samples([NORMALIZE, erase], pixels)[0]
    assert box.any()
    assert sample.scale is None
    assert np.array_equal(sample.array, np.where(box, 0, plain))


@pytest.mark.parametrize("value", [0.5, -1, 256])
def test_erasing_with_a_value_that_is_no_level_gives_floats(value):
    erased = run({"op": "random_erasing", "p": 1, "value": value}, np.zeros((20, 20, 1), np.uint8))
    assert set(erased.flat) == {0, value}


def test_random_values_are_normal_for_floats_and_any_level_for_bytes():
    step = {"op": "random_erasing", "p": 1, "value": "random", "scale": [0.3, 0.3]}
    first, second = (s.array[s.array != 99] for s in samples([step], np.full((300, 300, 3), 99, np.float32), 2))
    assert np.allclose([first.mean(), first.std(), (first**4).mean() / 3], [0, 1, 1], atol=0.03)
    assert not np.array_equal(first[:9], second[:9])
    levels = np.bincount(run(step, np.zeros((300, 300, 3), np.uint8)).ravel())[1:]
    assert np.allclose(levels, 81_000 / 256, rtol=0.25)


@pytest.mark.parametrize("augment", ["trivial_augment", "rand_augment"])
def test_a_current_recipe_stays_on_uint8(augment):
    steps = [{"op": "random_resized_crop", "size": 32}, {"op": "random_flip"}, {"op": augment}]
    steps += [{"op": "random_erasing"}, NORMALIZE]
    assert resolve(steps).can_end_uint8
    for sample in samples(steps, noise(50, 60, 3), 60):
        assert (sample.array.dtype, sample.array.shape) == (np.uint8, (32, 32, 3))


@pytest.mark.parametrize("step", ON_LEVELS, ids=name)
def test_steps_on_levels_mean_the_same_after_normalize(step):
    pixels = noise(20, 20, 3)
    for one, other in zip(samples([step, NORMALIZE], pixels, 30), samples([NORMALIZE, step], pixels, 30), strict=True):
        assert np.array_equal(finished(one), finished(other))


@pytest.mark.parametrize("step", ON_LEVELS, ids=name)
@pytest.mark.parametrize(("black", "white"), [(0, 1), (0, 255), (-2, 3)])
def test_steps_on_levels_take_floats_from_black_to_white(step, black, white):
    pixels = noise(40, 40, 3)
    floats = (pixels / 255 * (white - black) + black).astype(np.float32)
    for levels, values in zip(samples([step], pixels, 20), samples([step], floats, 20), strict=True):
        assert values.array.dtype == np.float32
        assert distance(values.array, levels.array / 255 * (white - black) + black) < 1e-4


@pytest.mark.parametrize("step", ALL, ids=name)
@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 7, 1), (7, 2, 3), (12, 12, 1)])
def test_tiny_and_gray_images_pass(step, shape):
    planned([step])[0].prepare()
    for sample in samples([step], noise(*shape), 60):
        assert sample.array.shape[:2] == shape[:2]


@pytest.mark.parametrize(
    ("step", "pixels", "message"),
    [
        (JITTER, noise(4, 4, 4), "4 channels"),
        ({"op": "grayscale"}, noise(4, 4, 2), "2 channels"),
        ({"op": "trivial_augment", "fill": [1, 2, 3]}, noise(4, 4, 1), "fill"),
        ({"op": "random_erasing", "value": [1, 2, 3], "p": 1}, noise(4, 4, 1), "3 values"),
        (JITTER, np.full((4, 4, 3), np.nan, np.float32), "not finite"),
    ],
)
def test_an_image_that_will_not_do_is_a_bad_record(step, pixels, message):
    with pytest.raises(BadRecord, match=message):
        run(step, pixels)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"op": "color_jitter", "hue": 0.6}, "hue must be a number from 0 to 0.5"),
        ({"op": "color_jitter", "brightness": [2, 1]}, "in that order"),
        ({"op": "color_jitter", "contrast": -1}, "contrast must be"),
        ({"op": "grayscale", "num_output_channels": 2}, "1 or 3"),
        ({"op": "gaussian_blur"}, "kernel_size is missing"),
        ({"op": "gaussian_blur", "kernel_size": 4}, "odd"),
        ({"op": "gaussian_blur", "kernel_size": 3, "sigma": 0}, "above 0"),
        ({"op": "solarize", "threshold": 300}, "threshold must be"),
        ({"op": "rand_augment", "magnitude": 31}, "less than num_magnitude_bins"),
        ({"op": "trivial_augment", "fill": [1, 2]}, "fill has 2 values"),
        ({"op": "random_erasing", "value": "noise"}, "'random'"),
        ({"op": "random_erasing", "scale": [0, 2]}, "scale must be"),
    ],
)
def test_wrong_arguments_are_named(step, message):
    with pytest.raises(ConfigError, match=message):
        resolve([step])


@pytest.mark.parametrize("step", ALL, ids=name)
def test_resolving_twice_changes_nothing(step):
    steps = resolve([step]).steps
    assert resolve(steps).steps == steps
