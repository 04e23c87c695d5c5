import errno
import os
import shutil

import msgpack
import numpy as np
import pytest

from queuesvc._base.errors import BadRecord, ConfigError, StorageError
from queuesvc._base.limits import Limits
from support import real_data
from support.sources import contents, keys, label_names, make_files


def test_records_follow_the_code_points_of_whole_keys(opener, root):
    names = ["B/x.jpg", "a-b/1.png", "a/1.JPG", "a/10.jpg", "a/2.jpg", "a/deep.jpg", "a/deep/er/1.webp", "é/1.jpg"]
    source = opener(make_files(root, *reversed(names), "empty/"))
    assert keys(source) == contents(source) == names == sorted(names)
    assert source.classes == ["B", "a", "a-b", "empty", "é"]
    assert source.labels.tolist() == [0, 2, 1, 1, 1, 1, 1, 4]
    assert source.labels.dtype == np.int32
    assert (source.default_recipe, source.controls, source.fields(np.arange(2))) == ("imagenet", None, {})
    assert opener.warnings == ""


def test_flat_folder_has_no_labels(opener, root):
    source = opener(make_files(root, "2.png", "1.png", "notes/readme.txt"))
    assert (keys(source), source.labels.tolist(), source.classes) == (["1.png", "2.png"], [-1, -1], [])


def test_a_few_images_in_a_subfolder_leave_a_folder_flat(opener, root):
    assert keys(opener(make_files(root, "1.png", "2.png", "3.png", "old/1.png"))) == ["1.png", "2.png", "3.png"]
    assert "'old/1.png'" in opener.warnings


@pytest.mark.parametrize("pattern", ["*/*.jpg", "**/*.jpg", "{a,b}/{01..02}.jpg", "[ab]/0?.jpg"])
def test_patterns_keep_classes_and_notice_new_files(opener, root, pattern):
    folder = make_files(root / "set [1]", "a/01.jpg", "a/02.jpg", "a/03.png", "a/.04.jpg", "b/01.jpg", "b/02.jpg")
    source = opener(folder / pattern)
    assert (contents(source), source.labels.tolist()) == (
        ["a/01.jpg", "a/02.jpg", "b/01.jpg", "b/02.jpg"],
        [0, 0, 1, 1],
    )
    make_files(folder, "b/05.jpg")
    assert opener(folder / pattern).size == (4 if "{" in pattern else 5)


def test_clutter_changes_nothing_and_is_listed(opener, root):
    clean = opener(make_files(root, "cat/1.jpg", "dog/1.jpg"))
    clutter = {
        ".DS_Store": "hidden",
        ".ipynb_checkpoints/": "hidden",
        "__MACOSX/": "hidden",
        "backup.zip": "not an image",
        "cat/._1.jpg": "hidden",
        "cat/Thumbs.db": "not an image",
        "cat/jpg": "not an image",
        "cover.png": "not in a class folder",
        "labels.csv": "not an image",
    }
    make_files(root, *clutter, "__MACOSX/cat/1.jpg", ".ipynb_checkpoints/1.jpg")
    os.mkfifo(root / "dog/pipe.jpg")
    assert opener(root).fingerprint == clean.fingerprint
    assert "4 hidden" in opener.warnings
    assert "cover.png" in opener.warnings
    assert opener.ignored(root) == clutter | {"dog/pipe.jpg": "not a regular file"}


def test_links_are_followed_and_loops_end(opener, root, tmp_path):
    make_files(tmp_path, "data/cat/1.jpg", "away/dog/1.jpg")
    (root / "dog").symlink_to(tmp_path / "away/dog")
    (root / "twin").symlink_to("cat")
    (root / "cat/2.jpg").symlink_to("1.jpg")
    for link, target in {"again": ".", "cat/up": "..", "cat/top": "/", "dog/back": root, "self": "self"}.items():
        (root / link).symlink_to(target)
    source = opener(root)
    assert keys(source) == ["cat/1.jpg", "cat/2.jpg", "dog/1.jpg", "twin/1.jpg", "twin/2.jpg"]
    assert source.classes == ["cat", "dog", "twin"]


def test_broken_link_is_a_bad_record_until_its_target_is_back(opener, root, tmp_path):
    make_files(root, "a/1.jpg")
    (root / "a/2.jpg").symlink_to(tmp_path / "later.jpg")
    before = opener(root)
    assert "a/2.jpg" in opener.warnings
    with pytest.raises(BadRecord, match="no such file"):
        before.read(1)
    make_files(tmp_path, "later.jpg")
    assert opener(root).fingerprint != before.fingerprint
    assert "a/2.jpg" not in opener.warnings


def test_splits_share_one_class_map(opener, root):
    make_files(root, "Train/cat/1.jpg", "Train/emu/1.jpg", "val/dog/1.jpg", "val/emu/2.jpg", "test/1.jpg", "docs/x.png")
    splits = opener.splits(root)
    assert list(splits) == ["train", "test", "val"]
    assert all(source.classes == ["cat", "dog", "emu"] for source in splits.values())
    assert [source.labels.tolist() for source in splits.values()] == [[0, 2], [-1], [1, 2]]
    assert keys(splits["val"]) == ["dog/1.jpg", "emu/2.jpg"]
    assert contents(splits["val"]) == ["val/dog/1.jpg", "val/emu/2.jpg"]
    assert "'val' has classes that 'train' lacks: 'dog'" in opener.warnings
    assert len({source.identity for source in splits.values()}) == 3


def test_name_or_option_picks_a_split(opener, root):
    make_files(root, "train/a/1.jpg", "val/a/2.jpg")
    assert contents(opener(root, name="val")) == contents(opener(root, name="held", split="val")) == ["val/a/2.jpg"]
    assert list(opener.splits(root / "val", name="held")) == ["held"]
    with pytest.raises(ConfigError, match="did you mean 'val'"):
        opener(root, name="valid")


def test_train_can_be_a_class(opener, root):
    assert opener(make_files(root, "bus/1.jpg", "train/1.jpg")).classes == ["bus", "train"]


def test_classes_can_be_imposed(opener, root):
    source = opener(make_files(root, "dog/1.jpg", "unused/"), classes_from=["cat", "dog"])
    assert (source.classes, source.labels.tolist()) == (["cat", "dog"], [1])
    with pytest.raises(ConfigError, match="unknown class 'dog'"):
        opener(root, classes_from=["cat"])


@pytest.mark.parametrize(
    ("names", "warning"),
    [
        (["1/a.jpg", "10/a.jpg", "2/a.jpg"], "sort as text, so '10' has label 1"),
        (["pets/cat/1.jpg", "pets/dog/1.jpg"], "every image is in 'pets/'"),
        (["x/cat/1.jpg", "x/dog/1.jpg", "y/cat/1.jpg", "y/dog/1.jpg"], "wrong root"),
        (["cat/1.jpg", "notes/a.xml"], "count as classes: 'notes/'"),
        (["train/cat/1.jpg", "extra/1.jpg"], "'train' looks like a split"),
    ],
)
def test_warnings_come_at_every_start(opener, root, names, warning):
    make_files(root, *names)
    for _ in range(2):
        opener(root)
        assert warning in opener.warnings


def test_any_name_gives_a_key_that_can_be_sent_and_found(opener, root):
    names = [os.fsdecode(name) for name in (b"c\xe9/\xff.jpg", b"c\xe9/\\xff.jpg", b"d/a\\b\n.jpg")]
    source = opener(make_files(root, *names))
    sent = msgpack.unpackb(msgpack.packb([keys(source), source.classes]))
    assert sent == [["c\\xe9/\\x5cxff.jpg", "c\\xe9/\\xff.jpg", "d/a\\b\n.jpg"], ["c\\xe9", "d"]]
    assert source.find(sent[0]).tolist() == [0, 1, 2]
    assert sorted(contents(source)) == sorted(names)


def test_root_need_not_be_utf8(opener, root):
    folder = make_files(root / os.fsdecode(b"\xff"), "a/1.jpg")
    msgpack.packb(opener.handles(folder)["train"].params)
    assert contents(opener(folder)) == ["a/1.jpg"]


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("nowhere", {}, "nowhere' does not exist"),
        ("data/empty", {}, "holds no images"),
        ("data/text", {}, "holds no images, only such files as 'readme.md'"),
        ("data/text/readme.md", {}, "cannot tell the format"),
        ("data/*.tar", {}, "no file matches"),
        ("data/x-{0..1}.tar", {}, "x-0.tar'.* does not exist"),
        ("data", {"fromat": "zip"}, "did you mean 'format'"),
        ("data", {"format": "foldr"}, "did you mean 'folder'"),
        ("data", {"delimiter": ","}, "does not apply"),
        ("gs://bucket/x", {}, "gs:// is not supported"),
    ],
)
def test_mistakes_are_named(opener, root, path, options, message):
    make_files(root, "empty/", "text/readme.md", "a/1.jpg")
    with pytest.raises(ConfigError, match=message):
        opener(path, **options)


@pytest.mark.parametrize("replace", [lambda path: None, os.mkfifo, os.mkdir, lambda path: path.symlink_to("/dev/zero")])
def test_what_is_no_longer_a_file_is_a_bad_record(opener, root, replace):
    source = opener(make_files(root, "1.jpg", "2.jpg"))
    (root / "1.jpg").unlink()
    replace(root / "1.jpg")
    for use in (source.read, source.stamp):
        with pytest.raises(BadRecord):
            use(0)


@pytest.mark.parametrize("code", [errno.EIO, errno.ESTALE, errno.EMFILE, errno.ETIMEDOUT])
def test_failing_storage_is_not_a_bad_record(opener, root, monkeypatch, code):
    source = opener(make_files(root, "1.jpg"))

    def fail(*args):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, "pread", fail)
        with pytest.raises(StorageError, match=os.strerror(code)):
            source.read(0)


@pytest.mark.parametrize("mount_point_stays", [False, True])
def test_a_dataset_that_is_gone_is_a_storage_error(opener, root, mount_point_stays):
    source = opener(make_files(root, "a/1.jpg"))
    shutil.rmtree(root / "a" if mount_point_stays else root)
    with pytest.raises(StorageError, match="mounted"):
        source.read(0)


def test_oversize_file_is_refused_by_its_present_length(opener, root):
    opener.limits = Limits(max_image_bytes=6)
    source = opener(make_files(root, "1.jpg", "large.jpg"))
    assert source.read(0).stamp == source.stamp(0) == (5, (root / "1.jpg").stat().st_mtime_ns)
    with pytest.raises(BadRecord, match="9 bytes, and max_image_bytes is 6"):
        source.read(1)
    (root / "large.jpg").write_bytes(b"less")
    assert source.read(1).data == b"less"


def test_real_faces(opener):
    source = opener(real_data("faces"))
    assert (source.size, len(source.classes)) == (100, 10)
    assert label_names(source) == [key.split("/")[0] for key in keys(source)]
