"""Single steps against Pillow and the toolbox, and fused runs against the same steps taken one at a time."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._decoders import open_picture
from queuesvc._decoders.base import Pixels
from queuesvc.toolbox import image as reference
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.sample import Sample
from support import real_data
from support.transforms.recipes import Stingy, noise, pipeline, plan_for, run, values

IMAGE = noise(21, 30, 3)
NO_ROOM = np.empty(0, np.uint8)


def result(image, *steps):
    return values(run(pipeline(list(steps)), image))


@pytest.mark.parametrize("shape", [(21, 30, 3), (5, 4, 3), (9, 13, 1), (8, 17, 5)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_exact_steps_match_their_references(shape, dtype):
    image = noise(*shape).astype(dtype)
    assert np.array_equal(result(image, {"op": "flip"}), reference.flip_left_right(image))
    assert np.array_equal(result(image, {"op": "flip", "direction": "vertical"}), image[::-1])
    assert np.array_equal(result(image, {"op": "flatten"}), image.ravel())
    for size in [(6, 7), (8, 40), (24, 3)]:
        expected = reference.resize_image_with_crop_or_pad(image, *size)
        assert np.array_equal(result(image, {"op": "crop_or_pad", "size": size}), expected)
    for mode in ("constant", "edge", "reflect", "symmetric"):
        expected = np.pad(image, ((2, 4), (1, 9), (0, 0)), mode)
        assert np.array_equal(result(image, {"op": "pad", "padding": [1, 2, 9, 4], "padding_mode": mode}), expected)


def test_padding_takes_a_colour():
    expected = ImageOps.expand(Image.fromarray(IMAGE), (3, 1), (9, 8, 7))
    assert np.array_equal(result(IMAGE, {"op": "pad", "padding": [3, 1], "fill": [9, 8, 7]}), expected)


@pytest.mark.parametrize(("margin", "start"), [(0, 0), (1, 0), (2, 1), (3, 2), (5, 2), (7, 4)])
def test_center_crop_rounds_half_to_even_as_torchvision_does(margin, start):
    cropped = result(IMAGE, {"op": "center_crop", "size": [21 - margin, 30 - margin]})
    assert np.array_equal(cropped, IMAGE[start : start + 21 - margin, start : start + 30 - margin])


@pytest.mark.parametrize(
    ("arguments", "size"),
    [
        ({"size": 10}, (10, 14)),
        ({"size": [40, 7]}, (40, 7)),
        ({"size": 10, "max_size": 12}, (8, 12)),
        ({"max_size": 45}, (31, 45)),
    ],
)
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_resize_matches_pillow(arguments, size, interpolation):
    expected = Image.fromarray(IMAGE).resize(size[::-1], Image.Resampling[interpolation.upper()])
    resized = result(IMAGE, {"op": "resize", "interpolation": interpolation, **arguments})
    np.testing.assert_allclose(resized, np.asarray(expected), rtol=0, atol=2 if interpolation == "bicubic" else 1)


@pytest.mark.parametrize("degrees", [7.3, -31, 90, 180, 270, 123.4, 0])
@pytest.mark.parametrize("options", [{}, {"expand": True}, {"center": (3, 5)}])
def test_rotate_matches_pillow(degrees, options):
    expected = Image.fromarray(IMAGE).rotate(degrees, Image.Resampling.BILINEAR, fillcolor=(1, 2, 3), **options)
    step = {"op": "rotate", "degrees": [degrees, degrees], "interpolation": "bilinear", "fill": [1, 2, 3], **options}
    np.testing.assert_allclose(result(IMAGE, step), np.asarray(expected), rtol=0, atol=1)


AFFINE = [
    ({"op": "brightness", "delta": -40}, lambda x: reference.adjust_brightness(x, -40)),
    ({"op": "contrast", "factor": 1.7}, lambda x: reference.adjust_contrast(x, 1.7)),
    ({"op": "normalize", "mean": [0.1, 0.5, 0.9], "std": 0.5}, lambda x: (x / 255 - [0.1, 0.5, 0.9]) / 0.5),
    ({"op": "normalize", "mean": 3, "std": [1, 2, 4], "max_value": 1}, lambda x: (x - 3) / [1, 2, 4]),
    ({"op": "standardize"}, reference.per_image_standardization),
    ({"op": "crop_or_pad", "size": [9, 11]}, lambda x: reference.resize_image_with_crop_or_pad(x, 9, 11)),
    ({"op": "pad", "padding": 1}, lambda x: np.pad(x, ((1, 1), (1, 1), (0, 0)))),
]


@given(st.lists(st.sampled_from(AFFINE), max_size=4), st.sampled_from([np.uint8, np.float32]))
def test_folded_affine_steps_match_the_reference_in_any_order(steps, dtype):
    expected = IMAGE.astype(np.float32)
    for _, function in steps:
        expected = function(expected)
    # A step that shrinks the values' range next to their mean costs the reference its float32 digits.
    np.testing.assert_allclose(result(IMAGE.astype(dtype), *(s for s, _ in steps)), expected, rtol=1e-4, atol=2e-3)


def test_standardizing_is_stable():
    for level in (0, 7, 255):
        assert not result(np.full((160, 160, 3), level, np.uint8), {"op": "standardize"}).any()
    for shape in [(160, 160, 3), (300, 300, 3), (300, 300, 1)]:
        image = 254 + noise(*shape) % 2
        expected = reference.per_image_standardization(image)
        np.testing.assert_allclose(result(image, {"op": "standardize"}), expected, rtol=0, atol=1e-4)


def test_mnist_and_raw_are_exact():
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    assert values(run(pipeline("mnist"), levels)).tobytes() == (np.float32(levels) * np.float32(1 / 255)).tobytes()
    assert np.array_equal(values(run(pipeline("raw"), levels)), levels)
    floats = np.array([[[-0.0, np.nan, 1e30, 0.1]]], np.float32)
    assert values(run(pipeline("raw"), floats)).tobytes() == floats.tobytes()


sizes = st.lists(st.integers(1, 26), min_size=2, max_size=2)
modes = st.sampled_from(["constant", "edge", "reflect", "symmetric"])
filters = st.sampled_from(["nearest", "bilinear", "bicubic"])
any_step = st.one_of(
    st.fixed_dictionaries({"op": st.sampled_from(["center_crop", "crop_or_pad"]), "size": sizes}),
    st.fixed_dictionaries({"op": st.just("random_crop"), "size": sizes, "pad_if_needed": st.just(True)}),
    st.fixed_dictionaries({"op": st.just("pad"), "padding": sizes, "padding_mode": modes, "fill": st.integers(0, 9)}),
    st.fixed_dictionaries({"op": st.just("flip"), "direction": st.sampled_from(["horizontal", "vertical"])}),
    st.fixed_dictionaries(
        {"op": st.sampled_from(["resize", "random_resized_crop"]), "size": sizes, "interpolation": filters}
    ),
    st.fixed_dictionaries(
        {"op": st.just("rotate"), "degrees": st.just(40), "interpolation": filters, "expand": st.booleans()}
    ),
    st.sampled_from([{"op": "standardize"}, {"op": "brightness", "max_delta": 9}, {"op": "random_flip"}]),
)


@settings(max_examples=400)
@given(st.lists(any_step, max_size=5), st.sampled_from([1, 3]), st.sampled_from([np.uint8, np.float32]))
def test_fusing_changes_no_byte(steps, channels, dtype):
    line = pipeline([{"op": "decode", "channels": channels}, *steps])
    image, plan = noise(19, 23, channels).astype(dtype), plan_for(line, 1, seed=len(steps))
    plain = Canvas(Pixels(image), Limits())
    for step, (active, drawn) in zip(line.steps, plan.lists, strict=True):
        plain.levels()
        if active[0]:
            step.apply(Sample(plain), drawn[0])
    expected, picture = plain.pixels(), Stingy(image)
    fused = values(line.run(plan, 0, picture, np.empty(1 << 16, np.uint8))["image"])
    assert np.array_equal(fused, expected)
    assert len(picture.boxes) == 1


@pytest.mark.parametrize("options", [{}, {"expand": True}, {"center": [20, 50]}, {"center": [-300, 0]}])
@pytest.mark.parametrize("interpolation", ["nearest", "bicubic"])
def test_a_crop_of_a_rotation_reads_enough_of_the_picture(options, interpolation):
    rotate, crop = {"op": "rotate", "degrees": 180, "interpolation": interpolation, **options}, {"op": "random_crop"}
    line, image = pipeline([rotate, crop], size=(5, 12)), noise(60, 90, 3)
    plan = plan_for(line, 100)
    for row in range(100):
        assert np.array_equal(
            run(line, image, plan, row).array, line.run(plan, row, Pixels(image), NO_ROOM)["image"].array
        )


def test_only_the_box_that_is_needed_is_decoded():
    def boxes(recipe, control=0, **options):
        line, picture = pipeline(recipe, **options), Stingy(noise(100, 400, 3))
        line.run(plan_for(line, 1, control), 0, picture, np.empty(0, np.uint8))
        return picture.boxes

    assert boxes("facenet", 16, size=20) == [(40, 190, 20, 20)]
    assert max(boxes("facenet", 1, size=20)[0][2:]) < 34
    assert boxes("imagenet", size=20)[0][3] < 140
    assert boxes("imagenet-eval", size=28)[0][3] < 100


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [{"op": "flip"}, {"op": "standardize"}],
        [{"op": "resize", "size": 9}],
        [{"op": "rotate", "degrees": 9}],
        [{"op": "normalize", "mean": [0, 1, 0]}, {"op": "flatten"}],
    ],
)
def test_the_sample_is_in_out_if_it_fits_and_nothing_else_is_touched(steps):
    line = pipeline(steps)
    expected = run(line, IMAGE).array
    for room in (0, expected.nbytes - 1, expected.nbytes, expected.nbytes + 100):
        arena = np.full(1 + expected.nbytes + 200, 77, np.uint8)
        pixels = line.run(plan_for(line, 1), 0, Pixels(IMAGE), arena[1 : 1 + room])["image"].array
        used = expected.nbytes if room >= expected.nbytes else 0
        assert np.array_equal(pixels, expected)
        assert not np.shares_memory(pixels, IMAGE)
        assert np.shares_memory(pixels, arena) == bool(used)
        assert arena.tobytes() == b"M" + expected.tobytes()[:used] + b"M" * (len(arena) - 1 - used)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"op": "random_crop", "size": 22}], "21 x 30, too small for a random crop of 22 x 22"),
        ([{"op": "normalize", "mean": [0, 0]}], "has 3 channel.*normalizes 2"),
        ([{"op": "pad", "padding": 1, "fill": [0, 0]}], "has 3 channel.*fill has 2"),
        ([{"op": "resize", "size": 40}], "40 x 57, over max_image_pixels"),
        ([{"op": "pad", "padding": 20}], "61 x 70, over max_image_pixels"),
        ([{"op": "standardize"}, {"op": "resize", "size": 5}], "over max_image_bytes"),
    ],
)
def test_an_image_that_a_step_cannot_take_is_a_bad_record(steps, message):
    line = pipeline([{"op": "decode", "channels": 0}, *steps], Limits(max_image_pixels=2000, max_image_bytes=6000))
    with pytest.raises(BadRecord, match=message):
        run(line, IMAGE)


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 6000, 3), (6000, 2, 3)])
@pytest.mark.parametrize("name", ["imagenet", "imagenet-eval", "arcface", "facenet"])
def test_presets_take_any_shape(name, shape):
    line = pipeline(name, size=224)
    assert run(line, noise(*shape), plan_for(line, 1, 29)).array.shape == (224, 224, 3)


def test_imagenet_eval_is_within_one_level_of_pillow_on_real_photographs():
    line, out = pipeline("imagenet-eval"), np.empty(224 * 224 * 3, np.uint8)
    paths = sorted(path for path in real_data("imagenet").rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    assert len(paths) == 500
    for path in paths:
        with Image.open(path) as file:
            photo = ImageOps.exif_transpose(file).convert("RGB")
        width, height = (int(256 * side / min(photo.size)) for side in photo.size)
        top, left = round((height - 224) / 2), round((width - 224) / 2)
        expected = photo.resize((width, height), Image.Resampling.BILINEAR).crop((left, top, left + 224, top + 224))
        sample = line.run(plan_for(line, 1), 0, open_picture(path.read_bytes(), line.decode, Limits()), out)["image"]
        assert np.abs(sample.array.astype(np.int16) - np.asarray(expected)).max() <= 1, path
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    np.testing.assert_allclose(values(sample), (sample.array / 255 - mean) / std, rtol=0, atol=1e-6)
