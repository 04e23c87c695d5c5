"""Recipes with views, without a daemon: what is refused, what is decoded, and what the presets draw."""

import hashlib
import re

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from queuesvc import ConfigError
from queuesvc._base.limits import Limits
from queuesvc._decoders import Patch, Pixels
from queuesvc._recipes import Recipe, resolve
from queuesvc_workers.transforms.colour import adjust
from queuesvc_workers.transforms.pipeline import Pipeline
from queuesvc_workers.transforms.views import make_pipeline
from support.daemons import picture

NO_ROOM = np.empty(0, np.uint8)
CROP = {"op": "random_resized_crop", "size": 12, "scale": [0.05, 0.2]}
MILD, STRONG = (0.4, 0.4, 0.2, 0.1), (0.8, 0.8, 0.8, 0.2)
# Each view's side, share of the area, jitter, and chances of a blur and of solarising.
PUBLISHED = {
    "dino": [(224, (0.4, 1), MILD, 1, 0), (224, (0.4, 1), MILD, 0.1, 0.2), *[(96, (0.05, 0.4), MILD, 0.5, 0)] * 8],
    "byol": [(224, (0.08, 1), MILD, 1, 0), (224, (0.08, 1), MILD, 0.1, 0.2)],
    "simclr": [(224, (0.08, 1), STRONG, 0.5, 0)] * 2,
}
ROWS = 1500


class Recorded:
    """Gives no more than is asked for, as the JPEG decoder does, and notes each box."""

    def __init__(self, pixels):
        self.pixels, self.shape, self.boxes = pixels, pixels.shape, []

    def patch(self, top, left, height, width):
        self.boxes.append((top, left, height, width))
        return Patch(self.pixels[top : top + height, left : left + width].copy(), top, left)


def planned(pipeline, rows):
    return pipeline.plan(7, np.arange(rows), np.zeros(rows))


def assert_alike(ours, theirs):
    """By the Kolmogorov-Smirnov test, at a level of 1e-6."""
    points = np.concatenate([ours, theirs])
    first, second = (np.searchsorted(np.sort(each), points, "right") / len(each) for each in (ours, theirs))
    assert np.abs(first - second).max() < 2.7 * np.sqrt(1 / len(ours) + 1 / len(theirs))


def drawn(recipe, view):
    """By op: the step, the rows to which it applies, and their draws."""
    pipeline = Pipeline(recipe.steps, Limits(), view)
    plan = planned(pipeline, ROWS)
    return {each[0].args.op: each for each in zip(pipeline.steps, plan.active, plan.draws, strict=True)}


def assert_crops_as_torchvision(steps, side, area):
    step, _, draws = steps["random_resized_crop"]
    assert (step.args.size, step.args.interpolation) == ([side, side], "bicubic")
    reference, image = v2.RandomResizedCrop(side, area), torch.empty(3, 375, 400)
    theirs = [reference.make_params([image]) for _ in range(ROWS)]
    ours = np.array([step.box(375, 400, row) for row in draws.tolist()])
    for column, name in enumerate(("top", "left", "height", "width")):
        assert_alike(ours[:, column], [each[name] for each in theirs])


@pytest.mark.parametrize("name", PUBLISHED)
def test_presets_draw_as_the_published_recipes(name):
    torch.manual_seed(0)
    views = resolve(name).views
    assert len(views) == len(PUBLISHED[name])
    assert all(view.steps == views[-1].steps for view in views[2:])
    for number, (side, area, jitter, blur_p, solarize_p) in enumerate(PUBLISHED[name][:3]):
        steps = drawn(views[number], number + 1)
        assert_crops_as_torchvision(steps, side, area)
        chances = {"random_flip": 0.5, "color_jitter": 0.8, "grayscale": 0.2, "gaussian_blur": blur_p}
        chances |= {"solarize": solarize_p} if solarize_p else {}
        assert list(steps) == ["random_resized_crop", *chances, "normalize"]
        assert {op: steps[op][1].mean() for op in chances} == pytest.approx(chances, abs=0.045)
        reference = v2.ColorJitter(*jitter)
        theirs = [reference.make_params([]) for _ in range(ROWS)]
        for column, change in enumerate(("brightness", "contrast", "saturation", "hue")):
            assert_alike(steps["color_jitter"][2][:, column], [each[f"{change}_factor"] for each in theirs])
        sigmas = np.sqrt(-0.5 / np.log(steps["gaussian_blur"][2][:, 1]))
        assert_alike(sigmas, torch.empty(ROWS).uniform_(0.1, 2).numpy())


def test_clip_draws_as_open_clip():
    torch.manual_seed(0)
    steps = drawn(resolve("clip"), 0)
    assert list(steps) == ["random_resized_crop", "normalize"]
    assert_crops_as_torchvision(steps, 224, (0.9, 1))


@pytest.mark.parametrize(
    "shared",
    [[], [{"op": "center_crop", "size": 50}], [{"op": "flip"}], [{"op": "resize", "size": 40}, {"op": "normalize"}]],
)
@pytest.mark.parametrize(
    "own", [[CROP, {"op": "solarize", "threshold": 99}], [{"op": "flip"}, CROP], [{"op": "grayscale"}], []]
)
def test_views_share_one_decode_and_equal_separate_recipes(shared, own):
    recipe = resolve({"steps": shared, "views": [{"count": 3, "steps": own}]})
    pipeline, source = make_pipeline(recipe.steps, Limits()), Recorded(picture(1, 60, 80))
    parts = pipeline.run(planned(pipeline, 1), 0, source, NO_ROOM)
    assert len(source.boxes) == 1
    for number, view in enumerate(recipe.views):
        alone = Pipeline(view.steps, Limits(), number + 1)
        expected = alone.run(planned(alone, 1), 0, Pixels(source.pixels), NO_ROOM)["image"]
        np.testing.assert_equal(tuple(parts[f"view{number}/image"]), tuple(expected))


def test_shared_steps_leave_the_output_to_the_views_of_earlier_rows():
    recipe = resolve({"steps": [{"op": "solarize", "threshold": 99}], "views": [{"steps": [CROP]}]})
    pipeline, out = make_pipeline(recipe.steps, Limits()), np.zeros(20_000, np.uint8)
    parts = pipeline.run(planned(pipeline, 1), 0, Pixels(picture(1, 60, 80)), out, rooms={"view0/image": out[-432:]})
    assert np.shares_memory(parts["view0/image"].array, out)
    assert not out[:-432].any()


def test_only_the_bounds_of_the_crops_are_decoded():
    recipe = resolve({"views": [{"count": 2, "steps": [CROP, {"op": "random_flip"}, {"op": "grayscale"}]}]})
    together, apart = Recorded(picture(1, 60, 80)), Recorded(picture(1, 60, 80))
    pipeline = make_pipeline(recipe.steps, Limits())
    pipeline.run(planned(pipeline, 1), 0, together, NO_ROOM)
    for number, view in enumerate(recipe.views, 1):
        alone = Pipeline(view.steps, Limits(), number)
        alone.run(planned(alone, 1), 0, apart, NO_ROOM)
    boxes = np.array(apart.boxes)
    start, stop = boxes[:, :2].min(0), (boxes[:, :2] + boxes[:, 2:]).max(0)
    assert together.boxes == [(*start, *(stop - start))] != [(0, 0, 60, 80)]


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ([], "views must be a list of 1 to 64 tables"),
        ([[CROP]], "view 1 must be a table with steps"),
        ([{"steps": [], "counts": 2}], "counts"),
        ([{"steps": []}, {"steps": [], "count": 0}], "the count of view 2"),
        ([{"steps": [], "count": 40}] * 2, "add up to 80"),
        ([{"count": 2}], "the steps of view 1"),
        ([{"steps": [{"op": "decode"}]}], "step 1 of view 1 (decode) reads the record"),
        ([{"steps": [{"op": "mosaic", "size": 8}]}], "step 1 of view 1 (mosaic) reads the record"),
        ([{"steps": [{"op": "views", "views": []}]}], "cannot have views of its own"),
        ([{"steps": [CROP, {"op": "random_crop", "size": 20}]}], "step 2 of view 1 of the recipe (random_crop)"),
        ([{"steps": [{"op": "python", "call": "a:b"}]}], "only the daemon's own configuration"),
    ],
)
def test_views_that_cannot_work_are_named(views, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        resolve({"views": views})


def test_evaluation_forms():
    table = {"views": [{"steps": [CROP]}]}
    with pytest.raises(ConfigError, match="its random_resized_crop step is random"):
        resolve(table, evaluation=True)
    assert resolve(table | {"eval_steps": [{"op": "flip"}]}, evaluation=True).views == []
    recipe = resolve(table | {"eval_views": [{"steps": []}, {"steps": [{"op": "flip"}]}]}, evaluation=True)
    assert Recipe(recipe.steps).describe() == "decode -> views(1 x [], 1 x [flip])"


@pytest.mark.parametrize("shape", [(1, 1, 3), (9, 31, 1), (300, 301, 3)])
def test_jitter_in_one_call_equals_its_four_changes(shape):
    rng = np.random.default_rng(0)
    for _ in range(10):
        pixels, order = rng.integers(0, 256, shape, np.uint8), rng.permutation(4)
        expected, amounts = pixels.copy(), rng.uniform([0, 0, 0, -0.5], [2, 2, 2, 0.5])
        for which in order:
            (adjust.brightness, adjust.contrast, adjust.saturation, adjust.hue)[which](expected, amounts[which])
        adjust.jitter(pixels, np.hstack([amounts, order]).tolist())
        assert np.array_equal(pixels, expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dino", "e8c9401e1b3b7e92"),
        ("byol", "0d77c45778510f97"),
        ("simclr", "3bd8c20d60acbc1f"),
        ("clip", "eacf7c9d8a9f9109"),
    ],
)
def test_pinned_digests(name, expected):
    pipeline, digest = make_pipeline(resolve(name, size=42).steps, Limits()), hashlib.sha256()
    plan = planned(pipeline, 24)
    for row in range(24):
        for values in pipeline.run(plan, row, Pixels(picture(row, 60, 80)), NO_ROOM).values():
            digest.update(b"".join(array.tobytes() for array in values))
    assert digest.hexdigest()[:16] == expected
