import zipfile

import pytest

from queuesvc._base.errors import BadRecord, ConfigError, DataLoss
from support.sources import contents, keys, make_files

NAMES = ["cat/1.jpg", "cat/deep/2.png", "dög/1.jpg"]


def make_zip(path, names, method=zipfile.ZIP_DEFLATED, prefix=""):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name in names:
            archive.writestr(prefix + name, "" if name.endswith("/") else name)
    return path


@pytest.mark.parametrize("prefix", ["", "./", "pets/", "download/pets/"])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_zip_equals_its_folder(opener, root, tmp_path, method, prefix):
    names = [*reversed(NAMES), "empty/", "__MACOSX/cat/._1.jpg", "cat/.DS_Store", "readme.txt"]
    source = opener(make_zip(tmp_path / "a.ZIP", names, method, prefix))
    assert keys(source) == contents(source) == NAMES
    assert source.fingerprint == opener(make_files(root, *names)).fingerprint
    assert sorted(opener.ignored(tmp_path / "a.ZIP").values()) == ["hidden", "hidden", "not an image"]


def test_zipped_flat_folder_stays_flat(opener, root):
    source = opener(make_zip(root / "photos.zip", ["1.jpg"], prefix="photos/"))
    assert (keys(source), source.labels.tolist()) == (["1.jpg"], [-1])


def test_splits_in_one_zip_or_in_several(opener, root, tmp_path):
    one = opener.splits(make_zip(tmp_path / "all.zip", ["train/a/1.jpg", "val/b/1.jpg"], prefix="all/"))
    make_zip(root / "train.zip", ["train/a/1.jpg"])
    make_zip(root / "val.zip", ["b/1.jpg"])
    for splits in (one, opener.splits(root), opener.splits(root / "*.zip"), opener.splits(root / "{train,val}.zip")):
        assert {name: source.labels.tolist() for name, source in splits.items()} == {"train": [0], "val": [1]}


def test_one_name_in_two_zips_is_refused(opener, root):
    make_zip(root / "a.zip", NAMES)
    make_zip(root / "b.zip", NAMES)
    with pytest.raises(ConfigError, match=r"cat/1\.jpg' is in both"):
        opener(root)


def test_names_from_windows_and_unflagged_utf8(opener, root):
    path = make_zip(root / "a.zip", ["dXXg\\1.jpg", "cat\\1.jpg"])
    path.write_bytes(path.read_bytes().replace(b"dXXg\\1.jpg", "dög\\1.jpg".encode()))
    assert keys(opener(path)) == ["cat/1.jpg", "dög/1.jpg"]


def test_damage_is_a_bad_record_or_a_named_error(opener, root):
    path = make_zip(root / "a.zip", NAMES, zipfile.ZIP_STORED)
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b"cat/1.jpgcat/1.jpg", b"cat/1.jpgcat/X.jpg"))
    source = opener(path)
    with pytest.raises(BadRecord, match="checksum"):
        source.read(0)
    assert source.read(1).data == NAMES[1].encode()
    path.write_bytes(whole[:-30])
    with pytest.raises(DataLoss, match=r"a\.zip"):
        opener(path)
    with pytest.raises(ConfigError, match="unpack the archive"):
        opener(make_zip(path, NAMES, zipfile.ZIP_LZMA))


@pytest.mark.parametrize("in_place", [False, True])
def test_changed_zip_is_never_served_stale(opener, root, in_place):
    source = opener(make_zip(root / "a.zip", NAMES))
    assert source.read(0).stamp == source.stamp(0)
    make_zip(root / ("a.zip" if in_place else "new.zip"), ["cat/0.jpg", *NAMES]).replace(root / "a.zip")
    for use in (source.read, source.stamp):
        with pytest.raises(BadRecord, match="has changed"):
            use(0)
    assert contents(opener(root / "a.zip")) == ["cat/0.jpg", *NAMES]
