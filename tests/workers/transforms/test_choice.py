"""`one_of`, and lists of filters."""

import numpy as np
import pytest

from queuesvc._base.errors import ConfigError
from queuesvc._recipes import resolve
from support.transforms.recipes import noise, pipeline, plan_for, run

PICTURE = noise(12, 16, 3)
FLIP = {"op": "flip"}


def crop(side, **more):
    return {"op": "center_crop", "size": side, **more}


def one_of(*steps, **more):
    return {"op": "one_of", "steps": list(steps), **more}


def heights(steps, count=2000, controls=0):
    line = pipeline(steps)
    plan = plan_for(line, count, controls)
    return np.array([len(run(line, PICTURE, plan, row).array) for row in range(count)])


def test_one_choice_applies_by_its_weight_at_any_depth():
    inner = one_of(crop(3), crop(4, p=0.5))
    found = heights([one_of([crop(9), crop(2)], crop(7), inner, [], weights=[3, 0, 4, 1])])
    shares = np.bincount(found, minlength=13) / len(found)
    assert shares.nonzero()[0].tolist() == [2, 3, 4, 12]
    np.testing.assert_allclose(shares[[2, 3, 4, 12]], [3 / 8, 1 / 4, 1 / 8, 1 / 4], atol=0.035)


def test_conditions_hold_for_the_step_and_inside_it():
    steps = [one_of([crop(8), crop(4, when=2)], when=1)]
    assert heights(steps, 4, np.arange(4)).tolist() == [12, 8, 12, 4]
    assert heights(steps, 2).tolist() == [12, 12]


def test_a_stack_gives_what_its_rows_give():
    line = pipeline([one_of(FLIP, [{"op": "flip", "direction": "vertical"}, {"op": "random_flip"}])])
    images, plan = noise(40, 12, 16, 3), plan_for(line, 40)
    stacked = line.run_stack(plan, images, np.empty(0, np.uint8))["image"].values
    assert np.array_equal(stacked, [run(line, image, plan, row).array for row, image in enumerate(images)])


@pytest.mark.parametrize("step", [{"op": "resize", "size": 30}, {"op": "rotate", "degrees": [20, 20]}])
def test_each_sample_gets_one_of_the_filters(step):
    filters = ["nearest", "bilinear", "bicubic"]
    each = [run(pipeline([step | {"interpolation": name}]), PICTURE).array.tobytes() for name in filters]
    line = pipeline([step | {"interpolation": filters}])
    plan = plan_for(line, 600)
    counts = np.bincount([each.index(run(line, PICTURE, plan, row).array.tobytes()) for row in range(600)])
    np.testing.assert_allclose(counts, 200, atol=45)
    assert resolve([step | {"interpolation": ["BICUBIC", 3]}]) == resolve([step | {"interpolation": "bicubic"}])
    with pytest.raises(ConfigError, match="no evaluation form"):
        resolve([step | {"interpolation": filters}], evaluation=True)


def test_the_resolved_step_is_plain_data_that_resolves_to_itself():
    recipe = resolve([one_of(crop(4), [FLIP, crop(4)], weights=[1, 2])])
    assert resolve(recipe.steps) == recipe
    assert recipe.shape == (4, 4, 3)
    assert resolve([one_of(crop(4), crop(5))]).shape is None
    assert recipe.describe().endswith(
        "steps=[[center_crop(size=[4, 4])], [flip, center_crop(size=[4, 4])]], weights=[1, 2])"
    )


def nested(depth):
    step = FLIP
    for _ in range(depth):
        step = one_of(step)
    return step


MOSAIC = {"op": "mosaic", "size": 8}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([one_of()], "a list of choices"),
        ([one_of(FLIP, [FLIP, {"op": "flop"}])], "step 2 of choice 2.*'flop'|'flop'.*step 2 of choice 2"),
        ([one_of(FLIP, weights=[1, 1])], "1 choices but 2 weights"),
        ([one_of(FLIP, weights=[0])], "at least one weight"),
        ([one_of({"op": "python", "call": "os:abort"})], "python, which cannot be inside one_of"),
        ([one_of(*[FLIP] * 65)], "128 choices and steps"),
        ([nested(5000)], "at most 4 deep"),
        ([FLIP, MOSAIC], "step 2 of the recipe must be the first"),
        ([FLIP, one_of(MOSAIC, FLIP)], "step 2 of the recipe must be the first"),
        ([one_of([FLIP, MOSAIC])], r"step 2 of choice 1 \(mosaic\) must be the first"),
        ([{"op": "resize", "size": 4, "interpolation": ["bilinear", "cubic"]}], "interpolation must be"),
        ([{"op": "random_resize", "min_size": 9, "max_size": 9}], "must be greater than min_size"),
        ([{"op": "random_iou_crop", "min_scale": 0.9, "max_scale": 0.5}], "at most max_scale"),
        ([{"op": "random_affine", "degrees": 0, "shear": 90}], "shear must be"),
        ([{"op": "random_zoom_out", "side_range": [0.5, 2]}], "side_range must be"),
        ([{"op": "letterbox", "size": 8, "fill": [1, 2]}], "fill has 2 values"),
    ],
)
def test_mistakes_are_named(steps, message):
    with pytest.raises(ConfigError, match=message):
        resolve(steps)
