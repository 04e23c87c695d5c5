"""TFRecord, WebDataset and Parquet."""

import gzip
import io
import json
import os
import sys
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from queuesvc._base.errors import BadRecord, ConfigError, DataLoss
from support import GOLDEN, golden_arrays, golden_cases, real_data
from support.record_files import all_keys, all_pixels, framed, parquet, pixels, png, tar, tfrecord, write

IMAGES = pixels(4, 6, 7, 3)
PNGS = [png(image) for image in IMAGES]


def test_every_container_gives_the_same_pixels_and_labels(opened, tmp_path):
    paths = [path for folder in sorted(real_data("faces").iterdir())[:3] for path in sorted(folder.iterdir())[:2]]
    files = {f"{n // 2}/{n}.jpg": path.read_bytes() for n, path in enumerate(paths)} | {"2/9.png": PNGS[0]}
    labels = [int(name[0]) for name in files]
    with zipfile.ZipFile(tmp_path / "d.zip", "w") as archive:
        for name, content in files.items():
            archive.write(write(tmp_path / "folder" / name, content), name)
    write(tmp_path / "d.csv", "".join(f"folder/{name},{name[0]}\n" for name in files).encode())
    write(tmp_path / "d.tar", tar(files | {name[:-3] + "cls": name[:1].encode() for name in files}))
    write(tmp_path / "d.tfrecord", tfrecord({"image": files[name], "label": int(name[0])} for name in files))
    parquet(tmp_path / "d.parquet", {"image": list(files.values()), "label": labels})
    expected = [np.asarray(Image.open(io.BytesIO(content))) for content in files.values()]
    for name in ("folder", "d.zip", "d.csv", "d.tar", "d.tfrecord", "d.parquet"):
        source = opened.one(tmp_path / name)
        assert source.labels.tolist() == labels
        for got, wanted in zip(all_pixels(source), expected, strict=True):
            assert_array_equal(got, wanted)


@golden_cases("tfrecord")
def test_golden_tfrecords(opened, case):
    path = GOLDEN / "records" / case["file"]
    if case["records"] and "image" in case["records"][0]:
        source = opened.one(path)
        assert all_keys(source) == [record["key"] for record in case["records"]]
        for got, label, record in zip(all_pixels(source), source.labels, case["records"], strict=True):
            assert np.abs(got.astype(int) - golden_arrays("decode")[record["image"]]).max() <= 1
            assert [label] == next(f["int64"] for name, f in record["features"].items() if name.endswith("label"))
    elif case["file"].startswith(("lists", "empty")):
        with pytest.raises(ConfigError, match=r"set image to one of \['ids', 'scores', 'tokens'\]|no records"):
            opened(path)
    else:
        with pytest.raises(DataLoss, match=rf"{case['file']}, offset \d+: "):
            opened(path)


def test_real_tfrecords(opened):
    digits = opened.one(real_data("tfrecord/mnist.tfrecord"))
    assert "read as [28, 28, 1]" in opened.warnings
    images = np.array(all_pixels(digits))
    assert (images.shape, images.dtype, images.min(), images.max()) == ((1000, 28, 28, 1), np.float32, -0.5, 0.5)
    assert digits.read_stack(np.arange(2)) is not None
    assert set(digits.labels) == set(range(10))
    assert set(opened.one(real_data("tfrecord/raccoon.record")).labels) == {-1}
    raccoons = opened.one(real_data("tfrecord/raccoon.record"), label="image/object/class/label")
    fields = raccoons.fields(np.arange(40))
    assert raccoons.labels.tolist() == [1] * 40
    assert [image.shape[0] for image in all_pixels(raccoons)] == fields["image/height"].tolist()
    assert len(json.loads(fields["image/object/bbox/xmin"][11])) == 2
    assert opened.one(real_data("tfrecord/raccoon.record"), label="image/object/class/text").classes == ["raccoon"]


def test_folder_of_unrelated_tfrecords_gives_one_of_them(opened):
    assert opened.one(real_data("tfrecord")).size == 1000
    assert "left out: 'raccoon.record'" in opened.warnings
    assert opened.one(real_data("tfrecord"), image="image/encoded").size == 40
    assert "left out: 'mnist.tfrecord'" in opened.warnings


def test_related_tfrecord_without_the_image_is_refused(opened, tmp_path):
    write(tmp_path / "a.tfrecord", tfrecord([{"image": PNGS[0], "label": 1}]))
    write(tmp_path / "b.tfrecord", tfrecord([{"picture": PNGS[0], "label": 1}]))
    with pytest.raises(ConfigError, match=r"no record of .*b\.tfrecord' has the feature 'image'"):
        opened(tmp_path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
@pytest.mark.parametrize(
    ("features", "options"),
    [
        (lambda image: {"photo": png(image)}, {}),
        (lambda image: {"image_raw": image.tobytes(), "height": 6, "width": 7}, {}),
        (lambda image: {"image": image.transpose(2, 0, 1).tobytes()}, {"shape": [6, 7, 3], "layout": "NCHW"}),
        (lambda image: {"image": image.astype("<f4").tobytes()}, {"shape": [6, 7, 3], "dtype": "float32"}),
        (lambda image: {"v": image, "shape": [6, 7, 3]}, {"image": "v"}),
        (lambda image: {"image": image.astype(float)}, {"shape": [6, 7, 3]}),
    ],
    ids=["encoded", "raw", "planar", "raw floats", "integers", "floats"],
)
def test_forms_of_image_in_files_of_any_name(opened, tmp_path, pack, features, options):
    for shard in (0, 1):
        write(tmp_path / f"part{shard}", pack(tfrecord(features(IMAGES[2 * shard + n]) | {"label": n} for n in (0, 1))))
    write(tmp_path / "README", b"some words")
    for _ in ("built", "saved"):
        source = opened.one(tmp_path, **options)
        assert_array_equal(all_pixels(source), IMAGES)
        assert source.labels.tolist() == [0, 1, 0, 1]


def test_raw_records_of_many_sizes_and_bad_ones(opened, tmp_path):
    examples = [{"image": b"BM" + bytes(h * w - 2), "height": h, "width": w} for h, w in ((2, 3), (3, 2), (4, 4))]
    source = opened.one(
        write(
            tmp_path / "a.tfrecord",
            tfrecord(
                [
                    *examples,
                    examples[0] | {"width": 9, "image": b"x"},
                    {},
                    examples[0] | {"image": bytes(6)},
                    examples[0] | {"image": bytes(6)},
                    examples[0] | {"image": bytes(6)},
                ]
            ),
        )
    )
    assert [source.read(index).data.shape for index in range(3)] == [(2, 3, 1), (3, 2, 1), (4, 4, 1)]
    assert source.read_stack(np.arange(2)) is None
    for index, reason in ((3, "do not fit the shape"), (4, "no bytes feature 'image'")):
        with pytest.raises(BadRecord, match=reason):
            source.read(index)


def test_labels_and_fields_of_examples(opened, tmp_path):
    examples = [
        {"image": PNGS[n], "label": n, "cls": "ab"[n], "box": [0.5, n], "control": 4, "blob": b"\xff"} for n in (0, 1)
    ]
    path = write(tmp_path / "a.tfrecord", tfrecord(examples))
    with pytest.raises(ConfigError, match="'cls', 'label' all might; set label to one of"):
        opened(path)
    assert opened.one(path, label="box").labels.tolist() == [[0.5, 0], [0.5, 1]]
    assert opened.one(path, label=["label", "control"]).labels.tolist() == [[0, 4], [1, 4]]
    source = opened.one(path, label="cls")
    assert (source.classes, source.controls.tolist()) == (["a", "b"], [4, 4])
    assert {name: np.asarray(v).tolist() for name, v in source.fields(np.array([1])).items()} == {
        "label": [1],
        "box": [[0.5, 1]],
    }
    assert "'blob' is not among the fields" in opened.warnings
    write(path, tfrecord([{"image": PNGS[0], "label": [1]}, {"image": PNGS[0], "label": [1, 2]}]))
    with pytest.raises(ConfigError, match=r"'a.tfrecord:\d+' has several values of 'label'"):
        opened(path)


def test_splits_by_file_name_share_their_classes(opened, tmp_path):
    for name, label in (("train-00000-of-00001", "dog"), ("validation-00000-of-00001", "cat"), ("x.tfrecord", "eel")):
        write(tmp_path / name, tfrecord([{"image": PNGS[0], "label": label}]))
    sources = opened(tmp_path)
    assert {name: source.labels.tolist() for name, source in sources.items()} == {"train": [1], "validation": [0]}
    assert "left out: 'x.tfrecord'" in opened.warnings
    assert list(opened(tmp_path / "validation-*")) == ["train"]


def test_tfrecord_damage_far_into_a_file(opened, tmp_path):
    whole = tfrecord([{"image": PNGS[0]}] * 20)
    path, last = tmp_path / "a.tfrecord", len(whole) // 20 * 19
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    for content, problem in (
        (whole[:-1], "the file is cut"),
        (flipped, "bad checksum"),
        (whole[:last] + framed([b"\x0a\x7f"]), "not a valid Example"),
    ):
        with pytest.raises(DataLoss, match=f"a.tfrecord, offset {last}: {problem}"):
            opened(write(path, content))
    source, before = opened.one(write(path, whole)), path.stat()
    os.utime(write(path, flipped), ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(BadRecord, match=f"offset {last}: bad checksum"):
        source.read(19)


def test_real_webdataset(opened):
    folder = real_data("webdataset")
    source = opened.one(folder / "sample.tgz")
    with tarfile.open(folder / "sample.tgz") as archive:
        for index, key in enumerate(all_keys(source)):
            assert source.read(index).data == archive.extractfile(key.removeprefix("sample.tgz:") + ".png").read()
            assert source.labels[index] == int(archive.extractfile(key.removeprefix("sample.tgz:") + ".cls").read())
    unlabelled = opened.one(folder / "image*.tar")
    assert (all_keys(unlabelled)[0], unlabelled.labels.tolist()) == ("image1.tar:123_456", [-1] * 7)
    assert len(all_pixels(opened.one(folder))) == source.size + 7 == 97


def test_webdataset_members(opened, tmp_path):
    members = {"./d/a.PNG": PNGS[0], "./d/b.jpg": PNGS[1], "./d/._a.png": b"junk", "README.md": b"words"}
    for n, name in enumerate("ab"):
        members |= {
            f"./d/{name}.txt": f"a {name}\n".encode(),
            f"./d/{name}.json": json.dumps({"label": 7 + n, "w": n / 2}).encode(),
        }
    path = write(tmp_path / "s.tar", tar(members))
    source = opened.one(path)
    assert (all_keys(source), source.labels.tolist()) == (["s.tar:d/a", "s.tar:d/b"], [7, 8])
    assert_array_equal(all_pixels(source), IMAGES[:2])
    assert (source.fields(np.array([1]))["txt"], source.column("json.w").tolist()) == (["a b"], [0, 0.5])
    assert "1 hidden" in opened.warnings
    assert opened.one(path, label="txt").classes == ["a a", "a b"]


@pytest.mark.parametrize(
    ("texts", "labels", "classes"),
    [
        (["10\n", "-2"], [10, -2], []),
        (["7", "007"], [1, 0], ["007", "7"]),
        (["0.5", "2"], [0.5, 2], []),
        (["3", ""], [3, -1], []),
        (["3", "NA"], [3, -1], []),
        (["EU", "NA"], [0, 1], ["EU", "NA"]),
    ],
)
def test_webdataset_labels(opened, tmp_path, texts, labels, classes):
    members = {
        f"{n}.{kind}": content for n in (0, 1) for kind, content in (("png", PNGS[n]), ("cls", texts[n].encode()))
    }
    source = opened.one(write(tmp_path / "s.tar", tar(members)))
    assert (source.labels.tolist(), source.classes) == (labels, classes)


def test_webdataset_with_two_images_or_none(opened, tmp_path):
    path = write(tmp_path / "s.tar", tar({"a.png": PNGS[0], "a.depth.png": PNGS[1], "a.cls": b"0", "b.cls": b"1"}))
    with pytest.raises(ConfigError, match=r"set image to one of \['cls', 'depth.png', 'png'\]"):
        opened(path)
    with pytest.raises(ConfigError, match="did you mean 'png'"):
        opened(path, image="pngg")
    source = opened.one(path, image="jpg;png")
    assert source.read(0).data == PNGS[0]
    with pytest.raises(BadRecord, match="no image"):
        source.read(1)


def test_hard_links_in_a_tar(opened, tmp_path):
    os.link(write(tmp_path / "d/a.png", PNGS[0]), tmp_path / "d/b.png")
    with tarfile.open(tmp_path / "s.tar", "w") as archive:
        archive.add(tmp_path / "d", "d")
    assert_array_equal(all_pixels(opened.one(tmp_path / "s.tar")), [IMAGES[0]] * 2)


def test_damaged_tars(opened, tmp_path):
    whole = tar({"a.png": PNGS[0], "b.png": PNGS[1]})
    for name, content, message in (
        ("a.tar", whole[:1600], "a.tar, offset 1024: the file is cut"),
        ("b.tar", whole[:1024], "b.tar, offset 1024: the file is cut"),
        ("c.tar", whole[:1030] + b"x" + whole[1031:], "c.tar, offset 1024: bad checksum"),
        ("d.tgz", gzip.compress(whole)[:-5], r"d.tgz, offset \d+: the GZIP stream is cut"),
    ):
        with pytest.raises(DataLoss, match=message):
            opened(write(tmp_path / name, content))


@pytest.mark.parametrize("dictionary", [False, True])
@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
def test_parquet_is_read_a_record_at_a_time(opened, tmp_path, monkeypatch, compression, dictionary):
    images = [png(pixels(9, 9, 3, seed=n % 37)) if n != 5 else None for n in range(100)]
    options = {"row_group_size": 60, "data_page_size": 1000, "write_batch_size": 4, "dictionary_pagesize_limit": 14000}
    path = parquet(
        tmp_path / "a.parquet", {"image": images}, compression=compression, use_dictionary=dictionary, **options
    )
    source = opened.one(path)
    assert ("copies_fd" in opened.handles[0].params) == (compression != "none")
    asked, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda fd, length, offset: asked.append(length) or pread(fd, length, offset))
    order = [index for index in np.random.default_rng(0).permutation(100).tolist() if index != 5]
    assert [source.read(index).data for index in order] == [images[index] for index in order]
    assert asked == [len(images[index]) for index in order]
    with pytest.raises(BadRecord, match="no image"):
        source.read(5)


def test_hugging_face_layout(opened, tmp_path):
    for split, labels in (("train", [1, 0]), ("test", [0, -1])):
        columns = {
            "image": PNGS[:2],
            "label": labels,
            "id": ["007", None],
            "at": np.float32([0.5, 1]),
            "tags": [[1, 2], [3]],
        }
        parquet(tmp_path / f"data/{split}-00000-of-00001.parquet", columns, ["dog", "cat"])
    write(tmp_path / "README.md", b"# A card")
    sources = opened(tmp_path)
    assert [(name, s.labels.tolist()) for name, s in sources.items()] == [("train", [1, 0]), ("test", [0, -1])]
    assert (sources["test"].classes, all_keys(sources["test"])[1]) == (
        ["dog", "cat"],
        "data/test-00000-of-00001.parquet:1",
    )
    fields = sources["train"].fields(np.arange(2))
    assert (fields["id"], fields["tags"], fields["at"].dtype) == (["007", ""], ["[1, 2]", "[3]"], np.float32)


def test_parquet_that_cannot_be_served(opened, tmp_path, monkeypatch):
    path = parquet(
        tmp_path / "a.parquet", {"left": PNGS, "right": PNGS[::-1], "n": [1, 2, 3, 4]}, write_page_checksum=True
    )
    whole = path.read_bytes()
    assert opened.one(path, image="right", label="n").read(0).data == PNGS[3]
    for options, message in (({}, "set image to one of"), ({"image": "n"}, "holds int64, not encoded images")):
        with pytest.raises(ConfigError, match=message):
            opened(path, **options)
    for content, message in (
        (b"oops" + whole[4:], "offset 0: wrong magic number"),
        (whole[:500], "offset 500: the file is cut"),
        (whole[:300] + b"oops" + whole[304:], "offset 4: row group 0.* is damaged"),
    ):
        with pytest.raises(DataLoss, match="a.parquet, " + message):
            opened(write(path, content), image="left")
    with pytest.raises(DataLoss, match="claims 1000000 rows"):
        opened(parquet(tmp_path / "b.parquet", {"png": [b"x"] * 10**6}, compression="zstd"))
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ConfigError, match=r"queuesvc\[parquet\]"):
        opened(write(path, whole))


def test_parquet_of_paths_alone_is_refused(opened, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    pq.write_table(pa.table({"image": pa.array([{"bytes": None, "path": "1.jpg"}], kind)}), tmp_path / "a.parquet")
    with pytest.raises(ConfigError, match="has bytes in 'image'; if it holds only paths"):
        opened(tmp_path / "a.parquet")
