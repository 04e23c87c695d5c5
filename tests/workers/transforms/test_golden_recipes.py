"""The outputs of TensorFlow 1 and FaceNet, through the pipeline with their draws put in."""

import numpy as np
import pytest

from queuesvc._base.errors import InvalidArgument
from queuesvc._base.limits import Limits
from queuesvc._decoders import open_picture
from support import golden_arrays, golden_cases
from support.transforms.recipes import inject, noise, pipeline, plan_for, run, values


def offsets(offset, image, size):
    """The uniforms that put a crop at this offset."""
    return [(at + 0.5) / (have - want + 1) for at, have, want in zip(offset, image.shape, size, strict=False)]


@golden_cases("facenet_pipeline")
def test_facenet(case):
    image, expected = (golden_arrays("facenet")[case[name]] for name in ("input", "output"))
    line = pipeline("facenet", size=case["image_size"])
    plan = plan_for(line, 1, case["control"])
    if case["angle"] is not None:
        inject(line, plan, "rotate", uniforms=[(case["angle"] + 10) / 20])
    if case["crop_offset"] is not None:
        inject(line, plan, "random_crop", uniforms=offsets(case["crop_offset"], image, case["image_size"]))
    if case["random_flip"] is not None:
        inject(line, plan, "random_flip", active=case["random_flip"])
    np.testing.assert_allclose(values(run(line, image, plan)), expected, rtol=0, atol=case["atol"])


@golden_cases("facenet_rotate")
def test_facenet_rotation(case):
    image, expected = (golden_arrays("facenet")[case[name]] for name in ("input", "output"))
    line = pipeline([{"op": "rotate", "degrees": [case["angle"]] * 2, "interpolation": "bicubic"}])
    np.testing.assert_allclose(values(run(line, image)), expected, rtol=0, atol=case["atol"])


@golden_cases("facenet_failures")
def test_facenet_failures(case):
    line = pipeline("facenet", size=case["image_size"])

    def sample():
        if "input" in case:
            record = golden_arrays("facenet")[case["input"]]
        else:  # A missing file is the source's to report. All that could reach a recipe is no bytes.
            record = decode_input(case["decode_case"]) if "decode_case" in case else b""
        picture = open_picture(record, line.decode, Limits())
        return line.run(plan_for(line, 1, case["control"]), 0, picture, np.empty(0, np.uint8))["image"]

    if case.get("quirk"):  # The original fails on GIFs and some BMPs, which are good pictures.
        assert sample().array.shape == (*case["image_size"], 3)
    else:
        with pytest.raises(InvalidArgument, match="too small for a random crop" if "input" in case else None):
            sample()


def decode_input(name):
    (case,) = (case for case in golden_cases("decode").args[1] if case["name"] == name)
    return golden_arrays("decode")[case["input"]].tobytes()


def test_facenet_evaluation_ignores_only_the_random_flags():
    train, evaluation = pipeline("facenet", size=9), pipeline("facenet", size=9, evaluation=True)
    image = noise(12, 14, 3)
    for control in range(64):
        expected = values(run(train, image, plan_for(train, 1, control & 24)))
        assert np.array_equal(values(run(evaluation, image, plan_for(evaluation, 1, control))), expected)


@golden_cases("cifar")
def test_cifar(case):
    arrays, drawn = golden_arrays("image_ops"), case["draws"]
    image, train, evaluation = arrays[case["image"]], pipeline("cifar"), pipeline("cifar-eval")
    plan = plan_for(train, 1)
    inject(train, plan, "random_crop", uniforms=offsets((drawn["top"], drawn["left"]), image, (24, 24)))
    inject(train, plan, "random_flip", active=drawn["flip"])
    inject(train, plan, "brightness", uniforms=[(drawn["delta"] + 63) / 126])
    inject(train, plan, "contrast", uniforms=[(drawn["factor"] - 0.2) / 1.6])
    for line, its_plan, name in ((train, plan, "train"), (evaluation, plan_for(evaluation, 1), "eval")):
        block = line.run_stack(its_plan, image[None], np.empty(0, np.uint8))["image"]
        for result in (values(run(line, image, its_plan)), values(block)[0]):
            np.testing.assert_allclose(result, arrays[case[name]], rtol=0, atol=case["atol"])


@pytest.mark.parametrize(
    "case",
    [case for case in golden_cases("image_ops").args[1] if case["op"] == "per_image_standardization"],
    ids=lambda case: case["name"],
)
def test_standardization(case):
    image, expected = (golden_arrays("image_ops")[case[name]] for name in ("input", "output"))
    result = values(run(pipeline([{"op": "standardize"}]), image))
    np.testing.assert_allclose(result, expected, rtol=0, atol=case["atol"])
