"""The rules of boxes, masks, keypoints and class maps."""

import io

import numpy as np
import pytest
from PIL import Image

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._decoders.base import Pixels
from queuesvc._decoders.exif import inverse, orient
from queuesvc._sources.annotations.base import Rle
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.sample import Sample
from support.transforms.annotated import OneRecord, annotated_sample, rectangle, targets_of
from support.transforms.recipes import noise, pipeline

BLACK = np.zeros((20, 30, 3), np.uint8)
BOXES = [[2, 3, 10, 9], [20, 10, 28, 18]]
TWO = OneRecord(
    BOXES, [rectangle(*box) for box in BOXES], [[[3, 4, 2], [9, 8, 1]], [[21, 11, 2], [0, 0, 0]]], size=(20, 30)
)
ALL = ["boxes", "masks", "keypoints", "segmentation"]


def sample(steps, record=TWO, names=ALL, picture=BLACK, **options):
    return annotated_sample(pipeline(steps), picture, record, names, **options)


def bounds(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def test_untouched_targets_are_the_annotations():
    parts = sample([])
    assert {name: (array.dtype.name, array.shape) for name, array in parts.items()} == {
        "image": ("uint8", (20, 30, 3)),
        "boxes": ("float32", (2, 4)),
        "object_labels": ("int32", (2,)),
        "crowd": ("bool", (2,)),
        "ids": ("int64", (2,)),
        "masks": ("uint8", (2, 20, 30)),
        "keypoints": ("float32", (2, 2, 3)),
        "segmentation": ("uint8", (20, 30)),
    }
    assert parts["boxes"].tolist() == list(map(bounds, parts["masks"])) == BOXES
    assert parts["keypoints"].tolist() == TWO.keypoints
    assert np.array_equal(parts["segmentation"], parts["masks"][0] + 2 * parts["masks"][1])


def test_a_record_may_have_no_objects():
    parts = sample([{"op": "flip"}], OneRecord([], [], np.zeros((0, 2, 3))), flip_pairs=[[0, 1]])
    assert [parts[name].shape for name in ALL] == [(0, 4), (0, 20, 30), (0, 2, 3), (20, 30)]
    assert not parts["segmentation"].any()


def test_fractions_are_of_the_picture():
    scale = np.array([30, 20])
    regions = [[region[0] / scale] for region in TWO.regions]
    record = OneRecord(BOXES / np.tile(scale, 2), regions, TWO.keypoints / np.array([30, 20, 1]), normalized=True)
    for name, array in sample([], record).items():
        np.testing.assert_array_equal(array, sample([])[name])


def test_a_flip_is_width_minus_x_and_swaps_left_and_right():
    parts = sample([{"op": "flip"}], flip_pairs=[[0, 1]])
    assert parts["boxes"].tolist() == [[20, 3, 28, 9], [2, 10, 10, 18]]
    assert parts["keypoints"][0].tolist() == [[21, 8, 1], [27, 4, 2]]
    assert parts["keypoints"][1, :, 2].tolist() == [0, 2]
    upside_down = sample([{"op": "flip", "direction": "vertical"}], flip_pairs=[[0, 1]])
    assert upside_down["keypoints"][0].tolist() == [[9, 12, 1], [3, 16, 2]]
    assert sample([{"op": "flip"}] * 2, flip_pairs=[[0, 1]])["keypoints"].tolist() == TWO.keypoints


def test_what_a_crop_removed_does_not_come_back_with_padding():
    parts = sample([{"op": "center_crop", "size": [20, 18]}, {"op": "pad", "padding": [6, 0]}])
    assert parts["boxes"].tolist() == list(map(bounds, parts["masks"])) == [[6, 3, 10, 9], [20, 10, 24, 18]]
    assert parts["keypoints"][0, :, 2].tolist() == [0, 1]
    assert (parts["segmentation"][:, :6] == 255).all()


def test_an_object_with_a_side_under_one_pixel_goes_with_all_its_parts():
    crop = [{"op": "center_crop", "size": [20, 12]}]
    record = OneRecord([[2, 3, 9.9, 9], [20, 10, 28, 18]], TWO.regions, TWO.keypoints)
    parts = sample(crop, record)
    assert parts["boxes"].tolist() == [[11, 10, 12, 18]]
    assert [parts[name].tolist() for name in ("object_labels", "crowd", "ids")] == [[1], [True], [101]]
    assert bounds(parts["masks"][0]) == [11, 10, 12, 18]
    assert parts["keypoints"].shape == (1, 2, 3)
    assert (parts["segmentation"][3:9, 0] == 1).all()
    assert sample(crop, record, evaluation=True)["ids"].tolist() == [100, 101]


def test_a_box_that_was_cropped_away_does_not_regain_an_area_by_turning():
    steps = [{"op": "center_crop", "size": [20, 10]}, {"op": "rotate", "degrees": [45, 45], "expand": True}]
    assert sample(steps)["ids"].tolist() == []


def test_a_box_that_sticks_out_of_its_picture_is_clipped_to_it():
    parts = sample([{"op": "pad", "padding": 5}], OneRecord([[-3, 2, 40, 9]]), ["boxes"])
    assert parts["boxes"].tolist() == [[5, 7, 35, 14]]


@pytest.mark.parametrize("size", [(7, 45), (10, 15), (50, 20), (33, 64)])
@pytest.mark.parametrize("flip_first", [False, True])
def test_masks_take_the_nearest_pixel_by_centres(size, flip_first):
    ids = noise(20, 30)
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(size, ids.shape, strict=True))
    steps = [{"op": "resize", "size": size}, {"op": "flip"}][:: -1 if flip_first else 1]
    expected = ids[rows][:, ::-1][:, columns] if flip_first else ids[rows][:, columns][:, ::-1]
    assert np.array_equal(sample(steps, OneRecord(classes=ids), ["segmentation"])["segmentation"], expected)


@pytest.mark.parametrize(
    ("dtype", "fill", "expected"), [(np.uint8, 7, "uint8"), (np.uint8, -100, "int32"), (np.int32, 255, "int32")]
)
def test_class_maps_are_int32_when_bytes_do_not_hold_them(dtype, fill, expected):
    ids = noise(20, 30).astype(dtype) * (250 if dtype is np.int32 else 1)
    found = sample([{"op": "pad", "padding": 1}], OneRecord(classes=ids), ["segmentation"], mask_fill=fill)
    assert found["segmentation"].dtype == expected
    assert np.array_equal(found["segmentation"], np.pad(ids.astype(int), 1, constant_values=fill))


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
def test_repeated_pixels_keep_their_classes(mode):
    picture, steps = noise(20, 30, 3), [{"op": "pad", "padding": [1, 2, 3, 4], "padding_mode": mode}, {"op": "flip"}]
    parts = sample(steps, OneRecord(classes=picture[..., 0]), ["segmentation"], picture)
    assert np.array_equal(parts["segmentation"], parts["image"][..., 0])


def test_the_smaller_of_two_objects_is_painted_on_top():
    boxes = [[5, 5, 8, 8], [0, 0, 20, 20], [10, 10, 12, 12]]
    record = OneRecord(boxes, [rectangle(*box) for box in boxes], object_classes=["name"] * 300)
    classes = sample([], record, ["segmentation"])["segmentation"]
    assert classes.dtype == np.int32
    assert [classes[6, 6], classes[1, 1], classes[11, 11], classes[1, 25]] == [1, 2, 3, 0]


def test_object_masks_may_come_from_a_picture():
    ids = np.zeros((20, 30), np.uint8)
    ids[3:9, 2:10], ids[10:18, 20:28], ids[0] = 1, 2, 255
    steps = [{"op": "resize", "size": 40}, {"op": "pad", "padding": 2}]
    assert np.array_equal(sample(steps, OneRecord(BOXES, object_ids=ids), ["masks"])["masks"], sample(steps)["masks"])


@pytest.mark.parametrize(
    ("record", "name", "message"),
    [
        (OneRecord(classes=noise(20, 31)), "segmentation", "its mask is 20 x 31, but the picture is 20 x 30"),
        (OneRecord(BOXES, object_ids=noise(30, 20)), "masks", "its object mask is 30 x 20"),
        (OneRecord(BOXES[:1], [Rle(np.array([4], np.uint32), 2, 2)]), "masks", "its run-length mask is 2 x 2"),
        (OneRecord(BOXES[:1], [rectangle(0, 0, 1e9, 5)]), "masks", "a polygon has a corner"),
    ],
)
def test_a_mask_that_does_not_fit_its_picture_is_a_bad_record(record, name, message):
    with pytest.raises(BadRecord, match=message):
        sample([], record, [name])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("exif", [True, False])
@pytest.mark.parametrize("min_side", [None, 20])
@pytest.mark.parametrize("belongs_to", ["upright", "stored"])
def test_annotations_follow_orientation_and_reduced_decoding(orientation, exif, min_side, belongs_to):
    upright = np.zeros((89, 121, 3), np.uint8)  # The sides are no multiples of the reduction, which is 4.
    upright[16:48, 72:] = 255
    stored, file, tags = orient(upright, inverse(orientation)), io.BytesIO(), Image.Exif()
    tags[0x0112] = orientation
    Image.fromarray(stored).save(file, "JPEG", exif=tags, quality=100)
    # Where both have one size, annotations belong to the upright picture.
    mask = (stored if belongs_to == "stored" and orientation >= 5 else upright)[..., 0] // 255
    record = OneRecord([bounds(mask)], [rectangle(*bounds(mask))], classes=mask, size=mask.shape)
    steps = [{"op": "decode", "exif": exif, "min_side": min_side}]
    parts = sample(steps, record, ["masks", "segmentation"], file.getvalue())
    assert max(parts["image"].shape) == (31 if min_side else 121)
    white = parts["image"][..., 0] > 127
    assert np.array_equal(parts["segmentation"], white)
    assert np.array_equal(parts["masks"][0], white)
    np.testing.assert_allclose(parts["boxes"][0], bounds(white), atol=0.75 if min_side else 0)


def test_steps_see_boxes_and_shares_and_can_drop_objects():
    one = Sample(Canvas(Pixels(BLACK), Limits()), targets_of(pipeline([]), BLACK, TWO, ALL))
    one.crop(0, 6, 20, 24)
    assert one.objects.boxes.tolist() == [[0, 3, 4, 9], [14, 10, 22, 18]]
    assert one.objects.shares.tolist() == [0.5, 1]
    one.objects.keep(one.objects.shares > 0.5)
    assert one.finish(np.empty(0, np.uint8), True)["ids"].array.tolist() == [101]


def test_the_targets_of_several_samples_are_joined_at_offsets():
    names = [*ALL, "transform"]
    one, other = (Sample(Canvas(Pixels(BLACK), Limits()), targets_of(pipeline([]), BLACK, TWO, names)) for _ in "ab")
    other.mirror()
    one.join_targets([(other, 0, -12), (one, 20, 10)], (42, 40))
    parts = {name: part.array for target in one.targets for name, part in target.finish().items()}
    expected = [[8, 3, 16, 9], [12, 23, 20, 29], [30, 30, 38, 38]]
    assert parts["boxes"].tolist() == list(map(bounds, parts["masks"])) == expected
    assert parts["keypoints"][:, 0].tolist() == [[15, 4, 2], [13, 24, 2], [31, 31, 2]]
    assert bounds(parts["segmentation"] == 2) == expected[2]
    assert (parts["segmentation"] != 255).sum() == 20 * 18 + 20 * 30
    assert np.isnan(parts["transform"]).all()
