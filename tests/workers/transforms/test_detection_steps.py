"""Crops by boxes, larger canvases, dropping objects and the detectors' colour steps."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from queuesvc._base.errors import BadRecord
from support.transforms.annotated import OneRecord, annotated_sample, targets_of
from support.transforms.distributions import assert_same_distribution
from support.transforms.recipes import Stingy, noise, pipeline, plan_for, run

PICTURE = noise(40, 60, 3)
BOXES = [[5, 4, 30, 30], [25, 15, 58, 38], [44, 2, 50, 9]]
RECORD = OneRecord(BOXES, size=(40, 60))


def tensor_boxes(boxes=BOXES):
    return tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(40, 60), dtype=torch.float32)


def samples(steps, count, record=RECORD):
    line = pipeline(steps)
    plan = plan_for(line, count)
    return [annotated_sample(line, PICTURE, record, ["boxes", "transform"], plan, row) for row in range(count)]


def window(sample):
    """The top, left, height and width of the picture's part that an unscaled sample shows."""
    return [-int(sample["transform"][1, 2]), -int(sample["transform"][0, 2]), *sample["image"].shape[:2]]


def test_iou_crops_are_distributed_as_torchvisions_and_keep_the_same_boxes():
    torch.manual_seed(0)
    crop, image = v2.RandomIoUCrop(trials=8), tv_tensors.Image(PICTURE.transpose(2, 0, 1))
    drawn = [crop.make_params([image, tensor_boxes()]) for _ in range(700)]
    theirs = [
        [p["top"], p["left"], p["height"], p["width"], p["is_within_crop_area"].sum()] if p else [0, 0, 40, 60, 3]
        for p in drawn
    ]
    ours = samples([{"op": "random_iou_crop", "trials": 8}], 1500)
    assert_same_distribution([[*window(sample), len(sample["boxes"])] for sample in ours], theirs)
    centres = np.reshape(BOXES, (3, 2, 2)).mean(axis=1)
    for sample in ours[:50]:
        top, left, height, width = window(sample)
        inside = ((centres > (left, top)) & (centres < (left + width, top + height))).all(axis=1)
        assert np.array_equal(sample["image"], PICTURE[top : top + height, left : left + width])
        assert np.array_equal(sample["boxes"], v2.functional.crop(tensor_boxes(), top, left, height, width)[inside])
        assert sample["object_labels"].tolist() == inside.nonzero()[0].tolist()


@pytest.mark.parametrize("boxes", [[], [[1, 1, 3, 3]]])
def test_an_overlap_that_cannot_be_reached_gives_no_crop(boxes):
    for sample in samples([{"op": "random_iou_crop", "sampler_options": [0.9]}], 3, OneRecord(boxes)):
        assert np.array_equal(sample["image"], PICTURE)


def test_zooming_out_is_torchvisions():
    torch.manual_seed(0)
    zoom, image = v2.RandomZoomOut([1, 2, 3], p=1), tv_tensors.Image(PICTURE.transpose(2, 0, 1))
    ours, paddings = samples([{"op": "random_zoom_out", "fill": [1, 2, 3], "p": 1}], 600), []
    for top, left, height, width in map(window, ours):
        paddings.append([-left, -top, width - 60 + left, height - 40 + top])
    assert_same_distribution(paddings, [zoom.make_params([image])["padding"] for _ in range(2000)])
    for sample, padding in zip(ours[:10], paddings, strict=False):
        assert np.array_equal(sample["image"], zoom.transform(image, {"padding": padding}).permute(1, 2, 0))
        assert np.array_equal(sample["boxes"], zoom.transform(tensor_boxes(), {"padding": padding}))


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("size", [[9, 7], [50, 64], [300, 280]])
def test_resizing_only_near_the_picture_gives_the_bytes_of_resizing_the_whole_canvas(interpolation, size):
    zoom = [{"op": "random_zoom_out", "fill": [123, 0, 255], "p": 1}, {"op": "random_crop", "size": [40, 55]}]
    resize = [{"op": "resize", "size": size, "interpolation": interpolation}, {"op": "random_flip"}]
    for steps in (zoom, zoom[:1]):
        lazy, first, second = pipeline(steps + resize), pipeline(steps), pipeline(resize)
        for row in range(8):
            canvas = run(first, PICTURE, plan_for(first, 8), row).array
            expected = run(second, canvas, plan_for(second, 8), row).array
            assert np.array_equal(run(lazy, PICTURE, plan_for(lazy, 8), row).array, expected)


def test_fixed_size_crop_cuts_where_it_can_and_pads_the_far_edges():
    made = samples([{"op": "fixed_size_crop", "size": [45, 57], "fill": 7}], 60)
    assert {tuple(window(sample)) for sample in made} == {(0, left, 45, 57) for left in range(4)}
    for sample in made:
        assert np.array_equal(sample["image"][:40], PICTURE[:, window(sample)[1] :][:, :57])
        assert (sample["image"][40:] == 7).all()
    diagonal = samples([{"op": "fixed_size_crop", "size": [37, 57], "diagonal": True}], 60)
    assert {tuple(window(sample)[:2]) for sample in diagonal} == {(n, n) for n in range(4)}


@pytest.mark.parametrize(
    ("arguments", "top", "left", "height", "width"),
    [
        ({"size": 32}, 5, 0, 21, 32),
        ({"size": 32, "center": False}, 0, 0, 21, 32),
        ({"size": [80, 125]}, 0, 2, 80, 120),
        ({"size": [80, 125], "scale_up": False}, 20, 32, 40, 60),
    ],
)
def test_letterbox(arguments, top, left, height, width):
    (sample,) = samples([{"op": "letterbox", **arguments}], 1)
    expected = np.full(sample["image"].shape, 114)
    expected[top : top + height, left : left + width] = Image.fromarray(PICTURE).resize((width, height), Image.BILINEAR)
    np.testing.assert_allclose(sample["image"], expected, rtol=0, atol=1)
    np.testing.assert_allclose(
        sample["boxes"], np.multiply(BOXES, [width / 60, height / 40] * 2) + [left, top] * 2, 1e-6
    )


@pytest.mark.parametrize("arguments", [{}, {"min_size": 6}, {"min_size": 6.5}, {"min_area": 650}, {"min_area": 651}])
def test_filter_boxes_keeps_what_torchvision_keeps(arguments):
    boxes = [*BOXES, [3, 3, 3.5, 20]]
    (sample,) = samples([{"op": "filter_boxes", **arguments}], 1, OneRecord(boxes))
    theirs = v2.SanitizeBoundingBoxes(**arguments)({"boxes": tensor_boxes(boxes), "labels": torch.arange(4)})
    assert sample["object_labels"].tolist() == theirs["labels"].tolist()


@pytest.mark.parametrize(
    ("arguments", "kept"),
    [({"min_visibility": 0.61}, [1]), ({"min_visibility": 0.59}, [1, 2]), ({"max_aspect_ratio": 7}, [0, 1])],
)
def test_filter_boxes_by_visible_share_and_aspect_ratio(arguments, kept):
    record = OneRecord([[0, 0, 20, 20], [20, 10, 30, 20], [35, 10, 60, 12]])
    crop, resize = {"op": "center_crop", "size": [40, 40]}, {"op": "resize", "size": 80}
    (sample,) = samples([crop, resize, {"op": "filter_boxes", **arguments}], 1, record)
    assert sample["object_labels"].tolist() == kept


def test_photometric_distort_draws_and_changes_as_torchvision_does():
    line, reference = pipeline([{"op": "photometric_distort", "p": 0.6}]), v2.RandomPhotometricDistort(p=0.6)
    plan, image = plan_for(line, 3000), torch.from_numpy(PICTURE).permute(2, 0, 1)
    assert plan.active.all()
    orders = [(0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)]
    names = [f"{name}_factor" for name in ("brightness", "contrast", "saturation", "hue")]
    ours = [
        {name: drawn[n] if drawn[4 + n] else None for n, name in enumerate(names)}
        | {"contrast_before": bool(drawn[8]), "channel_permutation": torch.tensor(orders[int(drawn[9])])}
        for drawn in plan.draws[0].tolist()
    ]

    def numbers(params):
        order = (0, 1, 2) if params["channel_permutation"] is None else tuple(params["channel_permutation"].tolist())
        return [*(params[name] or -1 for name in names), params["contrast_before"], orders.index(order)]

    torch.manual_seed(0)
    assert_same_distribution([*map(numbers, ours)], [numbers(reference.make_params([image])) for _ in range(3000)])
    for row in range(24):
        expected = reference.transform(tv_tensors.Image(image), ours[row]).permute(1, 2, 0).numpy()
        errors = np.abs(run(line, PICTURE, plan, row).array.astype(int) - expected)
        assert errors.max() <= 4 and errors.mean() < 1.2  # Each of up to four changes rounds in its own way.


def test_hsv_is_ultralytics_rule_on_opencv_within_its_rounding():
    cv2 = pytest.importorskip("cv2")
    line = pipeline([{"op": "hsv"}])
    plan = plan_for(line, 2000)
    assert_same_distribution(plan.draws[0], np.linspace([-0.015, 0.3, 0.6], [0.015, 1.7, 1.4], 2000))
    for row, (turn, *gains) in enumerate(plan.draws[0][:10]):
        hue, *others = cv2.split(cv2.cvtColor(PICTURE, cv2.COLOR_RGB2HSV))
        planes = [
            (hue + turn * 180) % 180,
            *(np.minimum(plane * gain, 255) for plane, gain in zip(others, gains, strict=True)),
        ]
        expected = cv2.cvtColor(np.dstack(planes).astype(np.uint8), cv2.COLOR_HSV2RGB)
        assert np.abs(run(line, PICTURE, plan, row).array.astype(int) - expected).mean() < 2.5


@pytest.mark.parametrize("step", [{"op": "hsv"}, {"op": "photometric_distort", "p": 1}], ids=lambda step: step["op"])
def test_colour_steps_take_gray_and_name_other_channels(step):
    line = pipeline([{"op": "decode", "channels": 0}, step])
    gray = run(line, PICTURE[..., :1]).array
    assert gray.shape == (40, 60, 1) and not np.array_equal(gray, PICTURE[..., :1])
    with pytest.raises(BadRecord, match=f"4 channels, but {step['op']}"):
        run(line, noise(4, 4, 4))


def test_ssd_decodes_only_its_crop():
    line = pipeline(
        [{"op": "random_iou_crop", "sampler_options": [0]}, {"op": "resize", "size": 16}, {"op": "photometric_distort"}]
    )
    picture, targets = Stingy(PICTURE), targets_of(line, PICTURE, RECORD, ["boxes"])
    line.run(plan_for(line, 1), 0, picture, np.empty(0, np.uint8), targets)
    assert picture.boxes == [tuple(window(samples([{"op": "random_iou_crop", "sampler_options": [0]}], 1)[0]))]
