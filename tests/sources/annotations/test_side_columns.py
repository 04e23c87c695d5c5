import json
import zipfile

import numpy as np
import pytest

from queuesvc._base.errors import ConfigError
from queuesvc._config.catalog import Catalog
from queuesvc._config.config import load_config
from support.record_files import pixels, png, tar, write


@pytest.fixture(params=["folder", "zip", "tar"])
def column(request, tmp_path):
    def read(rows, name):
        files = {f"train/{picture}.png": png(pixels(4, 4, 3)) for picture in "abc"}
        files["train/metadata.jsonl"] = "\n".join(map(json.dumps, rows)).encode()
        if request.param == "zip":
            with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
                for path, content in files.items():
                    archive.writestr(path, content)
        else:
            for path, content in (files if request.param == "folder" else {"data.tar": tar(files)}).items():
                write(tmp_path / path, content)
        return Catalog(load_config(str(tmp_path), {})).dataset("train").source.whole_column(name, side_tables=True)

    return read


ROWS = [
    {"file_name": "c.png", "text": "a sea", "score": 7, "width": 4},
    {"file_name": "a.png", "text": "a bay", "score": 2, "width": 4},
]


def test_a_table_without_labels_gives_its_columns_in_the_order_of_the_records(column):
    np.testing.assert_array_equal(column(ROWS, "score"), [2, np.nan, 7])
    assert list(column(ROWS, "text")) == ["a bay", "", "a sea"]


def test_a_table_needs_no_captions(column):
    rows = [
        {"file_name": f"{name}.png", "score": score, "width": 4} for name, score in zip("cab", (1, 2, 3), strict=True)
    ]
    assert column(rows, "score").tolist() == [2, 3, 1]


def test_a_wrong_name_or_two_rows_for_a_picture_are_refused(column):
    with pytest.raises(ConfigError, match="did you mean 'score'"):
        column(ROWS, "scores")
    with pytest.raises(ConfigError, match=r"line 3.*c\.png' has several rows"):
        column([*ROWS, ROWS[0]], "score")
