"""Every geometric step moves every target: by marks that are painted into the picture, and against torchvision."""

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional

from queuesvc_workers.transforms.colour.auto_augment import OPERATIONS
from queuesvc_workers.transforms.sample import Sample
from support.transforms.annotated import OneRecord, annotated_sample, mosaic_of, rectangle
from support.transforms.recipes import MOVING_STEPS, inject, pipeline, plan_for

EXACT, SIZE = InterpolationMode.NEAREST_EXACT, (60, 84)
TARGETS = ["boxes", "masks", "keypoints", "segmentation"]
STEPS = [
    *MOVING_STEPS,
    {"op": "random_resized_crop", "size": [64, 56], "scale": [0.3, 1]},
    {"op": "center_crop", "size": [41, 95]},
    {"op": "crop_or_pad", "size": [67, 51]},
    {"op": "random_crop", "size": [70, 50], "padding": 3, "pad_if_needed": True},
    {"op": "random_iou_crop", "min_scale": 0.6, "sampler_options": [0, 0.1]},
]
"""Each geometric step, with arguments that leave colours alone and pad with black."""
NAMESAKES = [
    ({"op": "resize", "size": 75}, v2.Resize(75, EXACT)),
    ({"op": "resize", "size": 50, "max_size": 59}, v2.Resize(50, EXACT, max_size=59)),
    # With an odd amount of padding, torchvision's boxes can lie one pixel beside its own image.
    ({"op": "center_crop", "size": [41, 96]}, v2.CenterCrop([41, 96])),
    ({"op": "pad", "padding": [1, 2, 3, 4]}, v2.Pad([1, 2, 3, 4])),
    ({"op": "rotate", "degrees": [33, 33]}, v2.RandomRotation([33, 33])),
    ({"op": "rotate", "degrees": [-9, -9], "center": [30, 10]}, v2.RandomRotation([-9, -9], center=[30, 10])),
]
"""Steps with nothing left to chance, and the transform that means the same."""


def scene(seed):
    """A picture with a red, a green and a blue rectangle, and their annotations. The keypoint is the centre."""
    random, picture, boxes = np.random.default_rng(seed), np.zeros((*SIZE, 3), np.uint8), []
    for channel in range(3):
        left, top = 28 * channel + random.integers(8), random.integers(40)
        right, bottom = left + random.integers(12, 21), top + random.integers(12, 21)
        picture[top:bottom, left:right, channel] = 255
        boxes.append([left, top, right, bottom])
    centres = [[[(left + right) / 2, (top + bottom) / 2, 2]] for left, top, right, bottom in boxes]
    classes = (picture // 255) @ np.array([1, 2, 3], np.uint8)
    return picture, OneRecord(boxes, [rectangle(*box) for box in boxes], centres, classes)


def check_marks(parts, steps=(), edge_pixels=0):
    """Returns how many marks are in the sample. `edge_pixels` may disagree, if they lie on the edge of the padding."""
    image, labels, seen = parts["image"], parts["object_labels"].tolist(), 0
    drops_by_centre = any(step["op"] == "random_iou_crop" for step in steps)
    padding = parts["segmentation"] == 255
    around = np.lib.stride_tricks.sliding_window_view(np.pad(padding, 1, "edge"), (3, 3))
    on_edge = around.any((2, 3)) & ~around.all((2, 3))

    def check_none(wrong):
        assert wrong.sum() <= edge_pixels and on_edge[wrong].all()

    for channel in range(3):
        # Between these two levels a pixel is a blend of the mark and its surroundings.
        mark, clear = image[..., channel] > 235, image[..., channel] < 20
        painted = parts["segmentation"] == channel + 1
        check_none(mark & ~painted)
        check_none(clear & painted)
        if channel not in labels:
            assert drops_by_centre or min(mark.any(0).sum(), mark.any(1).sum()) <= 1
            continue
        box, mask, ((x, y, visibility),) = (parts[name][labels.index(channel)] for name in TARGETS[:3])
        assert np.array_equal(mask, painted)
        rows, columns = np.nonzero(mask)
        centres = np.stack([columns, rows], 1) + 0.5
        assert ((centres >= box[:2] - 1e-3) & (centres <= box[2:] + 1e-3)).all()
        if visibility:
            assert not clear[min(int(y), len(image) - 1), min(int(x), image.shape[1] - 1)]
        seen += bool(mark.any())
    check_none(padding & (image.max(-1) > 235))
    return seen


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step["op"])
def test_marks_are_found_inside_the_moved_targets(step):
    line = pipeline([step])
    plan = plan_for(line, 12)
    samples = (annotated_sample(line, *scene(row), TARGETS, plan, row) for row in range(12))
    assert sum(check_marks(parts, [step]) for parts in samples) >= 15


def test_marks_are_found_after_any_three_steps():
    random, seen = np.random.default_rng(0), 0
    for seed in range(80):
        steps = [STEPS[number] for number in random.integers(len(STEPS), size=3)]
        line = pipeline(steps)
        # A warp fills whole pixels of the image, which later steps resample, while a mask is sampled once.
        parts = annotated_sample(line, *scene(seed), TARGETS, plan_for(line, 1, seed=seed))
        seen += check_marks(parts, steps, edge_pixels=1)
    assert seen > 120


@pytest.mark.parametrize("name", OPERATIONS[1:6])
@pytest.mark.parametrize("op", ["trivial_augment", "rand_augment"])
def test_auto_augment_moves_the_targets(op, name):
    line = pipeline([{"op": op, "interpolation": "bilinear"}])
    plan = plan_for(line, 8)
    plan.draws[0][..., 0] = OPERATIONS.index(name)
    assert sum(check_marks(annotated_sample(line, *scene(row), TARGETS, plan, row)) for row in range(8)) >= 8


def as_tensors(record):
    return {
        "boxes": tv_tensors.BoundingBoxes(np.array(record.boxes, float), format="xyxy", canvas_size=SIZE),
        "masks": tv_tensors.Mask(record.classes == np.array([1, 2, 3])[:, None, None], dtype=torch.uint8),
        "keypoints": tv_tensors.KeyPoints(np.array(record.keypoints)[..., :2], canvas_size=SIZE),
    }


def replayed(value, method, *arguments):
    """What torchvision makes of a target for one call of a sample's geometric method."""
    if method == "crop":
        return functional.crop(value, *arguments)
    if method == "pad":
        return functional.pad(value, list(arguments[0]))
    if method == "resize":
        return functional.resize(value, list(arguments[0]), EXACT)
    if method == "warp":
        (height, width), (rows, columns) = functional.get_size(value), arguments[1]
        roomy = functional.pad(value, [0, 0, max(columns - width, 0), max(rows - height, 0)])
        warped = functional.perspective(roomy, None, None, coefficients=[*arguments[0].inverse, 0, 0][:8])
        return functional.crop(warped, 0, 0, rows, columns)
    flipped = (functional.horizontal_flip if method == "mirror" else functional.vertical_flip)(value)
    if isinstance(value, tv_tensors.KeyPoints):  # torchvision flips them to W - 1 - x, unlike boxes.
        flipped[..., int(method != "mirror")] += 1
    return flipped


def check_equal(parts, expected):
    """Asserts that boxes and keypoints are equal, and returns how many masks are not."""
    labels = parts["object_labels"]
    np.testing.assert_allclose(parts["boxes"], expected["boxes"].numpy()[labels], atol=1e-3)
    np.testing.assert_allclose(parts["keypoints"][..., :2], expected["keypoints"].numpy()[labels], atol=1e-3)
    # torch finds the nearest pixel in float32, so it may settle a tie, which is a whole row or column, the other way.
    differing = parts["masks"] != expected["masks"].numpy()[labels]
    return int(differing.any(axis=(1, 2)).sum())


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step["op"])
def test_the_same_parameters_give_torchvisions_targets(step, monkeypatch):
    calls = []
    for name in ("crop", "pad", "resize", "warp", "mirror", "flip_vertically"):

        def recorded(sample, *arguments, name=name, method=getattr(Sample, name)):  # noqa: B008
            calls.append((name, *arguments))
            method(sample, *arguments)

        monkeypatch.setattr(Sample, name, recorded)
    line, unequal_masks = pipeline([step]), 0
    plan = plan_for(line, 8)
    for row in range(8):
        picture, record = scene(row)
        calls.clear()
        parts, expected = annotated_sample(line, picture, record, TARGETS, plan, row), as_tensors(record)
        for call in calls:
            expected = {name: replayed(value, *call) for name, value in expected.items()}
        unequal_masks += check_equal(parts, expected)
    assert unequal_masks <= 2


def test_torchvisions_iou_crop_keeps_the_same_objects(monkeypatch):
    line, crop, dropped = pipeline([{"op": "random_iou_crop"}]), v2.RandomIoUCrop(sampler_options=[0], trials=1), 0
    plan = plan_for(line, 20)
    for row in range(20):
        picture, record = scene(row)
        parts = annotated_sample(line, picture, record, [*TARGETS, "transform"], plan, row)
        (height, width), (left, top) = parts["image"].shape[:2], -parts["transform"][:2, 2]
        if (height, width) == SIZE:
            continue
        # The draws that give torchvision the same window: its two sides, and then its corner.
        sides = (torch.tensor([width, height]) + 0.5) / torch.tensor(SIZE[::-1])
        corner = torch.tensor([left + 0.5, top + 0.5]) / torch.tensor([SIZE[1] - width, SIZE[0] - height])
        draws = iter([(sides - 0.3) / 0.7, corner])
        monkeypatch.setattr(torch, "rand", lambda _, draws=draws: next(draws))
        expected = crop(as_tensors(record) | {"image": tv_tensors.Image(picture.transpose(2, 0, 1))})
        assert np.array_equal(parts["image"], expected["image"].permute(1, 2, 0))
        assert check_equal(parts, expected) == 0
        assert parts["object_labels"].tolist() == expected["boxes"].any(1).nonzero().ravel().tolist()
        dropped += 3 - len(parts["boxes"])
    assert dropped >= 5


@pytest.mark.parametrize("row", range(6))
def test_a_mosaic_is_four_pictures_that_torchvision_resizes_and_places(row):
    line, scenes = pipeline([{"op": "mosaic", "size": 252, "fill": 0}]), [scene(4 * row + n) for n in range(4)]
    plan, (y, x) = plan_for(line, 1), np.random.default_rng(row).integers(126, 378, 2).tolist()
    inject(line, plan, "mosaic", uniforms=[(y - 125.5) / 252, (x - 125.5) / 252, 0, 0, 0])
    parts, _ = mosaic_of(line, plan, 0, *zip(*scenes, strict=True), TARGETS)
    tiles = []
    for (_, record), (up, back) in zip(scenes, [(1, 1), (1, 0), (0, 1), (0, 0)], strict=True):
        resized = v2.Resize([180, 252], EXACT)(as_tensors(record))
        padded = v2.Pad([x + 252 * (1 - back), y + 180 * (1 - up), 504, 504])(resized)
        tiles.append({name: functional.crop(value, 180, 252, 504, 504) for name, value in padded.items()})
    expected = {name: torch.cat([tile[name] for tile in tiles]) for name in tiles[0]}
    kept = (expected["boxes"][:, 2:] - expected["boxes"][:, :2] >= 1).all(1).nonzero().ravel().numpy()
    assert parts["object_labels"].tolist() == (kept % 3).tolist()
    assert check_equal(parts | {"object_labels": kept}, expected) == 0
    marks, masks = parts["image"].max(-1), expected["masks"].any(0).bool().numpy()
    assert masks[marks > 235].all() and not masks[marks < 20].any()


@pytest.mark.parametrize(("step", "transform"), NAMESAKES, ids=[step["op"] for step, _ in NAMESAKES])
def test_a_step_equals_its_namesake_in_torchvision(step, transform):
    for seed in range(4):
        picture, record = scene(seed)
        parts = annotated_sample(pipeline([step]), picture, record, TARGETS)
        expected = transform(as_tensors(record))
        assert check_equal(parts, expected) == 0
        sides = expected["boxes"][:, 2:] - expected["boxes"][:, :2]
        assert parts["object_labels"].tolist() == (sides >= 1).all(1).nonzero().ravel().tolist()
