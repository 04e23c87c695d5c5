"""Captions in the forms that people save them in. None stands for a bad record."""

import gzip
import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from queuesvc._base.errors import BadRecord
from queuesvc._config.catalog import Catalog
from queuesvc._config.config import load_config
from support.record_files import pixels, png, tar, tfrecord, write

PICTURE = png(pixels(4, 4, 3))
PICTURES = {"a.png": PICTURE, "b.png": PICTURE}
LONG = "word " * 4000 + "end"


def encoded(files):
    texts = {name: each if isinstance(each, bytes | str) else json.dumps(each) for name, each in files.items()}
    return {name: each.encode() if isinstance(each, str) else each for name, each in texts.items()}


def as_parquet(**columns):
    pq.write_table(pa.table(columns), out := io.BytesIO())
    return out.getvalue()


def as_zip(files):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in encoded(files).items():
            archive.writestr(name, content)
    return out.getvalue()


def source_of(folder, files, name="train", **options):
    for path, content in encoded(files).items():
        write(folder / path, content)
    return Catalog(load_config(str(folder), options)).dataset(name).source


def check(source, expected):
    def captions(index):
        try:
            return source.annotations().captions(index)
        except BadRecord:
            return None

    assert list(map(captions, range(source.size))) == expected
    assert list(source.whole_column("caption", side_tables=True)) == [(texts or [""])[0] for texts in expected]


COCO = {
    "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "b.png"}],
    "annotations": [{"image_id": 1, "caption": text} for text in ("one", None, "two")],
}
FILES = [
    ({"a.txt": "cafés\0", "b.txt": "one\r\ntwo\u2028\x85three\r\n"}, [["cafés\0"], ["one\ntwo\u2028\x85three"]]),
    ({"b.caption": ""}, [None, [""]]),
    ({"captions_train.json": COCO}, [["one", "two"], None]),
    ({"metadata.jsonl": '{"file_name": "a.png", "text": null}\n{"file_name": "b.png", "text": ""}'}, [None, [""]]),
    ({"metadata.parquet": as_parquet(file_name=["b.png", "a.png"], text=["one", None])}, [None, ["one"]]),
    ({"t.csv": "image,caption\na.png,\"['one' 'two']\"\nb.png,[1]"}, [["one", "two"], ["[1]"]]),
    ({"t.csv": "image,caption_1,caption_2\na.png,one,two\nb.png,three,"}, [["one", "two"], ["three"]]),
    ({"t.csv": "filepath\ttitle\na.png\tone, two\nb.png\tthree"}, [["one, two"], ["three"]]),
    ({"t.csv": "image,caption\na.png,one, two\nb.png,three, four"}, [None, None]),
    ({"captions.json": {"a.png": "one", "b.png": "two"}}, [["one"], ["two"]]),
    ({"meta_cap.json": {"a": {"caption": "one"}, "b": {"caption": "two"}}}, [["one"], ["two"]]),
    (
        {"f.token.txt": 'a.png#0\t" Stop\na.png#1\ttwo dogs\nb.png#0\t', "f.lemma.token.txt": "a.png#1\ttwo dog"},
        [['" Stop', "two dogs"], [""]],
    ),
    ({"t.txt": 'Captions\r\na.png#0,"one, ""two"""\r\nb.png#0,three'}, [['one, "two"'], ["three"]]),
    (
        {"t.txt": '"a.png#0"\t"one"\na.png#1\t"two, too"\n"b.png#0\tthree, ""four"""\nb.png#1\t" Stop "'},
        [["one", "two, too"], ['three, "four"', '" Stop "']],
    ),
    ({"a.json": {"tags": [{}], "caption": ["one", "two"]}, "b.json": '{"caption": "cut'}, [["one", "two"], None]),
    ({"a.json": {"text": "one"}, "b.json": {"id": 1}}, [["one"], None]),
]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("files", "expected"), FILES)
def test_files_among_the_pictures(tmp_path, files, expected, packed):
    files = {f"set/{name}": content for name, content in (PICTURES | files).items()}
    source = source_of(tmp_path, {"set.zip": as_zip(files)} if packed else files)
    check(source, expected)


def test_a_compressed_tar_of_splits_gives_each_its_own(tmp_path):
    files = {f"{split}/a.png": PICTURE for split in ("train", "val")}
    files |= {f"{split}/metadata.jsonl": {"file_name": "a.png", "text": split} for split in ("train", "val")}
    for split in ("train", "val"):
        check(source_of(tmp_path, {"set.tar.gz": gzip.compress(tar(encoded(files)))}, split), [[split]])


def test_karpathys_file_gives_captions_and_splits(tmp_path):
    images = [
        {"filename": f"{stem}.png", "imgid": 0, "split": split, "sentences": [{"raw": stem}, {"raw": split}]}
        for stem, split in (("a", "train"), ("b", "test"))
    ]
    files = PICTURES | {"dataset_flickr8k.json": {"images": images, "dataset": "flickr8k"}}
    check(source_of(tmp_path, files, "test"), [["b", "test"]])


def test_the_pictures_that_img2dataset_saves_as_files_have_its_columns(tmp_path):
    rows = as_parquet(url=["x/1.jpg", "x/2.jpg"], key=["b", "a"], similarity=[0.25, 0.5])
    files = {f"00000/{name}": content for name, content in (PICTURES | {"a.txt": "one"}).items()}
    source = source_of(tmp_path, files | {"00000.parquet": rows})
    assert source.whole_column("similarity", side_tables=True).tolist() == [0.5, 0.25]
    check(source, [["one"], None])


@pytest.mark.parametrize("count", [3, 70])
def test_img2datasets_files_give_their_captions(tmp_path, count):
    files = {"00000_stats.json": {"count": count}}
    for key in (f"{number:09}" for number in range(count)):
        note = {"caption": f"of {key}", "url": "http://host/x.jpg", "key": key, "status": "success", "exif": "{}"}
        files |= {f"00000/{key}.png": PICTURE, f"00000/{key}.json": note, f"00000/{key}.txt": key}
    del files["00000/000000001.txt"]
    source = source_of(tmp_path, files)
    check(source, [["000000000"], ["of 000000001"], *([f"{number:09}"] for number in range(2, count))])
    assert source.fingerprint == source_of(tmp_path, {}, annotations=False).fingerprint
    assert source_of(tmp_path, {}, caption="status").annotations().captions(0) == ["success"]


def shard(extension, values):
    members = {f"{number}.png": PICTURE for number in range(len(values))}
    members |= {f"{number}.{extension}": value for number, value in enumerate(values) if value is not None}
    return tar(encoded(members))


@pytest.mark.parametrize(
    ("odd", "text"),
    [("", ""), (LONG, LONG), ("café".encode("cp1252"), "café"), ("café".encode("utf-16"), "café")],
    ids=["empty", "long", "cp1252", "utf-16"],
)
def test_one_odd_text_member_costs_no_other_record_its_caption(tmp_path, odd, text):
    source = source_of(tmp_path, {"0.tar": shard("txt", ["one", None]), "1.tar": shard("txt", [odd, "two", None])})
    check(source, [["one"], None, [text], ["two"], None])


@pytest.mark.parametrize(
    ("odd", "texts"),
    [
        (1984, ["1984"]),
        (float("nan"), None),
        ("cut \ud83d", ["cut ?"]),
        (["a", None], ["a"]),
        ([{"raw": "a"}], ["a"]),
        ([[1]], None),
    ],
)
def test_one_odd_json_member_costs_no_other_record_its_caption(tmp_path, odd, texts):
    rows = [{"caption": caption, "similarity": 0.5} for caption in (["one", "two"], odd, "three")]
    source = source_of(tmp_path, {"0.tar": shard("json", rows[:1]), "1.tar": shard("json", rows[1:])})
    check(source, [["one", "two"], texts, ["three"]])
    assert source.column("similarity").tolist() == source.fields([0, 1, 2])["json.similarity"].tolist() == [0.5] * 3


@pytest.mark.parametrize(
    "files",
    [
        {"0.tar": shard("captions.json", [["one", LONG], None])},
        {"0.parquet": as_parquet(image=[PICTURE] * 2, caption=[["one", LONG], None])},
        {"0.tfrecord": tfrecord([{"image": PICTURE, "caption": ["one", LONG]}, {"image": PICTURE}])},
    ],
    ids=["tar", "parquet", "tfrecord"],
)
def test_lists_and_long_captions_in_record_files(tmp_path, files):
    check(source_of(tmp_path, files), [["one", LONG], None])


def test_empty_text_members_leave_the_fingerprint_as_missing_ones_do(tmp_path):
    for others in ([], ["one"]):
        empty, missing = (
            source_of(tmp_path / f"{len(others)}{value}", {"0.tar": shard("txt", [value, *others])})
            for value in ("", None)
        )
        assert empty.fingerprint == missing.fingerprint
