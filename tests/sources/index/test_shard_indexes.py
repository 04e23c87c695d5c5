"""Each shard is indexed by itself and kept, and fields stay on disk."""

import gzip
import json
import os
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from queuesvc._base.errors import DataLoss, Error, StorageError
from queuesvc._cli.main import main
from queuesvc._sources.index import shard_scan
from queuesvc._sources.index.shard_store import ShardStore
from queuesvc._storage.cache_folder import CacheFolder
from support.record_files import all_keys, parquet, tar, tfrecord, write

PNG = b"\x89PNG\r\n\x1a\n"


def make_shard(root, number, records=3, caption="picture"):
    members = {}
    for n in range(records):
        facts = {"width": 10 * number + n, "url": f"https://example.org/{number}/{n}"}
        members |= {f"{n}.jpg": b"%d-%d" % (number, n), f"{n}.json": json.dumps(facts).encode()}
        members[f"{n}.txt"] = f"{caption} {number}-{n}".encode()
    return write(root / f"{number:02}.tar", tar(members))


def captions(source):
    return source.fields(np.arange(source.size))["txt"]


def expected_captions(*numbers):
    return [f"picture {number}-{n}" for number in numbers for n in range(3)]


@pytest.fixture
def scanned(monkeypatch):
    """Gains an item for each shard that is scanned."""
    seen, add = [], ShardStore.add
    monkeypatch.setattr(ShardStore, "add", lambda *given: seen.append(1) or add(*given))
    return seen


@pytest.fixture
def in_parallel(monkeypatch):
    monkeypatch.setattr(shard_scan, "MIN_PARALLEL_BYTES", 0)
    monkeypatch.setattr(shard_scan, "usable_cpus", lambda: 2)


def rows_that_differ_by_shard(shard):
    """Whole numbers in one shard and fractions in the next, lists of every length, and columns that a shard lacks."""
    return [
        {"label": "ab"[n % 2], "size": [n, shard] if shard else [n, 0.5], "tags": ["é"] * n, "marks": [1] * (n + shard)}
        | ({"note": f"no. {n}"} if shard else {})
        | {"control": n}
        for n in range(3)
    ]


def make_mixed(root, kind):
    for shard in (0, 1):
        rows = rows_that_differ_by_shard(shard)
        if kind == "tar":
            members = {f"{n}.json": json.dumps(row).encode() for n, row in enumerate(rows)}
            write(root / f"ü{shard}.tar", tar(members | {f"{n}.png": PNG for n in range(3)}))
        elif kind == "tfrecord":
            examples = [{name: value for name, value in row.items() if value != []} | {"image": PNG} for row in rows]
            write(root / f"{shard}.tfrecord", tfrecord(examples))
        else:
            columns = {name: [row[name] for row in rows] for name in rows[0]}
            parquet(root / f"{shard}.parquet", columns | {"image": [PNG] * 3})
    return root


@pytest.mark.parametrize(
    ("kind", "fingerprint"),
    [
        ("tar", "8a05f55e6ba224db4a20bd101d534424"),
        ("tfrecord", "bc62086430641e8f9194b8537e033b87"),
        ("parquet", "d76a3f64e094eae093f72039c45665f7"),
    ],
)
def test_fields_and_fingerprints_are_those_of_release_0_1_0(opener, root, kind, fingerprint):
    for _ in ("built", "saved"):
        source = opener(make_mixed(root, kind) if not any(root.iterdir()) else root)
        fields = {name.removeprefix("json."): values for name, values in source.fields(np.array([4, 0])).items()}
        assert fields["size"].tolist() == [[1, 1], [0, 0.5]]
        assert (fields["tags"], fields["marks"], fields["note"]) == (['["é"]', "[]"], ["[1, 1]", "[]"], ["no. 1", ""])
        assert source.fingerprint == fingerprint


def test_whole_columns_keys_and_no_rows(opener, root):
    for number in range(3):
        make_shard(root, number)
    source = opener(root)
    assert source.column("JSON.width").tolist() == [0, 1, 2, 10, 11, 12, 20, 21, 22]
    assert list(source.whole_column("txt")) == captions(source) == expected_captions(0, 1, 2)
    assert source.find(["02.tar:1", "02.tar:3", "1", "00.tar:0"]).tolist() == [7, -1, -1, 0]
    assert {name: len(values) for name, values in source.fields(np.arange(0)).items()} == {
        "json.width": 0,
        "json.url": 0,
        "txt": 0,
    }


def test_memory_holds_only_addresses(opener, root):
    for number in range(4):
        make_shard(root, number, records=250, caption="many words " * 300)
    (handle,) = opener.handles(root).values()
    assert os.fstat(handle.params["index_fd"]).st_size < 45 * 1000
    assert captions(opener(root))[-1] == "many words " * 300 + " 3-249"


def test_only_new_and_changed_shards_are_scanned_whatever_the_pattern(opener, root, tmp_path, scanned):
    for number in range(3):
        make_shard(root, number)
    running = opener(root / "{00..02}.tar")
    make_shard(root, 3)
    assert captions(opener(root)) == expected_captions(0, 1, 2, 3)
    assert len(scanned) == 4
    make_shard(root, 1, caption="changed")
    (root / "00.tar").unlink()
    source = opener(root)
    assert (captions(source)[2:4], len(scanned)) == (["changed 1-2", "picture 2-0"], 5)
    assert source.fingerprint == opener(shutil.copytree(root, tmp_path / "copy")).fingerprint
    shutil.rmtree(opener.cache.path)
    assert captions(running) == expected_captions(0, 1, 2)


def test_interrupted_start_goes_on_past_a_half_written_entry(opener, root, scanned):
    for number in range(3):
        make_shard(root, number)
    write(root / "03.tar", b"not a tar file")
    with pytest.raises(DataLoss):
        opener(root)
    (store,) = opener.saved("shards")
    os.truncate(store, store.stat().st_size - 10)
    make_shard(root, 3)
    assert (captions(opener(root)), len(scanned)) == (expected_captions(0, 1, 2, 3), 3 + 2)
    make_shard(root, 4)
    assert captions(opener(root)) == expected_captions(0, 1, 2, 3, 4)
    assert len(scanned) <= 3 + 2 + 2


def test_damage_anywhere_in_the_store_is_never_served_and_is_repaired(opener, root):
    make_shard(root, 0), make_shard(root, 1)
    fingerprint = opener(root).fingerprint
    (store,), (index,) = opener.saved("shards"), opener.saved()
    whole, saved_index = store.read_bytes(), index.read_bytes()
    refused = 0
    for at in (0, 9, *range(20, len(whole), 131)):
        store.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        index.write_bytes(saved_index)
        try:
            source = opener(root)
            found = captions(source), list(source.whole_column("txt"))
        except StorageError:
            refused += 1
            source = opener(root)
            found = captions(source), list(source.whole_column("txt"))
        assert (*found, source.fingerprint) == (expected_captions(0, 1), expected_captions(0, 1), fingerprint)
    assert refused


def test_replaced_entries_do_not_pile_up(opener, root):
    for turn in range(12):
        make_shard(root, 0, records=20, caption=f"{turn} " * 4000)
        assert captions(opener(root))[0].startswith(f"{turn} {turn} ")
    assert opener.saved("shards")[0].stat().st_size < 2_500_000


def test_cache_folder_that_is_useless_or_fills_up_breaks_nothing(opener, root, tmp_path):
    for number in range(3):
        make_shard(root, number, records=40, caption="x" * 8000)
    for cache in (CacheFolder(root / "00.tar/cache", 10**9), CacheFolder(tmp_path / "small", 1_500_000)):
        opener.cache = cache
        assert [caption[8001:] for caption in captions(opener(root))[::40]] == ["0-0", "1-0", "2-0"]
        assert "indexed anew at every start" in opener.warnings
        assert opener.saved() == []


def test_processes_give_the_same_index_and_the_same_errors(opener, root, tmp_path, in_parallel):
    for number in range(5):
        make_shard(root, number)
    write(root / "02.tar", gzip.compress((root / "02.tar").read_bytes()))
    write(root / "05.tar", tar({".hidden.jpg": b""}))
    source = opener(root)
    assert captions(source) == expected_captions(*range(5))
    assert (source.read(7).data, all_keys(source)[7]) == (b"2-1", "02.tar:1")
    assert "1 hidden" in opener.warnings
    make_shard(root, 6)
    write(root / "07.tar", tar({"0.jpg": b"x"})[:600])
    with pytest.raises(DataLoss, match=r"07\.tar, offset \d+: the file is cut"):
        opener(root)


def test_shards_in_s3_are_indexed_in_parallel_and_only_once(opener, root, start_empty_s3, in_parallel, scanned):
    s3 = start_empty_s3()
    make_shard(root, 0), make_shard(root, 1)
    s3.upload(root, "set/")
    assert captions(opener("s3://bucket/set")) == expected_captions(0, 1)
    s3.objects["set/02.tar"] = make_shard(root, 2).read_bytes()
    remote = opener("s3://bucket/set")
    assert len(scanned) == 3
    assert remote.fingerprint == opener(root).fingerprint


def test_process_that_dies_names_its_shard(opener, root, in_parallel, monkeypatch):
    make_shard(root, 0), make_shard(root, 1)
    monkeypatch.setattr(shard_scan, "_MODULE", "errno_has_no_such_module")
    with pytest.raises(Error, match=r"indexing '.*0\d\.tar' exited with status 1"):
        opener(root)


def test_missing_numbers_are_nan_but_long_ids_stay_exact(opener, root):
    columns = {"label": [0.5, None], "count": [None, 3], "id": [2**60 + 1, None], "image": [PNG] * 2}
    source = opener(parquet(root / "a.parquet", columns))
    assert_array_equal(source.labels, [0.5, np.nan])
    assert_array_equal(source.column("count"), [np.nan, 3])
    assert source.fields(np.arange(2))["id"] == [str(2**60 + 1), ""]


def test_index_command_prepares_a_folder_that_is_then_only_read(opener, root, scans, capsys, monkeypatch):
    make_shard(root, 0), make_shard(root, 1)
    assert main(["index", str(root), "--cache-dir", str(opener.cache.path)]) == 0
    printed = capsys.readouterr().out
    real_open = os.open

    def open_read_only(path, flags, *rest, **options):
        if flags & (os.O_WRONLY | os.O_RDWR) and str(path).startswith(str(opener.cache.path)):
            raise OSError(30, "Read-only file system")
        return real_open(path, flags, *rest, **options)

    monkeypatch.setattr(os, "open", open_read_only)
    source = opener(root)
    assert (captions(source), len(scans)) == (expected_captions(0, 1), 1)
    assert f"train: 6 records, fingerprint {source.fingerprint}" in printed
    make_shard(root, 2)
    assert captions(opener(root)) == expected_captions(0, 1, 2)
    assert main(["index", str(root), "--cache-dir", str(opener.cache.path)]) == 2
    assert "could not be kept" in capsys.readouterr().err
