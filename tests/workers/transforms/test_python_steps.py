import random
import sys
import types

import numpy as np
import pytest
from PIL import Image

from queuesvc._base.errors import ConfigError
from queuesvc._base.seeding import seed_globals
from queuesvc._decoders.base import Pixels
from support.transforms.recipes import noise, pipeline, plan_for, run, values

IMAGE = noise(6, 8, 3)


@pytest.fixture
def step(monkeypatch):
    """Makes a step of a function."""
    module = types.ModuleType("lab_steps")
    monkeypatch.setitem(sys.modules, "lab_steps", module)

    def make(function, name="function", **args):
        setattr(module, name, function)
        return {"op": "python", "call": f"lab_steps:{name}", "args": args}

    return make


def test_a_step_owns_its_image_and_its_arguments(step):
    kept = []

    def scribble(image, rng, levels):
        image[0] = levels.pop()
        kept.append(image)
        return image

    line, record = pipeline([step(scribble, levels=[9]), {"op": "flip", "direction": "vertical"}]), IMAGE.copy()
    for _ in range(2):
        sample = line.run(plan_for(line, 1), 0, Pixels(record), np.empty(0, np.uint8))["image"]
        kept[-1][:] = 0
        assert (sample.array[-1] == 9).all()
        assert np.array_equal(sample.array[:-1], IMAGE[:0:-1])
    assert np.array_equal(record, IMAGE)


def test_every_generator_follows_the_position(step):
    import torch

    def numbers(image, rng):
        return np.array([[rng.random(), random.random(), np.random.rand(), torch.rand(1).item()]])

    line = pipeline([step(numbers)])
    after_another = pipeline([step(lambda image, rng: image, "other"), step(numbers)])
    forwards = [values(run(line, IMAGE, plan_for(line, 3), row)) for row in (0, 1, 2)]
    backwards = [values(run(after_another, IMAGE, plan_for(after_another, 3), row)) for row in (2, 1, 0)]
    assert np.array_equal(forwards, backwards[::-1])
    assert len(np.unique(forwards)) == 12


def test_a_step_that_imports_torch_itself_is_seeded_from_its_first_call(step, monkeypatch):
    import torch

    def late(image, rng):
        sys.modules["torch"] = torch
        return torch.rand(2, 2)

    monkeypatch.delitem(sys.modules, "torch")
    line = pipeline([step(late)])
    assert np.array_equal(values(run(line, IMAGE)), values(run(line, IMAGE)))


def test_all_64_bits_of_a_seed_count():
    def first(value):
        seed_globals(value)
        return random.random(), np.random.rand()

    assert first(np.uint64(2**64 - 1)) == first(2**64 - 1)
    assert len({*first(5), *first(5 + 2**63)}) == 4


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda image, rng: image[::-1, ::2], IMAGE[::-1, ::2]),
        (lambda image, rng: image[..., 1], IMAGE[..., 1:2]),
        (lambda image, rng: Image.fromarray(image), IMAGE),
        (lambda image, rng: image + 0.5, IMAGE + np.float32(0.5)),
        (lambda image, rng: image.astype(int) - 300, IMAGE - np.float32(300)),
    ],
)
def test_what_a_step_may_return(step, function, expected):
    pixels = run(pipeline([step(function)]), IMAGE).array
    assert pixels.dtype == expected.dtype
    assert np.array_equal(pixels, expected)


def test_a_step_sees_the_values_so_far(step):
    steps = [{"op": "normalize"}, {"op": "flatten"}, step(lambda image, rng: image[:5] * 2)]
    assert np.array_equal(values(run(pipeline(steps), IMAGE)), IMAGE.ravel()[:5] * np.float32(1 / 255) * 2)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "returned None"),
        ((IMAGE, 3), "returned a tuple"),
        (IMAGE[None], r"shape \(1, 6, 8, 3\)"),
        (IMAGE[:0], r"shape \(0, 8, 3\)"),
        (IMAGE.ravel(), r"shape \(144,\)"),
        (IMAGE.astype(complex), "complex128"),
        (IMAGE.transpose(2, 0, 1), "looks channels-first"),
        (Image.new("P", (4, 4)), "a palette image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_result_is_named(step, returned, message):
    with pytest.raises(TypeError, match=f"'lab_steps:function' .*{message}"):
        run(pipeline([step(lambda image, rng: returned)]), IMAGE)


def test_a_steps_own_error_passes_through(step):
    with pytest.raises(ZeroDivisionError):
        run(pipeline([step(lambda image, rng: 1 // 0)]), IMAGE)


@pytest.mark.parametrize(
    ("call", "message"),
    [("no_such_lab:f", "No module named 'no_such_lab'"), ("math:noise", "no attribute"), ("math:pi", "not a function")],
)
def test_a_step_that_cannot_be_loaded_fails_before_any_sample(call, message):
    with pytest.raises(ConfigError, match=f"{call}.*{message}"):
        pipeline([{"op": "python", "call": call}]).prepare()
