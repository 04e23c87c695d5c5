"""What the plain path gives, against TensorFlow's golden outputs and against Pillow as people use it."""

import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import PIL
import pytest
import simplejpeg
from PIL import Image, ImageOps, TiffImagePlugin

from queuesvc._base.errors import BadRecord, InvalidArgument
from queuesvc._base.limits import Limits
from queuesvc._decoders import DecodeOptions, decode, open_picture, pixel_version, whole
from support import golden_arrays, golden_cases, real_data
from support.image_files import chunk, exif, one_of_each, photo, png_file, saved

pytestmark = pytest.mark.filterwarnings("ignore:Palette images with Transparency")
same = np.testing.assert_array_equal


def by_pillow(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode == "I;16":
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


@golden_cases("decode")
def test_golden(case):
    arrays = golden_arrays("decode")
    data, options = arrays[case["input"]].tobytes(), DecodeOptions(exif=False)
    if "error" in case and case.get("quirk"):
        same(decode(data, options), by_pillow(data))
    elif "error" in case:
        with pytest.raises(InvalidArgument):
            decode(data, options)
    elif "output_accurate" in case:
        pixels = decode(data, options).astype(int)
        assert np.abs(pixels - arrays[case["output_accurate"]]).max() <= 1
        assert np.abs(pixels - arrays[case["output"]]).max() <= 8
        assert np.abs(pixels - arrays[case["output"]]).mean() <= 1.5
    else:
        expected = arrays[case["output"]]
        first_frame = expected[0] if expected.ndim == 4 else expected
        same(decode(data, options), np.broadcast_to(first_frame[..., :3], (*first_frame.shape[:2], 3)))


@pytest.mark.parametrize("kind", ["png", "jpeg", "exif"])
def test_every_odd_file_matches_pillow_or_is_refused_with_the_reason(kind):
    paths = sorted(real_data(f"odd/{kind}").iterdir())
    assert paths
    for path in paths:
        data = path.read_bytes()
        if kind == "jpeg" and ("x12_" in path.name or "_dnl" in path.name):
            with pytest.raises(BadRecord, match="DNL" if "_dnl" in path.name else "12-bit"):
                decode(data)
        else:
            same(decode(data), by_pillow(data), path.name)
            same(decode(data, DecodeOptions(channels=1))[..., 0], by_pillow(data).convert("L"), path.name)


def test_photographs_match_pillow():
    for path in sorted(real_data("imagenet").glob("*/*"))[::5]:
        same(decode(path.read_bytes()), by_pillow(path.read_bytes()), path.name)


@pytest.mark.parametrize("name", one_of_each())
@pytest.mark.parametrize("channels", [None, 1, 3])
def test_every_format_gives_an_array_of_the_callers_own(name, channels):
    data = one_of_each()[name]
    pixels = decode(data, DecodeOptions(channels))
    same(pixels, np.atleast_3d(by_pillow(data).convert("L" if channels == 1 else "RGB")), strict=True)
    assert pixels.flags.c_contiguous and pixels.flags.writeable
    picture = open_picture(data, DecodeOptions(channels), Limits())
    assert picture.shape == pixels.shape and picture.patch(1, 2, 3, 4).pixels.flags.c_contiguous


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("endian", "<>")
def test_orientation_is_applied_unless_turned_off(format, orientation, endian):
    data = saved(photo(), format, exif=exif(orientation, endian))
    stored = decode(saved(photo(), format))
    same(decode(data, DecodeOptions(exif=False)), stored)
    same(decode(data), by_pillow(data))
    assert np.array_equal(decode(data), stored) == (orientation in (0, 1, 9))


def test_orientation_may_follow_a_pngs_pixels():
    after = chunk(b"eXIf", exif(8)[6:])
    data = png_file(2, 3, 0, zlib.compress(bytes([0, 1, 2, 3, 0, 4, 5, 6])), after=after)
    assert decode(data)[..., 0].tolist() == [[3, 6], [2, 5], [1, 4]]


@pytest.mark.parametrize("tag", [exif(6)[:20], b"Exif\0\0", b"Exif\0\0II*\0\xff\xff\xff\xff", b"Exif\0\0nonsense"])
def test_damaged_exif_is_ignored(tag):
    same(decode(saved(photo(), "JPEG", exif=tag)), decode(saved(photo(), "JPEG")))


def test_ycck():
    data = simplejpeg.encode_jpeg(photo(channels=4), colorspace="CMYK")
    assert simplejpeg.decode_jpeg_header(data)[2] == "YCCK"
    light = simplejpeg.decode_jpeg(data, "CMYK") / 255  # What each ink lets through.
    np.testing.assert_allclose(decode(data), 255 * light[..., :3] * light[..., 3:], atol=1)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize(
    ("size", "min_side", "factor"),
    [
        *[((64, 83), side, factor) for side, factor in [(99, 1), (33, 1), (32, 2), (17, 2), (16, 4), (8, 8), (1, 8)]],
        ((83, 65), 33, 2),
        ((3, 40), 2, 2),
        ((3, 3), 2, 2),
        ((2, 5), 1, 8),
        ((1, 1), 1, 8),
    ],
)
def test_min_side_reduces_a_jpeg_as_pillows_draft_does(mode, size, min_side, factor):
    data = saved(Image.fromarray(photo(*size)).convert(mode), "JPEG")
    pixels = decode(data, DecodeOptions(min_side=min_side))
    assert pixels.shape == (-(-size[0] // factor), -(-size[1] // factor), 3)
    if min(size) >= factor:
        image = Image.open(io.BytesIO(data))
        image.draft(None, (size[1] // factor, size[0] // factor))
        same(pixels, image.convert("RGB"))


def test_min_side_leaves_other_formats_alone():
    same(decode(saved(photo(), "PNG"), DecodeOptions(min_side=4)), photo())


def test_lossless_jpeg_is_never_reduced():
    frame = b"\xff\xc3\0\x0b\x08\0\x10\0\x10\x01\x01\x11\0"
    table = b"\xff\xc4\0\x14\0\x01" + bytes(16)
    scan = b"\xff\xda\0\x08\x01\x01\0\x01\0\0" + bytes(32)
    pixels = decode(b"\xff\xd8" + frame + table + scan + b"\xff\xd9", DecodeOptions(min_side=2))
    same(pixels, np.full((16, 16, 3), 128))


def test_sixteen_bits_give_the_high_byte():
    deep = np.random.default_rng(0).integers(0, 2**16, (5, 7, 3), np.uint16)
    gray = deep[..., 0].copy()
    big_endian = Image.frombytes("I;16B", (7, 5), gray.astype(">u2").tobytes())
    pgm = b"P5 7 5 65535\n" + gray.astype(">u2").tobytes()
    for data in (saved(gray, "PNG"), saved(gray, "TIFF"), saved(big_endian, "TIFF"), pgm):
        same(decode(data), np.dstack([gray >> 8] * 3))
    same(decode(b"P6 7 5 65535\n" + deep.astype(">u2").tobytes()), deep >> 8)


def test_a_sixteen_bit_tiff_where_zero_is_white():
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    data = saved(np.array([[0, 0x4000]], np.uint16), "TIFF").replace(black_is_zero, white_is_zero)
    assert decode(data)[0, :, 0].tolist() == [255, 191]


@pytest.mark.parametrize("data", [b"P2\n# a comment\n2 1 15\n0 15\n", b"P5 2 1 1023\n\0\0\x03\xff", b"P1 2 1 1 0"])
def test_a_pgms_own_maximum_is_white(data):
    assert decode(data).tolist() == [[[0] * 3, [255] * 3]]


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_the_first_of_several_frames_is_taken(format):
    first, second = (Image.new("RGB", (4, 3), colour) for colour in ("red", "blue"))
    same(decode(saved(first, format, save_all=True, append_images=[second], lossless=True)), first)


@pytest.mark.parametrize("have", [1, 2, 3, 4])
def test_arrays_are_converted_as_pillow_would(have):
    array = photo(channels=have)
    image = Image.fromarray(array.squeeze())
    same(decode(array), image.convert("RGB"))
    same(decode(array, DecodeOptions(1))[..., 0], image.convert("L"))
    for channels in (1, 3, None):
        floats = decode(array.astype(np.float32), DecodeOptions(channels))
        assert floats.dtype == np.float32
        np.testing.assert_allclose(floats, decode(array, DecodeOptions(channels)), atol=0.501)


def test_an_array_is_copied_by_decode_alone():
    array = photo(channels=7)
    assert np.shares_memory(whole(open_picture(array, DecodeOptions(None), Limits())), array)
    assert not np.shares_memory(decode(array, DecodeOptions(None)), array)
    strided = open_picture(array[:, ::-1], DecodeOptions(None), Limits()).patch(0, 0, 1, 1).pixels
    assert strided.flags.c_contiguous
    same(strided, array[:, ::-1])


def test_pixel_version_names_the_decoders():
    assert PIL.__version__ in pixel_version() and simplejpeg.__version__ in pixel_version()


def test_an_ordinary_jpeg_needs_neither_pillow_nor_numba():
    code = (
        "import sys, queuesvc._decoders as d; d.pixel_version(); d.decode(sys.stdin.buffer.read()); print(*sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code], input=one_of_each()["jpeg"], capture_output=True, check=True)
    assert {b"PIL", b"numba", b"simplejpeg"} & set(run.stdout.split()) == {b"simplejpeg"}


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGBA", "CMYK", "YCbCr"])
@pytest.mark.parametrize("compression", ["tiff_adobe_deflate", "packbits"])
def test_tiff_modes(mode, compression):
    image = Image.fromarray(photo())
    data = saved((image.quantize() if mode == "PA" else image).convert(mode), "TIFF", compression=compression)
    same(decode(data), by_pillow(data))


def test_a_gray_tiff_with_premultiplied_alpha():
    straight, premultiplied = (struct.pack("<HHIH", 338, 3, 1, value) for value in (2, 1))
    data = saved(np.array([[[40, 255], [40, 51]]], np.uint8), "TIFF").replace(straight, premultiplied)
    if (b"II", 1, (1,), 1, (8, 8), (1,)) in TiffImagePlugin.OPEN_INFO:
        assert decode(data)[0, :, 0].tolist() == [40, 200]
    else:
        with pytest.raises(BadRecord, match="not supported"):
            decode(data)
