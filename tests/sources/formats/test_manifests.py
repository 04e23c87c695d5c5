import csv
import gzip
import json
import os
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from queuesvc._base.errors import BadRecord, ConfigError, Error
from support import real_data
from support.sources import Opener, contents, keys, label_names, make_files

FILES = ["b/x y.jpg", "a/café.png", "a/3.JPG"]
LABELS = ["NA", "crème brûlée", "007"]
CLEAN = "path,label,weight\nb/x y.jpg,NA,0.5\na/café.png,crème brûlée,1500.25\na/3.JPG,007,2\n"
ROWS = [line.split(",") for line in CLEAN.splitlines()]
OBJECTS = [{"path": path, "label": label, "weight": float(weight)} for path, label, weight in ROWS[1:]]


def joined(delimiter, cell=str, rows=ROWS):
    return "".join(delimiter.join(map(cell, row)) + "\n" for row in rows)


@pytest.fixture
def read(opener, root):
    make_files(root, *FILES, "1.jpg", "2.jpg")

    def read(content, file="list.csv", **options):
        (root / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        return opener(root / file, **options)

    return read


SAVED = {
    "clean": CLEAN,
    "semicolons": joined(";"),
    "tabs": joined("\t"),
    "bars": joined("|"),
    "sep line": "sep=;\n" + joined(";"),
    "decimal commas": joined(";").replace("0.5", "0,5").replace("1500.25", "1500,25"),
    "thousands": joined(";").replace("0.5", "0,5").replace("1500.25", "1.500,25"),
    "quoted decimal commas": CLEAN.replace("0.5", '"0,5"').replace("1500.25", '"1500,25"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": joined("\t").encode("utf-16"),
    "utf-16 big-endian, unmarked": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r").rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Photos, taken in May\n\n" + CLEAN,
    "padded title": "Images,,\nexported by,the lab,\n,,\n" + CLEAN,
    "comments": "# made by a script\n```\n" + CLEAN + "```\n",
    "total": CLEAN + "Total,,1502.75\n",
    "two files joined": joined(",", rows=[*ROWS[:2], ROWS[0], *ROWS[2:]]),
    "upper-case header": CLEAN.replace("path,label,weight", "File Name,LABEL,Weight"),
    "commented header": "# " + CLEAN,
    "columns reversed": joined(",", rows=[row[::-1] for row in ROWS]),
    "all quoted": joined(",", lambda cell: f'"{cell}"'),
    "padded cells": joined(",", lambda cell: f" {cell} "),
    "empty columns": joined(",", rows=[["", *row, "", ""] for row in ROWS]),
    "backslashes": CLEAN.replace("/", "\\"),
    "dot slash": CLEAN.replace("\na/", "\n./a/"),
    "no extensions": CLEAN.replace(".jpg", "").replace(".png", "").replace(".JPG", ""),
    "other case": CLEAN.replace("a/3.JPG", "A/3.jpg"),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "no-break space": CLEAN.replace("x y", "x\xa0y"),
    "json lines": "\n".join(map(json.dumps, OBJECTS)),
    "json list": json.dumps(OBJECTS, indent=2),
    "json objects over several lines": "\n".join(json.dumps(row, indent=1) for row in OBJECTS),
}


@pytest.mark.parametrize("form", SAVED)
def test_reads_like_the_clean_file(read, form):
    source = read(SAVED[form])
    assert (contents(source), label_names(source), source.classes) == (FILES, LABELS, sorted(LABELS))
    assert list(source.fields(np.arange(3))) == ["weight"]
    assert source.column("weight").tolist() == [0.5, 1500.25, 2]


@pytest.mark.parametrize(
    "content",
    [
        "b/x y.jpg,3\na/café.png,10\n1.jpg,3\n",
        "3;b/x y.jpg\n10;a/café.png\n3;1.jpg\n",
        "b/x y.jpg 3\na/café.png\t10\n1.jpg   3\n",
        'path label\n"b/x y.jpg" 3\na/café.png 10\n1.jpg 3\n',
        "My list\nb/x y.jpg,3\na/café.png,10\n1.jpg,3\n",
        "b/x y,3\na/café,10\n1,3\n",
        "b/x y,3\na/café.png,10\n1.jpg,3\n",
        "Bild;Klasse\nb/x y;3\na/café;10\n1;3\n",
        "Klasse,Bild\n3,b/x y.jpg\n10,a/café.png\n3,1.jpg\n",
    ],
)
def test_two_columns_with_any_header_or_none(read, content):
    source = read(content, "list.txt")
    assert contents(source) == ["b/x y.jpg", "a/café.png", "1.jpg"]
    assert (source.labels.tolist(), source.labels.dtype, source.classes) == ([3, 10, 3], np.int32, [])


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("1.jpg golden retriever\n2.jpg pug\n", ["golden retriever", "pug"]),
        ("1,photo\n2,target\n", ["photo", "target"]),
        ("1.jpg,007\n2.jpg,7\n", ["007", "7"]),
        ("1.jpg,1e5\n2.jpg,nan\n", ["1e5", "nan"]),
        ("1.jpg,12345678901\n2.jpg,2\n", ["12345678901", "2"]),
        ("1.jpg,#1\n2.jpg,\n", ["#1", None]),
        ('{"file": "1.jpg", "label": "3"}\n{"file": "2.jpg"}', ["3", None]),
        ("1.jpg\n2.jpg\n", [None, None]),
        ("filename\n1.jpg\n2.jpg\n", [None, None]),
        ('path,caption\n1.jpg,"a cat,\nasleep on it"\n2.jpg,a dog\n', [None, None]),
    ],
)
def test_labels_are_not_retyped(read, content, names):
    source = read(content)
    assert (contents(source), label_names(source)) == (["1.jpg", "2.jpg"], names)


def test_oddities_deep_in_a_long_file(read):
    oddities = ["", " , ", "# a note,2", "path,label", " 2.jpg , 7 ", "2.jpg", "2.jpg,7,,"]
    content = "path,label\n" + "".join("1.jpg,1\n" * 600 + oddity + "\n" for oddity in oddities) + "1.jpg,1\n" * 600
    source = read(content)
    assert keys(source).count("1.jpg") == source.size - 3 == 4800
    assert source.labels[source.labels != 1].tolist() == [7, -1, 7]
    with pytest.raises(ConfigError, match="line 4809: there are 3 cells"):
        read(content + "1.jpg,1,1\n" * 600)


def test_keys_are_as_written(read, root):
    written = ["a\\3.JPG", "1", str(root / "2.jpg")]
    source = read("\n".join(written))
    assert (keys(source), contents(source)) == (written, ["a/3.JPG", "1.jpg", "2.jpg"])
    assert source.find(written).tolist() == [0, 1, 2]


def test_names_on_disk_may_be_decomposed_or_not_utf8(read, root):
    names = [unicodedata.normalize("NFD", "été/ü.jpg"), os.fsdecode(b"na\xefve.jpg")]
    make_files(root, *names)
    for encoding in ("utf-8", "cp1252"):
        assert contents(read("été/ü.jpg\nnaïve.jpg\n".encode(encoding))) == names


def test_other_columns(read):
    source = read(
        ",Path,label,Control,Age,score,zip,mask\n0,1.jpg,1,6,31,0.5,01234,x.png\n1,2.jpg,0,,40,,99999,y.png\n"
    )
    fields = source.fields(np.array([1, 0]))
    assert list(fields) == ["column1", "Age", "score", "zip", "mask"]
    assert (fields["Age"].tolist(), fields["zip"]) == ([40, 31], ["99999", "01234"])
    np.testing.assert_array_equal(fields["score"], [np.nan, 0.5])
    assert (source.controls.tolist(), source.column("age").tolist()) == ([6, 0], [31, 40])
    for name, message in (("zip", "holds text"), ("scroe", "did you mean 'score'")):
        with pytest.raises(ConfigError, match=message):
            source.column(name)


@pytest.mark.parametrize(
    ("content", "options", "labels"),
    [
        ("1.jpg,0.5\n2.jpg,-1e-2\n", {}, [0.5, -0.01]),
        ("1.jpg;0,5\n2.jpg;1,250\n", {}, [0.5, 1.25]),
        ("1.jpg;1,500\n2.jpg;2\n", {"decimal": ","}, [1.5, 2]),
        ("path,a,b,c\n1.jpg,1,x,True\n2.jpg,0,y,False\n", {"label": ["C", "a"]}, [[1, 1], [0, 0]]),
        ("1.jpg 1 2.5\n2.jpg 3 4\n", {"columns": ["path", "x", "y"], "label": ["x", "y"]}, [[1, 2.5], [3, 4]]),
        ('{"image": "1.jpg", "label": [0, 1]}\n{"image": "2.jpg", "label": [1, 1]}', {}, [[0, 1], [1, 1]]),
    ],
)
def test_float_labels(read, content, options, labels):
    np.testing.assert_array_equal(read(content, **options).labels, np.float32(labels), strict=True)


def test_every_column_is_in_the_fingerprint(read):
    changed = [CLEAN.replace(old, new) for old, new in (("", ""), ("0.5", "0.6"), ("NA", "NB"), ("weight", "size"))]
    assert len({read(content).fingerprint for content in changed}) == 4
    assert read(SAVED["utf-16"]).fingerprint == read(CLEAN).fingerprint


def test_imposed_classes_meet_names_and_numbers(read):
    assert read("1.jpg,dog\n", classes=["cat", "dog"]).labels.tolist() == [1]
    assert read("1.jpg,10\n2.jpg,2\n", classes_from=["1", "10", "2"]).labels.tolist() == [1, 2]
    assert read("1.jpg,1\n2.jpg,0\n", classes=["cat", "dog"]).labels.tolist() == [1, 0]


@pytest.mark.parametrize("missing", ["c/gone.jpg", "gone"])
def test_missing_file_is_a_bad_record_until_it_is_added(read, opener, root, scans, missing):
    source = read(f"{missing},1\n1.jpg,2\n2.jpg,3\n")
    assert (keys(source)[0], source.labels.tolist()) == (missing, [1, 2, 3])
    assert "line 1" in opener.warnings
    with pytest.raises(BadRecord, match="no such file"):
        source.read(0)
    opener(root / "list.csv")
    assert len(scans) == 1
    make_files(root, "c/gone.jpg", "gone.png")
    assert missing in contents(opener(root / "list.csv"))[0]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("path,label\n", {}, "has no rows"),
        (b"PK\3\4", {}, "save it as CSV"),
        ("1.jpg,1,2\n", {}, "line 1: there are 3 columns and no header"),
        ("path,score\n1.jpg,1\n\n2.jpg,0,5\n", {}, "line 4: there are 3 cells where 2 are expected"),
        ('path,label\n1.jpg,"a\n2.jpg,b\n', {}, "line 2: a quote is not closed"),
        ('id,label\n1,"a\n2,b\n', {}, "line 2: a quote is not closed"),
        ("path,label\n1.jpg,1\n,2\n", {}, "line 3: the row names no image"),
        ("path;label\n1.jpg;1,500\n", {}, "line 2: the mark in '1,500' may be"),
        ("path;label\n1.jpg;1,5\n2.jpg;2.5\n", {}, "line 2: '1,5' has a decimal comma, but '2.5' on line 3"),
        ("path,label,control\n1.jpg,1,flip\n", {}, "line 2: a control is a whole number"),
        ("path,a,b\n1.jpg,1,x\n", {"label": ["a", "b"]}, "line 2: the label 'b' must be a number, not 'x'"),
        ("path,label,label\n1.jpg,1,2\n", {}, "two columns called 'label'"),
        ("left,right\n1.jpg,2.jpg\n", {}, "cannot tell which of the columns"),
        ("Bild,Klasse\na/3,Hund\n2,Katze\n", {}, "line 1: 'Bild' names no image, so this may be a header"),
        ("1.jpg,a\ntwin,b\n", {}, r"line 2: 'twin' could be any of 'twin\.jpg', 'twin\.png'"),
        ("x/1.jpg,a\n", {}, "line 1: there is no 'x/1.jpg' .* set root"),
        ("1.jpg,a\n", {"root": "nowhere"}, "is not a folder"),
        (CLEAN, {"label": "lable"}, "did you mean 'label'"),
        (CLEAN, {"encoding": "ascii"}, "cannot decode"),
        (CLEAN, {"encoding": "nonsense"}, "unknown encoding"),
        ('{"path": "1.jpg"}\n{"path": 2.jpg}\n', {}, "line 2: not valid JSON"),
        ('{"path": "1.jpg", "label": ["cat", "dog"]}', {}, "line 1: a list of labels must be numbers"),
    ],
)
def test_doubt_is_refused_with_its_line_and_cause(read, root, content, options, message):
    make_files(root, "twin.jpg", "twin.png")
    with pytest.raises(ConfigError, match=message):
        read(content, **options)


def test_options_settle_doubt(read):
    assert label_names(read("Bild,Klasse\n1,Hund\n2,Katze\n", image="bild")) == ["Hund", "Katze"]
    assert label_names(read("gone,Hund\n2,Katze\n", columns=["id", "label"])) == ["Hund", "Katze"]
    assert label_names(read("1.jpg:猫\n".encode("shift_jis"), encoding="shift_jis", delimiter=":")) == ["猫"]
    assert contents(read("3.JPG,x\n", root="data/a")) == ["a/3.JPG"]


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("1.jpg,1\n2.jpg,2\n1.jpg,NA\n", "line 3: 'NA' in 'column2' is not a number"),
        ("1.jpg,1.0\n2.jpg,2.0\n", "are floats"),
        ("1.jpg,Cat\n2.jpg,cat\n", "both 'Cat' and 'cat'"),
        ("1.jpg,1\n2.jpg,\n", "1 rows have no label"),
        ("path,a,b\n1.jpg,1,2\n", "every label is -1"),
        ("path,label,weight\n1.jpg,1,n/a\n", "line 2: 'n/a' in 'weight' is not a number"),
    ],
)
def test_likely_slips_get_a_warning(read, opener, content, warning):
    read(content)
    assert warning in opener.warnings


def test_one_manifest_for_each_split(opener, root):
    make_files(root, "train_images/1.jpg", "val_images/1.jpg")
    (root / "train.csv").write_text("1.jpg,dog\n")
    (root / "val.csv").write_text("1.jpg,cat\n")
    splits = opener.splits(root / "*.csv")
    assert [(contents(source), source.labels.tolist()) for source in splits.values()] == [
        (["train_images/1.jpg"], [1]),
        (["val_images/1.jpg"], [0]),
    ]
    with pytest.raises(ConfigError, match=r"could be in .* set root"):
        opener((root / "val.csv").rename(root / "list.csv"))


def test_manifest_beside_a_flat_folder_labels_it(opener, root):
    make_files(root, *(f"{split}/{number}.png" for split in ("train", "test") for number in (1, 2, 3)), "notes.txt")
    (root / "labels.csv").write_text("id,label\n2,dog\n1,cat\n")
    (root / "sampleSubmission.csv").write_text("id,label\n1,cat\n2,cat\n3,cat\n")
    (root / "favourites.csv").write_text("1.png,nice\n")
    splits = opener.splits(root)
    assert (contents(splits["train"]), label_names(splits["train"])) == (["train/2.png", "train/1.png"], ["dog", "cat"])
    assert label_names(splits["test"]) == [None] * 3
    assert set(opener.ignored(root)) == {"favourites.csv", "notes.txt", "sampleSubmission.csv", "train/3.png"}
    assert label_names(opener(root, name="train", format="folder")) == [None] * 3
    (root / "labels.csv").write_text("id,label\n2,emu\n1,cat\n")
    assert label_names(opener(root, name="train")) == ["emu", "cat"]


@pytest.mark.parametrize("path", ["", "trainLabels.csv"])
def test_real_kaggle_folder(opener, path):
    folder = real_data("kaggle")
    with open(folder / "trainLabels.csv", newline="") as file:
        rows = [tuple(row) for row in csv.reader(file)]
    source = opener(folder / path)
    assert list(zip(keys(source), label_names(source), strict=True)) == rows
    assert source.read(199).data == (folder / "train" / rows[199][0]).read_bytes()


@pytest.fixture(scope="module")
def one_image(tmp_path_factory):
    return make_files(tmp_path_factory.mktemp("fuzz"), "1.jpg")


PIECES = ["1.jpg", "1", "path", "label", "control", "0,5", "1e+999", "é", "\0", "\n", "\n", "\r", '{"path":', "[", "]"]


@given(st.lists(st.sampled_from([*PIECES, *',,;\t "#}/\\']), max_size=14), st.sampled_from(["utf-8", "utf-16"]))
def test_any_content_is_read_or_refused(one_image, pieces, encoding):
    opener = Opener(one_image)
    (one_image / "list.csv").write_bytes("".join(pieces).encode(encoding))
    try:
        assert opener(one_image / "list.csv").size > 0
    except Error as error:
        assert "list.csv" in str(error)
    finally:
        opener.close()


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("label,id\nplus,1\nsum,2\n", ["plus", "sum"]),
        ("label,id\n#,1\nTotal,2\n", ["#", "Total"]),
        ("label,path\n# 1 fan,1.jpg\ncat,2.jpg\n", ["# 1 fan", "cat"]),
        ("# label,1.jpg\ncat,2.jpg\n", ["# label", "cat"]),
        ("label,id\n#,1\n#,2\n", ["#", "#"]),
    ],
)
def test_row_that_names_a_picture_is_a_record(read, content, names):
    source = read(content)
    assert (contents(source), label_names(source)) == (["1.jpg", "2.jpg"], names)


def test_lines_that_are_left_out_are_counted(read, opener):
    assert read("My list\nlabel,id\n# checked,77\ncat,1\ndog,2\nTotal,99\n").size == 2
    assert "3 lines of" in opener.warnings


@pytest.mark.parametrize("missing", ["NA", "NaN", "n/a", "NULL", "None", "#N/A", "?"])
def test_missing_values_among_numbers(read, opener, missing):
    source = read(f"path,label,age\n1.jpg,10,{missing}\n2.jpg,{missing},0.5\n1.jpg,5,2\n")
    assert (source.labels.tolist(), source.classes) == ([10, -1, 5], [])
    np.testing.assert_array_equal(source.column("age"), [np.nan, 0.5, 2])
    assert f"line 3: {missing!r} in 'label' is not a number" in opener.warnings
    np.testing.assert_array_equal(read(f"1.jpg,0.5\n2.jpg,{missing}\n").labels, [0.5, np.nan])
    as_json = f'{{"path": "1.jpg", "label": 7}}\n{{"path": "2.jpg", "label": "{missing}"}}'
    assert read(as_json).labels.tolist() == [7, -1]


def test_missing_value_can_be_made_a_class(read):
    assert read("1.jpg,1\n2.jpg,none\n", classes=["none", "1"]).labels.tolist() == [1, 0]
