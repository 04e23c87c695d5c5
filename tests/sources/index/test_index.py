import errno
import gzip
import os
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

from queuesvc._base.errors import DataLoss
from queuesvc._base.limits import Limits
from queuesvc._formats import streams
from queuesvc._sources.index import index_file, shards
from queuesvc._sources.index.columns import Texts
from queuesvc._sources.scan_context import ScanContext
from queuesvc._storage.cache_folder import CacheFolder
from support import REPO
from support.sources import contents, keys, make_files

NAMES = ["a/1.jpg", "a/deep/2.jpg", "b/3.jpg"]


def test_second_start_scans_nothing(opener, root, scans):
    first, second = opener(make_files(root, *NAMES)), opener(root)
    assert len(scans) == 1
    assert (second.fingerprint, second.identity, contents(second)) == (first.fingerprint, first.identity, NAMES)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda root: make_files(root, "a/deep/0.jpg"), ["a/1.jpg", "a/deep/0.jpg", "a/deep/2.jpg", "b/3.jpg"]),
        (lambda root: (root / "a/deep/2.jpg").unlink(), ["a/1.jpg", "b/3.jpg"]),
        (lambda root: (root / "b").rename(root / "c"), ["a/1.jpg", "a/deep/2.jpg", "c/3.jpg"]),
    ],
)
def test_changes_are_noticed_even_if_times_are_put_back(opener, root, change, expected):
    opener(make_files(root, *NAMES))
    times = {path: path.stat() for path in (root, root / "a/deep")}
    change(root)
    for path, info in times.items():
        os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))
    assert keys(opener(root)) == expected


def test_file_changed_in_place_is_served_anew_and_indexed_again(opener, root):
    source = opener(make_files(root, *NAMES))
    stamp = source.stamp(0)
    (root / NAMES[0]).write_bytes(b"other content")
    assert source.read(0).data == b"other content"
    assert source.stamp(0) != stamp
    assert opener(root).fingerprint != source.fingerprint


def test_fingerprint_is_of_the_content_and_not_the_place(opener, root, tmp_path):
    source = opener(make_files(root, *NAMES))
    copy = opener(shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copyfile))
    assert copy.fingerprint == source.fingerprint == "14460b3929c7f16c6060d51285151cbd"
    assert copy.identity != source.identity


def test_any_damage_to_the_index_is_repaired(opener, root, scans):
    source = opener(make_files(root, *NAMES))
    (path,) = opener.saved()
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (0, 8, 12, 20, len(whole) - 70)]
    for count, damaged in enumerate([b"", whole[:10], whole[:16], whole[:-1], whole + b"x", *flipped], 2):
        path.write_bytes(damaged)
        assert contents(source) == contents(opener(root)) == NAMES
        assert (len(scans), path.read_bytes()) == (count, whole)


def test_stored_form_of_version_1():
    header = (
        b'{"n":3,"a":{"$array":["<i2",[2],0]},"t":{"$texts":[{"$array":["|u1",[3],64]},{"$array":["<u4",[3],128]}]}}\n'
    )
    parts = [header.ljust(112, b"\0"), b"\1\0\2\0", "xé".encode(), struct.pack("<3I", 0, 1, 3)]
    body = parts[0] + b"".join(part.ljust(64, b"\0") for part in parts[1:])
    fd = index_file.pack({"n": 3, "a": np.array([1, 2], ">i2"), "t": Texts.of(["x", "é"])})
    assert os.pread(fd, 1000, 0) == b"QSVCINDX" + struct.pack("<II", 1, zlib.crc32(body)) + body
    content = index_file.unpack(fd)
    os.close(fd)
    assert (content["n"], content["a"].tolist(), list(content["t"])) == (3, [1, 2], ["x", "é"])


def test_useless_cache_folder_breaks_nothing(opener, root, tmp_path):
    make_files(tmp_path, "file")
    for cache in (CacheFolder(tmp_path / "file/cache", 10**9), CacheFolder(tmp_path / "full", 10)):
        opener.cache = cache
        assert contents(opener(make_files(root, *NAMES))) == NAMES
        assert opener.saved() == []


def test_child_attaches_by_descriptor_alone(opener, root):
    handle = opener.handles(make_files(root, *NAMES))["train"]
    shutil.rmtree(opener.cache.path)
    code = (
        "from queuesvc._sources import attach; from queuesvc._base.limits import Limits;"
        f"print(attach({handle.params!r}, Limits()).read(2).data.decode())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], pass_fds=handle.fds, text=True) == "b/3.jpg\n"


def test_names_do_not_depend_on_the_locale(opener, root):
    make_files(root, "é/ü.jpg", "z/1.jpg")
    code = (
        "import pathlib, sys, support.sources;"
        "source = support.sources.Opener(pathlib.Path(sys.argv[1]) / '.x')(sys.argv[1]);"
        "print(source.fingerprint, source.read(1).data.hex())"
    )
    environment = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONPATH": str(REPO / "tests")}
    expected = [opener(root).fingerprint, "é/ü.jpg".encode().hex()]
    output = subprocess.check_output([sys.executable, "-c", code, root], env=os.environ | environment, text=True)
    assert output.split() == expected


def test_find_tells_keys_with_one_hash_apart_and_gives_the_first_copy(opener, root):
    names = ["plumless.jpg", "x.jpg", "buckeroo.jpg", "x.jpg"]
    assert zlib.crc32(names[0].encode()) == zlib.crc32(names[2].encode())
    make_files(root, *names)
    (root / "all.txt").write_text("\n".join(names))
    (root / "one.txt").write_text(names[0])
    assert opener(root / "all.txt").find([*names, "", "X.jpg", "\ud800"]).tolist() == [0, 1, 2, 1, -1, -1, -1]
    assert opener(root / "one.txt").find(names).tolist() == [0, -1, -1, -1]
    assert opener(root / "one.txt").find([]).tolist() == []


def test_many_rows_stay_packed(opener, root):
    names = [f"n{row % 7:08}/n{row % 7:08}_{row:07}.JPEG" for row in range(40_000)]
    make_files(root, *names[:7])
    (root / "m.csv").write_text("".join(f"{name},{row % 7}\n" for row, name in enumerate(names)))
    source = opener(root / "m.csv")
    assert keys(source) == names
    assert source.find(names[::-1]).tolist() == list(range(40_000))[::-1]
    assert opener.saved()[0].stat().st_size < 60 * len(names)


@pytest.fixture
def context(opener, root):
    make_files(root, "first.gz")
    context = ScanContext(str(root), {}, root, opener.cache, Limits(), progress=False)
    context.list_files()
    yield context
    context.close()
    assert opener.saved("inflated") == []


def gunzip(file):
    return streams.chunks(streams.Inflated(file, "GZIP", "bad.gz"))


def test_inflating_takes_any_members_and_names_damage(context, root):
    data = np.random.default_rng(0).bytes(1_500_000) + bytes(20_000_000)
    packed = gzip.compress(data, 1)
    (root / "two.gz").write_bytes(packed + gzip.compress(b"end") + bytes(100))
    shard = context.add_shard("two.gz", gunzip, mapped=True)
    assert shard.read(0, 10**9) == shard.map().tobytes() == shard.open().read() == data + b"end"
    for damaged, message in ((packed[:-9], "cut short"), (packed[:-5] + b"xxxxx", "not valid GZIP")):
        (root / "bad.gz").write_bytes(damaged)
        with pytest.raises(DataLoss, match=rf"bad\.gz.*{message}"):
            context.add_shard("bad.gz", gunzip)


def test_inflating_goes_on_elsewhere_when_the_cache_folder_fills(context, opener, monkeypatch):
    first = context.add_shard("first.gz", shards.verbatim)
    write = os.pwrite

    def write_until_full(fd, data, offset):
        if opener.saved("inflated"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(fd, data, offset)

    monkeypatch.setattr(os, "pwrite", write_until_full)
    second = context.add_shard("first.gz", lambda file: [file.read().upper()])
    assert (first.read(0, 99), second.read(0, 99)) == (b"first.gz", b"FIRST.GZ")
    assert second.map().tobytes() == b"FIRST.GZ"


def test_inflated_shards_are_kept_and_made_again_when_lost(opener, root, scans):
    folder = make_files(root / "in", "1.jpg", "2.jpg")
    path = Path(shutil.make_archive(root / "shard", "gztar", folder))
    for count, harm in ((1, None), (1, Path.unlink), (2, lambda copy: copy.write_bytes(b"x")), (3, None)):
        assert sorted(contents(opener(path))) == ["1.jpg", "2.jpg"]
        assert len(scans) == count
        if harm:
            harm(*opener.saved("inflated"))


def test_cache_folder_evicts_the_least_recently_used_and_only_its_own(tmp_path):
    cache = CacheFolder(make_files(tmp_path, "mine/keep.txt", "queuesvc-notes/keep.txt"), 30_000)
    for age, name in enumerate("abc"):
        with cache.writing("test", name) as file:
            file.write(b"x" * 10_000)
        os.utime(cache.file("test", name), (age, age))
    cache.touch(cache.file("test", "a"))
    assert not cache.make_room(30_001)
    assert cache.make_room(10_000)
    assert [cache.file("test", name).exists() for name in "abc"] == [True, False, True]
    assert cache.make_room(30_000)
    assert len(list(tmp_path.glob("*/keep.txt"))) == 2


def test_failed_write_leaves_the_old_file(tmp_path):
    cache = CacheFolder(tmp_path, 1000)
    cache.file("test", "a").write_text("old")
    with pytest.raises(KeyError), cache.writing("test", "a") as file:
        file.write(b"new")
        raise KeyError
    assert cache.file("test", "a").read_text() == "old"
    assert not list(tmp_path.glob("*/*.draft"))
