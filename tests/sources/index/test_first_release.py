"""Which indexes of release 0.1.0 are served as they are. tests/releases opens ones that it really wrote."""

import numpy as np
import pytest

from queuesvc._sources.first_release import was_read_right
from queuesvc._sources.index.columns import Texts


def index(form, files=(), keys=("a/1.jpg", "b/1.jpg"), warnings=(), splits=("train",), **table):
    table = {"keys": Texts.of(keys), "lengths": np.ones(2), "labels": np.arange(2)} | table
    return {
        "format": form,
        "anchor": "/data/",
        "warnings": list(warnings),
        "shards": [(f"/data/{name}", 1, 1, None) for name in files],
        "splits": {split: {"table": table} for split in splits},
    }


CAPTIONS = {"txt": Texts.of(["a cat", ""])}


@pytest.mark.parametrize(
    "saved",
    [
        index("folder", classes=["a", "b"], splits=("train", "val")),
        index("webdataset", ["0.tar", "1.tar"], columns=CAPTIONS, warnings=["every label is -1; if a member"]),
        index("parquet", ["data/train-0.parquet", "data/test-0.parquet"], splits=("train", "test")),
    ],
)
def test_tidy_sources_are_not_indexed_again(saved):
    assert was_read_right(saved)


MISREAD = {
    "eval as a class": index("folder", classes=["eval", "train"]),
    "side files or newer formats": index("folder", classes=["a", "b"], warnings=["files ignored: 1 not an image"]),
    "nested classes": index("folder", classes=["a", "b"], keys=["a/x/1.jpg", "b/y/1.jpg"]),
    "dropped rows": index("manifest"),
    "eval inside train": index("parquet", ["train-0.parquet", "eval-0.parquet"]),
    "test_ood inside test": index("tfrecord", ["train.tfr", "test.tfr", "test_ood.tfr"], splits=("train", "test")),
    "Hive": index("parquet", ["label=0/a.parquet"]),
    "scratch": index("parquet", ["a.parquet", "_temporary/a.parquet"]),
    "dotted stems": index("webdataset", ["0.tar"], columns={"05.cls": Texts.of(["1", "2"])}),
    "a tar for each class": index("webdataset", ["a.tar", "b.tar"], labels=np.full(2, -1)),
    "numbers as text": index("webdataset", ["0.tar"], columns={"json.score": Texts.of(["", "1e-05"])}),
    "NA as a class": index("webdataset", ["0.tar"], classes=["3", "NA"]),
}


@pytest.mark.parametrize("name", MISREAD)
def test_sources_that_it_may_have_misread_are(name):
    assert not was_read_right(MISREAD[name])
