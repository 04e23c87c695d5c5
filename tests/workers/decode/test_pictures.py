"""`Pictures` gives the plain path's pixels and verdicts by every path and in every state of its caches."""

import itertools
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._base.system import shared_file
from queuesvc._decoders import DecodeOptions, decode, whole
from queuesvc._sources import attach, open_datasets
from queuesvc._sources.base import Record
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc_workers.decode.pictures import Pictures
from support import real_data
from support.image_files import damaged, one_of_each, outcome, photo, saved

OPTIONS = DecodeOptions()
ROOMY = 2**30


class Records:
    """A source that counts the calls made to it."""

    identity = "records"

    def __init__(self, items, stamped=True):
        self.items, self.size, self.stamped, self.calls = items, len(items), stamped, Counter()

    def read(self, index):
        self.calls["read"] += 1
        return Record(self.items[index], self._stamp(index), None if self.stamped else index)

    def stamp(self, index):
        self.calls["stamp"] += 1
        return self._stamp(index)

    def _stamp(self, index):
        return (len(self.items[index]), 1) if self.stamped else None


@pytest.fixture
def workers(tmp_path):
    """Makes two workers that share one decoded cache and one cache folder."""
    fds = []

    def make(sources, memory_bytes=ROOMY, limits=Limits()):  # noqa: B008
        fds.append(shared_file("test", memory_bytes))
        folder = CacheFolder(tmp_path / f"cache-{len(fds)}", 2**30, True)
        return [Pictures(sources, limits, fds[-1], memory_bytes, folder) for _ in range(2)]

    yield make
    for fd in fds:
        os.close(fd)


def folder_source(path):
    cache = CacheFolder(path.parent / "indexes", 2**30, True)
    handle = open_datasets("train", {"path": str(path)}, base=path, cache=cache, limits=Limits())["train"]
    return attach(handle.params, Limits())


def pixels_of(pictures, index, options=OPTIONS, dataset=0):
    return whole(pictures.open(pictures.fetch(dataset, index, options)))


def box_of(pictures, index, options, box):
    top, left, height, width = box
    patch = pictures.open(pictures.fetch(0, index, options)).patch(*box)
    assert patch.pixels.flags.c_contiguous
    return patch.pixels[top - patch.top :, left - patch.left :][:height, :width]


def random_box(rng, shape):
    top, left = (int(rng.integers(side)) for side in shape[:2])
    return top, left, int(rng.integers(shape[0] - top)) + 1, int(rng.integers(shape[1] - left)) + 1


def check_every_state(workers, items, options):
    """With no room and with room for everything: cold, then warm in the worker that did not fill the caches."""
    rng = np.random.default_rng(0)
    cropping, keeping = workers([Records(items)], 1), workers([Records(items)])
    for index, data in enumerate(items):
        try:
            expected = decode(data, options)
        except BadRecord:
            assert all(outcome(pixels_of, worker, index, options) is None for worker in (*cropping, *keeping))
            continue
        for worker in (cropping[0], *cropping, *keeping):
            box = top, left, height, width = random_box(rng, expected.shape)
            assert np.array_equal(box_of(worker, index, options, box), expected[top:, left:][:height, :width]), index
        assert np.array_equal(pixels_of(keeping[1], index, options), expected), index
    assert keeping[1].counters["cache_hits"] and not keeping[1].counters["cache_bytes"]


@pytest.mark.parametrize("name", ["imagenet", "faces", "lfw", "kaggle", "odd"])
def test_all_real_files(workers, name):
    paths = sorted(path for path in real_data(name).rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    check_every_state(workers, [path.read_bytes() for path in paths], OPTIONS)


@pytest.mark.parametrize("options", [DecodeOptions(1), DecodeOptions(None, False), DecodeOptions(min_side=8)], ids=str)
def test_odd_files_and_every_format_with_other_options(workers, options):
    odd = [path.read_bytes() for path in sorted(real_data("odd").glob("*/*"))]
    check_every_state(workers, [*odd, *one_of_each().values(), b"", b"text"], options)


@pytest.mark.parametrize("name", [name for name in one_of_each() if name.startswith(("jpeg", "png"))])
@given(choose=st.data())
def test_damaged_files_get_the_plain_paths_pixels_and_verdict(name, choose):
    data, limits = choose.draw(damaged(one_of_each()[name])), Limits(max_image_pixels=100_000)
    pictures = Pictures([Records([data])], limits, None, 0, None)
    assert outcome(pixels_of, pictures, 0) == outcome(decode, data, OPTIONS, limits)


@pytest.mark.parametrize("limits", [Limits(max_image_pixels=19 * 27 - 1), Limits(max_image_bytes=50)], ids=str)
@pytest.mark.parametrize("memory_bytes", [1, 1000, ROOMY])
def test_the_limits_bind_every_path(workers, limits, memory_bytes):
    source = Records(list(one_of_each().values()))
    pictures, _ = workers([source], memory_bytes, limits)
    for index in range(source.size):
        with pytest.raises(BadRecord, match="max_image_"):
            pixels_of(pictures, index)


def test_a_miss_costs_one_read_and_a_hit_one_stamp(workers):
    source = Records([one_of_each()["jpeg"]])
    first, second = workers([source])
    first.prepare()
    pixels_of(first, 0)
    assert source.calls == {"read": 1}
    pixels_of(second, 0)
    assert source.calls == {"read": 1, "stamp": 1}
    assert [first.counters[name] for name in ("cache_hits", "cache_misses")] == [0, 1]
    assert [second.counters[name] for name in ("cache_hits", "cache_misses", "cache_bytes")] == [1, 0, 0]
    assert first.counters["cache_bytes"] >= 19 * 27 * 3


def test_a_full_cache_keeps_what_it_has(workers):
    items = [saved(photo(seed=seed), format) for seed in range(5) for format in ("JPEG", "PNG")]
    pictures, _ = workers([Records(items)], 4 * photo().nbytes)
    for _ in range(3):
        for index, data in enumerate(items):
            np.testing.assert_array_equal(pixels_of(pictures, index), decode(data))
    assert (pictures.counters["cache_hits"], pictures.counters["cache_misses"]) == (2 * 3, 10 + 2 * 7)


def test_a_record_fetched_many_times_ahead_is_stored_once(workers):
    pictures, _ = workers([Records([one_of_each()["png"]])])
    with ThreadPoolExecutor(4) as threads:
        ahead = list(threads.map(lambda _: pictures.fetch(0, 0, OPTIONS), range(8)))
    for fetched in ahead:
        np.testing.assert_array_equal(whole(pictures.open(fetched)), decode(one_of_each()["png"]))
    assert (pictures.counters["cache_hits"], pictures.counters["cache_misses"]) == (7, 1)


def test_datasets_do_not_share_entries(workers):
    pictures, _ = workers([Records([saved(photo(seed=seed), "BMP")]) for seed in range(2)])
    for dataset in (0, 1, 0, 1):
        np.testing.assert_array_equal(pixels_of(pictures, 0, dataset=dataset), photo(seed=dataset))


@pytest.mark.parametrize("source", [Records([photo()]), Records([saved(photo(), "PNG")], stamped=False)])
def test_arrays_and_records_without_a_stamp_are_never_cached(workers, source):
    pictures, _ = workers([source])
    for _ in range(2):
        np.testing.assert_array_equal(pixels_of(pictures, 0), photo())
    assert source.calls == {"read": 2} and pictures.counters["cache_bytes"] == 0
    assert pictures.fetch(0, 0, OPTIONS).label == (None if source.stamped else 0)


@pytest.fixture
def first_file(tmp_path):
    path = tmp_path / "data" / "class" / "a.bmp"
    path.parent.mkdir(parents=True)
    path.write_bytes(saved(photo(), "BMP"))
    return path


def test_a_changed_file_is_never_served_stale(workers, first_file):
    first, second = workers([folder_source(first_file.parent.parent)])
    pixels_of(first, 0)
    time = first_file.stat().st_mtime_ns
    for image, new_time in [(photo(seed=1), time - 10**9), (photo(9, 9), time - 10**9), (photo(seed=2), time + 10**9)]:
        first_file.write_bytes(saved(image, "BMP"))
        os.utime(first_file, ns=(new_time, new_time))
        for pictures in (first, second):
            np.testing.assert_array_equal(pixels_of(pictures, 0), image)
    assert second.counters["cache_hits"] == 3
    first_file.unlink()
    with pytest.raises(BadRecord):
        pixels_of(first, 0)


def test_hard_links_do_not_profit(workers, first_file):
    os.link(first_file, first_file.with_stem("b"))
    pictures, _ = workers([folder_source(first_file.parent.parent)])
    np.testing.assert_array_equal(pixels_of(pictures, 0), pixels_of(pictures, 1))
    assert (pictures.counters["cache_hits"], pictures.counters["cache_misses"]) == (0, 2)


def test_patient_cache_fills_only_in_its_share_of_the_time(monkeypatch):
    ticks = itertools.count(1000, 0.01)
    monkeypatch.setattr("queuesvc_workers.decode.pictures.time", SimpleNamespace(monotonic=lambda: next(ticks)))
    data = saved(photo(24, 24), "JPEG")
    with open(shared_file("test", ROOMY), "rb") as memory:
        pictures = Pictures([Records([data] * 1000)], Limits(), memory.fileno(), ROOMY, None, fill_share=0.2)
        hits = []
        for _ in range(8):
            assert all(np.array_equal(pixels_of(pictures, index), decode(data)) for index in range(1000))
            hits.append(pictures.counters["cache_hits"] - sum(hits))
    assert 200 < hits[1] < 300
    assert hits[-1] > 850


def test_a_picture_that_has_just_been_cached_outlasts_the_next(workers):
    files = [saved(photo(*size), "JPEG", quality=95) for size in [(250, 300), (230, 260)]]
    (worker, _) = workers([Records(files)])
    pictures = [worker.open(worker.fetch(0, index, OPTIONS)) for index in range(2)]
    assert worker.counters["cache_bytes"]
    for picture, data in zip(pictures, files, strict=True):
        assert np.array_equal(whole(picture), decode(data))


@pytest.mark.parametrize("options", [OPTIONS, DecodeOptions(min_side=60)])
def test_several_jpegs_may_be_open_at_once(workers, options):
    sizes = [(250, 300), (330, 260), (64, 90), (280, 280)]
    files = [saved(photo(*size), "JPEG", quality=95, progressive=size == (64, 90)) for size in sizes]
    (worker, _) = workers([Records(files)], memory_bytes=1)
    for _ in range(2):  # The second time, entry points are stored.
        pictures = [worker.open(worker.fetch(0, index, options)) for index in range(len(files))]
        for index in (0, 1, 0, 3, 2, 1):
            assert np.array_equal(whole(pictures[index]), decode(files[index], options))
    assert worker.counters["jpeg_fallbacks"] == 2
