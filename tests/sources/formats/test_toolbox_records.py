import base64
import gzip
from pathlib import Path

import numpy as np
import pytest

import queuesvc._base.errors as errors
from queuesvc.toolbox import records
from queuesvc.toolbox.records import FixedLenFeature, VarLenFeature
from support import GOLDEN, golden_cases
from support.record_files import example, field, framed


def drain(reader, names):
    """The records that come, and the name of what ends them."""
    got = []
    try:
        for record in reader.read(names):
            got.append(record)
    except errors.Error as error:
        return got, type(error).__name__
    return got, "OutOfRange"


@golden_cases("fixed_length")
def test_fixed_length(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in case["files"]:
        if content is not None:
            Path(name).write_bytes(bytes.fromhex(content))
    expected = case["records"]
    if case.get("quirk"):  # a file shorter than its header must not hide the files after it
        name, content = case["files"][1]
        expected = [[f"{name}:0", content[2 * case["kwargs"]["header_bytes"] :]]]
    got, end = drain(records.FixedLengthRecordReader(**case["kwargs"]), [name for name, _ in case["files"]])
    assert ([[key, value.hex()] for key, value in got], end) == (expected, case["end"])


@golden_cases("tfrecord")
def test_tfrecord(case, monkeypatch):
    monkeypatch.chdir(GOLDEN / "records")
    got, end = drain(records.TFRecordReader(case["compression"]), [case["file"]])
    assert end == ("DataLoss" if case.get("quirk") else case["end"])  # no cut passes as a clean end
    assert [(key, len(value)) for key, value in got] == [(r["key"], r["length"]) for r in case["records"]]
    for (_, value), record in zip(got, case["records"], strict=True):
        for name, feature in record["features"].items():
            ((kind, expected),) = feature.items()
            wanted = VarLenFeature({"float": "float32"}.get(kind, kind))
            values = records.parse_single_example(value, {name: wanted})[name].values.tolist()
            assert values == (list(map(base64.b64decode, expected)) if kind == "bytes" else expected)


def expect(case, call):
    if "error" in case:
        with pytest.raises(getattr(errors, case["error"], ValueError)):
            call()
    else:
        assert call().tolist() == case["result"]


@golden_cases("parse_example")
def test_parse_example(case):
    payload, key, fixed = bytes.fromhex(case["hex"]), case["key"], case["shape"] is not None
    wanted = {
        key: FixedLenFeature(case["shape"], case["dtype"], case["default"]) if fixed else VarLenFeature(case["dtype"])
    }
    dense = (lambda parsed: parsed[key]) if fixed else (lambda parsed: parsed[key].to_dense())
    expect(case, lambda: dense(records.parse_single_example(payload, wanted)))
    expect(case, lambda: dense(records.parse_example(payload, wanted)))
    expect(case, lambda: dense(records.parse_example([payload, payload], wanted))[1])


@golden_cases("decode_raw")
def test_decode_raw(case):
    expect(case, lambda: records.decode_raw(bytes.fromhex(case["hex"]), case["dtype"], case["little_endian"]))


@golden_cases("strided_slice")
def test_strided_slice(case):
    expect(case, lambda: records.strided_slice(case["input"], **case["kwargs"]))


def test_names_are_taken_one_at_a_time_in_any_spelling(tmp_path):
    path = tmp_path / "a.bin"
    path.write_bytes(b"ab")
    names = iter([path, bytes(path), np.array(str(path)), np.str_(path)])
    reading = records.FixedLengthRecordReader(2).read(names)
    assert [next(reading) for _ in range(3)] == [(f"{path}:0", b"ab")] * 3
    assert list(names) == [str(path)]
    assert list(records.FixedLengthRecordReader(2).read(str(path))) == [(f"{path}:0", b"ab")]


def test_a_partial_record_is_logged(tmp_path, caplog):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"abcde"))
    got = list(records.FixedLengthRecordReader(2, encoding="GZIP").read([tmp_path / "a.gz"]))
    assert [value for _, value in got] == [b"ab", b"cd"]
    assert "a.gz, offset 4: record 2 has only 1 of its 2 bytes" in caplog.text


def test_joined_gzip_files_read_as_one(tmp_path):
    (tmp_path / "a").write_bytes(gzip.compress(framed([b"x"])) + gzip.compress(framed([b""])) + bytes(9))
    assert [value for _, value in records.TFRecordReader("gzip").read([tmp_path / "a"])] == [b"x", b""]


def test_a_batch_gives_sparse_and_dense_values():
    batch = [example({"ids": [1, -2], "name": b"a\0"}), b"", example({"ids": [3]})]
    parsed = records.parse_example(batch, {"ids": VarLenFeature(np.int64), "name": FixedLenFeature([], "string", "?")})
    assert parsed["ids"].indices.tolist() == [[0, 0], [0, 1], [2, 0]]
    assert parsed["ids"].to_dense(9).tolist() == [[1, -2], [9, 9], [3, 9]]
    assert parsed["name"].tolist() == [b"a\0", b"?", b"?"]
    assert records.parse_example([], {"x": FixedLenFeature([2], np.float32)})["x"].shape == (0, 2)
    assert records.parse_single_example(batch[0], {"name": FixedLenFeature([], bytes)}) == {"name": b"a\0"}


def test_unpacked_floats_and_unknown_fields_are_read():
    floats = b"\x0d" + np.float32(1.5).tobytes() + b"\x0d" + np.float32(-2).tobytes()
    payload = b"\x10\x05" + field(1, field(1, field(2, field(2, floats)) + field(1, b"x")))
    assert records.parse_single_example(payload, {"x": FixedLenFeature([2], "float32")})["x"].tolist() == [1.5, -2]


def test_decode_raw_takes_a_batch_and_gives_a_writable_native_array():
    decoded = records.decode_raw([b"\0\1\0\0", b"\0\2\0\0"], np.int16, little_endian=False)
    assert decoded.tolist() == [[1, 0], [2, 0]]
    assert decoded.flags.writeable and decoded.dtype.isnative
    with pytest.raises(errors.InvalidArgument, match="equally long"):
        records.decode_raw([b"a", b"bc"], np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: records.TFRecordReader("GZ"), "unknown compression"),
        (lambda: records.FixedLengthRecordReader(0), "record_bytes"),
        (lambda: records.FixedLengthRecordReader(4, hop_bytes=-1), "hop_bytes"),
        (lambda: records.parse_example(b"", {"x": VarLenFeature(np.int32)}), "int64, float32 or bytes"),
        (lambda: records.strided_slice([1], [0, 0], [1]), "equally long"),
        (lambda: records.strided_slice([1], [4], [5], shrink_axis_mask=1), "cannot slice"),
    ],
)
def test_wrong_calls_are_refused(call, message):
    with pytest.raises(errors.ConfigError, match=message):
        call()
