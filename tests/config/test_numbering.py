"""Datasets of one daemon share their class numbers, or the user is told."""

import os

import pytest

import queuesvc
from queuesvc._base.errors import ConfigError
from queuesvc._config.catalog import Catalog, open_all
from queuesvc._config.config import load_config
from queuesvc._sources import attach
from support.daemons import write_folder
from support.downloads import tarred, write_files
from support.sources import make_files


@pytest.fixture
def open_tables(root, tmp_path):
    """Opens a TOML file with a dataset for each keyword: class folders, or the text of a manifest."""

    def open_tables(**datasets):
        text = ""
        for name, content in datasets.items():
            if isinstance(content, str):
                (make_files(root, "1.jpg", "2.jpg") / f"{name}.csv").write_text(content)
            else:
                make_files(root / name, *(f"{label}/1.jpg" for label in content))
            text += f'[datasets.{name}]\npath = "{name}{".csv" if isinstance(content, str) else ""}"\n'
        (root / "all.toml").write_text(text)
        config = load_config(str(root / "all.toml"), {"cache_dir": tmp_path / "cache"})
        handles = open_all(config)
        labels = {name: attach(handle.params, config.limits).labels.tolist() for name, handle in handles.items()}
        for fd in (fd for handle in handles.values() for fd in handle.fds):
            os.close(fd)
        return labels, "\n".join(warning for handle in handles.values() for warning in handle.warnings)

    return open_tables


@pytest.mark.parametrize(
    ("train", "val", "labels"),
    [
        (["a", "b", "c"], ["a", "c"], [0, 2]),
        (["a", "c", "d"], ["a", "b", "c"], [0, 3, 1]),
        (["a", "b", "c"], "1.jpg,c\n2.jpg,b\n", [2, 1]),
        (["1", "10", "2"], "1.jpg,2\n2.jpg,10\n", [2, 1]),
    ],
)
def test_held_out_dataset_takes_the_numbers_of_train(open_tables, train, val, labels):
    found, warnings = open_tables(val=val, train=train)
    assert found == {"train": [0, 1, 2], "val": labels}
    assert "'val' takes the class numbers of 'train'" in warnings


def test_unrelated_datasets_keep_their_numbers_with_a_warning(open_tables):
    found, warnings = open_tables(pets=["cat", "dog"], zoo=["ape", "cat", "emu"])
    assert found == {"pets": [0, 1], "zoo": [0, 1, 2]}
    assert "the class 'cat' has label 1 in 'zoo' but 0 in 'pets'" in warnings


def test_numbers_that_agree_need_no_word(open_tables):
    assert open_tables(train=["a", "b", "c"], val=["a", "b"], other=["x", "y"])[1] == ""


@pytest.mark.parametrize(
    "content",
    [
        "sea lion\nant\ncat\n",
        "\r\nsea lion\r\n\r\nant\r\ncat".encode("utf-16"),
        "1 sea lion\n2 ant\n3 cat\n",
        "id;Name\n2;cat\n0;sea lion\n1;ant\n",
        '"sea lion",0\nant,1\ncat,2\n',
        "sea lion\tOtariinae, eared\nant\tFormicidae\ncat\tFelis\n",
        "SEA LION\nANT\nCAT\n",
    ],
)
def test_classes_from_a_text_file(opener, root, tmp_path, content):
    (tmp_path / "classes.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    source = opener(make_files(root, "cat/1.jpg", "sea lion/1.jpg"), classes="classes.txt")
    assert ([name.lower() for name in source.classes], source.labels.tolist()) == (["sea lion", "ant", "cat"], [2, 0])


def test_classes_from_json_and_after_an_edit(opener, root, tmp_path):
    make_files(root, "n2/1.jpg")
    (tmp_path / "index.json").write_text('{"1": ["n2", "goldfish"], "0": ["n1", "tench"]}')
    assert opener(root, classes="index.json").labels.tolist() == [1]
    (tmp_path / "index.json").write_text('["n0", "n1", "n2"]')
    assert opener(root, classes="index.json").labels.tolist() == [2]


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (["a"], "unknown class 'b'"),
        (["a", "b", "a"], "lists 'a' twice"),
        ("a,b", "no file 'a,b'"),
        (1.5, "must be a list"),
    ],
)
def test_wrong_classes_are_refused(opener, root, classes, message):
    with pytest.raises(ConfigError, match=message):
        opener(make_files(root, "a/1.jpg", "b/1.jpg"), classes=classes)


def test_state_of_a_misread_dataset_is_refused_with_the_reason(root, tmp_path):
    write_folder(root / "train"), write_folder(root / "eval")
    with (
        queuesvc.serve(root, workers=1, cache_dir=tmp_path / "cache") as daemon,
        queuesvc.connect(daemon.address) as client,
    ):
        stream = client.stream("train", batch_size=2)
        with pytest.raises(ConfigError, match=r"0\.1\.0 misread this dataset \(it did not take 'eval/' for a split\)"):
            stream.load_state_dict(stream.state_dict() | {"size": 42, "fingerprint": "0" * 32})


def test_held_out_names_from_the_files_are_evaluated_and_a_users_own_is_not(root, tmp_path):
    shard = tarred({"1.jpg": "picture", "1.cls": "0"})
    write_files(root / "shards", {f"{split}-0.tar": shard for split in ("train", "eval", "test", "test_ood")})
    paths = {"train": "shards", "eval": "shards", "test": "shards", "test_ood": "shards", "dev": "shards/train-0.tar"}
    (root / "all.toml").write_text("".join(f'[datasets.{name}]\npath = "{path}"\n' for name, path in paths.items()))
    catalog = Catalog(load_config(str(root / "all.toml"), {"cache_dir": tmp_path / "cache"}))
    recipes = {name: recipe.describe() for name, recipe in catalog.recipes.items()}
    for dataset in catalog.datasets.values():
        dataset.handle.close()
    assert recipes["dev"] == recipes["train"] != recipes["test"] == recipes["eval"] == recipes["test_ood"]
