import numpy as np
import pytest
from PIL import Image

from queuesvc import ConfigError, InvalidArgument
from queuesvc.toolbox import image, queues
from support import golden_arrays, golden_cases
from support.toolbox_cases import raises

OPERATIONS = {
    "mnist_scale": lambda x: queues.DataSet(x, np.zeros(len(x))).images,
    "crop_or_pad": lambda x, height, width: image.resize_image_with_crop_or_pad(x, height, width),
    "adjust_contrast": lambda x, factor: image.adjust_contrast(x, factor),
}


def assert_close(got, want, atol):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=0, atol=atol)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@golden_cases("image_ops")
def test_operations(case):
    arrays = golden_arrays("image_ops")
    operation = OPERATIONS.get(case["op"]) or getattr(image, case["op"])
    if "error" in case:
        with raises(case["error"]):
            operation(arrays[case["input"]], **case["args"])
    else:
        result = operation(arrays[case["input"]], **case["args"])
        assert_close(result, arrays[case["output"]], case["atol"])
        assert not np.shares_memory(result, arrays[case["input"]])


@golden_cases("random_ops")
def test_random_operations(case):
    if "error" in case:
        with raises(case["error"]):
            getattr(image, case["op"])(noise(2, 2, 3), *case["args"])
        return
    rng, draws, sample = np.random.default_rng(0), range(case["draws"]), case["sample"]
    grid, pair = np.moveaxis(np.mgrid[:5, :6], 0, -1), np.float32([[[-1], [1]]])
    offsets = {tuple(image.random_crop(grid, (3, 3, 2), rng=rng)[0, 0]) for _ in draws}
    assert offsets == set(map(tuple, case["crop_5x6_to_3x3_offsets"]))
    flips = [image.random_flip_left_right(pair, rng=rng)[0, 0, 0] > 0 for _ in draws]
    assert np.mean(flips) == pytest.approx(sample["flip_rate"], abs=0.05)
    deltas = [image.random_brightness(pair, 63, rng=rng).mean() for _ in draws]
    assert -63 <= min(deltas) <= max(deltas) <= 63
    assert [min(deltas), max(deltas)] == pytest.approx(sample["brightness_63"], abs=0.5)
    factors = [image.random_contrast(pair, 0.2, 1.8, rng=rng)[0, 1, 0] for _ in draws]
    assert 0.2 <= min(factors) <= max(factors) <= 1.8
    assert [min(factors), max(factors)] == pytest.approx(sample["contrast_0.2_1.8"], abs=0.01)


@golden_cases("cifar")
def test_cifar_recipe(case):
    arrays, draws = golden_arrays("image_ops"), case["draws"]
    pixels = arrays[case["image"]].astype(np.float32)
    central = image.resize_image_with_crop_or_pad(pixels, 24, 24)
    assert_close(image.per_image_standardization(central), arrays[case["eval"]], case["atol"])
    x = pixels[draws["top"] :, draws["left"] :][:24, :24]
    x = image.flip_left_right(x) if draws["flip"] else x
    x = image.adjust_contrast(image.adjust_brightness(x, draws["delta"]), draws["factor"])
    assert_close(image.per_image_standardization(x), arrays[case["train"]], case["atol"])


@golden_cases("decode")
def test_decode(case):
    arrays = golden_arrays("decode")
    data = arrays[case["input"]].tobytes()
    if "error" in case and not case.get("quirk"):
        with raises(case["error"]):
            image.decode_image(data)
        return
    pixels = image.decode_image(data)
    assert (pixels.dtype, pixels.ndim, pixels.shape[2]) == (np.uint8, 3, 3)
    if "error" in case:
        assert pixels.std() > 0  # The original refuses TIFF.
    elif "output_accurate" in case:
        assert_close(pixels, arrays[case["output_accurate"]], 1)
        assert_close(pixels, arrays[case["output"]], 8)
        assert np.abs(pixels.astype(int) - arrays[case["output"]]).mean() <= 1.5
    else:
        # The original's quirks are a leading axis of frames, and one or four channels.
        want = arrays[case["output"]].reshape(-1, *case["shape"][-3:])[0, :, :, :3]
        assert_close(pixels, np.broadcast_to(want, (*want.shape[:2], 3)), 0)


@golden_cases("facenet_rotate")
def test_rotate(case):
    arrays = golden_arrays("facenet")
    assert_close(image.rotate(arrays[case["input"]], case["angle"]), arrays[case["output"]], case["atol"])


@pytest.mark.parametrize("shape", [(1, 1), (3, 9), (16, 16), (31, 20)])
@pytest.mark.parametrize("degrees", [0, -9.7, 3.3, 45, 90, 180, 725.5])
def test_rotate_is_exactly_pillow_even_three_pixels_high(shape, degrees):
    for pixels in (noise(*shape, 3), noise(*shape, 3) // 200 * 77):
        want = np.asarray(Image.fromarray(pixels).rotate(degrees, Image.Resampling.BICUBIC))
        assert_close(image.rotate(pixels, degrees), want, 0)


def test_standardization_is_stable_on_a_bright_flat_image():
    pixels = np.full((160, 160, 3), 250, np.uint8)
    pixels[::2] = 251
    assert set(np.unique(image.per_image_standardization(pixels))) == {-1, 1}


@pytest.mark.parametrize(
    "operation",
    [
        image.flip_left_right,
        image.per_image_standardization,
        lambda x: image.adjust_contrast(x, 0.5),
        lambda x: image.resize_image_with_crop_or_pad(x, 3, 9),
        lambda x: image.rotate(x, 7),
    ],
)
def test_a_batch_gives_what_each_image_would(operation):
    batch = noise(3, 6, 5, 3)
    assert_close(operation(batch), np.stack([operation(one) for one in batch]), 1e-6)


def test_a_seed_gives_a_new_draw_at_each_call_and_a_generator_repeats():
    pixels = noise(30, 30, 1)
    assert len({image.random_crop(pixels, (4, 4, 1), seed=7).tobytes() for _ in range(10)}) > 5
    first, second = (image.random_crop(pixels, (4, 4, 1), np.random.default_rng(1)) for _ in range(2))
    assert_close(first, second, 0)


def test_draws_follow_the_global_seed_by_default():
    results = []
    for _ in range(2):
        np.random.seed(3)
        results.append([image.random_brightness(np.zeros((1, 1, 1)), 9).item() for _ in range(3)])
    assert results[0] == results[1]
    assert len(set(results[0])) == 3


def test_wrong_calls_say_what_to_do():
    with pytest.raises(ConfigError, match=r"image\[..., None\]"):
        image.flip_left_right(noise(4, 4))
    with pytest.raises(InvalidArgument, match="convert it to float32"):
        image.adjust_brightness(np.zeros((2, 2, 1), np.int64), 1)
    with pytest.raises(InvalidArgument, match="each axis"):
        image.random_crop(noise(4, 4, 3), (2, 2, 3, 1))
    with pytest.raises(InvalidArgument, match="read the file"):
        image.decode_image("cat.jpg")
