import json

import numpy as np
import pytest

from queuesvc._base.errors import ConfigError
from queuesvc._config.catalog import Catalog
from queuesvc._config.config import load_config
from support.record_files import pixels, png, write


@pytest.fixture
def column(tmp_path):
    def read(rows, name):
        for picture in "abc":
            write(tmp_path / "train" / f"{picture}.png", png(pixels(4, 4, 3)))
        write(tmp_path / "train/metadata.jsonl", "\n".join(map(json.dumps, rows)).encode())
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
