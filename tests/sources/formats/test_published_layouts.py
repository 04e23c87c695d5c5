"""Layouts and label files as well-known datasets are published."""

import pytest

from queuesvc._base.errors import ConfigError
from support.sources import contents, keys, label_names, make_files


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("training_set", "test_set", "test"),
        ("train2017", "val2017", "val"),
        ("train", "test1", "test"),
        ("SegTrain", "SegTest", "test"),
    ],
)
def test_split_names_with_a_common_affix(opener, root, train, other, split):
    splits = opener.splits(make_files(root, f"{train}/cat/1.jpg", f"{train}/dog/2.jpg", f"{other}/dog/3.jpg"))
    assert {name: source.labels.tolist() for name, source in splits.items()} == {"train": [0, 1], split: [1]}


def test_classes_that_only_mention_splits_stay_classes(opener, root):
    source = opener(make_files(root, "bullet_train/1.jpg", "test_tube/2.jpg"))
    assert label_names(source) == ["bullet_train", "test_tube"]


def test_competition_folder(opener, root):
    make_files(root, "train_images/a.jpg", "train_images/b.jpg", "test_images/z.jpg")
    (root / "train.csv").write_text("image_id,label\na.jpg,4\nb.jpg,3\n")
    (root / "sample_submission.csv").write_text("image_id,label\nz.jpg,0\n")
    assert {name: s.labels.tolist() for name, s in opener.splits(root).items()} == {"train": [4, 3], "test": [-1]}
    assert "no labels are taken" not in opener.warnings


def test_images_folder_of_a_split_moves_no_label(opener, root):
    make_files(root, "train/n1/images/a.jpg", "train/n2/images/b.jpg", "val/images/c.jpg", "test/images/d.jpg")
    (root / "val/annotations.txt").write_text("c.jpg\tn2\n")
    splits = opener.splits(root)
    assert splits["train"].classes == ["n1", "n2"]
    assert {name: s.labels.tolist() for name, s in splits.items()} == {"train": [0, 1], "val": [1], "test": [-1]}


def test_table_that_gives_no_labels_is_named(opener, root):
    make_files(root, "part_1/a.jpg", "part_2/b.jpg")
    (root / "metadata.csv").write_text("image_id,dx\na,nv\nb,mel\n")
    opener(root)
    assert "no labels are taken from 'metadata.csv'" in opener.warnings
    assert label_names(opener(root, label="dx")) == ["nv", "mel"]


@pytest.fixture
def manifest(opener, root):
    def manifest(text, name="list.csv", **options):
        (make_files(root, "a/1.jpg", "a/2.jpg") / name).write_text(text)
        return opener(root / name, **options)

    return manifest


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        ("pandas.csv", "0,1\na/1.jpg,5\na/2.jpg,3\n", [5, 3]),
        ("lists.csv", 'image,labels\na/1.jpg,"[1, 0]"\na/2.jpg,"[0, 1]"\n', [[1, 0], [0, 1]]),
        ("map.json", '{\n "a/1.jpg": 5,\n "a/2.jpg": 3\n}', [5, 3]),
        ("nested.json", '{"a/1.jpg": {"label": 5, "age": 1}, "a/2.jpg": {"label": 3, "age": 2}}', [5, 3]),
        ("slashes.txt", "/a/1.jpg 5\n/a/2.jpg 3\n", [5, 3]),
    ],
)
def test_label_files(manifest, name, text, labels):
    source = manifest(text, name)
    assert contents(source) == [key.lstrip("/") for key in keys(source)] == ["a/1.jpg", "a/2.jpg"]
    assert source.labels.tolist() == labels


def test_several_classes_are_not_taken_for_a_decimal(manifest):
    text = 'image,labels\na/1.jpg,1\na/2.jpg,"2,5"\n'
    with pytest.raises(ConfigError, match="line 3: '2,5' in 'labels' may be one number or several classes"):
        manifest(text)
    assert manifest(text, decimal=",").labels.tolist() == [1, 2.5]


def test_several_classes_in_a_cell_are_warned_of(manifest, opener):
    manifest("image,label\na/1.jpg,0 3\na/2.jpg,1\n")
    assert "'0 3' in 'label'" in opener.warnings
    manifest("image,label\na/1.jpg,sea lion\na/2.jpg,lion\n", "other.csv")
    assert not opener.warnings


def test_classes_from_folders_that_macos_named(manifest):
    source = manifest("path,label\na/1.jpg,tea\na/2.jpg,caf\xe9\n", classes_from=["cafe\u0301", "tea"])
    assert source.labels.tolist() == [1, 0]


def test_split_unpacked_into_a_folder_of_its_own_name(opener, root):
    splits = opener.splits(make_files(root, "train/train/cat/1.jpg", "train/train/dog/2.jpg", "test/test/dog/3.jpg"))
    assert {name: label_names(source) for name, source in splits.items()} == {"train": ["cat", "dog"], "test": ["dog"]}
    assert contents(splits["test"]) == ["test/test/dog/3.jpg"]
    flat = opener.splits(make_files(root / "flat", "train/train/1.jpg", "test/test/2.jpg"))
    assert [source.labels.tolist() for source in flat.values()] == [[-1], [-1]]
