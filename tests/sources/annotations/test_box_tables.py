"""CSV files with a row for each box."""

import pytest

from queuesvc._base.errors import BadRecord
from support.record_files import pixels, png, write
from support.sources import keys

HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
TRAIN = "a.png,8,6,dog,1,2,4,5\nb.png,8,6,cat,0,0,8,6\na.png,8,6,cat,2,2,3.5,4\n"
TEST = "c.png,8,6,dog,1,1,2,2\n"
EXPECTED = {
    "train": {"a.png": [[1, 2, 4, 5, 1], [2, 2, 3.5, 4, 0]], "b.png": [[0, 0, 8, 6, 0]]},
    "test": {"c.png": [[1, 1, 2, 2, 1]]},
}


def make(root, pictures, tables):
    for name in pictures.split():
        write(root / f"{name}.png", png(pixels(6, 8, 3)))
    for name, rows in tables.items():
        write(root / name, (HEADER + rows).encode())
    return root


def boxes(source):
    found = map(source.annotations().objects, range(source.size))
    rows = [[[*box, label] for box, label in zip(own.boxes.tolist(), own.labels, strict=True)] for own in found]
    return [(key.rpartition("/")[2], own) for key, own in zip(keys(source), rows, strict=True)]


@pytest.mark.parametrize(
    ("pictures", "tables"),
    [
        ("train/a train/b test/c", {"train/_annotations.csv": TRAIN, "test/_annotations.csv": TEST}),
        (
            "images/a images/b images/c",
            {"data/train_labels.csv": TRAIN, "data/test_labels.csv": TEST, "data/raccoon_labels.csv": TRAIN + TEST},
        ),
        (
            "images/train/a images/train/b images/test/c",
            {"images/train_labels.csv": TRAIN, "images/test_labels.csv": TEST},
        ),
    ],
)
def test_each_picture_comes_once_with_its_boxes(opener, tmp_path, pictures, tables):
    splits = opener.splits(make(tmp_path, pictures, tables))
    assert {name: boxes(source) for name, source in splits.items()} == {
        name: list(own.items()) for name, own in EXPECTED.items()
    }
    for source in splits.values():
        assert source.annotations().summary.object_classes == ["cat", "dog"]
        assert (source.default_recipe, source.annotations().warnings) == ("ssd", [])
    assert "label_file" not in opener.warnings


def test_the_table_itself_is_served(opener, tmp_path):
    table = make(tmp_path, "a b c d", {"t.csv": TRAIN + "c.png,8,6,,,,,\nd.png,8,6,cat,1,x,2,2"}) / "t.csv"
    source = opener(table)
    assert (keys(source), source.default_recipe) == (["a.png", "b.png", "c.png", "d.png"], "ssd")
    assert [source.annotations().objects(index).labels.tolist() for index in range(3)] == [[1, 0], [0], []]
    with pytest.raises(BadRecord, match="line 6: a box must be four numbers"):
        source.annotations().objects(3)


def test_rows_that_are_labels_keep_their_records(opener, tmp_path):
    for name, rows, options in (("one", TEST + "b.png,8,6,cat,0,0,8,6", {}), ("named", TRAIN, {"label": "class"})):
        table = make(tmp_path / name, "a b c", {"t.csv": rows}) / "t.csv"
        source = opener(table, **options)
        assert source.fingerprint == opener(table, annotations=False).fingerprint
        assert dict(boxes(source)).items() <= (EXPECTED["train"] | EXPECTED["test"]).items()


def test_a_table_without_a_header_says_how_to_get_its_boxes(opener, tmp_path):
    write(make(tmp_path, "a b", {}) / "t.csv", b"a.png,1,2,4,5,dog\nb.png,1,2,4,5,cat\n")
    opener(tmp_path)
    assert "are boxes, add a header with xmin" in opener.warnings
