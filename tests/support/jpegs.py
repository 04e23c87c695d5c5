"""Makes JPEGs for tests, also of kinds that no usual encoder writes, and compares fast pictures with plain ones."""

import io
import struct
from unittest import mock

import numpy as np
from PIL import Image, ImageFile

from queuesvc._decoders import DecodeOptions, decode

DEFAULT = DecodeOptions()


def scene(height, width, seed=0, noise=25):
    """Smooth colour with sharp edges, noisier towards the bottom."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width][..., None]
    waves = 110 * np.sin(x * rng.uniform(0, 0.2, 3) + y * rng.uniform(0, 0.2, 3))
    edges = 60 * ((x // 11 + y // 7) % 5 == 0)
    grain = rng.normal(0, noise, (height, width, 3)) * (y + 1) / height
    return (128 + waves + edges + grain).clip(0, 255).astype(np.uint8)


def saved(pixels, mode="RGB", **options):
    file = io.BytesIO()
    # Pillow sizes its buffer for an optimised file by a guess, which noise can exceed.
    with mock.patch.object(ImageFile, "MAXBLOCK", 4 * pixels.size + 2**16):
        Image.fromarray(pixels).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def _random_table(rng, symbols):
    """A Huffman table's definition, and each symbol's code. Common symbols may well get the longest."""
    symbols, counts, codes, code, left = list(rng.permutation(symbols)), [], {}, 0, len(symbols)
    for length in range(1, 17):
        most = min(left, max((1 << length) - code - 1 - (left >> (16 - length)), 0))
        counts.append(left if length == 16 else rng.integers(most // 2, most + 1))
        for _ in range(counts[-1]):
            codes[symbols[-left]] = f"{code:0{length}b}"
            code, left = code + 1, left - 1
        code <<= 1
    return bytes(map(int, counts + symbols)), codes


def _coded(codes, run, value):
    size = abs(value).bit_length()
    return codes[run << 4 | size] + (f"{value if value > 0 else value + (1 << size) - 1:0{size}b}" if size else "")


def _random_block(rng, dc_codes, ac_codes, difference, peak):
    bits, last = _coded(dc_codes, 0, difference), 0
    for k in np.flatnonzero(rng.random(63) < rng.choice([0, 0.03, 0.3, 1])) + 1:
        value = int(rng.choice([-1, 1]) * max(peak * rng.random() ** 12, 1))
        zeros = int(k - last - 1)
        bits, last = bits + ac_codes[0xF0] * (zeros // 16) + _coded(ac_codes, zeros % 16, value), k
    return bits + (ac_codes[0] if last < 63 else "")


def invented(height, width, sampling, seed, interval=0, tables=(0, 1, 1), peak=300, quantiser=1):
    """Random coefficients under random Huffman tables. `sampling` is luma's (across, down), and `tables` each
    component's Huffman tables."""
    rng, (across, down) = np.random.default_rng(seed), sampling
    ac_symbols = [0, 0xF0, *(run << 4 | size for run in range(16) for size in range(1, 11))]
    dc, ac = ({table: _random_table(rng, symbols) for table in tables} for symbols in (range(12), ac_symbols))
    mcus, scan = -(-height // (8 * down)) * -(-width // (8 * across)), b""
    for number, start in enumerate(range(0, mcus, interval or mcus)):
        bits, levels = "", [0, 0, 0]
        for component in ([0] * across * down + [1, 2]) * min(interval or mcus, mcus - start):
            level, table = int(rng.integers(-900, 900)), tables[component]
            bits += _random_block(rng, dc[table][1], ac[table][1], level - levels[component], peak)
            levels[component] = level
        bits += "1" * (-len(bits) % 8)
        scan += bytes([0xFF, 0xD0 + (number - 1) % 8] if number else [])
        scan += int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    frame = struct.pack(">BHHB", 8, height, width, 3) + bytes([1, across << 4 | down, 0, 2, 0x11, 0, 3, 0x11, 0])
    parts = [
        segment(0xDB, b"\x10" + struct.pack(">H", quantiser) * 64),
        segment(0xC1, frame),
        *(segment(0xC4, bytes([table]) + dc[table][0] + bytes([16 + table]) + ac[table][0]) for table in dc),
        segment(0xDD, struct.pack(">H", interval)),
        segment(0xDA, bytes([3, 1, 17 * tables[0], 2, 17 * tables[1], 3, 17 * tables[2], 0, 63, 0])),
    ]
    return b"\xff\xd8" + b"".join(parts) + scan + b"\xff\xd9"


def boxes(height, width, rng, count=3):
    """The whole, two corners, and boxes whose sides are often at the edge of an MCU."""

    def span(size):
        ends = rng.integers(0, size, 2)
        if rng.random() < 0.5:
            ends = (ends // 16 * 16 + rng.integers(-1, 2, 2)).clip(0, size - 1)
        return int(ends.min()), int(np.ptp(ends)) + 1

    for (top, rows), (left, columns) in ((span(height), span(width)) for _ in range(count)):
        yield top, left, rows, columns
    yield from ((0, 0, 1, 1), (height - 1, width - 1, 1, 1), (0, 0, height, width))


def cut(picture, top, left, height, width):
    pixels, y, x = picture.patch(top, left, height, width)
    assert pixels.flags.c_contiguous and y <= top and x <= left
    return pixels[top - y :, left - x :][:height, :width]


def check_picture(picture, plain, rng, count=3):
    assert picture.shape == plain.shape
    for top, left, height, width in boxes(*plain.shape[:2], rng, count):
        expected = plain[top : top + height, left : left + width]
        assert np.array_equal(cut(picture, top, left, height, width), expected), (top, left, height, width)


def check_fast(pictures, data, options=DEFAULT, index=0, stamp=None, count=3):
    """The kernels themselves decode `data`, and give the plain path's bytes."""
    fallbacks = pictures.counters["jpeg_fallbacks"]
    picture = pictures.open(data, options, 0, index, stamp)
    assert picture is not None
    check_picture(picture, decode(data, options), np.random.default_rng(len(data)), count)
    assert pictures.counters["jpeg_fallbacks"] == fallbacks
