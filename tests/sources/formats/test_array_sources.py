"""MNIST, CIFAR, fixed-length records and NumPy's files."""

import gzip
import os
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from queuesvc._base.errors import BadRecord, ConfigError, DataLoss
from queuesvc._base.limits import Limits
from support import GOLDEN, golden_arrays, golden_cases, real_data
from support.record_files import all_keys, all_pixels, idx, pixels, write

DIGITS, LABELS = pixels(5, 4, 6), np.array([3, 1, 4, 1, 5], np.uint8)
IMAGES = pixels(5, 6, 7, 3)


def test_real_mnist(opened):
    folder = real_data("mnist")
    ((split, source),) = opened(folder).items()
    assert (split, source.size, source.default_recipe) == ("test", 10000, "mnist")
    assert source.labels[:5].tolist() == [7, 2, 1, 0, 4]
    raw = gzip.decompress((folder / "t10k-images-idx3-ubyte.gz").read_bytes())
    assert source.read_stack(np.arange(10000)).tobytes() == raw[16:]
    assert opened.one(folder / "t10k-images-idx3-ubyte.gz").fingerprint == source.fingerprint


def test_mnist_as_it_is_downloaded(opened, tmp_path):
    for role, array in (("images-idx3", DIGITS), ("labels-idx1", LABELS)):
        write(tmp_path / f"raw/train-{role}-ubyte", idx(array))
        write(tmp_path / f"raw/train-{role}-ubyte.gz", gzip.compress(idx(array)))
        write(tmp_path / f"raw/t10k-{role}-ubyte/t10k-{role.replace('-', '.')}-ubyte", gzip.compress(idx(array[:2])))
    sources = opened(tmp_path)
    assert {name: source.labels.tolist() for name, source in sources.items()} == {
        "train": [3, 1, 4, 1, 5],
        "test": [3, 1],
    }
    assert_array_equal(all_pixels(sources["train"]), DIGITS[..., None])
    assert all_keys(sources["train"])[4] == "raw/train-images-idx3-ubyte:4"
    write(tmp_path / "fashion/train-images-idx3-ubyte", idx(DIGITS))
    with pytest.raises(ConfigError, match="several IDX datasets"):
        opened(tmp_path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (b"\1" + idx(DIGITS)[1:], idx(LABELS), "images-idx3-ubyte, offset 0: wrong magic number"),
        (idx(LABELS), idx(LABELS), "images-idx3-ubyte, offset 0: wrong magic number"),
        (idx(DIGITS), idx(DIGITS), "labels-idx1-ubyte, offset 0: wrong magic number"),
        (idx(DIGITS)[:100], idx(LABELS), "images-idx3-ubyte, offset 100: the file is cut"),
        (idx(DIGITS) + bytes(2**21), idx(LABELS), "images-idx3-ubyte, offset 136: the file goes on"),
        (idx(DIGITS), idx(LABELS[:4]), "labels-idx1-ubyte, offset 4: it has 4 labels"),
    ],
    ids=["magic", "labels as images", "images as labels", "cut", "long", "counts"],
)
def test_damaged_mnist(opened, tmp_path, pack, images, labels, message):
    write(tmp_path / "train-images-idx3-ubyte", pack(images))
    write(tmp_path / "train-labels-idx1-ubyte", pack(labels))
    with pytest.raises(DataLoss, match=message):
        opened(tmp_path)


@golden_cases("cifar")
def test_cifar_records(opened, case):
    source = opened.one(GOLDEN / "records" / "data_batch_*.bin")
    (index,) = source.find([case["key"]])
    assert source.labels[index] == case["label"]
    assert_array_equal(all_pixels(source)[index], golden_arrays("image_ops")[case["image"]])


def test_real_cifar(opened):
    sources = opened(real_data("cifar10"))
    assert {name: source.size for name, source in sources.items()} == {"train": 5000, "test": 1000}
    train = sources["train"]
    assert (train.classes[:2], len(train.classes), train.default_recipe) == (["airplane", "automobile"], 10, "cifar")
    raw = np.fromfile(real_data("cifar10/data_batch_3.bin"), np.uint8).reshape(1000, 3073)
    assert_array_equal(train.labels[2000:3000], raw[:, 0])
    assert train.read_stack(np.array([4999, 2007]))[1].transpose(2, 0, 1).tobytes() == raw[7, 1:].tobytes()
    assert opened.warnings == ""


def test_cifar100_has_two_labels(opened, tmp_path):
    write(tmp_path / "train.bin", bytes([1, 2]) + pixels(3072).tobytes())
    write(tmp_path / "fine_label_names.txt", b"\xef\xbb\xbfapple\r\nbee\r\ncat\r\n\r\n")
    write(tmp_path / "coarse_label_names.txt", b"fruit\nbeast\n")
    fine, coarse = opened.one(tmp_path), opened.one(tmp_path, label="coarse")
    assert (fine.labels.tolist(), fine.classes) == ([2], ["apple", "bee", "cat"])
    assert (coarse.labels.tolist(), coarse.classes) == ([1], ["fruit", "beast"])
    assert_array_equal(all_pixels(fine)[0], pixels(3, 32, 32).transpose(1, 2, 0))


def test_cifar_that_cannot_be_served(opened, tmp_path):
    with pytest.raises(DataLoss, match=r"data_batch_1.bin, offset 6146: record 2 has only 9 of its 3073 bytes"):
        opened(write(tmp_path / "cut/data_batch_1.bin", bytes(6146 + 9)))
    write(tmp_path / "odd/batches.meta.txt", b"a\nb\n")
    with pytest.raises(DataLoss, match="offset 3073: record 1 has label 2"):
        opened(write(tmp_path / "odd/test_batch.bin", bytes(3073) + b"\2" * 3073))
    with pytest.raises(ConfigError, match="pickled"):
        opened(write(tmp_path / "py/data_batch_1", b"\x80\x02}").parent)


def test_a_file_that_changes_is_not_served(opened, tmp_path):
    path = write(tmp_path / "data_batch_1.bin", bytes(3073 * 4))
    source = opened.one(path)
    source.read(3)
    os.truncate(path, 3073)
    for read in (lambda: source.read(3), lambda: source.read_stack(np.array([3])), lambda: source.stamp(3)):
        with pytest.raises(BadRecord, match="changed"):
            read()
    assert opened.one(path).size == 1


def test_blocks_obey_the_limits(opened, tmp_path):
    source = opened.one(write(tmp_path / "data_batch_1.bin", bytes(3073)), limits=Limits(max_image_pixels=1000))
    assert source.read_stack(np.array([0])) is None


def test_fixed_length_records(opened, tmp_path):
    planes = IMAGES.transpose(0, 3, 1, 2)
    records = [plane.tobytes() + struct.pack(">H", 300 + n) + b"gap" for n, plane in enumerate(planes)]
    path = write(tmp_path / "x.dat", b"head" + b"".join(records) + b"f")
    framing = {"record_bytes": 128, "header_bytes": 4, "footer_bytes": 1, "hop_bytes": 131}
    source = opened.one(tmp_path, shape=[6, 7, 3], layout="NCHW", label_offset=126, little_endian=False, **framing)
    assert_array_equal(all_pixels(source), IMAGES)
    assert source.labels.tolist() == [300, 301, 302, 303, 304]
    with pytest.raises(DataLoss, match=r"x\.dat, offset 630: record 5 has only 30"):
        opened(path, shape=[6, 7, 3], label_bytes=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"record_bytes": 5}, "need shape"),
        ({"record_bytes": 7, "shape": [2, 2]}, "cannot have 3 bytes"),
        ({"label_bytes": 1, "shape": [2, 2], "image_offset": 0}, "do not fit apart"),
        ({"label_bytes": 1, "shape": [2, 0]}, "shape must be"),
        ({"label_bytes": 1, "shape": [2, 2], "header_bytes": -1}, "header_bytes"),
        ({"label_bytes": 1, "shape": [2, 2], "dtype": "object"}, "unknown dtype"),
    ],
)
def test_wrong_fixed_length_options(opened, tmp_path, options, message):
    with pytest.raises(ConfigError, match=message):
        opened(write(tmp_path / "x.bin", bytes(35)), **options)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("names", ["x_{} y_{}", "{}_images {}_labels", "{}X {}Y", "X_{} Y_{}"])
def test_npz_with_splits(opened, tmp_path, save, names):
    x, y = names.split()
    arrays = {x.format("train"): IMAGES, y.format("train"): LABELS[:, None]}
    save(tmp_path / "d.npz", **arrays, **{x.format("test"): IMAGES[3:], y.format("test"): LABELS[3:]})
    for _ in ("built", "saved"):
        sources = opened(tmp_path / "d.npz")
        assert [(name, s.labels.tolist()) for name, s in sources.items()] == [
            ("train", [3, 1, 4, 1, 5]),
            ("test", [1, 5]),
        ]
        assert_array_equal(all_pixels(sources["test"]), IMAGES[3:])
        assert all_keys(sources["test"]) == ["d.npz:0", "d.npz:1"]


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (DIGITS, {}, DIGITS[..., None]),
        (IMAGES.transpose(0, 3, 1, 2).copy(), {}, IMAGES),
        (np.asfortranarray(IMAGES), {}, IMAGES),
        (IMAGES.astype(">i8"), {}, IMAGES),
        (IMAGES / 255, {}, (IMAGES / 255).astype(np.float32)),
        (IMAGES.astype(np.uint16) * 3, {}, IMAGES * np.float32(3)),
        (IMAGES.reshape(5, -1), {"shape": [6, 7, 3]}, IMAGES),
        (pixels(2, 49), {}, pixels(2, 7, 7, 1)),
        (pixels(2, 3, 5, 3), {"layout": "NCHW"}, pixels(2, 3, 5, 3).transpose(0, 2, 3, 1)),
    ],
)
def test_npy_layouts(opened, tmp_path, stored, options, expected):
    np.save(tmp_path / "a.npy", stored)
    source = opened.one(tmp_path / "a.npy", **options)
    assert_array_equal(all_pixels(source), expected, strict=True)
    assert set(source.labels) == {-1}


def test_labels_beside_npy_files(opened, tmp_path):
    for shard in (0, 1):
        np.save(tmp_path / f"images_{shard}.npy", IMAGES + shard)
        np.save(tmp_path / f"labels_{shard}.npy", np.array(list("babab" if shard else "ccccc")))
    source = opened.one(tmp_path)
    assert (source.classes, source.labels[4:7].tolist()) == (["a", "b", "c"], [2, 1, 0])
    assert_array_equal(all_pixels(source)[5:], IMAGES + 1)
    assert opened.one(tmp_path / "images_1.npy").labels.tolist() == [1, 0, 1, 0, 1]


def test_naming_arrays(opened, tmp_path):
    np.savez(tmp_path / "plain.npz", IMAGES, LABELS)
    assert_array_equal(opened.one(tmp_path / "plain.npz").labels, LABELS)
    np.savez(tmp_path / "d.npz", left=IMAGES, right=IMAGES + 1, age=LABELS, mass=LABELS / 2)
    with pytest.raises(ConfigError, match=r"set image to one of \['age', 'left', 'mass', 'right'\]"):
        opened(tmp_path / "d.npz")
    source = opened.one(tmp_path / "d.npz", image="right", label=["age", "mass"])
    assert_array_equal(all_pixels(source), IMAGES + 1)
    assert_array_equal(source.labels, np.float32([LABELS, LABELS / 2]).T, strict=True)
    with pytest.raises(ConfigError, match="did you mean 'mass'"):
        opened(tmp_path / "d.npz", image="left", label="mas")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([{}, {}])}, "never unpickled"),
        ({"x": IMAGES, "y": np.array([{}] * 5)}, "never unpickled"),
        ({"x": IMAGES, "y": LABELS[:4]}, "5 images, but its labels have shape"),
        ({"x": pixels(2, 3, 5, 3)}, "set layout"),
        ({"x": pixels(2, 50)}, "set shape"),
    ],
)
def test_arrays_that_are_refused(opened, tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(ConfigError, match=message):
        opened(tmp_path / "d.npz")


@pytest.mark.parametrize(("save", "name"), [(np.save, "a.npy"), (np.savez, "a.npz"), (np.savez_compressed, "a.npz")])
def test_damaged_arrays(opened, tmp_path, save, name):
    save(tmp_path / name, pixels(9, 32, 32))
    whole = (tmp_path / name).read_bytes()
    flipped = [whole[:8000] + bytes([whole[8000] ^ 1]) + whole[8001:]] * name.endswith("npz")
    for content in (whole[:5000], b"x" + whole[1:], *flipped):
        with pytest.raises(DataLoss, match=rf"{name}.*, offset \d+"):
            opened(write(tmp_path / name, content))
