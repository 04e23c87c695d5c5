"""What recipes draw. The pinned values are part of the public contract: a change here changes users' data."""

import hashlib
import math

import numpy as np
import pytest

from queuesvc._recipes import PRESETS
from queuesvc_workers.kernels import portable_math
from support.transforms.recipes import noise, pipeline, plan_for, run, values

DRAWS = {
    "imagenet": "5bc399068fbb3b61",
    "facenet": "e6839e3cfad36b95",
    "arcface": "324d62cf12a32970",
    "cifar": "6b9ad2ca864b6b69",
    "cifar32": "03c51c83d4328444",
}
PIXELS = {
    "imagenet": "ea54c42ac7997cdc",
    "imagenet-eval": "6e958b8dfa84ee08",
    "facenet": "8cc1226cee0a371a",
    "arcface": "6118700d45d98291",
    "cifar": "c4c254d86ec5f08c",
    "cifar-eval": "b1c055d1267f8625",
    "cifar32": "ee712472ea7c542e",
    "mnist": "fff8b3740696bd3c",
    "raw": "38114a14071207f7",
    "diffusion": "ed793b9c40a52617",
}
WITH_VIEWS = ("dino", "simclr", "byol")  # Their pixels are pinned with the tests of views.


def digest(*arrays):
    return hashlib.sha256(b"".join(np.ascontiguousarray(array).tobytes() for array in arrays)).hexdigest()[:16]


def draws_digest(name):
    plan = pipeline(name).plan(7, np.array([0, 1, 2, 1000, 2**40]), np.full(5, 7))
    return digest(plan.active, *plan.draws)


def pixels_digest(name):
    line = pipeline(name, **({} if name in ("mnist", "raw") else {"size": (20, 24)}))
    image, plan = noise(45, 61, line.decode.channels or 3), plan_for(line, 32, np.arange(32), seed=7)
    return digest(*(values(run(line, image, plan, row)) for row in range(32)))


@pytest.mark.parametrize("name", DRAWS)
def test_draws_never_change(name):
    assert draws_digest(name) == DRAWS[name]


@pytest.mark.parametrize(
    "name", [name for name, preset in PRESETS.items() if not (preset.targets or name in WITH_VIEWS)]
)
def test_pixels_change_only_with_the_pixel_version(name):
    assert pixels_digest(name) == PIXELS[name]


def test_a_row_depends_on_its_seed_and_position_alone():
    line = pipeline("imagenet")
    whole, part = plan_for(line, 50), line.plan(0, np.array([41, 3]), np.zeros(2, np.int32))
    assert np.array_equal(whole.active[:, [41, 3]], part.active)
    assert np.array_equal(whole.draws[0][[41, 3]], part.draws[0])
    assert not np.isin(plan_for(line, 50, seed=1).draws[0], whole.draws[0]).any()


def test_adding_a_step_or_changing_p_does_not_move_other_draws():
    crop, flip = {"op": "random_crop", "size": 4}, {"op": "random_flip"}
    before = plan_for(pipeline([crop, flip]), 64)
    after = plan_for(pipeline([{"op": "rotate", "degrees": 5}, flip, crop | {"p": 0.9}, flip, crop]), 64)
    assert np.array_equal(after.draws[2], before.draws[0])
    assert np.array_equal(after.active[1], before.active[1])
    assert not np.array_equal(after.draws[4], after.draws[2])
    assert not np.array_equal(after.active[3], after.active[1])


def test_when_unless_and_p():
    flip = {"op": "flip"}
    line = pipeline([flip | {"when": 6}, flip | {"unless": 6}, flip | {"when": 1, "unless": 4}, flip | {"p": 0}])
    assert [np.flatnonzero(row).tolist() for row in plan_for(line, 8, np.arange(8)).active] == [
        [2, 3, 4, 5, 6, 7],
        [0, 1],
        [1, 3],
        [],
    ]
    assert plan_for(pipeline([flip | {"when": 2**40}]), 2, np.array([2**40, 1])).active.tolist() == [[True, False]]
    rates = plan_for(pipeline([flip | {"p": 0.2}, {"op": "random_flip"}]), 20000).active.mean(axis=1)
    np.testing.assert_allclose(rates, [0.2, 0.5], atol=0.015)


def test_random_crop_reaches_every_offset_equally():
    line = pipeline([{"op": "decode", "channels": 1}, {"op": "random_crop", "size": 2}])
    images = np.broadcast_to(np.arange(20, dtype=np.uint8).reshape(4, 5, 1), (12000, 4, 5, 1))
    corners = line.run_stack(plan_for(line, 12000), images, np.empty(0, np.uint8))["image"].values[:, 0, 0, 0]
    counts = np.bincount(corners, minlength=20).reshape(4, 5)
    assert counts[:3, :4].sum() == 12000
    np.testing.assert_allclose(counts[:3, :4], 1000, rtol=0.12)


def test_amounts_are_uniform_over_their_ranges():
    steps = [{"op": "rotate", "degrees": [-5, 15]}, {"op": "brightness", "max_delta": 63}]
    turns, deltas, factors = plan_for(pipeline([*steps, {"op": "contrast", "lower": 0.1, "upper": 0.6}]), 20000).draws
    angles, shares = np.degrees(np.arctan2(turns[:, 1], turns[:, 0])), np.linspace(0, 1, 9)
    for amounts, low, high in [(angles, -5, 15), (deltas, -63, 63), (factors, 0.1, 0.6)]:
        np.testing.assert_allclose(np.quantile((amounts - low) / (high - low), shares), shares, atol=0.015)


def test_random_resized_crop_has_torchvisions_distribution():
    line = pipeline("imagenet")
    drawn = plan_for(line, 20000).draws[0].tolist()
    boxes = np.array([line.steps[0].box(375, 500, row) for row in drawn])
    # Top, left, height and width over 50,000 calls of torchvision's RandomResizedCrop.get_params on 375 x 500.
    np.testing.assert_allclose(boxes.mean(axis=0), [52.4, 108.7, 270.2, 282.0], rtol=0.02)
    np.testing.assert_allclose(boxes.std(axis=0), [50.8, 80.2, 70.5, 86.5], rtol=0.02)
    assert line.steps[0].box(10, 1000, drawn[0]) == (0, 493, 10, 13)
    assert line.steps[0].box(1000, 10, drawn[0]) == (493, 0, 13, 10)


def test_portable_functions_are_accurate():
    x = np.linspace(-700, 700, 4001) * np.linspace(0, 1, 4001) ** 4
    np.testing.assert_allclose(portable_math.exp(x), [math.exp(value) for value in x], rtol=1e-15)
    np.testing.assert_allclose(portable_math.log(np.exp(x)), [math.log(value) for value in np.exp(x)], rtol=1e-15)
    radians = np.radians(x)
    np.testing.assert_allclose(portable_math.cos_sin_degrees(x), [np.cos(radians), np.sin(radians)], rtol=0, atol=3e-15)
    assert (portable_math.exp(0.0), portable_math.exp(-1e9), portable_math.log(1.0)) == (1, 0, 0)
    assert np.array_equal(portable_math.cos_sin_degrees(np.arange(-90, 271, 90)), [[0, 1, 0, -1, 0], [-1, 0, 1, 0, -1]])
