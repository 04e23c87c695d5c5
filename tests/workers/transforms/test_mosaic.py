"""The pixels and targets of a mosaic. `tests/daemon/test_mosaics.py` has the choice of its partners."""

import numpy as np
import pytest
from PIL import Image

from queuesvc import NO_MOSAIC
from queuesvc._base.errors import BadRecord
from support.transforms.annotated import OneRecord, mosaic_of, rectangle
from support.transforms.recipes import inject, noise, pipeline, plan_for

SIZES = [(30, 40), (80, 50), (20, 15), (33, 100)]
FITTED = [(30, 40), (40, 25), (40, 30), (14, 40)]
MOSAIC = {"op": "mosaic", "size": 40}
AFFINE = {"op": "random_affine", "degrees": 0, "translate": [0.1, 0.1], "scale": [0.5, 1.5], "output_size": 40}
STRETCH = AFFINE | {"interpolation": "bilinear", "fill": 114}


def waves(number, height, width):
    y, x = np.indices((height, width)) + 0.5
    planes = [np.sin(3 * x / width + number + c) * np.cos(3 * y / height - c) for c in range(3)]
    return np.rint(127 + 120 * np.dstack(planes)).astype(np.uint8)


@pytest.mark.parametrize(("y", "x"), [(20, 20), (37, 59), (59, 31)])
def test_four_fitted_pictures_meet_at_the_centre(y, x):
    arrays, line = [noise(*size, 3, seed=n) for n, size in enumerate(SIZES)], pipeline([MOSAIC])
    plan = plan_for(line, 1)
    inject(line, plan, "mosaic", uniforms=[(y - 19.5) / 40, (x - 19.5) / 40, 0, 0, 0])
    expected = Image.new("RGB", (80, 80), (114,) * 3)
    for array, (height, width), (up, back) in zip(arrays, FITTED, [(1, 1), (1, 0), (0, 1), (0, 0)], strict=True):
        tile = Image.fromarray(array).resize((width, height), Image.BILINEAR)
        expected.paste(tile, (x - back * width, y - up * height))
    np.testing.assert_allclose(mosaic_of(line, plan, 0, arrays)[0]["image"], expected, rtol=0, atol=1)


@pytest.mark.parametrize("first", [MOSAIC, {"op": "letterbox", "size": 40}], ids=lambda step: step["op"])
@pytest.mark.parametrize("fill", [114, 0])
def test_sampling_once_gives_what_sampling_twice_gives_but_for_the_seams(first, fill):
    arrays = [waves(n, *size) for n, size in enumerate(SIZES)]
    steps = [first, STRETCH | {"fill": fill}, {"op": "random_flip"}]
    # A threshold of 256 changes nothing, but has the pixels made before the next step.
    once, twice = pipeline(steps), pipeline([steps[0], {"op": "solarize", "threshold": 256}, *steps[1:]])
    for row in range(20):
        one, other = (mosaic_of(line, plan_for(line, 20), row, arrays)[0]["image"] for line in (once, twice))
        errors = np.abs(one.astype(int) - other).max(axis=2)
        assert (errors > 3).mean() < 0.15
        assert np.median(errors) <= 1


def test_only_what_the_sample_shows_of_each_tile_is_decoded():
    line = pipeline([MOSAIC, STRETCH | {"translate": [0, 0], "scale": [2, 2]}])
    arrays, plan = [noise(80, 80, 3)] * 4, plan_for(line, 1)
    inject(line, plan, "mosaic", uniforms=[0.5, 0.5, 0, 0, 0])
    boxes = [picture.boxes for picture in mosaic_of(line, plan, 0, arrays)[1]]
    assert boxes == [[(59, 59, 21, 21)], [(59, 0, 21, 22)], [(0, 59, 22, 21)], [(0, 0, 22, 22)]]
    plan = plan_for(line, 1)
    inject(line, plan, "mosaic", uniforms=[0.9, 0.9, 0, 0, 0])
    assert [len(picture.boxes) for picture in mosaic_of(line, plan, 0, arrays)[1]] == [1, 0, 0, 0]


def painted(number, height, width):
    """A black picture whose object is a rectangle of one level, which tells the tile. Its keypoint is the middle."""
    box = [width // 5, height // 4, width * 4 // 5, height * 3 // 4]
    pixels, classes = np.zeros((height, width, 3), np.uint8), np.zeros((height, width), np.uint8)
    pixels[box[1] : box[3], box[0] : box[2]], classes[box[1] : box[3], box[0] : box[2]] = 130 + 40 * number, 1 + number
    middle = [[[(box[0] + box[2]) / 2, (box[1] + box[3]) / 2, 2]]]
    return pixels, OneRecord([box], [rectangle(*box)], middle, classes, size=(height, width))


@pytest.mark.parametrize("control", [0, NO_MOSAIC])
@pytest.mark.parametrize("degrees", [0, 30])
def test_marks_are_found_inside_the_moved_targets(control, degrees):
    arrays, records = zip(*(painted(n, 3 * h, 3 * w) for n, (h, w) in enumerate(SIZES)), strict=True)
    steps = [
        {"op": "mosaic", "size": 96, "unless": NO_MOSAIC},
        {"op": "letterbox", "size": 96, "when": NO_MOSAIC},
        STRETCH | {"output_size": 96, "degrees": degrees},
        {"op": "filter_boxes", "min_size": 6},
        {"op": "random_flip"},
    ]
    line, objects = pipeline(steps), 0
    plan = plan_for(line, 25, control)
    for row in range(25):
        parts, _ = mosaic_of(
            line, plan, row, arrays, records, ["boxes", "masks", "keypoints", "segmentation", "transform"]
        )
        image, classes = parts["image"][..., 0], parts["segmentation"]
        assert np.isnan(parts["transform"]).all() == (not control)
        assert (classes == 255).sum() < 300 or np.median(image[classes == 255]) == 114
        for box, mask, ((x, y, visible),) in zip(parts["boxes"], parts["masks"], parts["keypoints"], strict=True):
            if mask.sum() < 60:
                continue
            objects += 1
            number = np.bincount(classes[mask == 1]).argmax()
            mark = np.abs(image.astype(int) - (90 + 40 * number)) <= 1
            rows, columns = np.nonzero(mark & (classes == number))
            assert (mask == 1)[mark].mean() > 0.85 and (image[mask == 1] > 45 + 20 * number).mean() > 0.85
            found = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            assert (box[:2] <= np.add(found[:2], 0.5)).all() and (box[2:] >= np.subtract(found[2:], 0.5)).all()
            if not degrees:
                np.testing.assert_allclose(box, found, atol=2.01)
            assert not visible or classes[min(int(y), 95), min(int(x), 95)] == number
    assert objects >= (25 if control else 45)


def test_what_the_mosaics_edge_cuts_off_does_not_count_as_hidden():
    line = pipeline([MOSAIC, {"op": "filter_boxes", "min_visibility": 0.99}])
    plan, whole = plan_for(line, 1), OneRecord([[0, 0, 40, 40]])
    inject(line, plan, "mosaic", uniforms=[0] * 5)
    parts, _ = mosaic_of(line, plan, 0, [noise(40, 40, 3)] * 4, [whole] * 4, ["boxes"])
    assert parts["boxes"].tolist() == [[0, 0, 20, 20], [20, 0, 60, 20], [0, 20, 20, 60], [20, 20, 60, 60]]


def test_array_records_keep_their_type_and_must_agree_in_channels():
    line = pipeline([{"op": "decode", "channels": 0}, MOSAIC | {"fill": 0}, STRETCH | {"fill": 0}])
    half = np.full((9, 9, 2), 0.5, np.float32)
    image = mosaic_of(line, plan_for(line, 1), 0, [half] * 4)[0]["image"]
    assert image.dtype == np.float32 and set(np.unique(image)) <= {0, 0.5} and image.any()
    with pytest.raises(BadRecord, match="tiles of 2 and of 3 channel"):
        mosaic_of(line, plan_for(line, 1), 0, [half] * 3 + [noise(9, 9, 3)])
