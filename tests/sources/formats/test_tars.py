"""Tars of pictures read as their unpacked folders."""

import bz2
import gzip
import lzma

import pytest

from queuesvc._base.errors import DataLoss
from support.downloads import WNIDS, served, tarred, write_files, zipped
from support.sources import keys

CLASSES = {name: {f"{name}_{n}.JPEG": f"{name}/{name}_{n}.JPEG" for n in range(2)} for name in WNIDS}
FOLDER = {path: path for pictures in CLASSES.values() for path in pictures.values()}
INNER = {f"{name}.tar": tarred(pictures) for name, pictures in CLASSES.items()}
PACKED = {
    "class folders": {"all.tar": tarred(FOLDER)},
    "a wrapping folder": {"all.tar": tarred({f"./x/y/{path}": data for path, data in FOLDER.items()})},
    "bzip2": {"all.tar.bz2": bz2.compress(tarred(FOLDER))},
    "xz": {"all.tar.xz": lzma.compress(tarred(FOLDER))},
    "a tar for each class": INNER,
    "a zip for each class": {f"{name}.zip": zipped(pictures) for name, pictures in CLASSES.items()},
    "tars in a tar": {"ILSVRC2012_img_train.tar": tarred(INNER)},
    "compressed at both levels": {
        "a.tgz": gzip.compress(tarred({f"x/{n}.gz": gzip.compress(t) for n, t in INNER.items()}))
    },
    "numbered parts": {f"part-{n}.tar": tarred(dict(list(FOLDER.items())[n::2])) for n in range(2)},
}


@pytest.mark.parametrize("form", PACKED)
def test_tar_equals_its_folder(opener, root, tmp_path, form):
    source = opener(write_files(root, PACKED[form]))
    assert served({"train": source})["train"] == {path: WNIDS.index(path[:9]) for path in FOLDER}
    assert source.fingerprint == opener(write_files(tmp_path / "unpacked", FOLDER)).fingerprint


def test_ilsvrc_download(opener, root):
    val = {"ILSVRC2012_val_1.JPEG": "1", "ILSVRC2012_val_2.JPEG": "2"}
    files = {
        "ILSVRC2012_img_train.tar": tarred(INNER),
        "ILSVRC2012_img_val.tar": tarred(val),
        "ILSVRC2012_devkit_t12.tar.gz": gzip.compress(tarred({"devkit/data/validation_ground_truth.txt": "2\n1\n"})),
    }
    splits = opener.splits(write_files(root, files))
    assert (splits["train"].classes, splits["val"].labels.tolist()) == (WNIDS, [-1, -1])
    assert "every label of 'val' is -1" in opener.warnings
    rows = f"ImageId,PredictionString\nILSVRC2012_val_1,{WNIDS[2]} 1 2 3 4\nILSVRC2012_val_2,{WNIDS[0]} 1 2 3 4\n"
    write_files(root, {"LOC_val_solution.csv": rows})
    assert served(opener.splits(root))["val"] == {"1": 2, "2": 0}
    assert opener(root / "ILSVRC2012_img_val.tar", label_file="data/LOC_val_solution.csv").classes == WNIDS[::2]


def test_splits_of_class_tars(opener, root):
    files = {f"{split}/{name}": data for split in ("train", "eval") for name, data in INNER.items()}
    for path in (write_files(root / "a", files), write_files(root / "b", {"all.tar": tarred(files)})):
        assert {name: source.classes for name, source in opener.splits(path).items()} == {"train": WNIDS, "eval": WNIDS}


def test_a_tar_may_be_the_class_train(opener, root):
    files = {f"{name}.tar": tarred({"1.jpg": name}) for name in ("bus", "car", "train")}
    assert opener(write_files(root, files)).classes == ["bus", "car", "train"]


@pytest.mark.parametrize(
    ("files", "first_key"),
    [
        ({f"shard-{n}.tar": tarred({f"{n}.jpg": "x"}) for n in range(2)}, "shard-0.tar:0"),
        ({f"part_{n}.tar": tarred({f"{n}.jpg": "x"}) for n in "ab"}, "part_a.tar:a"),
        ({"a.tar": tarred({"x/1.jpg": "x", "y/2.jpg": "x", "x/1.txt": "one", "y/2.txt": "two"})}, "a.tar:x/1"),
    ],
)
def test_shards_stay_shards(opener, root, files, first_key):
    assert keys(opener(write_files(root, files)))[0] == first_key


def test_damage_and_deep_nesting_are_refused(opener, root):
    cut = {name: data[:700] for name, data in INNER.items()}
    with pytest.raises(DataLoss, match=r"a tar inside .*a\.tar.* cut"):
        opener(write_files(root, {"a.tar": tarred(cut)}))
    nested = tarred(FOLDER)
    for _ in range(4):
        nested = tarred({"inner.tar": nested})
    with pytest.raises(DataLoss, match="nested over 3 deep"):
        opener(write_files(root, {"a.tar": nested}))
