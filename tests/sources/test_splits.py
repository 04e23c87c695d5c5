"""Held-out data never enters train silently, and a class that has a split's name stays a class."""

import pytest

from queuesvc._sources.splits import split_of_file
from support.downloads import served, tarred, write_files
from support.sources import make_files


@pytest.mark.parametrize(
    ("path", "split"),
    [
        ("data/eval-00000-of-00001.parquet", "eval"),
        ("Hold-Out_3.tar", "holdout"),
        ("default/partial-test/0000.parquet", "test"),
        ("split=dev/part-0.parquet", "dev"),
        ("dev/train-0.tar", "train"),
        ("phase=test/part-0.parquet", "test"),
        ("valset-0.tar", "val"),
        ("testament-0.tar", None),
        ("label=test/part-0.parquet", None),
        ("bullet_train/0.tar", None),
        ("devices-0.tar", None),
    ],
)
def test_split_of_a_file(path, split):
    assert split_of_file(path) == split


def shards(opener, root, *names):
    files = {name: tarred({"1.jpg": name, "1.cls": str(number)}) for number, name in enumerate(names)}
    return {split: list(records) for split, records in served(opener.splits(write_files(root, files))).items()}


def test_shards_of_an_eval_split(opener, root):
    assert shards(opener, root, "train-0.tar", "eval-0.tar") == {"train": ["train-0.tar"], "eval": ["eval-0.tar"]}


@pytest.mark.parametrize("names", [("pets_train/0.tar", "pets_val/0.tar"), ("trainset.tar", "valset.tar")])
def test_shards_whose_names_differ_only_in_the_split(opener, root, names):
    assert shards(opener, root, *names) == {"train": [names[0]], "val": [names[1]]}
    assert opener.handles(root)["train"].params["corrections"]


def test_folders_of_shards_that_only_mention_splits(opener, root):
    assert list(shards(opener, root, "bullet_train/0.tar", "crash_test/0.tar")) == ["train"]


def test_variant_of_a_split_is_kept_apart_and_named(opener, root):
    splits = shards(opener, root, "train-0.tar", "test-0.tar", "test-1.tar", "test_ood-0.tar")
    assert (splits["test"], splits["test_ood"]) == (["test-0.tar", "test-1.tar"], ["test_ood-0.tar"])
    assert "'test_ood-0.tar'" in opener.warnings


@pytest.mark.parametrize("names", [("train-0.tar", "ood-0.tar"), ("query-0-of-1.tar", "gallery-0-of-1.tar")])
def test_files_with_unknown_names_are_named(opener, root, names):
    shards(opener, root, *names)
    assert repr(names[1]) in opener.warnings


@pytest.mark.parametrize(
    ("names", "sizes"),
    [
        (["train/a/1.jpg", "Eval/a/1.jpg", "dev/b/1.jpg"], {"train": 1, "eval": 1, "dev": 1}),
        (["trainset/a/1.jpg", "testset/a/1.jpg"], {"train": 1, "test": 1}),
        (["train/1.jpg", "hold_out/1.jpg"], {"train": 1, "holdout": 1}),
        (["train/1.jpg", "test/1.jpg", "evaluation/1.jpg"], {"train": 1, "test": 1, "evaluation": 1}),
        (["partial-train/a/1.jpg", "partial-test/a/1.jpg"], {"train": 1, "test": 1}),
        (["split=train/a/1.jpg", "split=test/a/1.jpg"], {"train": 1, "test": 1}),
        (["x/y/train/a/1.jpg", "x/y/val/a/1.jpg"], {"train": 1, "val": 1}),
        (["a/train/1.jpg", "a/test/1.jpg", "b/train/1.jpg"], {"train": 2, "test": 1}),
        (["train/a/1.jpg", "test/a/1.jpg", "x/1.jpg", "y/1.jpg", "z/1.jpg"], {"train": 1, "test": 1}),
    ],
)
def test_split_folders(opener, root, names, sizes):
    assert {name: source.size for name, source in opener.splits(make_files(root, *names)).items()} == sizes


@pytest.mark.parametrize(
    "classes", [["dev", "test"], ["car", "dev", "train"], ["dev", "eval", "sales"], ["cat", "dog", "test"]]
)
def test_classes_with_the_names_of_splits(opener, root, classes):
    assert opener(make_files(root, *(f"{name}/1.jpg" for name in classes))).classes == classes


def test_picture_with_the_name_of_a_split(opener, root):
    assert opener(make_files(root, "a/test.jpg", "a/1.jpg", "b/eval_2.jpg", "b/train.jpg")).size == 4
    assert opener.warnings == ""


@pytest.mark.parametrize(
    ("names", "warning"),
    [
        (["train/a/1.jpg", "test/a/1.jpg", "test_ood/a/1.jpg"], "the folders 'test_ood' look like further splits"),
        (["x/train/a/1.jpg", "x/test/a/1.jpg", "y/b/1.jpg"], "'x/test/', 'x/train/' look like splits"),
        (["train_1.jpg", "train_2.jpg", "test_1.jpg"], "mention splits, but all are in 'train'"),
        (["trainA/1.jpg", "trainB/1.jpg", "testA/1.jpg", "testB/1.jpg"], "look like splits but are read as classes"),
        (["train_imgs/1.jpg", "test_set/1.jpg"], "look like splits but are read as classes"),
        (["1.jpg", "2.jpg"], "' is -1: no class folders"),
        (["a/1.jpg", "a/2.jpg"], "one class, 'a', holds every record of '/"),
    ],
)
def test_doubt_is_warned_of(opener, root, names, warning):
    opener.splits(make_files(root, *names))
    assert warning in opener.warnings


@pytest.mark.parametrize(
    ("column", "cells", "held_out"),
    [("Data Set", ["TRAIN", "valid", "train"], "valid"), ("is_test", ["False", "True", "False"], "test")],
)
def test_column_of_a_manifest(opener, root, column, cells, held_out):
    make_files(root, "0.jpg", "1.jpg", "2.jpg")
    (root / "all.csv").write_text(
        f"path,label,{column}\n" + "".join(f"{n}.jpg,{n},{cell}\n" for n, cell in enumerate(cells))
    )
    assert served(opener.splits(root / "all.csv")) == {"train": {"0.jpg": 0, "2.jpg": 2}, held_out: {"1.jpg": 1}}
    assert opener(root / "all.csv", split_column=False).size == 3


def test_column_of_splits_with_an_unusual_name_is_warned_of(opener, root):
    (make_files(root, "0.jpg", "1.jpg") / "all.csv").write_text("path,label,group\n0.jpg,0,train\n1.jpg,1,test\n")
    assert opener(root / "all.csv").size == 2
    assert 'split_column = "group" keeps them apart' in opener.warnings


def test_lists_whose_names_join_a_split_to_another_word(opener, root):
    make_files(root, "a/1.jpg", "a/2.jpg", "b/3.jpg")
    (root / "trainlist01.txt").write_text("a/1.jpg\nb/3.jpg\n")
    (root / "testlist01.txt").write_text("a/2.jpg\n")
    assert served(opener.splits(root)) == {"train": {"a/1.jpg": 0, "b/3.jpg": 1}, "test": {"a/2.jpg": 0}}


def test_column_of_folds_stays_a_field(opener, root):
    (make_files(root, "0.jpg", "1.jpg") / "all.csv").write_text("path,label,fold\n0.jpg,0,0\n1.jpg,1,2\n")
    assert opener(root / "all.csv").column("fold").tolist() == [0, 2]


def test_download_shards_are_no_classes(opener, root):
    make_files(root, "00000/1.jpg", "00000_stats.json", "00001/2.jpg", "00001_stats.json")
    assert opener(root).labels.tolist() == [-1, -1]
