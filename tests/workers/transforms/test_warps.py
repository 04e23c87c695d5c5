"""The steps that scale, shear and tilt, against torchvision with the same parameters."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

from queuesvc._decoders.base import Pixels
from queuesvc._order import draws
from support.transforms.annotated import OneRecord, annotated_sample
from support.transforms.distributions import assert_same_distribution
from support.transforms.recipes import Stingy, inject, noise, pipeline, plan_for, run

HEIGHT, WIDTH = 46, 70
SMOOTH = np.asarray(Image.fromarray(noise(9, 12, 3)).resize((WIDTH, HEIGHT), Image.BICUBIC))
BOXES = [[20, 12, 36, 30], [30, 20, 51, 33]]
CLASSES = np.kron(noise(23, 35) % 7, np.ones((2, 2), np.uint8))
RECORD = OneRecord(BOXES, keypoints=[[[25, 20, 2]], [[40, 25, 2]]], classes=CLASSES, size=(HEIGHT, WIDTH))
AFFINE = {"degrees": 50, "translate": [0.1, 0.15], "scale": [0.6, 1.2], "shear": [-20, 20, -10, 10]}
FILL = [9, 99, 199]


def assert_like_torchvision(line, plan, row, move):
    """`move(part, interpolation, fill)` is torchvision's function with the parameters of this row."""
    ours = annotated_sample(line, SMOOTH, RECORD, ["boxes", "keypoints", "segmentation"], plan, row)
    mode = InterpolationMode(line.steps[0].args.interpolation)
    errors = np.abs(ours["image"].astype(int) - np.asarray(move(Image.fromarray(SMOOTH), mode, FILL)))
    assert (errors > 1).mean() < 0.002  # A centre that lies exactly on the edge may fall on either side.
    boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=(HEIGHT, WIDTH), dtype=torch.float64)
    np.testing.assert_allclose(ours["boxes"], move(boxes, mode, 0), atol=2e-3)
    points = tv_tensors.KeyPoints(np.array(RECORD.keypoints, float)[..., :2], canvas_size=(HEIGHT, WIDTH))
    np.testing.assert_allclose(ours["keypoints"][..., :2], move(points, mode, 0), atol=2e-3)
    classes = move(tv_tensors.Mask(CLASSES), InterpolationMode.NEAREST, 255).numpy()
    assert (ours["segmentation"] != classes).mean() < 0.002


@pytest.mark.parametrize(
    "arguments",
    [
        AFFINE,
        AFFINE | {"interpolation": "bilinear", "center": [30, 20]},
        AFFINE | {"interpolation": "bicubic"},
        {"degrees": 0, "translate": [0.2, 0.2], "scale": [0.3, 1.7], "interpolation": "bilinear"},
    ],
)
def test_random_affine(arguments):
    line = pipeline([{"op": "random_affine", "fill": FILL, **arguments}])
    low, high = np.array(line.steps[0].args.ranges).T
    for uniforms in draws.uniform(1, np.arange(12), 6):
        plan = plan_for(line, 1)
        inject(line, plan, "random_affine", uniforms=uniforms)
        angle, across, down, scale, *shear = (low + (high - low) * uniforms).tolist()
        given = angle, [round(across * WIDTH), round(down * HEIGHT)], scale, shear
        center = arguments.get("center")
        assert_like_torchvision(line, plan, 0, lambda part, *how: F.affine(part, *given, *how, center))  # noqa: B023


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_random_perspective(interpolation):
    line = pipeline([{"op": "random_perspective", "p": 1, "fill": FILL, "interpolation": interpolation}])
    plan, start = plan_for(line, 12), [[0, 0], [WIDTH - 1, 0], [WIDTH - 1, HEIGHT - 1], [0, HEIGHT - 1]]
    for row in range(12):
        end = line.steps[0].corners(HEIGHT, WIDTH, plan.draws[0][row])
        assert_like_torchvision(line, plan, row, lambda part, *how: F.perspective(part, start, end, *how))  # noqa: B023


def theirs(transform, count=1500):
    torch.manual_seed(0)
    image = torch.zeros(3, HEIGHT, WIDTH)
    return [transform.make_params([image]) for _ in range(count)]


@pytest.mark.parametrize(
    ("op", "transform", "arguments"),
    [
        ("random_resize", v2.RandomResize, {"min_size": 20, "max_size": 26}),
        ("random_shortest_size", v2.RandomShortestSize, {"min_size": [20, 31, 60], "max_size": 80}),
        ("scale_jitter", v2.ScaleJitter, {"target_size": (50, 90), "scale_range": (0.3, 2)}),
    ],
)
def test_random_sizes_are_torchvisions(op, transform, arguments):
    line, reference = pipeline([{"op": op, **arguments}]), transform(**arguments)
    plan, empty = plan_for(line, 1500), torch.zeros(1, HEIGHT, WIDTH, dtype=torch.uint8)
    ours = [line.steps[0].size_for(HEIGHT, WIDTH, uniform) for (uniform,) in plan.draws[0]]
    expected = [reference.transform(empty, params).shape[1:] for params in theirs(reference)]
    assert_same_distribution(ours, expected)
    assert op == "scale_jitter" or set(ours) == set(expected)
    for row in range(4):
        resized = np.asarray(F.resize(Image.fromarray(SMOOTH), list(ours[row])))
        np.testing.assert_allclose(run(line, SMOOTH, plan, row).array, resized, rtol=0, atol=1)


def test_affine_parameters_are_distributed_as_torchvisions():
    line = pipeline([{"op": "random_affine", **AFFINE}])
    plan = plan_for(line, 1500)
    expected = []
    for params in theirs(v2.RandomAffine(**AFFINE)):
        a, b, _, d, e, _ = F._geometry._get_inverse_affine_matrix([0, 0], **params)
        expected.append([a, b, d, e, *params["translate"]])
    ours = np.hstack([plan.draws[0][:, :4], np.rint(plan.draws[0][:, 4:] * (WIDTH, HEIGHT))])
    assert_same_distribution(ours, expected)


def test_perspective_parameters_are_distributed_as_torchvisions():
    line = pipeline([{"op": "random_perspective", "p": 1}])
    plan = plan_for(line, 500)
    ours = [annotated_sample(line, SMOOTH, RECORD, ["transform"], plan, row)["transform"] for row in range(500)]
    inverses = np.linalg.inv(ours).reshape(-1, 9)
    coefficients = [params["coefficients"] for params in theirs(v2.RandomPerspective(p=1))]
    assert_same_distribution((inverses[:, :8] / inverses[:, 8:]).round(4), np.round(coefficients, 4))


def test_output_size_is_a_window_around_the_middle():
    affine = {"op": "random_affine", "degrees": 30, "scale": [0.5, 2], "interpolation": "bilinear"}
    window, whole = (
        pipeline([affine | {"output_size": [20, 30]}]),
        pipeline([affine, {"op": "center_crop", "size": [20, 30]}]),
    )
    np.testing.assert_allclose(run(window, SMOOTH).array, run(whole, SMOOTH).array, rtol=0, atol=1)


@pytest.mark.parametrize("op", ["random_perspective", "random_affine"])
@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 9, 1), (2, 2, 4), (30, 3, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_any_shape_and_type_keeps_a_flat_picture_flat(op, shape, dtype):
    more = {"distortion_scale": 1} if op == "random_perspective" else {"degrees": 0, "scale": [0.01, 40]}
    line = pipeline(
        [{"op": "decode", "channels": 0}, {"op": op, "p": 1, "interpolation": "bilinear", "fill": 77, **more}]
    )
    plan = plan_for(line, 20)
    for row in range(20):
        image = run(line, np.full(shape, 77, dtype), plan, row).array
        assert (image.shape, image.dtype) == (shape, dtype)
        np.testing.assert_allclose(image, 77, rtol=1e-6)


def test_scaling_up_decodes_only_what_is_shown_and_a_later_crop_changes_no_pixel():
    affine = {"op": "random_affine", "degrees": 0, "scale": [2, 2], "interpolation": "bilinear"}
    line, picture, out = pipeline([affine]), Stingy(SMOOTH), np.empty(0, np.uint8)
    whole = line.run(plan_for(line, 1), 0, picture, out)["image"].array
    assert picture.boxes == [(11, 17, 24, 36)]
    line = pipeline([affine, {"op": "flip"}, {"op": "crop_or_pad", "size": [11, 40]}])
    assert np.array_equal(
        line.run(plan_for(line, 1), 0, Pixels(SMOOTH), out)["image"].array, whole[17:28, ::-1][:, 15:55]
    )
