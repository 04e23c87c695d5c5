"""Drawn imitations of the layouts that people have, tidy and untidy."""

import io
import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

from queuesvc._base.errors import BadRecord, ConfigError
from queuesvc._base.limits import Limits
from queuesvc._cli.check.annotations import check_annotations
from queuesvc._sources.annotations import readers
from queuesvc._sources.annotations.readers import mask_classes
from queuesvc._sources.annotations.readers.regions import bounds_of, parse_region, run_lengths_of
from support import record_files
from support.sources import keys

MASK = np.arange(48, dtype=np.uint8).reshape(6, 8) % 3


def encoded(pixels, form="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, form)
    return file.getvalue()


def write(root, files):
    """None stands for a photograph of 6 x 8 pixels, an array for a PNG, and a dict for JSON."""
    for name, content in files.items():
        if content is None:
            content = encoded(record_files.pixels(6, 8, 3), "PNG" if name.endswith("png") else "JPEG")
        elif isinstance(content, np.ndarray):
            content = encoded(content)
        elif not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def coco(*names, **changes):
    images = [{"id": id, "file_name": name, "height": 6, "width": 8} for id, name in enumerate(names)]
    entries = [
        {"id": 10 + id, "image_id": id, "category_id": 7, "bbox": [1, 2, 3, 3]} | changes for id in range(len(names))
    ]
    return {"images": images, "annotations": entries, "categories": [{"id": 7, "name": "b"}, {"id": 2, "name": "a"}]}


def voc(name="cat", right=4):
    box = f"<bndbox><xmin>2</xmin><ymin>3</ymin><xmax>{right}</xmax><ymax>5</ymax></bndbox>"
    return f"<annotation>\n<object><part><name>head</name></part><name>{name}</name>{box}</object>\n</annotation>"


ROW = "1 0.3125 0.5 0.375 0.5\n"
YAML = "train: {}\nval: {}\nnames: [a, b]\ndownload: exit 1\n"
BOXED = {
    "roboflow coco": {
        **{"train/a.jpg": None, "train/_annotations.coco.json": coco("a.jpg")},
        **{"valid/a.jpg": None, "valid/_annotations.coco.json": coco("a.jpg")},
    },
    "coco with one folder of pictures": {
        **{"images/a.jpg": None, "annotations/train.json": coco("a.jpg")},
        **{"images/b.jpg": None, "annotations/val.json": coco("C:\\data\\b.jpg")},
    },
    "coco under images": {
        **{"images/train2017/a.jpg": None, "annotations/instances_train2017.json": coco("a.jpg")},
        **{"images/val2017/a.jpg": None, "annotations/instances_val2017.json": coco("a.jpg")},
    },
    "yolo with lists": {
        **{"images/a.jpg": None, "labels/a.txt": ROW, "images/b.jpg": None, "labels/b.txt": ROW},
        **{
            "train.txt": "./images/a.jpg",
            "val.txt": "/home/x/set/images/b.jpg",
            "set.yaml": YAML.format("train.txt", "val.txt"),
        },
    },
    "yolo with another machine's paths": {
        **{"train/images/a.jpg": None, "train/labels/a.txt": ROW, "val/images/b.jpg": None, "val/labels/b.txt": ROW},
        "data.yaml": YAML.format("/content/set/train/images", "/content/set/val/images"),
    },
    "coco with one flat folder, and the file that it was split from": {
        **{"a.jpg": None, "train.json": coco("a.jpg"), "b.jpg": None, "val.json": coco("b.jpg")},
        "all.json": coco("a.jpg", "b.jpg"),
    },
    "coco whose splits list other categories, with numbers in quotes": {
        **{"train/a.jpg": None, "train.json": coco("a.jpg", image_id="0", category_id="7", bbox=["1", "2.0", 3, 3])},
        **{"val/b.jpg": None, "val.json": coco("b.jpg") | {"categories": [{"id": "7", "name": "b"}]}},
    },
    "yolo with capitals, Label Studio's notes, and a COCO file for one split": {
        **{"Images/Train/a.jpg": None, "Labels/Train/a.txt": ROW, "Images/Val/b.jpg": None, "Labels/Val/b.txt": ROW},
        "data.yaml": "Train: Images/Train\nValidation: Images/Val\nnames: {0: a, 1: b}",
        "notes.json": {"categories": [{"id": 0, "name": "a"}], "info": {}},
        "instances_val.json": coco("b.jpg", category_id=2),
    },
    "darknet": {"train/a.jpg": None, "train/a.txt": ROW, "val/b.jpg": None, "val/b.txt": ROW, "classes.txt": "a\nb\n"},
    "vocdevkit": {
        **{f"VOCdevkit/VOC2007/JPEGImages/{stem}.jpg": None for stem in "abc"},
        **{f"VOCdevkit/VOC2007/Annotations/{stem}.xml": voc("a" if stem == "c" else "b") for stem in "abc"},
        **{"VOCdevkit/VOC2007/ImageSets/Main/train.txt": "a\n", "VOCdevkit/VOC2007/ImageSets/Main/val.txt": "b\n"},
        "VOCdevkit/VOC2007/ImageSets/Main/cat_train.txt": "a -1\n",
    },
    "labelimg": {
        **{"train/a.jpg": None, "train/a.xml": voc("b"), "val/b.jpg": None, "val/b.xml": voc("b")},
        **{"test/c.jpg": None, "test/c.xml": voc("a")},
    },
}


@pytest.mark.parametrize("layout", BOXED)
def test_layouts_with_boxes(opener, tmp_path, layout):
    root = write(tmp_path / "set", BOXED[layout])
    paths = [root, *root.glob("*.yaml"), shutil.make_archive(tmp_path / "flat", "zip", root)]
    if layout != "darknet":  # Its tar is a WebDataset shard.
        paths.append(shutil.make_archive(tmp_path / "wrapped", "gztar", tmp_path, "set"))
    for splits in map(opener.splits, paths):
        assert len(splits.keys() & {"train", "val", "valid"}) == 2
        for source in (splits["train"], splits.get("val") or splits["valid"]):
            table = source.annotations()
            found = table.objects(0)
            assert (source.size, source.classes, table.summary.object_classes, table.warnings) == (
                1,
                [],
                ["a", "b"],
                [],
            )
            assert found.labels.tolist() == [1]
            assert found.boxes.tolist() == [[0.125, 0.25, 0.5, 0.75] if found.normalized else [1, 2, 4, 5]]


@pytest.mark.parametrize(
    ("picture", "mask", "options"),
    [
        ("images/{}.png", "masks/{}.png", {}),
        ("train_images/{}.jpg", "train_masks/{}_mask.png", {}),
        ("train/images/{}.jpg", "train/labels/{}.png", {}),
        ("set/img_dir/train/{}.jpg", "set/ann_dir/train/{}.png", {}),
        ("leftImg8bit/train/ulm/{}_leftImg8bit.png", "gtFine/train/ulm/{}_gtFine_labelIds.png", {}),
        ("imagesTr/case_{}_0000.png", "labelsTr/mask_{}.png", {}),
        ("Task1-2_Input/{}.jpg", "Task1_GroundTruth/{}_segmentation.png", {}),
        ("images/{}_training.png", "1st_manual/{}_manual1.png", {"masks": "1st_manual"}),
        ("{}.jpg", "{}_mask.png", {}),
        ("{}.jpg", "{}.png", {}),
        ("left/{}.jpg", "truth/{}.png", {"masks": "truth"}),
        ("left/{}.jpg", "left/m{}-1.png", {"masks": "left/m*-1.png"}),
    ],
)
def test_layouts_with_masks(opener, tmp_path, picture, mask, options):
    files = {picture.format(n): None for n in range(3)} | {mask.format(n): MASK + n for n in range(3)}
    root = write(tmp_path / "set", files)
    for path in (root, shutil.make_archive(tmp_path / "set", "zip", root)):
        source = opener(path, **options)
        table = source.annotations()
        assert (source.size, source.classes, table.summary.segmentation_classes) == (3, [], 5)
        assert [table.class_mask(n).tolist() for n in range(3)] == [(MASK + n).tolist() for n in range(3)]


def test_cocos_three_zips_are_one_dataset(opener, tmp_path):
    root = write(tmp_path / "set", BOXED["coco under images"])
    for folder, name in ((root / "images", "train2017"), (root / "images", "val2017"), (root, "annotations")):
        shutil.make_archive(tmp_path / "zips" / name, "zip", folder, name)
    for _ in ("read", "saved"):
        for source in opener.splits(tmp_path / "zips").values():
            assert source.read(0).data == (root / "images/val2017/a.jpg").read_bytes()
            assert source.annotations().objects(0).boxes.tolist() == [[1, 2, 4, 5]]
    with zipfile.ZipFile(tmp_path / "zips/annotations.zip", "w") as archive:
        archive.writestr("annotations/instances_val2017.json", json.dumps(coco("a.jpg", bbox=[0, 0, 1, 1])))
    assert opener.splits(tmp_path / "zips")["val"].annotations().objects(0).boxes.tolist() == [[0, 0, 1, 1]]


def test_the_annotations_of_a_zip_are_read_once(opener, tmp_path, monkeypatch):
    archive = shutil.make_archive(tmp_path / "set", "zip", write(tmp_path / "set", BOXED["darknet"]))
    fingerprint = opener.splits(archive)["val"].annotations().summary.fingerprint
    monkeypatch.delattr(readers, "read")
    assert opener.splits(archive)["val"].annotations().summary.fingerprint == fingerprint


def flat_tar(root, ending, content):
    members = {stem + end: data for stem in "ab" for end, data in ((".jpg", encoded(MASK, "JPEG")), (ending, content))}
    return write(root, {"0.tar": record_files.tar(members)})


@pytest.mark.parametrize(("ending", "content", "label"), [(".txt", ROW, 1), (".xml", voc(), 0)])
def test_a_shard_gives_the_boxes_beside_its_pictures(opener, tmp_path, ending, content, label):
    source = opener(flat_tar(tmp_path, ending, content.encode()))
    assert source.fingerprint == opener(tmp_path, format="webdataset", annotations=False).fingerprint
    ours, unpacked = source.annotations(), opener(tmp_path, format="tar").annotations()
    assert (ours.summary, ours.objects(1).labels.tolist()) == (unpacked.summary, [label])


@pytest.mark.parametrize("ending", ["_mask.png", ".mask.png", ".png"])
def test_a_tar_gives_the_masks_beside_its_pictures(opener, tmp_path, ending):
    flat_tar(tmp_path, ending, encoded(MASK))
    options = {"image": "jpg", "masks": "png"} if ending == ".png" else {}
    if options:
        with pytest.raises(ConfigError, match=r"set image to .* set masks to"):
            opener(tmp_path)
    source = opener(tmp_path, **options)
    assert (source.size, source.annotations().class_mask(1).tolist()) == (2, MASK.tolist())


@pytest.mark.parametrize(
    ("layout", "folder"),
    [
        ("coco under images", "images/val2017"),
        ("coco whose splits list other categories, with numbers in quotes", "train"),
        ("yolo with another machine's paths", "val"),
        ("yolo with another machine's paths", "val/images"),
        ("vocdevkit", "VOCdevkit/VOC2007/JPEGImages"),
    ],
)
def test_a_folder_of_pictures_finds_the_annotations_around_it(opener, tmp_path, layout, folder):
    table = opener(write(tmp_path, BOXED[layout]) / folder).annotations()
    assert (table.summary.object_classes, table.objects(0).labels.tolist(), table.warnings) == (["a", "b"], [1], [])
    assert not opener.warnings


def test_labels_that_come_later_are_found_and_their_names_are_not_guessed(opener, tmp_path):
    write(tmp_path, {"images/a.jpg": None, "x.yaml": YAML.format("x", "x"), "y.yaml": YAML.format("y", "y")})
    assert opener(tmp_path / "images").annotations() is None
    table = opener(write(tmp_path, {"labels/a.txt": ROW}) / "images").annotations()
    assert (table.objects(0).labels.tolist(), table.summary.object_classes) == ([1], [])
    assert "y.yaml' all might give them" in opener.warnings


def test_annotations_around_a_folder_change_no_record_and_are_of_its_own_split(opener, tmp_path):
    files = {"train/a.jpg": None, "val/a.jpg": None, "test/a.jpg": None, "trainannot/a.png": MASK}
    write(tmp_path, files | {"annotations/instances_val2017.json": coco("a.jpg"), "other.json": coco("a.jpg")})
    write(tmp_path, {"dogs_val/a.jpg": None, "cat_labels/test.json": coco("a.jpg")})
    assert opener(tmp_path / "dogs_val").annotations() is None
    train, val, test = (opener(tmp_path / split) for split in ("train", "val", "test"))
    assert [each.annotations().summary.targets for each in (train, val)] == [["segmentation"], ["boxes"]]
    assert test.annotations() is None
    assert {(each.fingerprint, each.default_recipe) for each in (train, val)} == {(test.fingerprint, "imagenet")}


def test_other_files_beside_masks_are_neither_pictures_nor_annotations(opener, tmp_path):
    files = {"JPEGImages/{}.jpg": None, "SegmentationClass/{}.png": MASK, "SegmentationClassAug/{}.png": MASK + 1}
    files |= {"SegmentationClass/{}_polygons.json": {"objects": [], "imgHeight": 6}, "Annotation/{}.txt": "Car 0 0"}
    files = {name.format(stem): content for name, content in files.items() for stem in "abc"}
    write(tmp_path, files | {"train.txt": "a\nb", "val.txt": "c"})
    for options, mask in (({}, MASK), ({"masks": "SegmentationClassAug"}, MASK + 1)):
        splits = opener.splits(tmp_path, **options)
        assert {name: source.size for name, source in splits.items()} == {"train": 2, "val": 1}
        assert splits["val"].annotations().summary.targets == ["segmentation"]
        assert np.array_equal(splits["val"].annotations().class_mask(0), mask)


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ({"masks/a.png": MASK % 2 * 255}, "set mask_values = [0, 255]"),
        ({"masks/a.png": np.dstack([0 * MASK] * 3 + [MASK])}, "only the value 0"),
        ({"masks/a.jpg": encoded(MASK, "JPEG")}, "the masks are JPEGs"),
        ({"coco.json": coco("a.jpg", bbox=[0.1, 0.1, 0.5, 0.5])}, "a side under one pixel"),
        ({"labels/a.txt": ROW, "labels/classes.txt": "a\nb", "classes.txt": "b\na"}, "the same numbers other names"),
    ],
)
def test_what_is_probably_not_meant_is_warned_of(opener, tmp_path, files, warning):
    (logged,) = opener(write(tmp_path, {"images/a.jpg": None} | files)).annotations().warnings
    assert warning in logged


@pytest.mark.parametrize(
    "files",
    [
        {"labels/a.xml": voc("caf\xe9"), "labels/b.xml": voc("cafe\u0301")},
        {"labels/a.txt": "0" + ROW[1:], "labels/b.txt": "0" + ROW[1:], "classes.TXT": "caf\xe9"},
        {"labels/a.txt": "0" + ROW[1:], "labels/b.txt": "0" + ROW[1:], "x.yaml": "train: images\rnames: [caf\xe9]\r"},
    ],
)
def test_class_names_as_other_systems_save_them(opener, tmp_path, files):
    table = opener(write(tmp_path, {"images/a.jpg": None, "images/b.jpg": None} | files)).annotations()
    assert (table.summary.object_classes, table.objects(1).labels.tolist()) == (["caf\xe9"], [0])


def test_a_comment_in_a_coco_file_is_refused_by_line(opener, tmp_path):
    source = opener(write(tmp_path, {"a.jpg": None, "x.json": "// exported\n" + json.dumps(coco("a.jpg"))}))
    with pytest.raises(ConfigError, match=r"x\.json', line 1, column 1: not valid JSON"):
        source.annotations()


def test_class_names_stay_text(opener, tmp_path):
    write(tmp_path, {"images/a.jpg": None, "labels/a.txt": ROW, "data.yaml": "train: images\nnames: [no, 010, 1.50]"})
    assert opener(tmp_path).annotations().summary.object_classes == ["no", "010", "1.50"]


@pytest.mark.parametrize("values", [[0, 128, 255], [[0, 0, 0], [250, 0, 0], [0, 250, 250]]])
def test_a_jpeg_mask_takes_the_nearest_of_mask_values(opener, tmp_path, values):
    ids = np.kron(MASK, np.ones((21, 21), np.uint8))
    write(tmp_path, {"images/a.jpg": None, "masks/a.jpg": encoded(np.array(values, np.uint8)[ids], "JPEG")})
    table = opener(tmp_path, mask_values=values).annotations()
    assert (table.class_mask(0) == ids).mean() > 0.97
    assert (table.summary.segmentation_classes, table.warnings) == (3, [])


def test_classes_are_counted_in_all_masks_or_not_at_all(opener, tmp_path, monkeypatch):
    files = {f"images/{n:02}.jpg": None for n in range(20)} | {f"masks/{n:02}.png": MASK for n in range(20)}
    write(tmp_path, files | {"masks/01.png": np.array([0, 7, 255], np.uint8)[MASK]})
    assert opener(tmp_path).annotations().summary.segmentation_classes == 8
    monkeypatch.setattr(mask_classes, "_MAX_MASKS", 19)
    assert opener(tmp_path, masks="masks").annotations().summary.segmentation_classes is None


@pytest.mark.parametrize(("member", "warnings"), [("a.note", 1), ("a.caption", 0)])
def test_records_without_labels_are_warned_of_once_unless_they_have_targets(opener, tmp_path, member, warnings):
    members = {"a.jpg": encoded(MASK, "JPEG"), member: b"x", "a.source": b"y"}
    opener(write(tmp_path, {"0.tar": record_files.tar(members)}))
    assert opener.warnings.count("every label") == warnings


@pytest.mark.parametrize("folders", [("with_mask", "without_mask"), ("face", "mask"), ("gt", "spider")])
def test_classes_with_the_names_of_masks_stay_classes(opener, tmp_path, folders):
    source = opener(write(tmp_path, {f"{folder}/{n}.png": None for folder in folders for n in range(3)}))
    assert (source.size, source.classes, source.annotations()) == (6, list(folders), None)


def test_annotations_can_be_turned_off(opener, tmp_path):
    source = opener(write(tmp_path, {"images/a.png": None, "masks/a.png": MASK}), annotations=False)
    assert (source.classes, source.default_recipe, source.annotations()) == (["images", "masks"], "imagenet", None)


def test_mask_values_and_depths(opener, tmp_path):
    colours = np.array([[0, 0, 0], [255, 0, 0], [0, 9, 0]], np.uint8)[MASK]
    masks = {"masks/a.png": colours, "masks/b.png": MASK.astype(np.uint16) * 1000, "masks/c.png": MASK > 0}
    write(tmp_path, {f"images/{stem}.jpg": None for stem in "abc"} | masks)
    plain = opener(tmp_path).annotations()
    assert np.array_equal(plain.class_mask(1), MASK.astype(int) * 1000)
    assert np.array_equal(plain.class_mask(2), MASK > 0)
    with pytest.raises(BadRecord, match=r"a\.png.*set mask_values"):
        plain.class_mask(0)
    mapped = opener(tmp_path, mask_values={"0": 0, "#ff0000": 1, "0, 9, 0": 2}).annotations()
    assert np.array_equal(mapped.class_mask(0), MASK)
    assert mapped.summary.fingerprint != plain.summary.fingerprint
    with pytest.raises(BadRecord, match="the value 2000, which is not in mask_values"):
        opener(tmp_path, mask_values=[0, 1000]).annotations().class_mask(1)


def test_compressed_run_lengths_equal_pycocotools():
    tools, rng = pytest.importorskip("pycocotools.mask"), np.random.default_rng(0)
    for _ in range(50):
        mask = np.kron(rng.random((4, 5)) < 0.4, np.ones(rng.integers(1, 40, 2))).astype(np.uint8)
        stored = tools.encode(np.asfortranarray(mask))
        region = parse_region({"size": stored["size"], "counts": stored["counts"].decode()})
        assert np.array_equal(region.counts, run_lengths_of(mask).counts)
        if mask.any():
            x, y, width, height = tools.toBbox(stored)
            assert bounds_of(region) == [x, y, x + width, y + height]


def test_a_broken_file_fails_only_the_annotations(opener, tmp_path):
    source = opener(write(tmp_path, {"a.jpg": None, "instances.json": json.dumps(coco("a.jpg"))[:-9]}))
    assert source.read(0).data
    with pytest.raises(ConfigError, match=r"instances\.json', line 1, column \d+: not valid JSON"):
        source.annotations()
    write(tmp_path, {"instances.json": coco("a.jpg")})
    assert source.annotations().objects(0).ids.tolist() == [10]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels/a.txt": ROW + "1 0.5 0.5 0.1", "labels/b.txt": ROW}, r"a\.txt', line 2: the row has 4 fields"),
        ({"labels/a.txt": "-1 0.5 0.5 0.1 0.1", "labels/b.txt": ROW}, "line 1: a class must be"),
        ({"labels/a.txt": "1 0,5 0,5 0,1 0,1", "labels/b.txt": ROW}, "line 1: a row must be numbers"),
        ({"labels/a.xml": voc(right="x"), "labels/b.xml": voc()}, r"a\.xml', line 2: its <bndbox>"),
        ({"labels/a.xml": voc()[:-5], "labels/b.xml": voc()}, r"a\.xml', line 3: it is not valid XML"),
    ],
)
def test_a_broken_annotation_makes_one_bad_record(opener, tmp_path, files, message):
    table = opener(write(tmp_path, {"images/a.jpg": None, "images/b.jpg": None} | files)).annotations()
    assert len(table.objects(1).boxes) == len(table.warnings) == 1
    with pytest.raises(BadRecord, match=message):
        table.objects(0)


def test_the_saved_table_is_used_until_it_is_damaged_or_outdated(opener, tmp_path, monkeypatch):
    reads, read = [], readers.read
    monkeypatch.setattr(readers, "read", lambda job: reads.append(job) or read(job))
    write(tmp_path, {"images/a.jpg": None, "labels/a.txt": ROW})

    def fingerprints():
        source = opener(tmp_path)
        return source.fingerprint, source.annotations().summary.fingerprint

    assert opener(tmp_path).size == 1
    assert not reads
    first = fingerprints()
    assert (fingerprints(), len(reads)) == (first, 1)
    (saved,) = (path for path in opener.saved() if path.name.startswith("annotations"))
    saved.write_bytes(saved.read_bytes()[:-70] + b"\1" * 70)
    assert (fingerprints(), len(reads)) == (first, 2)
    write(tmp_path, {"labels/a.txt": "0" + ROW[1:]})
    assert [same == now for same, now in zip(first, fingerprints(), strict=True)] == [True, False]


def test_check_names_each_problem(opener, tmp_path):
    pictures = {f"images/{stem}.jpg": None for stem in "abc"}
    labels = {"labels/a.txt": ROW + "0 0.9 0.5 0.4 0.1\n0 0.5 0.5 0 0.1\n2 0.5 0.5 0.1 0.1", "labels/z.txt": ROW}
    masks = {"masks/a.png": MASK.T.copy(), "masks/b.png": MASK + 1}
    source = opener(write(tmp_path, pictures | labels | masks | {"classes.txt": "a\nb"}), mask_values=[0, 1, 2])
    report = check_annotations(source, np.array([[6, 8]] * 3), Limits(), 1)
    errors = {
        (each["problem"], each["place"].replace(f"{tmp_path}/", "")) for each in report["problems"] if each["is_error"]
    }
    assert errors == {
        ("a box that reaches outside its picture", "'labels/a.txt', line 2"),
        ("a box of no area", "'labels/a.txt', line 3"),
        ("a class that has no name", "'labels/a.txt', line 4"),
        ("an annotation whose picture is missing", "'labels/z.txt'"),
        ("a picture without a mask", "'images/c.jpg'"),
        ("an annotation of another size than its picture", "'masks/a.png'"),
        ("an annotation that cannot be read", "'masks/b.png'"),
    }


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "\ufeffé, x\r\n", "b.txt": ""},
        {"metadata.jsonl": '{"file_name": "a.jpg",\n "text": "é, x"}\n{"file_name": "b.jpg", "text": ""}'},
        {"metadata.jsonl": '{"file_name": "a.jpg", "caption": ["é, x"]}\n{"file_name": "b.jpg", "caption": [""]}'},
        {"captions.csv": 'image;caption\na.jpg;"é, x"\nb.jpg;\n'.encode("utf-16")},
    ],
)
def test_empty_and_missing_captions(opener, tmp_path, files):
    table = opener(write(tmp_path, {f"{stem}.jpg": None for stem in "abc"} | files)).annotations()
    assert [table.captions(0), table.captions(1)] == [["é, x"], [""]]
    with pytest.raises(BadRecord, match="no caption"):
        table.captions(2)
    assert "'c.jpg'" in table.warnings[-1]


def test_a_column_of_masks(opener, tmp_path):
    files = {"x/a.jpg": None, "y/p.png": MASK, "x/b.jpg": None, "y/q.png": MASK + 1}
    write(tmp_path, files | {"list.csv": "image,mask\nx/a.jpg,y/p.png\nx/b.jpg,y/q.png\n"})
    for source in (opener(tmp_path), opener(tmp_path / "list.csv")):
        assert (source.size, source.classes, source.default_recipe) == (2, [], "segment")
        assert np.array_equal(source.annotations().class_mask(1), MASK + 1)


def test_boxes_that_cannot_be_cocos_need_box_format(opener, tmp_path):
    row = {"file_name": "a.jpg", "width": 8, "height": 6, "objects": [{"bbox": [4, 3, 8, 6], "label": "cat"}]}
    write(tmp_path, {"a.jpg": None, "metadata.jsonl": row})
    with pytest.raises(ConfigError, match=r"look like 'xyxy'.*box_format"):
        opener(tmp_path).annotations()
    assert opener(tmp_path, box_format="xyxy").annotations().objects(0).boxes.tolist() == [[4, 3, 8, 6]]


def test_parquet_columns(opener, tmp_path):
    pyarrow = pytest.importorskip("pyarrow.parquet") and pytest.importorskip("pyarrow")
    columns = {
        "image": [{"bytes": encoded(MASK), "path": None}] * 2,
        "annotation": [{"bytes": encoded(MASK + n), "path": None} for n in range(2)],
        "objects": [
            {"id": [5], "bbox": [[3.0, 2.0, 1.0, 1.0]], "category": [1]},
            {"id": [], "bbox": [], "category": []},
        ],
        "caption": [["x", "y"], ["z"]],
    }
    features = {"objects": {"feature": {"category": {"names": ["a", "b"]}}}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), tmp_path / "train.parquet")
    table = opener(tmp_path).annotations()
    assert table.summary.object_classes == ["a", "b"]
    assert [table.objects(n).boxes.tolist() for n in range(2)] == [[[3, 2, 4, 3]], []]
    assert [table.captions(n) for n in range(2)] == [["x", "y"], ["z"]]
    assert np.array_equal(table.class_mask(1), MASK + 1)


def test_tar_members(opener, tmp_path):
    objects = json.dumps({"objects": {"bbox": [[3, 2, 1, 1]], "category": ["cat"]}}).encode()
    members = {"a.jpg": encoded(MASK, "JPEG"), "a.mask.png": encoded(MASK), "a.txt": b"12\n", "a.json": objects}
    source = opener(write(tmp_path, {"0.tar": record_files.tar(members | {"b.jpg": encoded(MASK, "JPEG")})}))
    table = source.annotations()
    assert keys(source) == ["0.tar:a", "0.tar:b"]
    assert (table.captions(0), table.objects(0).boxes.tolist()) == (["12"], [[3, 2, 4, 3]])
    assert np.array_equal(table.class_mask(0), MASK)
    with pytest.raises(BadRecord, match="no caption"):
        table.captions(1)


@pytest.mark.parametrize("encoding", ["GBK", "gb2312", "Shift_JIS", "UTF-8", "UTF-16"])
def test_xml_is_read_as_it_declares(opener, tmp_path, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>{voc("猫")}'
    annotations = opener(write(tmp_path, {"a.jpg": None, "a.xml": text.encode(encoding)})).annotations()
    assert (annotations.summary.object_classes, annotations.warnings) == (["猫"], [])


@pytest.mark.parametrize(
    ("extension", "content"),
    [("xml", voc("行人").encode("gbk")), ("txt", "ねこ".encode("shift_jis")), ("txt", "un café".encode()[:-1])],
)
def test_files_that_are_not_utf_8_are_warned_of_once(opener, tmp_path, extension, content):
    files = {"a.jpg": None, "b.jpg": None, f"a.{extension}": content, f"b.{extension}": content}
    (warning,) = opener(write(tmp_path, files)).annotations().warnings
    assert "not valid UTF-8, 2 times: read as Windows-1252" in warning
    assert f"a.{extension}" in warning


def test_a_table_that_is_not_utf_8_is_warned_of(opener, tmp_path):
    write(tmp_path, {"a.jpg": None, "t.csv": "image,caption\na.jpg,ねこ".encode("shift_jis")})
    assert "t.csv' is not valid UTF-8, and is read as Windows-1252" in opener(tmp_path).annotations().warnings[0]
    annotations = opener(tmp_path, encoding="shift_jis").annotations()
    assert (annotations.captions(0), annotations.warnings) == (["ねこ"], [])
