import json

import pytest

from queuesvc._base.errors import ConfigError
from queuesvc._config.catalog import Catalog
from queuesvc._config.config import load_config
from support.record_files import pixels, png, write


@pytest.fixture
def opened(tmp_path):
    coco = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [{"id": 1, "image_id": 1, "caption": "a bay"}]}
    write(tmp_path / "coco/images/a.png", png(pixels(4, 4, 3)))
    write(tmp_path / "coco/annotations/captions.json", json.dumps(coco).encode())
    write(tmp_path / "paths.csv", b"path,label\ncoco/images/a.png,0\n")
    write(tmp_path / "texts.csv", b"path,caption\ncoco/images/a.png,a bay\n")

    def open_with(options):
        config = write(tmp_path / "serve.toml", f"[datasets.train]\n{options}".encode())
        return Catalog(load_config(str(config), {})).dataset("train")

    return open_with


@pytest.mark.parametrize(
    "options",
    [
        'path = "coco"',
        'path = "coco/images"\nannotations = "coco/annotations/captions.json"',
        'path = "paths.csv"\nannotations = "coco/annotations/captions.json"',
        'path = "texts.csv"',
    ],
)
def test_captions_alone_need_neither_boxes_nor_labels(opened, options):
    dataset = opened(options)
    assert dataset.source.default_recipe == "imagenet"
    assert dataset.source.annotations().captions(0) == ["a bay"]
    assert not [warning for warning in dataset.handle.warnings if "every label" in warning]


def test_a_misspelt_caption_column_is_named(opened):
    with pytest.raises(ConfigError, match="has a column 'txet'"):
        opened('path = "texts.csv"\ncaption = "txet"')
