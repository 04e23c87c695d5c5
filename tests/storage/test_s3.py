import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import queuesvc
from queuesvc._base.errors import BadRecord, ConfigError, StorageError
from queuesvc._base.limits import Limits
from queuesvc._storage import s3_client
from queuesvc_workers.runtime.read_ahead import ReadAhead
from support.daemons import Served, digest, write_folder
from support.sources import contents, keys, label_names, make_files

NAMES = ["a-b/1.jpg", "a/1.jpg", "a/deep/2.jpg", "b/50% #1+[x]?.jpg", "b/a%20b.jpg", "é/3.png"]


@pytest.fixture
def s3(start_empty_s3, root):
    server = start_empty_s3()
    server.upload(make_files(root, *NAMES, "a/.DS_Store", ".git/x.jpg"), "set/")
    server.objects["set2/other/1.jpg"] = b"another dataset"
    return server


def object_reads(s3):
    return [request for request in s3.requests if request[0] == "GET" and request[1]]


def test_folder_equals_its_copy_on_disk(opener, s3, root):
    s3.page = 2
    make_files(root, "empty/")
    s3.objects |= {"set/": b"", "set/a/": b"", "set/empty/": b"", "set/_SUCCESS": b"", "set/b/0.jpg": b""}
    (root / "b/0.jpg").touch()
    local, remote = opener(root), opener("s3://bucket/set/")
    assert (keys(remote), contents(remote), remote.classes) == (keys(local), contents(local), local.classes)
    assert remote.fingerprint == local.fingerprint
    assert remote.stamp(0) == remote.read(0).stamp
    assert opener.ignored("s3://bucket/set") == {".git/": "hidden", "_SUCCESS": "not an image", "a/.DS_Store": "hidden"}
    assert opener("s3://bucket").classes == ["set", "set2"]


def test_index_is_kept_until_the_listing_changes(opener, s3, scans):
    opener("s3://bucket/set"), opener("s3://bucket/set")
    assert len(scans) == 1
    s3.objects["set/a/0.jpg"] = b"new"
    assert opener("s3://bucket/set").size == len(NAMES) + 1


def test_manifest_in_the_bucket_or_beside_it(opener, s3, tmp_path, scans):
    rows = "path,label\n./a/1.jpg,x\nb\\a%20b,y\n../set/é/3.png,x\n"
    s3.objects["set/list.csv"] = rows.encode()
    (tmp_path / "list.csv").write_text(rows)
    (tmp_path / "urls.csv").write_text(
        "s3://bucket/set/a/1.jpg,x\ns3://bucket/set/b/a%20b.jpg,y\ns3://bucket/set/é/3.png,x"
    )
    for path, options in [
        ("s3://bucket/set/list.csv", {}),
        ("list.csv", {"root": "s3://bucket/set"}),
        ("urls.csv", {}),
    ] * 2:
        source = opener(path, **options)
        assert (contents(source), label_names(source)) == (["a/1.jpg", "b/a%20b.jpg", "é/3.png"], ["x", "y", "x"])
    assert len(scans) == 3


def test_manifest_takes_few_requests_however_many_folders(opener, s3):
    names = [f"{number}/1.jpg" for number in range(200)]
    s3.objects |= {f"many/{name}": b"x" for name in names} | {"many/list.txt": "\n".join(names).encode()}
    assert opener("s3://bucket/many/list.txt").size == 200
    assert len(s3.requests) < 15


def test_shards_are_read_by_range_and_never_stale(opener, s3, root, tmp_path):
    path = shutil.make_archive(tmp_path / "one", "zip", root)
    with open(path, "rb") as file:
        s3.objects["shards/one.zip"] = file.read()
    source = opener("s3://bucket/shards/*.zip")
    assert (contents(source), source.fingerprint) == (NAMES, opener(path).fingerprint)
    assert all(span for _, _, span in object_reads(s3))
    for other in (s3.objects["shards/one.zip"][::-1], b"short"):
        s3.objects["shards/one.zip"] = other
        with pytest.raises(BadRecord, match="has changed"):
            source.read(5)


def test_compressed_and_mapped_shards_are_fetched_once(opener, s3, root, tmp_path):
    images = np.arange(5 * 6 * 6 * 3).astype(np.uint8).reshape(5, 6, 6, 3)
    np.save(make_files(tmp_path, "up/") / "up/images.npy", images)
    shutil.make_archive(tmp_path / "up/shard", "gztar", root / "a")
    s3.upload(tmp_path / "up", "")
    arrays, tar = opener("s3://bucket/images.npy"), opener("s3://bucket/shard.tar.gz")
    s3.requests.clear()
    assert np.array_equal(arrays.read_stack(np.array([3, 1])), images[[3, 1]])
    assert sorted(contents(tar)) == ["a/1.jpg", "a/deep/2.jpg"]
    assert object_reads(s3) == []


@pytest.mark.parametrize("fault", ["busy", "cut", "drop", "stall"])
def test_faults_are_retried(opener, s3, monkeypatch, fault):
    monkeypatch.setenv("AWS_READ_TIMEOUT", "100ms")
    s3.page = 5
    s3.faults = itertools.cycle([fault, None, None, None])
    assert contents(opener("s3://bucket/set")) == NAMES


def test_reads_from_many_threads(opener, s3):
    source = opener("s3://bucket/set")
    with ThreadPoolExecutor(32) as pool:
        assert [record.data.decode() for record in pool.map(source.read, list(range(6)) * 20)] == NAMES * 20


def test_only_a_missing_or_oversize_object_is_a_bad_record(opener, s3, monkeypatch):
    opener.limits = Limits(max_image_bytes=10)
    source = opener("s3://bucket/set")
    monkeypatch.setattr(s3_client, "RETRY_FOR_S", 0.2)
    with pytest.raises(BadRecord, match="max_image_bytes"):
        source.read(3)
    s3.faults = itertools.repeat("busy")
    with pytest.raises(StorageError, match="503"):
        source.read(0)
    s3.faults, key, s3.key = iter(()), s3.key, "revoked"
    with pytest.raises(StorageError, match="refused"):
        source.read(0)
    s3.key, objects, s3.objects = key, s3.objects, {}
    with pytest.raises(StorageError, match="gone"):
        source.read(0)
    s3.objects = {name: data for name, data in objects.items() if name != "set/" + NAMES[0]}
    for use in (source.read, source.stamp):
        with pytest.raises(BadRecord, match="no such object"):
            use(0)


@pytest.mark.parametrize(
    ("path", "key", "message"),
    [
        ("s3://buckett/set", "the-key", "there is no bucket 'buckett'"),
        ("s3://buckett/*.tar", "the-key", "there is no bucket 'buckett'"),
        ("s3://bucket/sett", "the-key", "'s3://bucket/sett' does not exist"),
        ("s3://", "the-key", "must name a bucket"),
        ("s3://bucket/set", "wrong", r"was refused .*\(InvalidAccessKeyId\); check AWS_ACCESS_KEY_ID"),
        ("s3://bucket/set", None, "no credentials were found"),
    ],
)
def test_mistakes_are_one_clear_line(opener, s3, monkeypatch, path, key, message):
    if key:
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
    else:
        # The fixture has made the mock the metadata service too.
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(ConfigError, match=message) as caught:
        opener(path)
    assert "\n" not in str(caught.value)


def test_read_ahead_has_many_requests_in_flight(opener, s3):
    source, together = opener("s3://bucket/set"), threading.Barrier(4)

    def no_fault_once_all_have_come():
        together.wait(30)

    s3.faults = iter(no_fault_once_all_have_come, "never")
    reader = ReadAhead(source.read)
    reader.expect(range(4))
    assert [reader.take(index).data.decode() for index in range(4)] == NAMES[:4]


def test_whole_object_is_not_taken_for_a_range(opener, s3, root, tmp_path):
    shutil.make_archive(tmp_path / "up/all", "zip", root)
    s3.upload(tmp_path / "up", "")
    source = opener("s3://bucket/all.zip")
    s3.faults = iter(["whole"] * 3)
    assert contents(source) == NAMES


def test_daemon_gives_the_same_bytes_as_from_disk_through_faults(s3, tmp_path):
    s3.upload(write_folder(tmp_path / "pictures", per_class=40), "pictures/")

    def two_epochs(source, faults=()):
        with Served(source, "--workers", 1, "--size", 16) as daemon, queuesvc.connect(daemon.address) as client:
            s3.faults = iter(faults)
            return digest(client.stream(batch_size=30, epochs=2))

    faults = itertools.cycle(["busy", *[None] * 9, "cut", *[None] * 9])
    assert two_epochs("s3://bucket/pictures", faults) == two_epochs(tmp_path / "pictures")


def test_kept_copy_is_bounded_checked_and_never_stale(opener, s3):
    assert contents(opener("s3://bucket/set", keep_copy=120)) == NAMES
    (copy,) = opener.saved("copy")
    assert copy.stat().st_size == 120
    source = opener("s3://bucket/set", keep_copy=120)
    s3.requests.clear()
    assert contents(source) == NAMES
    assert [key for _, key, _ in object_reads(s3)] == ["set/" + name for name in NAMES[3:]]
    s3.objects["set/" + NAMES[0]] = b"different"
    copy.write_bytes(copy.read_bytes().replace(b"a/1.jpg", b"a/X.jpg"))
    assert contents(source) == ["different", *NAMES[1:]]


@pytest.mark.parametrize("damage", [lambda whole: whole[:50], lambda whole: bytes(len(whole))], ids=["cut", "zeros"])
def test_damaged_kept_copy_is_made_again(opener, s3, damage):
    contents(opener("s3://bucket/set", keep_copy="1MB"))
    (copy,) = opener.saved("copy")
    whole = copy.read_bytes()
    copy.write_bytes(damage(whole))
    assert contents(opener("s3://bucket/set", keep_copy="1MB")) == NAMES
    assert copy.read_bytes() == whole
