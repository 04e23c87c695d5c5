"""Entry points outlive their writer, are never used for anything but their own record, and may be lost at any time."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from queuesvc._base.limits import Limits
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc_workers.decode.jpeg import JpegPictures, entry_point_file
from support.jpegs import DEFAULT, check_fast, saved, scene

STORED = Path(__file__).parent / "entry_points_v1"
STAMP = (1234, 1_700_000_000_000_000_000)
RECORDS = 12


@pytest.fixture(scope="module")
def files():
    return [saved(scene(120, 160, seed), quality=95, subsampling=seed % 3) for seed in range(RECORDS)]


def reader(path, identity="data", records=RECORDS, limit=2**30):
    return JpegPictures(Limits(), CacheFolder(path, limit), [(identity, records)])


def epoch(pictures, files, stamp=STAMP):
    """Check every file, and count those that had entry points."""
    before = pictures.counters["entry_hits"]
    for index, data in enumerate(files):
        check_fast(pictures, data, index=index, stamp=stamp, count=1)
    return pictures.counters["entry_hits"] - before


def stored_file(path):
    (file,) = path.glob("queuesvc-jpeg/*.v1")
    return file


def test_entry_points_are_made_once_and_outlive_their_writer(files, tmp_path):
    first = reader(tmp_path)
    assert [epoch(first, files), epoch(first, files)] == [0, RECORDS]
    stored = stored_file(tmp_path).read_bytes()
    assert len(stored) < 0.07 * sum(map(len, files))
    assert epoch(reader(tmp_path), files) == RECORDS
    assert stored_file(tmp_path).read_bytes() == stored


def test_a_worker_sees_the_entry_points_of_one_that_started_after_it(files, tmp_path):
    early = reader(tmp_path)
    check_fast(early, files[0], stamp=STAMP)
    epoch(reader(tmp_path), files)
    assert epoch(early, files) == RECORDS


@pytest.mark.parametrize("kind", [{"subsampling": 0}, {"subsampling": 2}, {"mode": "L"}], ids=str)
@pytest.mark.parametrize("interval", [0, 1, 5, 64])
def test_entering_between_restarts(kind, interval, tmp_path):
    data, pictures = saved(scene(240, 400), restart_marker_blocks=interval, **kind), reader(tmp_path)
    for _ in range(2):
        check_fast(pictures, data, stamp=STAMP, count=20)
    assert pictures.counters["entry_hits"] == 1


def test_copies_of_one_file_do_not_share_entry_points(files, tmp_path):
    assert epoch(reader(tmp_path), files[:1] * RECORDS) == 0


def test_a_new_stamp_replaces_entry_points_in_place(files, tmp_path):
    pictures = reader(tmp_path)
    epoch(pictures, files)
    size = stored_file(tmp_path).stat().st_size
    assert [epoch(pictures, files, (1234, -5)) for _ in range(2)] == [0, RECORDS]
    assert stored_file(tmp_path).stat().st_size == size


def test_other_bytes_under_the_same_stamp_are_noticed(files, tmp_path):
    pictures = reader(tmp_path)
    epoch(pictures, files)
    moved = files[3:] + files[:3]
    assert [epoch(pictures, moved), epoch(pictures, moved)] == [0, RECORDS]


def test_datasets_do_not_share_entry_points(files, tmp_path):
    epoch(reader(tmp_path), files)
    assert epoch(reader(tmp_path, identity="../other \udcff"), files) == 0
    assert epoch(reader(tmp_path, records=RECORDS + 1), files) == 0


def test_no_entry_points_without_a_stamp_or_where_they_would_not_pay(files, tmp_path):
    pictures = reader(tmp_path)
    epoch(pictures, files, stamp=None)
    epoch(pictures, [saved(scene(32, 32)), saved(scene(9000, 8), quality=30)])
    assert not list(tmp_path.rglob("*.v1"))


def test_millions_of_records_take_one_sparse_file(files, tmp_path):
    pictures = reader(tmp_path, records=20_000_000)
    for _ in range(2):
        check_fast(pictures, files[0], index=19_999_999, stamp=STAMP)
    assert pictures.counters["entry_hits"] == 1
    assert stored_file(tmp_path).stat().st_blocks * 512 < 2**20


@pytest.mark.parametrize("damage", ["flip", "cut", "random", "zeros", "empty"])
def test_a_damaged_file_heals(damage, files, tmp_path):
    epoch(reader(tmp_path), files)
    rng, file = np.random.default_rng(0), stored_file(tmp_path)
    stored = np.frombuffer(file.read_bytes(), np.uint8)
    flips = (rng.random(len(stored)) < 0.004).astype(np.uint8)
    damaged = {"flip": stored ^ flips, "cut": stored[:-3000], "random": rng.permutation(stored), "zeros": stored * 0}
    file.write_bytes(bytes(damaged.get(damage, b"")))
    pictures = reader(tmp_path)
    assert epoch(pictures, files) < RECORDS
    assert epoch(pictures, files) == RECORDS


def test_a_deleted_folder_is_made_again(files, tmp_path, monkeypatch):
    monkeypatch.setattr(entry_point_file, "_CHECK_EVERY_S", 0)
    pictures = reader(tmp_path / "cache")
    epoch(pictures, files)
    shutil.rmtree(tmp_path / "cache")
    assert epoch(pictures, files) == 0
    assert epoch(reader(tmp_path / "cache"), files) == RECORDS


def test_a_small_folder_fills_and_then_holds(files, tmp_path):
    pictures = reader(tmp_path, limit=8000)
    hits = [epoch(pictures, files) for _ in range(3)]
    assert 0 == hits[0] < hits[1] == hits[2] < RECORDS
    assert stored_file(tmp_path).stat().st_size <= 4000


@pytest.mark.parametrize("case", ["no room", "not a folder"])
def test_a_folder_that_cannot_be_used_breaks_nothing(case, files, tmp_path):
    (tmp_path / "file").touch()
    pictures = reader(tmp_path, limit=0) if case == "no room" else reader(tmp_path / "file" / "cache")
    assert [epoch(pictures, files), epoch(pictures, files)] == [0, 0]
    assert not list(tmp_path.rglob("*.v1"))


def test_a_full_disk_breaks_nothing(files, tmp_path, monkeypatch):
    def write_half(fd, data):
        write(fd, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    write = os.write
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write_half)
        assert epoch(reader(tmp_path), files) == 0
    assert [epoch(reader(tmp_path), files) for _ in range(2)] == [0, RECORDS]


def test_read_only_entry_points_are_still_used(files, tmp_path, monkeypatch):
    def open_read_only(path, flags, *mode):
        if flags & (os.O_WRONLY | os.O_RDWR):
            raise OSError(errno.EROFS, "Read-only file system")
        return real_open(path, flags, *mode)

    epoch(reader(tmp_path), files[:5])
    real_open = os.open
    monkeypatch.setattr(os, "open", open_read_only)
    pictures = reader(tmp_path)
    assert [epoch(pictures, files), epoch(pictures, files)] == [5, 5]


def test_entry_points_that_are_not_in_memory_are_neither_awaited_nor_made_again(files, tmp_path, monkeypatch):
    def would_wait(*arguments):
        raise BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

    epoch(reader(tmp_path), files)
    monkeypatch.setattr(os, "RWF_NOWAIT", 8, raising=False)
    monkeypatch.setattr(os, "preadv", would_wait)
    pictures = reader(tmp_path)
    assert (epoch(pictures, files), pictures.counters["entry_bytes"]) == (0, 0)


def test_writers_at_the_same_time_lose_nothing(files, tmp_path):
    def write(start):
        pictures = reader(tmp_path, records=1000)
        for index in range(start, 1000, 4):
            pictures.open(files[index % RECORDS], DEFAULT, 0, index, STAMP)
        return pictures.counters["entry_hits"]

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(write, range(4))) == 0
    assert sum(map(write, range(4))) == 1000


@pytest.mark.parametrize("code", [errno.ENOENT, errno.EMFILE], ids=["made by another just after", "no descriptor"])
def test_a_file_that_once_failed_to_open_for_writing_is_written_later(files, tmp_path, monkeypatch, code):
    def open_(path, flags, *mode):
        if flags & os.O_RDWR and failures:
            raise failures.pop()
        return real_open(path, flags, *mode)

    reader(tmp_path).open(files[0], DEFAULT, 0, 0, STAMP)
    real_open, failures = os.open, [OSError(code, os.strerror(code))]
    monkeypatch.setattr(os, "open", open_)
    epoch(reader(tmp_path), files)
    assert (failures, epoch(reader(tmp_path), files)) == ([], RECORDS)


def test_version_1_is_still_read_and_written(tmp_path):
    data, stored = (STORED / "picture.jpg").read_bytes(), next(STORED.glob("*.v1"))
    check_fast(reader(tmp_path, records=3), data, index=1, stamp=STAMP)
    assert (stored_file(tmp_path).name, stored_file(tmp_path).read_bytes()) == (stored.name, stored.read_bytes())
    pictures = reader(tmp_path, records=3)
    check_fast(pictures, data, index=1, stamp=STAMP)
    assert pictures.counters["entry_hits"] == 1
