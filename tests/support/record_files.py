"""Writers of record files, independent of the parsers that they test."""

import io
import json
import struct
import tarfile

import google_crc32c
import numpy as np
from PIL import Image

from queuesvc._decoders import DecodeOptions, decode


def varint(value):
    value &= 2**64 - 1
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def feature(value):
    if isinstance(value, bytes | str):
        value = [value]
    if isinstance(value, list) and value and isinstance(value[0], bytes | str):
        return field(1, b"".join(field(1, item.encode() if isinstance(item, str) else item) for item in value))
    array = np.ravel(value)
    if array.dtype.kind == "f":
        return field(2, field(1, array.astype("<f4").tobytes()))
    return field(3, field(1, b"".join(map(varint, array.tolist()))))


def example(features):
    entries = (field(1, field(1, name.encode()) + field(2, feature(value))) for name, value in features.items())
    return field(1, b"".join(entries))


def checksummed(data):
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)


def framed(payloads):
    return b"".join(checksummed(struct.pack("<Q", len(payload))) + checksummed(payload) for payload in payloads)


def tfrecord(examples):
    return framed(map(example, examples))


def idx(array):
    code = {"uint8": 0x08, "int32": 0x0C, "float32": 0x0D}[array.dtype.name]
    header = bytes([0, 0, code, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def tar(members, format=tarfile.PAX_FORMAT):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=format) as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def png(array):
    out = io.BytesIO()
    Image.fromarray(array).save(out, "PNG")
    return out.getvalue()


def parquet(path, columns, classes=None, **options):
    """Writes images as Hugging Face does."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if "image" in columns:
        columns = columns | {"image": [{"bytes": image, "path": "x.png"} for image in columns["image"]]}
    table = pa.table(columns)
    if classes:
        features = {"label": {"names": classes, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)
    return path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def all_pixels(source):
    """Every record, decoded. Where there is a whole-block form, it must give the same."""
    each = [decode(source.read(index).data, DecodeOptions(channels=None)) for index in range(source.size)]
    order = np.random.default_rng(0).integers(0, source.size, source.size + 2)
    if (block := source.read_stack(order)) is not None:
        np.testing.assert_array_equal(block, np.stack(each)[order], strict=True)
    return each


def all_keys(source):
    return source.keys(np.arange(source.size))
