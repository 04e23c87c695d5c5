"""The workers' own way through masks, against Pillow."""

import io
import zlib

import numpy as np
import pytest
from PIL import Image

from queuesvc._base.limits import Limits
from queuesvc._decoders.pillow import stored_values
from queuesvc_workers.decode import mask_png
from support.image_files import chunk, png_file
from support.transforms.recipes import noise

PALETTE = chunk(b"PLTE", bytes(range(90)))


def check(data):
    (values, palette), (expected, expected_palette) = (
        read(data, "PNG", Limits()) for read in (mask_png.quick_values, stored_values)
    )
    np.testing.assert_array_equal(values, expected, strict=True)
    np.testing.assert_array_equal(palette, expected_palette)


@pytest.mark.parametrize("width", [1, 7, 8, 9, 16, 61])
@pytest.mark.parametrize("density", [0, 4, 40, 256])
def test_every_filter_on_sparse_and_dense_rows(width, density):
    rows = noise(300, 1 + width) * (noise(300, 1 + width, seed=1) < density)
    rows[:, 0] = noise(300, seed=2) % 5
    stream = zlib.compress(rows.tobytes())
    check(png_file(300, width, 0, stream))
    check(png_file(300, width, 3, stream, before=PALETTE))


def saved(array):
    file = io.BytesIO()
    Image.fromarray(array).save(file, "PNG")
    return file.getvalue()


def test_a_mask_as_pillow_saves_it():
    check(saved(np.kron(noise(9, 7), np.ones((13, 21), np.uint8))))


def test_other_files_are_left_to_the_reference():
    unknown_filter = png_file(1, 2, 0, zlib.compress(b"\5\0\0"))
    for data in (saved(noise(4, 4, 3)), saved(noise(4, 4).astype(np.uint16)), saved(noise(9, 9))[:-30], unknown_filter):
        assert mask_png.quick_values(data, "PNG", Limits()) is None
