"""Inside any box, the kernels give the plain path's bytes."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._decoders import DecodeOptions, decode
from queuesvc._storage.cache_folder import CacheFolder
from queuesvc_workers.decode.jpeg import JpegPictures
from support import REPO, real_data
from support.jpegs import DEFAULT, check_fast, check_picture, invented, saved, scene

SAMPLINGS = [(1, 1), (2, 1), (1, 2), (2, 2)]
KINDS = [{"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}, {"mode": "L"}]


@pytest.fixture(scope="module")
def pictures():
    return JpegPictures(Limits(), None, [("data", 1)])


def real_jpegs(name):
    return sorted(path for path in real_data(name).rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))


@pytest.mark.parametrize("name", ["imagenet", "faces", "lfw", "odd/exif"])
def test_real_photographs_with_and_without_entry_points(name, pictures, tmp_path):
    paths, rng = real_jpegs(name), np.random.default_rng(0)
    storing = JpegPictures(Limits(), CacheFolder(tmp_path, 2**30), [(name, len(paths))])
    for index, path in enumerate(paths):
        data = path.read_bytes()
        plain = decode(data)
        for reader in (pictures, storing, storing):
            if picture := reader.open(data, DEFAULT, 0, index, (len(data), 1)):
                check_picture(picture, plain, rng, count=1)
    assert storing.counters["jpeg_fallbacks"] <= len(paths) / 10
    assert storing.counters["entry_hits"] == storing.counters["entry_misses"]
    assert storing.counters["entry_hits"] >= 0.95 * sum(path.stat().st_size > 15_000 for path in paths)
    assert storing.counters["entry_bytes"] < 0.07 * sum(path.stat().st_size for path in paths)


@pytest.mark.parametrize("options", [DEFAULT, DecodeOptions(channels=1), DecodeOptions(min_side=4)])
def test_odd_files_are_decoded_alike_or_declined(options, pictures):
    taken = 0
    for path in real_jpegs("odd/jpeg"):
        data = path.read_bytes()
        if picture := pictures.open(data, options, 0, 0, None):
            check_picture(picture, decode(data, options), np.random.default_rng(0))
            taken += 1
    assert taken >= 5


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_every_size_around_an_mcu(kind, pictures):
    for height, width in itertools.product(
        (1, 2, 3, 7, 8, 9, 15, 16, 17, 33), (5, 6, 8, 9, 15, 16, 17, 18, 31, 32, 65)
    ):
        check_fast(pictures, saved(scene(height, width, width), **kind))


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_narrow_pictures(kind, pictures):
    for width in range(1, 5):
        data = saved(scene(20, width, noise=90), **kind)
        if picture := pictures.open(data, DEFAULT, 0, 0, None):
            check_picture(picture, decode(data), np.random.default_rng(0))
        assert (picture is None) == bool(kind.get("subsampling"))


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("optimize", [False, True])
def test_every_quality(kind, optimize, pictures):
    for quality in (1, 10, 50, 75, 90, 98, 100):
        check_fast(pictures, saved(scene(150, 203, quality), quality=quality, optimize=optimize, **kind))


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_restart_intervals(kind, pictures):
    for interval in (1, 2, 3, 7, 13, 26, 100, 5000):
        check_fast(pictures, saved(scene(150, 203), restart_marker_blocks=interval, **kind), count=6)


@pytest.mark.parametrize("sampling", SAMPLINGS, ids=str)
@pytest.mark.parametrize("tables", [(0, 1, 1), (0, 0, 0), (3, 1, 2)], ids=str)
def test_any_huffman_tables(sampling, tables, pictures):
    for seed, interval in enumerate((0, 0, 5)):
        check_fast(pictures, invented(61 + seed, 75 - seed, sampling, seed, interval, tables))


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("busy_rows", [slice(0), slice(0, 100), slice(-100, None)], ids=str)
def test_flat_and_uneven_pictures(kind, busy_rows, pictures):
    """Readers that start out of step never fall into it on a flat stretch, and its bits are no guide to its rows."""
    pixels = np.full((900, 700, 3), 200, np.uint8)
    pixels[busy_rows] = scene(900, 700, noise=400)[busy_rows]
    for optimize in (False, True):
        check_fast(pictures, saved(pixels, optimize=optimize, **kind), count=8)


@pytest.mark.parametrize(("height", "width"), [(3, 65500), (65500, 5)])
def test_longest_sides(height, width, pictures):
    check_fast(pictures, saved(scene(height, width)))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("exif", [True, False])
def test_orientation(orientation, exif, pictures):
    tags = Image.Exif()
    tags[0x0112] = orientation
    check_fast(pictures, saved(scene(53, 90), exif=tags), DecodeOptions(exif=exif), count=10)


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("channels", [1, 3, None])
def test_channels(kind, channels, pictures):
    check_fast(pictures, saved(scene(53, 90), **kind), DecodeOptions(channels=channels))


@pytest.mark.parametrize("sampling", SAMPLINGS, ids=str)
@pytest.mark.parametrize("factor", [2, 4, 8])
def test_reduced_sizes(sampling, factor, pictures):
    for height, width in ((17, 41), (32, 48), (47, 63), (65, 50)):
        data, side = invented(height, width, sampling, width, peak=100), -(-min(height, width) // factor)
        check_fast(pictures, data, DecodeOptions(min_side=side), count=10)
        assert min(decode(data, DecodeOptions(min_side=side)).shape[:2]) == side


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_tiny_pictures_reduced(kind, pictures):
    for height, width, side in itertools.product((1, 3, 7, 8, 9, 17), range(1, 20), (1, 2, 4)):
        data, options = saved(scene(height, width, noise=90), **kind), DecodeOptions(min_side=side)
        if picture := pictures.open(data, options, 0, 0, None):
            check_picture(picture, decode(data, options), np.random.default_rng(0), count=1)


def test_real_photographs_reduced_share_entry_points(tmp_path):
    paths = real_jpegs("imagenet")[::10] + real_jpegs("odd/exif")
    pictures = JpegPictures(Limits(), CacheFolder(tmp_path, 2**30), [("data", len(paths))])
    for (index, path), side in itertools.product(enumerate(paths), (160, 80, 20)):
        check_fast(pictures, path.read_bytes(), DecodeOptions(min_side=side), index, (1, 1))
    assert pictures.counters["entry_hits"] == 2 * pictures.counters["entry_misses"] > 0


@pytest.mark.parametrize("options", [{"progressive": True}, {"mode": "CMYK"}, {"keep_rgb": True}], ids=str)
def test_other_kinds_are_declined(options, pictures):
    assert pictures.open(saved(scene(40, 40), **options), DEFAULT, 0, 0, None) is None


def test_the_pixel_limit_is_left_to_the_plain_path():
    data = saved(scene(40, 50))
    check_fast(JpegPictures(Limits(max_image_pixels=2000), None, []), data)
    assert JpegPictures(Limits(max_image_pixels=1999), None, []).open(data, DEFAULT, 0, 0, None) is None
    with pytest.raises(BadRecord, match="max_image_pixels"):
        decode(data, limits=Limits(max_image_pixels=1999))


@pytest.mark.parametrize("box", [(-1, 0, 2, 2), (0, 0, 41, 1), (0, 49, 1, 2), (3, 3, 0, 1)])
def test_a_box_outside_the_picture_is_refused(box, pictures):
    with pytest.raises(ValueError, match="outside"):
        pictures.open(saved(scene(40, 50)), DEFAULT, 0, 0, None).patch(*box)


def test_a_cpu_without_wide_vectors_gives_the_same_bytes():
    script = """if True:
        from support.jpegs import check_fast, invented
        from queuesvc._base.limits import Limits
        from queuesvc_workers.decode.jpeg import JpegPictures
        for sampling in ((1, 1), (2, 1), (1, 2), (2, 2)):
            check_fast(JpegPictures(Limits(), None, []), invented(50, 70, sampling, 0))
    """
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic"}
    subprocess.run([sys.executable, "-c", script], cwd=REPO / "tests", env=environment, check=True, timeout=200)
