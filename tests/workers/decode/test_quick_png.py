"""The workers' own unfiltering, against the plain path."""

import zlib

import numpy as np
import pytest

from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._decoders import DecodeOptions, decode
from queuesvc._decoders.png import read_png
from queuesvc_workers.decode import png
from support.image_files import PNG_SAMPLES, chunk, exif, png_file, random_rows

SHORT_PALETTE = chunk(b"PLTE", np.random.default_rng(0).bytes(3 * 200))


def check(monkeypatch, data, options):
    monkeypatch.setattr(png, "plain_pixels", None)  # It must not be fallen back on.
    pixels = png.quick_pixels(read_png(data, Limits()), options)
    np.testing.assert_array_equal(pixels, decode(data, options), strict=True)
    assert pixels.flags.c_contiguous


@pytest.mark.parametrize("colour", PNG_SAMPLES)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_filter_at_every_small_size(colour, channels, monkeypatch):
    for height, width in [(1, 1), (1, 9), *[(60, width) for width in (1, 2, 3, 4, 5, 31, 32, 33)]]:
        stream = zlib.compress(random_rows(height, width, colour, seed=width))
        check(monkeypatch, png_file(height, width, colour, stream, before=SHORT_PALETTE), DecodeOptions(channels))


def test_paeth_on_enough_pixels_to_meet_its_ties(monkeypatch):
    stream = zlib.compress(random_rows(1000, 1000, 2, filters=[4]), 0)
    check(monkeypatch, png_file(1000, 1000, 2, stream), DecodeOptions())


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("applied", [True, False])
def test_orientation(orientation, applied, monkeypatch):
    data = png_file(4, 7, 2, zlib.compress(random_rows(4, 7, 2)), before=chunk(b"eXIf", exif(orientation)[6:]))
    check(monkeypatch, data, DecodeOptions(exif=applied))


@pytest.mark.parametrize("number", [5, 128, 255])
def test_an_unknown_filter_is_a_bad_record(number):
    data = png_file(2, 7, 2, zlib.compress(random_rows(1, 7, 2) + random_rows(1, 7, 2, filters=[number])))
    with pytest.raises(BadRecord, match="unknown filter"):
        png.quick_pixels(read_png(data, Limits()), DecodeOptions())
