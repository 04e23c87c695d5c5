"""What is kept in the cache folder is checked before use, and a folder that cannot be written is reported."""

import errno
import os
import tempfile

import numpy as np
import pytest

from queuesvc._sources import saved
from queuesvc._storage.cache_folder import CacheFolder
from support.daemons import Served
from support.sources import make_files

IMAGES = np.random.default_rng(0).integers(1, 256, (700, 32, 32, 3), np.uint8)


@pytest.fixture
def archive(root):
    np.savez_compressed(root / "set.npz", images=IMAGES, labels=np.arange(len(IMAGES)) % 7)
    return root / "set.npz"


def has_the_right_pixels(source):
    return np.array_equal(source.read_stack(np.arange(source.size)), IMAGES)


def zero_4_kb(path, offset):
    """As a failing disk does it: the file's length and times stay."""
    before = path.stat()
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(bytes(min(4096, before.st_size - offset)))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("kind", ["inflated", "index"])
def test_damage_anywhere_in_a_kept_file_means_making_it_again(opener, archive, scans, kind):
    opener(archive)
    (path,) = opener.saved(kind)
    for count, offset in enumerate((0, path.stat().st_size // 2, path.stat().st_size - 200), 2):
        zero_4_kb(path, offset)
        assert has_the_right_pixels(opener(archive)) and has_the_right_pixels(opener(archive))
        assert len(scans) == count


def test_copy_that_was_kept_without_a_checksum_is_made_again(opener, archive, scans, monkeypatch):
    with monkeypatch.context() as patch:  # Version 0.1.0 recorded the copy's length and time.
        patch.setattr(saved, "checksum", lambda fd: [os.fstat(fd).st_size, os.fstat(fd).st_mtime_ns])
        opener(archive)
    zero_4_kb(*opener.saved("inflated"), 100_000)
    assert has_the_right_pixels(opener(archive))
    assert len(scans) == 2


def test_daemon_warns_once_about_a_folder_that_it_cannot_write(root, tmp_path):
    make_files(root, "train/a/1.jpg", "val/a/2.jpg")
    folder = make_files(tmp_path, "a file") / "a file" / "cache"
    with Served(root, "--workers", 1, "--recipe", "raw", "--cache-dir", folder) as daemon:
        (warning,) = [line for line in daemon.log.splitlines() if "cache folder" in line]
    assert f"'{folder}'" in warning and "each start indexes again" in warning


def test_subfolder_of_another_user_is_reported_with_our_own_user(tmp_path, monkeypatch):
    def refuse_in_subfolders(dir):
        if dir != tmp_path:
            raise PermissionError(errno.EACCES, "Permission denied")
        return open(os.devnull)

    cache = CacheFolder(tmp_path, 1000)
    cache.file("index", "any")
    assert cache.write_problem() is None
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse_in_subfolders)
    assert f"queuesvc-index': Permission denied for user {os.geteuid()}" in cache.write_problem()
