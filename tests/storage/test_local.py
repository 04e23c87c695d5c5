import errno
import os

import psutil
import pytest

from queuesvc._base.errors import ConfigError, StorageError
from queuesvc._storage.local import LocalFiles, roots_kept_open
from support.sources import make_files


def test_unreadable_data_names_the_user_and_the_way_out(opener, root, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(ConfigError, match=r"denied for user 10001\b.*RUN_AS"):
        patch.setattr(os, "geteuid", lambda: 10001)
        patch.setattr(os, "scandir", refuse)
        opener(root)


def test_files_are_looked_up_from_an_open_root_which_is_then_closed(opener, root, monkeypatch):
    def stat(path, **options):
        paths.append(path)
        return real_stat(path, **options)

    source, paths, real_stat = opener(make_files(root, "a/1.jpg", "b/2.jpg")), [], os.stat
    expected, descriptors = [source.stamp(0), source.stamp(1)], psutil.Process().num_fds()
    with monkeypatch.context() as patch, roots_kept_open():
        patch.setattr(os, "stat", stat)
        assert [source.stamp(0), source.stamp(1)] == expected
    assert paths == [b"./a/1.jpg", b"./b/2.jpg"]
    assert psutil.Process().num_fds() == descriptors


def test_root_that_is_unmounted_or_replaced_is_noticed(opener, root, tmp_path):
    source = opener(make_files(root, "a/1.jpg"))
    with roots_kept_open():
        before = source.stamp(0)
    root.rename(tmp_path / "away")
    root.mkdir()
    with roots_kept_open():
        with pytest.raises(StorageError, match="mounted"):
            source.stamp(0)
        # The folder that is open is the empty mount point, and the record is not bad for that.
        (make_files(tmp_path / "new", "a/") / "a/1.jpg").write_bytes(b"other")
        (tmp_path / "new").replace(root)
        assert source.stamp(0)[0] == len(b"other") != before[0]


def test_root_that_comes_back_just_after_a_read_has_failed_makes_no_record_bad(opener, root, tmp_path, monkeypatch):
    source = opener(make_files(root, "a/1.jpg"))
    before, present = source.read(0), LocalFiles.present

    def mount_and_look(self, location):
        (tmp_path / "away").rename(root)
        return present(self, location)

    root.rename(tmp_path / "away")
    monkeypatch.setattr(LocalFiles, "present", mount_and_look)
    assert source.read(0) == before
