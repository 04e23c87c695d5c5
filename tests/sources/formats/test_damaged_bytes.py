"""Arbitrary and damaged bytes give documented errors only, and claims cost no memory."""

import contextlib
import gzip
import io
import itertools
import struct
import tarfile
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queuesvc._base.errors import BadRecord, ConfigError, DataLoss, InvalidArgument
from queuesvc._formats import example, idx, npy, tar, tfrecord
from queuesvc._formats.fixed_length import Framing
from queuesvc._formats.streams import chunks, inflate
from support import record_files as files

PAYLOADS = [files.example({"a": [1, -1, 300] * 9, "b": [0.5, 2.0], "c": [b"x", b"yz"]}), b"", b"tail"]
FRAMED = files.framed(PAYLOADS)
TAR = files.tar({"a.jpg": b"x" * 600, "é/" + "n" * 120 + ".cls": b"1"})[:4096]


def saved(array):
    out = io.BytesIO()
    np.save(out, array)
    return out.getvalue()


@st.composite
def damaged(draw, whole):
    data = bytearray(whole)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        patch = draw(st.binary(max_size=4))
        data[at : at + draw(st.sampled_from([len(patch), 0, 1, len(data)]))] = patch
    return bytes(data)


def anything_like(whole):
    return st.binary(max_size=64) | damaged(whole)


@contextlib.contextmanager
def within_memory(nbytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("compression", "pack"), [(None, bytes), ("GZIP", gzip.compress), ("ZLIB", zlib.compress)])
@given(data=st.data())
def test_damaged_tfrecords_give_only_true_records(compression, pack, data):
    content, got = data.draw(anything_like(pack(FRAMED))), []
    try:
        for _, payload in tfrecord.records(inflate(io.BytesIO(content), compression, "f"), "f", 2**30):
            got.append(payload)
    except DataLoss as error:
        assert str(error).startswith("f, offset ")
    assert got == PAYLOADS[: len(got)]


@pytest.mark.parametrize(("compression", "pack"), [("GZIP", gzip.compress), ("ZLIB", zlib.compress)])
def test_no_cut_of_a_compressed_stream_passes(compression, pack):
    whole = pack(FRAMED)
    assert b"".join(chunks(inflate(io.BytesIO(whole), compression, "f"))) == FRAMED
    for length in range(1, len(whole)):
        with pytest.raises(DataLoss):
            list(chunks(inflate(io.BytesIO(whole[:length]), compression, "f")))


@given(anything_like(PAYLOADS[0]))
def test_damaged_examples(payload):
    with contextlib.suppress(InvalidArgument):
        for feature in example.parse(payload).values():
            assert len(feature.values()) <= len(payload)


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300), min_size=1))
def test_integers_of_every_width(values):
    assert example.parse(files.example({"x": values}))["x"].values().tolist() == values


@pytest.mark.parametrize(("parser", "write"), [(idx, files.idx), (npy, saved)])
@given(data=st.data())
def test_damaged_array_headers(parser, write, data):
    content = data.draw(anything_like(write(files.pixels(2, 3, 3))))
    with contextlib.suppress(DataLoss):
        header = parser.read_header(io.BytesIO(content), "f")
        header.check_size(len(content), "f")
        assert header.offset <= header.end == len(content)


@given(anything_like(TAR))
def test_damaged_tars(content):
    with contextlib.suppress(DataLoss):
        for member in tar.members(io.BytesIO(content), "f"):
            assert member.offset + member.length <= len(content)


def test_no_cut_of_a_tar_loses_a_member_silently():
    for length in range(1, len(TAR), 64):
        for cut in (length, length + 63):
            with contextlib.suppress(DataLoss):
                assert len(list(tar.members(io.BytesIO(TAR[:cut]), "f"))) == 2


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_in_every_tar_dialect(format):
    contents = {"d" * 90 + "/é" + "n" * 60 + ".png": b"\xff" * 512, "empty.cls": b""}
    archive = files.tar(contents, format) * 2
    found = [(m.name, archive[m.offset : m.offset + m.length]) for m in tar.members(io.BytesIO(archive), "f")]
    assert found == list(contents.items()) * 2


@given(st.binary(max_size=80), st.integers(1, 9), st.integers(0, 9), st.integers(0, 9), st.integers(0, 12))
def test_fixed_length_streaming_agrees_with_the_arithmetic(content, record, header, footer, hop):
    class Dribble(io.BytesIO):
        def read(self, size):
            return super().read(min(size, 7))

    framing = Framing(record, header, footer, hop)
    starts = range(header, len(content) - footer - record + 1, hop or record)
    assert list(framing.records(Dribble(content))) == [content[start : start + record] for start in starts]
    assert framing.count(len(content)) == len(starts)


@pytest.mark.parametrize(("claim", "message"), [(2**60, "over the limit"), (2**30, "is cut")])
def test_a_claimed_length_costs_no_memory(claim, message, tmp_path):
    (tmp_path / "f").write_bytes(files.checksummed(struct.pack("<Q", claim)) + b"x" * 100)
    with within_memory(4e6), open(tmp_path / "f", "rb") as file, pytest.raises(DataLoss, match=message):
        list(tfrecord.records(file, "f", 2**30))


@pytest.mark.parametrize("start", [b"", files.checksummed(struct.pack("<Q", 2**26))])
def test_a_decompression_bomb_costs_no_memory(start):
    bomb = gzip.compress(start + bytes(2**26), 1)
    with within_memory(1e6), pytest.raises(DataLoss):
        list(tfrecord.records(inflate(io.BytesIO(bomb), "GZIP", "f"), "f", 2**20))


def test_claimed_counts_cost_no_memory():
    with within_memory(1e6):
        with pytest.raises(DataLoss, match="offset 16: the file is cut"):
            idx.read_header(io.BytesIO(b"\0\0\x08\x03" + b"\xff" * 12), "f").check_size(16, "f")
        with pytest.raises(DataLoss, match="claims"):
            npy.read_header(io.BytesIO(npy.MAGIC + b"\2\0\xff\xff\xff\xff"), "f")
        with pytest.raises(InvalidArgument, match="claims"):
            example.parse(b"\x0a" + files.varint(2**62))


def whole_files(folder):
    images = files.pixels(2, 3, 3)
    np.savez(folder / "a.npz", x=images, y=[0, 1])
    np.savez_compressed(folder / "b.npz", x=images, y=["a", "b"])
    files.parquet(folder / "a.parquet", {"image": [b"one", b"two"], "label": [0, 1]}, ["a", "b"], compression="none")
    return {name: (folder / name).read_bytes() for name in ("a.npz", "b.npz", "a.parquet")} | {
        "a.npy": saved(images),
        "t10k-images-idx3-ubyte": files.idx(images),
        "a.tar": files.tar({"a.png": b"x", "a.json": b'{"label": [1, 2], "w": "x"}' + b" " * 485})[:2560],
        "a.tfrecord": files.example({"image": images[0].tobytes(), "height": 3, "width": 3, "label": 1, "f": [0.5]}),
    }


@pytest.mark.parametrize(
    "name", ["a.npz", "b.npz", "a.parquet", "a.npy", "t10k-images-idx3-ubyte", "a.tar", "a.tfrecord"]
)
def test_damaged_sources(opened, tmp_path, name):
    whole, numbers = whole_files(tmp_path)[name], itertools.count()

    @settings(max_examples=60)
    @given(damaged(whole))
    def check(content):
        if name == "a.tfrecord":  # well framed, or the checksum would stop it all
            content = files.framed([whole] * (len(content) % 2 * 9) + [content])
        with contextlib.suppress(DataLoss, ConfigError, BadRecord):
            source = opened.one(files.write(tmp_path / str(next(numbers)) / name, content))
            assert len(source.labels) == source.size
            source.fields(np.arange(source.size))
            source.read(source.size - 1)

    check()
