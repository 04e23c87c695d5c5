"""The shared file by itself: its bound, its keys, and writers that race, stop or die."""

import contextlib
import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from queuesvc._base.system import is_stopped, shared_file
from queuesvc._decoders import DecodeOptions
from queuesvc_workers.decode.decoded_cache import DecodedCache
from support import wait_for

OPTIONS, STAMP = DecodeOptions(), (100, 200)
MEGABYTE = 2**20


@pytest.fixture
def new_file():
    with contextlib.ExitStack() as stack:

        def make(size):
            fd = shared_file("test", size)
            stack.callback(os.close, fd)
            return fd

        yield make


@pytest.fixture
def start_writer():
    """Runs code in another process, with `cache` open on the file."""
    children = []

    def start(fd, size, code):
        setup = (
            "import os, signal, sys, numpy as np\n"
            "from queuesvc._decoders import DecodeOptions\n"
            "from queuesvc_workers.decode.decoded_cache import DecodedCache\n"
            f"cache, OPTIONS, STAMP = DecodedCache({fd}, {size}), DecodeOptions(), {STAMP}\n"
            "cache.prepare()\n"
        )
        children.append(subprocess.Popen([sys.executable, "-c", setup + code], pass_fds=[fd]))
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.wait()


def filled(value, side=5):
    return np.full((side, side + 1, 3), value % 256, np.uint8)


def test_a_hit_is_a_read_only_view_that_every_worker_sees(new_file):
    fd = new_file(MEGABYTE)
    writer, reader = DecodedCache(fd, MEGABYTE), DecodedCache(fd, MEGABYTE)
    pixels = np.arange(90, dtype=np.uint8).reshape(5, 6, 3)
    assert reader.find(0, 7, OPTIONS) is None
    assert writer.store(0, 7, OPTIONS, STAMP, pixels) >= pixels.nbytes
    stamp, view, _ = reader.find(0, 7, OPTIONS)
    assert stamp == STAMP and view.flags.c_contiguous and not view.flags.writeable
    np.testing.assert_array_equal(view, pixels, strict=True)
    assert np.shares_memory(view, reader.find(0, 7, OPTIONS).pixels)


def test_every_part_of_the_key_counts_even_in_one_chain(new_file):
    cache = DecodedCache(new_file(2047), 2047)
    others = [DecodeOptions(1), DecodeOptions(exif=False), DecodeOptions(min_side=1), DecodeOptions(min_side=10**30)]
    keys = [(0, 0, OPTIONS), (1, 0, OPTIONS), (0, 1, OPTIONS), (0, 2**32, OPTIONS), *[(0, 0, o) for o in others]]
    for value, key in enumerate(keys):
        assert cache.find(*key) is None
        assert cache.store(*key, STAMP, filled(value))
    assert [cache.find(*key).pixels[0, 0, 0] for key in keys] == list(range(len(keys)))


@pytest.mark.parametrize("stamp", [(0, 0), (2**40, -1), (100, 2**70)])
def test_a_new_stamp_hides_the_old_entry_and_leaves_its_views_alone(new_file, stamp):
    cache = DecodedCache(new_file(MEGABYTE), MEGABYTE)
    cache.store(0, 0, OPTIONS, STAMP, filled(1))
    old = cache.find(0, 0, OPTIONS)
    cache.store(0, 0, OPTIONS, stamp, filled(2))
    new = cache.find(0, 0, OPTIONS)
    assert new.stamp == stamp and (new.pixels == 2).all() and (old.pixels == 1).all()


@pytest.mark.parametrize("size", [2**power + step for power in range(1, 18) for step in (-1, 0, 1)])
def test_it_fills_to_its_bound_and_then_holds(new_file, size):
    if not DecodedCache.is_possible(size):
        assert size < 256
        return
    fd = new_file(size)
    cache = DecodedCache(fd, size)
    taken = [cache.store(0, index, OPTIONS, STAMP, filled(index, 3)) for index in range(size // 64)]
    count = np.count_nonzero(taken)
    assert 0.99 * size - 256 <= sum(taken) <= size == os.fstat(fd).st_size
    assert not cache.has_room(filled(0, 3).nbytes) and cache.find(0, count, OPTIONS) is None
    assert all((cache.find(0, index, OPTIONS).pixels == index % 256).all() for index in range(count))


def test_an_image_that_does_not_fit_leaves_the_room_to_others(new_file):
    cache = DecodedCache(new_file(4096), 4096)
    assert not cache.store(0, 0, OPTIONS, STAMP, filled(0, 100))
    assert cache.store(0, 1, OPTIONS, STAMP, filled(1, 30))


def test_a_large_cache_takes_memory_only_as_it_fills(new_file):
    fd = new_file(2**36)
    cache = DecodedCache(fd, 2**36)
    assert all(cache.store(0, index, OPTIONS, STAMP, filled(index)) for index in range(1000))
    assert os.fstat(fd).st_blocks * 512 < 8 * MEGABYTE


def test_short_writes_are_finished_and_a_failed_one_ends_the_filling(new_file, monkeypatch):
    def refuse(*args):
        raise OSError(errno.ENOSPC, "full")

    cache, pwrite = DecodedCache(new_file(MEGABYTE), MEGABYTE), os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda fd, data, at: pwrite(fd, data[:7], at))
    cache.store(0, 0, OPTIONS, STAMP, filled(9))
    monkeypatch.setattr(os, "pwrite", refuse)
    assert not cache.store(0, 1, OPTIONS, STAMP, filled(1))
    assert cache.find(0, 1, OPTIONS) is None and not cache.has_room(1)
    np.testing.assert_array_equal(cache.find(0, 0, OPTIONS).pixels, filled(9))


STOPS_HALF_WAY = """
pwrite = os.pwrite
def stopping(fd, data, at):
    written = pwrite(fd, data[:1500], at)
    if written < len(data):
        signal.raise_signal(signal.SIGSTOP)
    return written
os.pwrite = stopping
cache.store(0, 0, OPTIONS, STAMP, np.full((30, 31, 3), 7, np.uint8))
"""


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGCONT])
def test_a_writer_that_is_stopped_half_way_shows_nothing_and_blocks_nobody(new_file, start_writer, fate):
    fd = new_file(MEGABYTE)
    cache, writer = DecodedCache(fd, MEGABYTE), start_writer(fd, MEGABYTE, STOPS_HALF_WAY)
    wait_for(lambda: is_stopped(writer.pid))
    assert cache.find(0, 0, OPTIONS) is None
    for index in range(3):
        assert cache.store(0, index, OPTIONS, STAMP, filled(7 + index, 30))
    writer.send_signal(fate)
    assert writer.wait() == (0 if fate == signal.SIGCONT else -fate)
    for index in range(3):
        np.testing.assert_array_equal(cache.find(0, index, OPTIONS).pixels, filled(7 + index, 30))


def test_racing_writers_lose_and_mix_nothing(new_file, start_writer):
    size, count = 16 * MEGABYTE, 10_000
    fd = new_file(size)
    code = (
        "signal.raise_signal(signal.SIGSTOP)\n"
        "for index in range({count}):\n"
        "    assert cache.store({dataset}, index, OPTIONS, STAMP, np.full((2, 3, 3), index % 80 + 80 * {dataset}, 'B'))"
    )
    writers = [start_writer(fd, size, code.format(count=count, dataset=dataset)) for dataset in range(3)]
    wait_for(lambda: all(is_stopped(writer.pid) for writer in writers))
    for writer in writers:
        writer.send_signal(signal.SIGCONT)
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    cache = DecodedCache(fd, size)
    for dataset in range(3):
        found = np.stack([cache.find(dataset, index, OPTIONS).pixels for index in range(count)])
        assert (np.arange(count) % 80 + 80 * dataset == found.T).all()
