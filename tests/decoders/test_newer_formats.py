"""AVIF, JPEG 2000, MPO and HEIC: their pixels, and that every container serves them."""

import functools
import io
import sys
import zipfile

import numpy as np
import pillow_heif
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._decoders import DecodeOptions, decode
from support import real_data
from support.image_files import exif, photo, saved
from support.record_files import tar, write

PICTURE = Image.fromarray(photo(32, 48))


@functools.cache
def files():
    """By name: a file, and the pixels that its own library gives for it."""
    heic = io.BytesIO()
    pillow_heif.from_pillow(PICTURE).save(heic)
    avif = saved(PICTURE, "AVIF", speed=10, max_threads=1)
    through_pillow = {
        "1.avif": avif,
        "2.jpg": avif,
        "3.AVIF": avif[:8] + b"mif1" + avif[12:],
        "4.jp2": saved(PICTURE, "JPEG2000"),
        "5.j2k": saved(PICTURE, "JPEG2000", no_jp2=True),
        "6.mpo": saved(PICTURE, "MPO", save_all=True, append_images=[ImageOps.invert(PICTURE)]),
    }
    found = {name: (data, np.asarray(Image.open(io.BytesIO(data)))) for name, data in through_pillow.items()}
    return found | {"7.HEIC": (heic.getvalue(), np.asarray(pillow_heif.open_heif(heic)))}


@pytest.mark.parametrize("container", ["folder", "all.zip", "all.tar"])
def test_every_container_serves_them(opener, root, container):
    with zipfile.ZipFile(root / "all.zip", "w") as archive:
        for name, (data, _) in files().items():
            archive.write(write(root / "folder" / name, data), name)
    members = {name: data for name, (data, _) in files().items()}
    write(root / "all.tar", tar(members | {name[0] + ".cls": b"0" for name in members}))
    source = opener(root / container)
    assert source.size == len(members)
    for index, (_, expected) in enumerate(files().values()):
        assert_array_equal(decode(source.read(index).data), expected)


def test_a_state_of_release_0_1_0_can_be_told_why_it_does_not_fit(opener, root):
    write(root / "1.avif", b"")
    assert "ignored AVIF" in opener.handles(root)["train"].params["corrections"][0]


def test_avif_is_turned_upright_unless_exif_is_off():
    data = saved(PICTURE, "AVIF", exif=exif(6), speed=10, max_threads=1)
    assert_array_equal(decode(data), np.rot90(decode(data, DecodeOptions(exif=False)), -1))


def test_heic_is_turned_once():
    file = io.BytesIO()
    pillow_heif.from_pillow(PICTURE).save(file, exif=exif(6))
    assert decode(file.getvalue()).shape == (48, 32, 3)


def test_jpeg_2000_of_16_bits_keeps_the_high_byte():
    deep = np.arange(0, 65536, 64, dtype=np.uint16).reshape(32, 32)
    assert_array_equal(decode(saved(deep, "JPEG2000"), DecodeOptions(channels=1))[..., 0], deep >> 8)


def test_heic_that_is_cut_too_large_or_lacks_its_extra_is_a_bad_record(monkeypatch):
    data, _ = files()["7.HEIC"]
    with pytest.raises(BadRecord, match="HEIC is truncated"):
        decode(data[:-20])
    with pytest.raises(BadRecord, match="max_image_pixels"):
        decode(data, DecodeOptions(), Limits(max_image_pixels=100))
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(BadRecord, match=r"queuesvc\[heic\]"):
        decode(data)


def test_real_avif_and_heic():
    for path in real_data("formats/avif").iterdir():
        assert_array_equal(decode(path.read_bytes()), ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
    path = real_data("formats/heic/IMG_5195.HEIC")
    assert_array_equal(decode(path.read_bytes()), np.asarray(pillow_heif.open_heif(path)))
