"""Which files are bad records, which oddities are harmless, and that nothing but `BadRecord` comes out."""

import struct
import warnings
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._decoders import DecodeOptions, decode
from support.image_files import chunk, damaged, exif, one_of_each, outcome, photo, png_file, random_rows, saved

ROWS = random_rows(6, 5, 2)
STREAM = zlib.compress(ROWS)
PNG = png_file(6, 5, 2, STREAM)
JPEG = one_of_each()["jpeg"]
FRAME, SCAN = JPEG.index(b"\xff\xc0"), JPEG.index(b"\xff\xda")


def replaced(data, at, new):
    return data[:at] + new + data[at + len(new) :]


@pytest.fixture
def lenient_pillow(monkeypatch):
    """Pillow as many training scripts set it."""
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)


@pytest.mark.parametrize("name", one_of_each())
def test_a_file_cut_anywhere_never_gives_other_pixels(name, lenient_pillow):
    data = one_of_each()[name]
    intact = outcome(decode, data)
    for length in {*range(0, len(data), 7), *range(max(len(data) - 150, 0), len(data))}:
        result = outcome(decode, data[:length])
        only_the_trailer_is_lost = name.startswith(("gif", "bmp", "tiff")) and result == intact
        assert result is None or only_the_trailer_is_lost, length
    assert ImageFile.LOAD_TRUNCATED_IMAGES and Image.MAX_IMAGE_PIXELS is None


def test_a_thumbnails_end_marker_does_not_make_a_cut_jpeg_whole():
    with pytest.raises(BadRecord, match="truncated"):
        decode(saved(photo(), "JPEG", exif=exif(1) + JPEG)[:-100])


@pytest.mark.parametrize("name", one_of_each())
def test_trailing_bytes_are_ignored(name):
    data = one_of_each()[name]
    assert outcome(decode, data + b"\0\r\ntrailing \xff\xd8" * 9) == outcome(decode, data) is not None


@pytest.mark.parametrize("at", [FRAME, SCAN, len(JPEG) - 2])
@pytest.mark.parametrize("stray", [b"\0", b"stray bytes " * 3, b"\xff\xff\xff"])
@pytest.mark.parametrize("min_side", [None, 5])
def test_stray_bytes_before_a_jpeg_marker_are_ignored(at, stray, min_side):
    options = DecodeOptions(min_side=min_side)
    np.testing.assert_array_equal(decode(JPEG[:at] + stray + JPEG[at:], options), decode(JPEG, options))


@pytest.mark.parametrize(
    "data",
    [
        png_file(6, 5, 2, zlib.compress(ROWS + bytes(99))),
        png_file(6, 5, 2, STREAM + b"surplus"),
        png_file(6, 5, 2, STREAM, before=chunk(b"tEXt", b"a\0b")[:-1] + b"?"),
        png_file(6, 5, 2, STREAM, before=chunk(b"iCCP", b"huge\0\0" + zlib.compress(bytes(2**21)))),
        png_file(6, 5, 2, STREAM, after=chunk(b"prVt", b"private")),
    ],
    ids=["surplus rows", "surplus stream", "bad text checksum", "huge profile", "private chunk"],
)
def test_harmless_png_oddities_are_ignored(data):
    np.testing.assert_array_equal(decode(data), decode(PNG))


BAD = {
    "empty": b"",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "HTML": b"\n<!DOCTYPE html><title>404</title>",
    "AVIF is truncated": b"\0\0\0\x1cftypavif",
    "macOS": b"\0\x05\x16\x07\0\x02",
    "starts with b'%!PS": b"%!PS-Adobe-3.0 EPSF-3.0\n",
    "not a JPEG": saved(photo(), "PCX"),
    "no frame header": replaced(JPEG, FRAME, b"\xff\xfe"),
    "no pixels": replaced(JPEG, FRAME + 7, b"\0\0"),
    "2 components": replaced(JPEG, FRAME + 9, b"\2"),
    "JPEG is damaged": replaced(JPEG, FRAME + 11, b"\0"),
    "checksum of its IDAT": replaced(PNG, len(PNG) - 30, b"?"),
    "checksum of its IHDR": replaced(PNG, 23, b"\5"),
    "incorrect data check": png_file(6, 5, 2, STREAM[:-4] + bytes(4)),
    "holds 48 of the 96": png_file(6, 5, 2, zlib.compress(ROWS[:48])),
    "unknown filter": png_file(6, 5, 2, zlib.compress(replaced(ROWS, 80, b"\5"))),
    "no palette": png_file(6, 15, 3, STREAM),
    "does not allow": png_file(6, 5, 2, STREAM, depth=4),
    "no header": PNG[:8] + PNG[33:],
    "CgBI": PNG[:8] + chunk(b"CgBI", bytes(4)) + PNG[8:],
    "floating-point": saved(np.zeros((2, 2), np.float32), "TIFF"),
    "32-bit": saved(np.zeros((2, 2), np.int32), "TIFF"),
    "3 channels from 9": np.zeros((3, 9, 9), np.uint8),
    "must be": np.zeros(5, np.uint8),
    "0 high": np.zeros((0, 5, 3), np.uint8),
    "numbers": np.zeros((2, 2, 3), str),
}


@pytest.mark.parametrize("reason", BAD)
def test_a_bad_record_has_its_reason(reason):
    with pytest.raises(BadRecord, match=reason):
        decode(BAD[reason])


SIDE = 60_000
HUGE = {
    "jpeg": replaced(JPEG, FRAME + 5, struct.pack(">HH", SIDE, SIDE)),
    "png": png_file(SIDE, SIDE, 2, STREAM),
    "gif": replaced(one_of_each()["gif"], 6, struct.pack("<HH", SIDE, SIDE)),
    "bmp": replaced(one_of_each()["bmp"], 18, struct.pack("<II", SIDE, SIDE)),
    "ppm": b"P6 60000 60000 255\n",
    "tiff": replaced(replaced(one_of_each()["tiff"], 18, struct.pack("<I", SIDE)), 30, struct.pack("<I", SIDE)),
    "array": np.broadcast_to(np.uint8(0), (SIDE, SIDE, 3)),
}


@pytest.mark.parametrize("name", HUGE)
def test_a_huge_header_is_refused_before_memory_is_spent(name, lenient_pillow, monkeypatch):
    monkeypatch.delattr(Image.core, "new")
    with pytest.raises(BadRecord, match="max_image_pixels"):
        decode(HUGE[name], DecodeOptions(min_side=8))


@pytest.mark.parametrize("name", one_of_each())
def test_the_limits_are_exact_and_ours_alone(name, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1)
    data, options = one_of_each()[name], DecodeOptions()
    assert decode(data, options, Limits(max_image_pixels=19 * 27, max_image_bytes=len(data))).size == 19 * 27 * 3
    with pytest.raises(BadRecord, match="max_image_pixels"):
        decode(data, options, Limits(max_image_pixels=19 * 27 - 1))
    with pytest.raises(BadRecord, match="max_image_bytes"):
        decode(data, options, Limits(max_image_bytes=len(data) - 1))


@pytest.mark.parametrize("name", one_of_each())
@given(choose=st.data(), options=st.sampled_from([DecodeOptions(), DecodeOptions(1, False, 4)]))
def test_damaged_bytes_give_a_bad_record_or_the_same_picture_each_time(name, choose, options):
    data, limits = choose.draw(damaged(one_of_each()[name])), Limits(max_image_pixels=100_000)
    with warnings.catch_warnings(record=True, action="always") as shown:
        result = outcome(decode, data, options, limits)
    assert not shown
    assert result is None or (result[0][2], result[1]) == (options.channels, np.uint8)
    assert outcome(decode, data, options, limits) == result
