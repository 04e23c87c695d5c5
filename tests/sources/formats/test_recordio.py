"""RecordIO packs, as im2rec and InsightFace write them."""

import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from queuesvc._base.errors import DataLoss
from queuesvc._decoders import decode
from support import real_data
from support.record_files import all_keys, write

MAGIC = bytes.fromhex("0a23d7ce")


def stored(label, image):
    vector = label if isinstance(label, list) else []
    data = struct.pack(f"<IfQQ{len(vector)}f", len(vector), 0 if vector else label, 0, 0, *vector) + image
    cuts = [at for at in range(0, len(data), 4) if data[at : at + 4] == MAGIC]
    parts = [data[start + 4 : stop] for start, stop in zip([-4, *cuts], [*cuts, len(data)], strict=True)]
    kinds = [1, *[2] * (len(parts) - 2), 3] if cuts else [0]
    return b"".join(
        MAGIC + struct.pack("<I", kind << 29 | len(part)) + part + bytes(-len(part) % 4)
        for kind, part in zip(kinds, parts, strict=True)
    )


def pack(path, records, with_idx=True):
    """`records` has a label and an image for each key."""
    content, lines = b"", ""
    for key, record in records.items():
        lines += f"{key}\t{len(content)}\n"
        content += stored(*record)
    if with_idx:
        write(path.with_suffix(".idx"), lines.encode())
    return write(path, content)


def images_of(source):
    return [source.read(index).data for index in range(source.size)]


@pytest.mark.parametrize("with_idx", [True, False])
def test_im2rec_pack_with_the_magic_number_inside_its_images(opener, root, with_idx):
    images = [b"odd", MAGIC + b"abcd" + MAGIC + MAGIC + b"e", b"x" + MAGIC, b"abcd" + MAGIC]
    source = opener(pack(root / "a.rec", {9 - n: (n * 5, image) for n, image in enumerate(images)}, with_idx))
    assert (images_of(source), source.labels.tolist(), source.labels.dtype) == (images, [0, 5, 10, 15], np.int32)
    assert all_keys(source) == [f"a.rec:{key}" for key in ((9, 8, 7, 6) if with_idx else range(4))]


@pytest.mark.parametrize("with_idx", [True, False])
def test_face_pack_has_identities_and_no_bookkeeping_records(opener, root, with_idx):
    faces = {1: ([0, 1], b"a"), 2: (0, b"b"), 3: ([7, 1], b"c")}
    source = opener(pack(root / "train.rec", faces | {0: ([4, 6], b""), 4: ([1, 3], b""), 5: ([3, 4], b"")}, with_idx))
    assert (images_of(source), source.labels.tolist()) == ([b"a", b"b", b"c"], [0, 0, 7])


def test_vector_labels_stay_vectors_unless_property_says_faces(opener, root):
    pack(root / "train.rec", {0: ([3, 0.5], b"a"), 1: ([4, 1.5], b"b")})
    assert opener(root).labels.tolist() == [[3, 0.5], [4, 1.5]]
    write(root / "property", b"5,112,112\n2\n")
    assert opener(root).labels.tolist() == [3, 4]


def test_fractions_lists_and_splits(opener, root):
    pack(root / "train.rec", {0: (0.5, b"a"), 1: (2, b"b")})
    pack(root / "val.rec", {0: ([1, 2], b"c"), 1: ([1, 2, 3], b"d")})
    sources = opener.splits(root)
    assert (sources["train"].labels.tolist(), sources["val"].labels.tolist()) == ([0.5, 2], [-1, -1])
    assert sources["val"].fields(np.array([1])) == {"labels": ["[1.0, 2.0, 3.0]"]}


def test_idx_chooses_the_records_in_any_order_and_encoding(opener, root):
    path = pack(root / "a.rec", {n: (n, b"abcd") for n in range(3)})
    assert opener(path).size == 3
    write(root / "a.idx", "2\t72\r\n\r\n0 0".encode("utf-16"))
    assert opener(path).labels.tolist() == [0, 2]


def test_damage_names_the_file_and_the_place(opener, root):
    path = pack(root / "a.rec", {n: (n, b"abcd") for n in range(3)})
    whole = path.read_bytes()
    for content, message in (
        (whole[:-1], "a.rec, offset 72: the file is cut"),
        (whole[:72], r"a.rec, offset 72: the file is cut.*key 2 of .*a\.idx"),
        (whole[:36] + b"oops" + whole[40:], "a.rec, offset 36: wrong magic number"),
        (whole[:40] + struct.pack("<I", 3 << 29 | 28) + whole[44:], "offset 36: the parts of a record are out of"),
        (whole[:44] + struct.pack("<I", 2**31) + whole[48:], "offset 36: the record is too short"),
    ):
        with pytest.raises(DataLoss, match=message):
            opener(write(path, content))
    write(root / "a.idx", b"0\t0\n1\n")
    with pytest.raises(DataLoss, match=r"a\.idx, line 2: expected a key and an offset"):
        opener(write(path, whole))


def test_real_packs(opener):
    faces = opener(real_data("recordio/lfw"))
    photographs = {path.read_bytes(): path.parent.name for path in real_data("faces").glob("*/*.jpg")}
    people = {(label, photographs[image]) for label, image in zip(faces.labels, images_of(faces), strict=True)}
    assert (faces.size, len(people), set(faces.labels)) == (100, 10, set(range(10)))
    logos = opener(real_data("recordio/logos"))
    listed = [line.split("\t")[1:-1] for line in real_data("recordio/logos/train.lst").read_text().splitlines()]
    assert_array_equal(logos.labels, np.array(listed, np.float32))
    assert [decode(image).shape[1] for image in images_of(logos)] == logos.labels[:, 2].tolist()
