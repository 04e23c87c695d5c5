"""A damaged file gets the plain path's verdict and pixels, and the kernels stay inside their buffers."""

import ctypes
import mmap
import os

import numpy as np
import pytest

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._decoders import DecodeOptions, decode
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc_workers.decode.jpeg import JpegPictures, decoder
from queuesvc_workers.decode.jpeg.layout import ENTRY
from support.jpegs import DEFAULT, check_fast, check_picture, cut, invented, saved, scene, segment

LIMITS = Limits(max_image_pixels=300_000)
ROUNDS = int(os.environ.get("QUEUESVC_TEST_FUZZ_ROUNDS", "400"))
SEEDS = {
    "4:4:4": lambda: saved(scene(110, 120), quality=96, subsampling=0, optimize=True),
    "4:2:0": lambda: saved(scene(131, 150), quality=96),
    "gray": lambda: saved(scene(60, 70), "L"),
    "restarts": lambda: saved(scene(110, 140), quality=96, subsampling=1, restart_marker_blocks=5),
    "long codes": lambda: invented(40, 50, (1, 2), 0),
}


class Fence:
    """Memory between two pages that crash whoever touches them."""

    SIZE = 2**23

    def __init__(self):
        self.memory = np.frombuffer(mmap.mmap(-1, self.SIZE + 2 * mmap.PAGESIZE), np.uint8)
        for at in (0, mmap.PAGESIZE + self.SIZE):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(self.memory.ctypes.data + at), mmap.PAGESIZE, 0) == 0

    def take(self, nbytes, at_end):
        start = mmap.PAGESIZE + (self.SIZE - nbytes if at_end else 0)
        return self.memory[start : start + nbytes]


@pytest.fixture
def fenced(monkeypatch):
    """Every buffer of a decoder has just the size asked for, holds rubbish, and has one end at a fence."""
    fences, rng = {}, np.random.default_rng(1)

    def at_least(buffer, size):
        if buffer not in fences:
            fences[buffer] = Fence()
        dtype = buffer._array.dtype
        memory = fences[buffer].take(size * dtype.itemsize, at_end=rng.random() < 0.7)
        memory[:] = rng.choice([0, 0x5A, 0xFF])
        return memory.view(dtype)

    monkeypatch.setattr(decoder._Buffer, "at_least", at_least)


def mutated(data, rng):
    data, scan = bytearray(data), data.index(b"\xff\xda") + 14
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at, size = int(rng.integers(2, scan if rng.random() < 0.5 else len(data))), int(rng.integers(1, 300))
        match rng.integers(7):
            case 0 | 1:
                data[at] ^= 1 << int(rng.integers(8))
            case 2 | 3:
                data[at] = rng.choice([0, 1, 2, 0x11, 0x22, 0xFF, int(rng.integers(256))])
            case 4:
                data[at:at] = rng.choice([b"\xff" + rng.bytes(1), rng.bytes(size), bytes(size)])
            case 5:
                data[at : at + size] = bytes(size)
            case 6 if at > scan:
                del data[at : at + size]
    return bytes(data)


def check_alike(pictures, data, rng, options=DEFAULT):
    """Tells whether the kernels decoded it."""
    fallbacks = pictures.counters["jpeg_fallbacks"]
    picture = pictures.open(data, options, 0, 0, (len(data), 0))
    if picture is None:
        return False
    try:
        plain = decode(data, options, LIMITS)
    except BadRecord:
        pytest.fail("a bad record was opened")
    check_picture(picture, plain, rng, count=2)
    return pictures.counters["jpeg_fallbacks"] == fallbacks


@pytest.mark.parametrize("name", SEEDS)
def test_mutated_files(name, fenced, tmp_path):
    seed, rng, taken = SEEDS[name](), np.random.default_rng(0), 0
    bare, storing = (JpegPictures(LIMITS, folder, [("data", 1)]) for folder in (None, CacheFolder(tmp_path, 2**30)))
    for number in range(ROUNDS):
        data = mutated(seed, rng)
        options = DecodeOptions(min_side=(None, None, 30, 15, 5)[number % 5])
        taken += sum(check_alike(pictures, data, rng, options) for pictures in (bare, storing, storing))
    assert taken > ROUNDS / 4
    check_fast(bare, seed)


@pytest.mark.parametrize("name", SEEDS)
def test_a_truncated_file_is_never_opened_nor_read_past_its_end(name):
    data, fence, pictures = SEEDS[name](), Fence(), JpegPictures(LIMITS, None, [])
    for size in [*range(700), *range(700, len(data), 37), *range(len(data) - 70, len(data))]:
        memory = fence.take(size, at_end=True)
        memory[:] = np.frombuffer(data, np.uint8, size)
        assert pictures.open(memory.data.toreadonly(), DEFAULT, 0, 0, None) is None


def test_a_scan_that_ends_early_gives_the_plain_pixels_above_and_below_the_gap(fenced):
    data = SEEDS["4:2:0"]()
    data = data[: len(data) // 2] + b"\xff\xd9"
    pictures, plain = JpegPictures(LIMITS, None, []), decode(data)
    assert np.array_equal(cut(pictures.open(data, DEFAULT, 0, 0, None), 0, 0, 20, 150), plain[:20])
    assert pictures.counters["jpeg_fallbacks"] == 0
    assert np.array_equal(cut(pictures.open(data, DEFAULT, 0, 0, None), 100, 0, 31, 150), plain[100:])
    assert pictures.counters["jpeg_fallbacks"] == 1


@pytest.mark.parametrize("quantiser", [8, 40, 255, 40000])
def test_coefficients_that_no_picture_has_are_left_to_libjpeg(quantiser):
    pictures = JpegPictures(LIMITS, None, [])
    data = invented(24, 40, (1, 1), quantiser, peak=1000, quantiser=quantiser)
    assert not check_alike(pictures, data, np.random.default_rng(0))
    check_fast(pictures, SEEDS["gray"]())


def test_harmless_extras_stay_on_the_fast_path(fenced):
    data, pictures = SEEDS["4:2:0"](), JpegPictures(LIMITS, None, [])
    check_fast(pictures, data + b"trailer \xff\xd8 \xff\xd9 \xff")
    check_fast(pictures, data[:-2] + bytes(40) + data[-2:])
    check_fast(pictures, data[:2] + segment(0xFE, b"") + segment(0xE2, b"ICC_PROFILE\0\7\1") + data[2:])


@pytest.mark.parametrize("name", SEEDS)
def test_wrong_entries_cannot_lead_outside_the_buffers(name, fenced):
    data, rng, subject = SEEDS[name](), np.random.default_rng(0), decoder.Decoder()
    assert subject.load(data, 10**6)
    entries = np.zeros(subject.down * subject.across, ENTRY)
    for highest in [8 * len(data), 2**32] * 20:
        entries["bit"] = rng.integers(highest, size=len(entries))
        subject.decode(entries, 1, 0, 0, subject.height, subject.width, 3)
    patch = subject.decode(subject.find_entries(subject.down), 1, 0, 0, subject.height, subject.width, 3)
    assert np.array_equal(patch.pixels, decode(data))
