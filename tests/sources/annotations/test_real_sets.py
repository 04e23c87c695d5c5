"""Published sets as they were downloaded, against a reading of their files that shares no code with the product's."""

import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from queuesvc._base.errors import BadRecord
from queuesvc._sources.annotations.base import Rle
from queuesvc._sources.annotations.problems import Kind
from support import real_data
from support.sources import keys


def names(source):
    return [Path(key).name for key in keys(source)]


@pytest.mark.parametrize("path", ["coco", "coco/annotations/instances_val2017.json"])
def test_coco(opener, path):
    source, folder = opener.splits(real_data(path))["val"], real_data("coco/annotations")
    instances, people, captions = (
        json.loads((folder / f"{kind}_val2017.json").read_text())
        for kind in ("instances", "person_keypoints", "captions")
    )
    table, images = source.annotations(), {image["file_name"]: image for image in instances["images"]}
    assert table.summary.category_ids == sorted(category["id"] for category in instances["categories"])
    assert sorted(names(source)) == sorted(images)
    poses = {entry["id"]: entry["keypoints"] for entry in people["annotations"]}
    for index, name in enumerate(names(source)):
        image, found = images[name], table.objects(index, regions=True)
        entries = [entry for entry in instances["annotations"] if entry["image_id"] == image["id"]]
        assert found.size == (image["height"], image["width"])
        assert found.boxes.tolist() == [[x, y, x + w, y + h] for x, y, w, h in (entry["bbox"] for entry in entries)]
        assert [table.summary.category_ids[label] for label in found.labels] == [e["category_id"] for e in entries]
        assert found.ids.tolist() == [entry["id"] for entry in entries]
        assert found.crowd.tolist() == [bool(entry["iscrowd"]) for entry in entries]
        for region, entry in zip(found.regions, entries, strict=True):
            if isinstance(region, Rle):
                assert {"counts": region.counts.tolist(), "size": list(region[1:])} == entry["segmentation"]
            else:
                assert [polygon.ravel().tolist() for polygon in region] == entry["segmentation"]
        if path == "coco":
            assert found.keypoints.reshape(-1, 51).tolist() == [poses.get(e["id"], [0] * 51) for e in entries]
            texts = [entry["caption"] for entry in captions["annotations"] if entry["image_id"] == image["id"]]
            assert table.captions(index) == texts
    if path == "coco":
        assert table.summary.flip_pairs == [[left, left + 1] for left in range(1, 17, 2)]


@pytest.mark.parametrize(
    "path",
    ["cracks", "cracks/data.yaml", "coco8-seg", "coco8-seg/coco8-seg.yaml", "coco8-pose", "coco8-pose/coco8-pose.yaml"],
)
def test_yolo(opener, path):
    files = {file.stem: file for file in real_data("yolo/" + path.split("/")[0]).glob("**/labels/**/*.txt")}
    for source in opener.splits(real_data("yolo/" + path)).values():
        for index, name in enumerate(names(source)):
            rows = [list(map(float, line.split())) for line in files.pop(Path(name).stem).read_text().splitlines()]
            found = source.annotations().objects(index, regions=True)
            assert found.normalized
            assert found.labels.tolist() == [row[0] for row in rows]
            for number, (_, *row) in enumerate(rows):
                if "seg" in path:
                    points = np.reshape(row, (-1, 2))
                    assert np.array_equal(found.regions[number][0], points)
                    assert found.boxes[number].tolist() == [*points.min(axis=0), *points.max(axis=0)]
                else:
                    x, y, w, h = row[:4]
                    assert found.boxes[number].tolist() == [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
                if "pose" in path:
                    assert found.keypoints[number].ravel().tolist() == row[4:]
    assert not files


@pytest.mark.parametrize(
    ("path", "sizes"),
    [
        ("voc/VOC2012", {"train": 36}),
        ("voc/BCCD", {"train": 29, "val": 13, "test": 8, "trainval": 42}),
        ("voc/segmentation", {"train": 2}),
        ("masks/pets", {"train": 5}),
    ],
)
def test_voc(opener, path, sizes):
    files = {file.stem: ElementTree.parse(file).findall("object") for file in real_data(path).rglob("*.xml")}
    splits = opener.splits(real_data(path))
    assert {split: source.size for split, source in splits.items()} == sizes
    for source in splits.values():
        table = source.annotations()
        assert (source.classes, source.default_recipe) == ([], "ssd")
        assert table.summary.object_classes == sorted({e.findtext("name") for own in files.values() for e in own})
        for index, name in enumerate(names(source)):
            elements, found = files[Path(name).stem], table.objects(index)
            corners = [
                [float(e.findtext(f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax")] for e in elements
            ]
            assert (found.boxes + np.array([1, 1, 0, 0])).tolist() == corners
            assert [table.summary.object_classes[n] for n in found.labels] == [e.findtext("name") for e in elements]
            assert found.crowd.tolist() == [e.findtext("difficult") == "1" for e in elements]


@pytest.mark.parametrize(
    ("path", "split", "folder"),
    [("CamVid", "train", "trainannot"), ("CamVid", "val", "valannot"), ("pets", "train", "annotations/trimaps")],
)
def test_masks_in_a_folder(opener, path, split, folder):
    source = opener.splits(real_data("masks/" + path))[split]
    for index, name in enumerate(names(source)):
        expected = Image.open(real_data("masks") / path / folder / f"{Path(name).stem}.png")
        assert np.array_equal(source.annotations().class_mask(index), expected)


def test_masks_beside_their_pictures(opener):
    source = opener(real_data("masks/wbc"), mask_values=[0, 128, 255])
    assert (source.size, source.default_recipe) == (30, "segment")
    for index, name in enumerate(names(source)):
        levels = np.asarray(Image.open(real_data("masks/wbc/Dataset 1") / name.replace(".bmp", ".png")).convert("L"))
        assert np.array_equal(source.annotations().class_mask(index), levels // 127)


def test_palette_masks_keep_their_indices(opener):
    folder = real_data("voc/segmentation")
    table = opener(folder).annotations()
    assert np.array_equal(table.class_mask(0), Image.open(folder / "SegmentationClass/2007_000063.png"))
    assert np.array_equal(table.object_mask(0), Image.open(folder / "SegmentationObject/2007_000063.png"))
    with pytest.raises(BadRecord, match="no mask"):
        table.class_mask(1)


def test_captions(opener):
    folder = real_data("captions")
    expected = {file.stem: [file.read_text().strip()] for file in folder.glob("kohya/*/*.txt")}
    rows = list(csv.reader((folder / "flickr8k/captions.txt").read_text().splitlines()))[1:]
    for name, text in rows:
        expected.setdefault(Path(name).stem, []).append(text.strip())
    rest = (folder / "logograms/train/metadata.jsonl").read_text().strip()
    while rest:
        row, end = json.JSONDecoder().raw_decode(rest)
        expected.setdefault(Path(row["file_name"]).stem, []).append(row["text"])
        rest = rest[end:].strip()
    for name in ("kohya", "flickr8k", "logograms"):
        source = opener(folder / name)
        found = [source.annotations().captions(index) for index in range(source.size)]
        assert found == [expected[Path(name).stem] for name in names(source)]
    by_row = opener(folder / "flickr8k/captions.txt").annotations()
    assert [by_row.captions(index) for index in range(len(rows))] == [[text.strip()] for _, text in rows]


@pytest.mark.parametrize("path", ["", "train/metadata.jsonl"])
def test_imagefolder_objects(opener, path):
    folder = real_data("imagefolder_boxes")
    rows = map(json.loads, (folder / "train/metadata.jsonl").read_text().splitlines())
    expected, source = {row["file_name"]: row["objects"] for row in rows}, opener(folder / path)
    assert (source.classes, source.default_recipe) == ([], "ssd")
    for index, name in enumerate(names(source)):
        found, own = source.annotations().objects(index), expected.pop(name)
        assert found.boxes.tolist() == [[x, y, x + w, y + h] for x, y, w, h in own["bbox"]]
        assert found.labels.tolist() == own["category"]
    assert not expected


def test_detection_tfrecord(opener):
    source = opener(real_data("tfrecord/raccoon.record"))
    table, fields = source.annotations(), source.fields(np.arange(source.size))
    assert table.summary.object_classes == ["raccoon"]
    for index in range(source.size):
        corners = [json.loads(fields[f"image/object/bbox/{name}"][index]) for name in ("xmin", "ymin", "xmax", "ymax")]
        assert table.objects(index).boxes.T.tolist() == corners


@pytest.mark.parametrize(
    ("path", "split", "kind", "count"),
    [("yolo/cracks", "test", Kind.UNKNOWN_CLASS, 1), ("voc/BCCD", "trainval", Kind.SINGLE_PIXEL, 2)],
)
def test_known_faults_are_found_by_line(opener, path, split, kind, count):
    problems = opener.splits(real_data(path))[split].annotations().problems()
    assert [problem.kind for problem in problems] == [kind] * count
    assert all(", line " in problem.place for problem in problems)


@pytest.mark.parametrize(
    ("path", "fingerprint"),
    [
        ("coco", "364c08"),
        ("yolo/cracks", "12df81"),
        ("masks/CamVid", "5fbe65"),
        ("captions/flickr8k", "2e83c2"),
        ("captions/kohya", "74f4ba"),
        ("captions/logograms", "2e1413"),
        ("tfrecord/raccoon.record", "1f6f16"),
    ],
)
def test_what_the_first_release_read_right_is_unchanged(opener, path, fingerprint):
    source = opener.splits(real_data(path))["train"]
    assert (source.fingerprint[:6], source.default_recipe) == (fingerprint, "imagenet")
