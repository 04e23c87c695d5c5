import functools
import multiprocessing
import os
import threading

import numpy as np
import pytest

from queuesvc._base.errors import ConfigError
from queuesvc._pickling.settings import Settings
from queuesvc._pickling.snapshot import LoadedSnapshot, Snapshot


@pytest.fixture(autouse=True)
def own_settings_stay(monkeypatch):
    monkeypatch.setattr(Settings, "apply", lambda self: None)
    monkeypatch.setattr(Settings, "apply_to_libraries", lambda self: None)


def snapshot_of(value, arrays=None):
    return Snapshot([{"dataset": value}], "do something else", arrays)


def loaded(snapshot):
    return LoadedSnapshot(snapshot.address).section(0)["dataset"]


def test_arrays_are_stored_once_and_a_workers_writes_stay_its_own():
    array = np.arange(1 << 18)
    snapshot = snapshot_of([array, array, array[::2][:3]])
    assert os.stat(snapshot.address.pickles.path).st_size < 1 << 17
    assert os.stat(snapshot.address.arrays.path).st_size == array.nbytes
    first, second, strided = loaded(snapshot)
    first[1] = -1
    assert (second[1], strided.tolist(), loaded(snapshot)[0][1], array[1]) == (-1, [0, 2, 4], 1, 1)


def test_arrays_are_written_again_only_if_they_have_changed():
    array = np.zeros(1 << 18)
    first = snapshot_of({"epoch": 0, "data": array})
    second = snapshot_of({"epoch": 1, "data": array}, first.arrays)
    array[-1] = 1
    third = snapshot_of({"epoch": 2, "data": array}, second.arrays)
    assert first.arrays is second.arrays is not third.arrays
    assert [(each["epoch"], each["data"][-1]) for each in map(loaded, (first, second, third))] == [
        (0, 0),
        (1, 0),
        (2, 1),
    ]


def test_large_pickles_lie_on_disk_and_have_no_name(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    small, large = snapshot_of(bytes(9)), snapshot_of(bytes(32 << 20))
    assert [os.readlink(each.address.pickles.path).startswith(str(tmp_path)) for each in (small, large)] == [
        False,
        True,
    ]
    assert (loaded(large), os.listdir(tmp_path)) == (bytes(32 << 20), [])


def test_mapped_file_is_opened_again_and_not_copied(tmp_path):
    np.save(tmp_path / "data.npy", np.arange(1000).reshape(10, 100))
    snapshot = snapshot_of(np.load(tmp_path / "data.npy", mmap_mode="r"))
    assert os.stat(snapshot.address.arrays.path).st_size == 0
    assert loaded(snapshot)[9, 99] == 999


def test_only_its_user_can_read_it_and_only_while_it_is_kept():
    snapshot = snapshot_of(1)
    address = snapshot.address
    assert [os.stat(each.path).st_mode & 0o077 for each in address] == [0, 0]
    del snapshot
    other = snapshot_of(2)  # which takes the same descriptors
    with pytest.raises(FileNotFoundError):
        LoadedSnapshot(address)
    assert loaded(other) == 2


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes, me=self, fine=[1, 2])


class Slotted:
    __slots__ = ("handle",)

    def __init__(self, handle):
        self.handle = handle


def using(lock):
    return lambda image: (lock, image)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda lock: Holder(inner=Slotted([0, lock])), r"^dataset\.inner\.handle\[1\] .* _thread\.lock"),
        (lambda lock: Holder(transform=using(lock)), r"^the variable lock, used by dataset\.transform, "),
        (lambda lock: Holder(load=functools.partial(print, file=lock)), r"^dataset\.load\.keywords\['file'\] "),
        (lambda lock: type("Mine", (), {"guard": lock})(), r"^Mine\.guard "),
        (lambda lock: Holder(count=multiprocessing.Value("i")), r"^dataset\.count .* multiprocessing\.sharedctypes"),
    ],
)
def test_error_names_the_attribute_and_the_way_out(make, words):
    with pytest.raises(ConfigError, match=words + ".*__getstate__, or do something else"):
        snapshot_of(make(threading.Lock()))
