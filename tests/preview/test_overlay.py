"""Targets, views and captions in a preview."""

import json

import numpy as np
from PIL import Image

from queuesvc._cli.main import main
from queuesvc._client.batch import Batch
from queuesvc._preview.overlay import SIDE, colour_of, draw_targets
from queuesvc._preview.rows import pictures_of, views_of
from support import real_data

BLACK = Image.new("RGB", (80, 40))
ZOOM = SIDE // 80


def test_box_mask_and_visible_keypoints_are_drawn_where_they_lie():
    mask = np.zeros((1, 64, 96), np.uint8)  # Padded, as in a batch of several sizes.
    mask[0, 20:30, 40:50] = 1
    objects = {
        "boxes": np.array([[30, 10, 60, 35]], np.float32),
        "labels": np.array([3]),
        "masks": mask,
        "keypoints": np.array([[[10, 30, 2], [70, 30, 0]]], np.float32),
    }
    pixels = np.array(draw_targets(BLACK, (40, 80), objects, None, ["a", "b", "c", "<d>"]))
    assert pixels.shape == (40 * ZOOM, SIDE, 3)
    assert tuple(pixels[20 * ZOOM, 30 * ZOOM]) == tuple(pixels[35 * ZOOM, 45 * ZOOM]) == colour_of(3)
    inside = pixels[11 * ZOOM : 34 * ZOOM, 31 * ZOOM : 59 * ZOOM].any(-1)
    assert np.array_equal(inside, mask[0, 11:34, 31:59].repeat(ZOOM, 0).repeat(ZOOM, 1))
    assert pixels[7 * ZOOM : 10 * ZOOM, 30 * ZOOM : 34 * ZOOM].any(), "the name stands above the box"
    assert tuple(pixels[30 * ZOOM, 10 * ZOOM]) == colour_of(0)
    assert not pixels[:, 65 * ZOOM :].any()


def test_class_map_tints_all_but_background_and_padding():
    classes = np.array([0, 1, 2, 255], np.uint8).repeat(20)[None].repeat(40, 0)
    colours = np.array(draw_targets(BLACK, (40, 80), None, classes, []))[0, :: SIDE // 4]
    assert np.array_equal(colours, np.array([(0, 0, 0), colour_of(1), colour_of(2), (0, 0, 0)]) // 2)


def test_views_stand_side_by_side():
    sides = [224, 224, *[96] * 8]
    images = [np.full((1, side, side, 3), number, np.uint8) for number, side in enumerate(sides)]
    sizes = [np.array([[side, side]]) for side in sides]
    batch = Batch(images, np.zeros(1, np.int32), valid=np.ones(1, bool), sizes=sizes, parts={})
    (sheet,) = pictures_of([views_of(batch, 0)], [])
    assert np.bincount(np.array(sheet)[..., 0].ravel())[:10].tolist() == [side * side for side in sides]


def test_command_shows_the_chosen_targets(tmp_path, capsys):
    coco = real_data("coco")
    arguments = ["--targets", "masks,caption", "--evaluation", "--no-shuffle", "--batch-size", "2", "--workers", "1"]
    assert main(["preview", str(coco), "-o", str(tmp_path / "grid.png"), "--json", *arguments]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    instances, captions = (
        json.loads((coco / "annotations" / f"{kind}_train2017.json").read_text())["annotations"]
        for kind in ("instances", "captions")
    )
    for row in rows:
        image = int(row["key"][-16:-4])
        assert row["caption"].startswith(f"{sum(each['image_id'] == image for each in instances)} object")
        assert row["text"] == next(each["caption"] for each in captions if each["image_id"] == image).strip()


def test_command_names_the_targets_that_it_did_not_draw(tmp_path, capsys):
    arguments = ["-o", str(tmp_path / "grid.png"), "--batch-size", "1", "--workers", "1"]
    assert main(["preview", str(real_data("masks/CamVid/val")), *arguments]) == 0
    assert "--targets takes any of segmentation" in capsys.readouterr().out
