import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from queuesvc_workers.transforms.colour.auto_augment import OPERATIONS
from support.transforms.pixel_checks import applied, distance, noise, planned, samples, to_pillow

FILL = (10, 200, 30)
STRONGEST = {
    "rand_augment": {"shear": 0.3, "degrees": 30, "change": 0.9, "bits": 4, "x": 150 / 331 * 56, "y": 150 / 331 * 44},
    "trivial_augment": {"shear": 0.99, "degrees": 135, "change": 0.99, "bits": 6, "x": 32, "y": 32},
}


def by_pillow(image, name, signed, most, kind):
    def moved(*matrix):
        return image.transform(image.size, Image.Transform.AFFINE, matrix, kind, fillcolor=FILL)

    if name in ("Brightness", "Color", "Contrast", "Sharpness"):
        return getattr(ImageEnhance, name)(image).enhance(1 + most["change"] * signed / 30)
    return {
        "Identity": lambda: image,
        "ShearX": lambda: moved(1, most["shear"] * signed / 30, 0, 0, 1, 0),
        "ShearY": lambda: moved(1, 0, 0, most["shear"] * signed / 30, 1, 0),
        "TranslateX": lambda: moved(1, 0, -int(most["x"] * signed / 30), 0, 1, 0),
        "TranslateY": lambda: moved(1, 0, 0, 0, 1, -int(most["y"] * signed / 30)),
        "Rotate": lambda: image.rotate(most["degrees"] * signed / 30, kind, fillcolor=FILL),
        "Posterize": lambda: ImageOps.posterize(image, round(8 - most["bits"] * abs(signed) / 30)),
        "Solarize": lambda: ImageOps.solarize(image, 255 - 8.5 * abs(signed)),
        "AutoContrast": lambda: ImageOps.autocontrast(image),
        "Equalize": lambda: ImageOps.equalize(image),
    }[name]()


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("step", [{"op": "trivial_augment"}, {"op": "rand_augment", "num_ops": 1, "magnitude": 17}])
def test_each_operation_matches_pillow(step, interpolation):
    steps, pixels = [step | {"interpolation": interpolation, "fill": FILL}], noise(44, 56, 3) // 2 + 60
    draws = planned(steps, 400)[1].draws[0][:, 0]
    assert set(draws[:, 0]) == set(range(14))
    for (which, signed, _, _), sample in zip(draws.tolist(), samples(steps, pixels, 400), strict=True):
        name, kind = OPERATIONS[int(which)], Image.Resampling[interpolation.upper()]
        expected = by_pillow(to_pillow(pixels), name, signed, STRONGEST[step["op"]], kind)
        assert distance(sample.array, expected) <= 1, (name, signed)


def test_rand_augment_applies_its_operations_in_turn():
    steps, pixels = [{"op": "rand_augment", "num_ops": 3, "fill": FILL}], noise(44, 56, 3)
    pipeline, plan = planned(steps, 30)
    for operations, sample in zip(plan.draws[0].tolist(), samples(steps, pixels, 30), strict=True):
        expected = pixels.copy()
        for operation in operations:
            expected = applied(pipeline.steps[0], expected, [operation])
        assert len(operations) == 3
        assert np.array_equal(sample.array, expected)


def test_operations_signs_and_bins_are_uniform():
    which, signed = planned([{"op": "trivial_augment"}], 62_000)[1].draws[0][:, 0, :2].astype(int).T
    assert np.allclose(np.bincount(which), 62_000 / 14, rtol=0.06)
    assert np.allclose(np.bincount(abs(signed)), 2000, rtol=0.09)
    assert abs(np.sign(signed).mean()) < 0.02


def test_rand_augment_draws_independently_at_one_magnitude():
    draws = planned([{"op": "rand_augment"}], 20_000)[1].draws[0]
    assert set(draws[..., 1].flat) == {-9, 9}
    assert (draws[:, 0, 0] == draws[:, 1, 0]).mean() == pytest.approx(1 / 14, abs=0.01)


def test_no_operations_change_nothing():
    pixels = noise(8, 8, 3)
    assert np.array_equal(samples([{"op": "rand_augment", "num_ops": 0}], pixels)[0].array, pixels)
