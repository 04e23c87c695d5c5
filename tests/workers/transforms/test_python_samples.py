"""Python steps with `sample = true`."""

import numpy as np
import pytest

from queuesvc._recipes import resolve
from queuesvc._sample import items
from support.transforms.annotated import OneRecord, annotated_sample, rectangle
from support.transforms.recipes import noise, pipeline

PICTURE = noise(20, 30, 3)
BOXES = [[2, 3, 10, 9], [20, 10, 28, 18]]
RECORD = OneRecord(BOXES, [rectangle(*box) for box in BOXES], [[[3, 4, 2]], [[21, 11, 1]]])
TARGETS = ["boxes", "masks", "keypoints", "segmentation"]
OBJECT_KEYS = ("boxes", "labels", "crowd", "ids", "masks", "keypoints")
BEFORE, AFTER = {"op": "resize", "size": [40, 60]}, {"op": "pad", "padding": [1, 2]}


def python(function, **args):
    return {"op": "python", "call": f"{__name__}:{function.__name__}", "sample": True, "args": args}


def sample(*steps, names=TARGETS):
    return annotated_sample(pipeline(list(steps)), PICTURE, RECORD, names)


def mirrored(sample, rng):
    assert sample.keys() == {"image", "segmentation", *OBJECT_KEYS}
    width = sample["image"].shape[1]
    sample["boxes"][:, [2, 0]] = width - sample["boxes"][:, [0, 2]]
    sample["keypoints"][..., 0] = width - sample["keypoints"][..., 0]
    flipped = {name: sample[name][..., ::-1] for name in ("masks", "segmentation")}
    return sample | flipped | {"image": sample["image"][:, ::-1]}


def test_the_function_moves_the_targets_and_later_steps_go_on_from_there():
    found, expected = sample(BEFORE, python(mirrored), AFTER), sample(BEFORE, {"op": "flip"}, AFTER)
    assert found.keys() == expected.keys()
    for name, array in found.items():
        np.testing.assert_array_equal(array, expected[name], strict=True)


def first(sample, rng, count, keys=OBJECT_KEYS):
    return sample | {key: sample[key][:count].tolist() for key in keys}


@pytest.mark.parametrize("count", [0, 1])
def test_the_function_may_drop_objects_and_return_lists(count):
    parts = sample(python(first, count=count), AFTER)
    assert parts["ids"].tolist() == [100][:count]
    assert parts["masks"].shape == (count, 24, 32)


def tokens(sample, rng):
    return sample | {"tokens": [5, 6], "weight": np.float32(0.5), "text": "a", "mask": np.ones((2, 2), bool)}


def counted(sample, rng):
    return sample | {"count": len(sample["tokens"])}


def test_new_keys_are_fields_and_reach_later_steps():
    parts = sample(python(tokens), AFTER, python(counted), names=["transform"])
    fields = items.decode(parts[items.STEP_FIELDS])
    kinds = {name: np.asarray(value).dtype.name for name, value in fields.items() if name != "text"}
    assert kinds == {"tokens": "int64", "weight": "float32", "mask": "bool", "count": "int64"}
    assert (fields["text"], fields["count"]) == ("a", 2)
    assert np.isnan(parts["transform"]).all()


def only_the_image(sample, rng):
    return sample["image"]


def without(sample, rng, key):
    del sample[key]
    return sample


def cropped(sample, rng):
    return sample | {"image": sample["image"][:10]}


def with_an_object(sample, rng):
    return sample | {"thing": object()}


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (python(only_the_image), "returned a ndarray; with sample = true it must return a dict with image, boxes"),
        (python(without, key="image"), "returned a dict without 'image'"),
        (python(without, key="masks"), "it lacks 'masks'"),
        (python(first, count=1, keys=["boxes"]), r"its 'labels' is int32 of shape \(2,\), where .* shape \(1,\)"),
        (python(cropped), r"its 'masks' is uint8 of shape \(2, 20, 30\), where .* shape \(2, 10, 30\)"),
        (python(with_an_object), "its 'thing' is a object"),
    ],
)
def test_a_wrong_result_names_the_step_and_the_key(step, message):
    with pytest.raises(TypeError, match=f"the python step '{step['call']}'.*{message}"):
        sample(step)


def test_a_step_that_takes_the_image_resolves_as_it_always_did():
    assert "sample" not in resolve([{"op": "python", "call": "a:b"}], trusted=True).steps[1]
