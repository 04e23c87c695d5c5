"""Shards as other tools write them: img2dataset, stems with dots, Hive partitions and Hugging Face's Arrow folders."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from queuesvc._base.errors import BadRecord, ConfigError, DataLoss
from support.record_files import all_keys, parquet, pixels, png, tar, write

PNGS = [png(image) for image in pixels(8, 4, 5, 3)]


def images_of(source):
    return [PNGS.index(source.read(index).data) for index in range(source.size)]


def downloads(folder, shard, successes, as_parquet=False):
    """One shard of img2dataset's. The last download fails, and the second has no score."""
    rows = [{"key": f"{shard}{n}", "score": None if n == 1 else n / 4} for n in range(successes + 1)]
    write(folder / f"{shard:05}_stats.json", json.dumps({"successes": successes}).encode())
    if as_parquet:
        rows = [row | {"jpg": PNGS[n] if n < successes else None} for n, row in enumerate(rows)]
    pq.write_table(pa.Table.from_pylist(rows), folder / f"{shard:05}.parquet")
    if not as_parquet:
        members = {}
        for n, row in enumerate(rows[:successes]):
            members |= {f"{row['key']}.jpg": PNGS[n], f"{row['key']}.json": json.dumps(row).encode()}
            members[f"{row['key']}.txt"] = f"picture {n}".encode()
        write(folder / f"{shard:05}.tar", tar(members))


@pytest.mark.parametrize("has_pyarrow", [True, False])
def test_img2dataset_folder_serves_its_tars(opener, root, monkeypatch, has_pyarrow):
    for shard, successes in ((0, 3), (1, 0), (4, 1)):
        downloads(root, shard, successes)
    if not has_pyarrow:
        monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    source = opener(root)
    assert all_keys(source) == ["00000.tar:00", "00000.tar:01", "00000.tar:02", "00004.tar:40"]
    assert images_of(source) == [0, 1, 2, 0]
    fields = source.fields(np.array([3, 1, 2]))
    assert fields["txt"] == ["picture 0", "picture 1", "picture 2"]
    assert_array_equal(fields["json.score"], [0, np.nan, 0.5])
    assert source.fingerprint == opener(root / "*.tar").fingerprint


def test_img2dataset_parquet_leaves_out_failed_downloads(opener, root):
    downloads(root, 0, 3, as_parquet=True)
    assert images_of(opener(root)) == [0, 1, 2]
    assert "1 a download that failed" in opener.warnings


def test_parquet_with_images_wins_over_a_tar_of_the_same_name(opener, root):
    parquet(root / "a.parquet", {"image": PNGS[:2]})
    write(root / "a.tar", tar({"1.png": PNGS[5]}))
    assert images_of(opener(root)) == [0, 1]


@pytest.mark.parametrize(
    "stems",
    [
        ["plain", "22.05", "22.06", "22", "shot 1.5x", "Scan_jpg.rf.0A1b"],
        ["cat.0", "cat.1", "dog.0", "dog.1"],
        ["a.v2", "b.v2"],
        ["dr.who", "dr.no"],
        ["v1.0/a.b", "v1.0/a.b.c"],
        ["only.one"],
    ],
)
def test_stems_with_dots_keep_their_labels(opener, root, stems):
    members = {f"{stem}.png": PNGS[n] for n, stem in enumerate(stems)}
    members |= {f"{stem}.cls": b"%d" % n for n, stem in enumerate(stems)}
    source = opener(write(root / "s.tar", tar(members)))
    assert all_keys(source) == [f"s.tar:{stem}" for stem in stems]
    assert source.labels.tolist() == images_of(source) == list(range(len(stems)))


def test_stems_with_dots_keep_their_captions_even_if_one_has_none(opener, root):
    names = ["1.5.png", "1.5.txt", "1.6.png", "1.7.png", "x.y.png", "x.y.txt"]
    source = opener(write(root / "s.tar", tar({name: name.encode() for name in names})))
    assert source.fields(np.arange(4)) == {"txt": ["1.5.txt", "", "", "x.y.txt"]}


@pytest.mark.parametrize(
    ("extensions", "image"),
    [
        (["left.png", "left.json", "right.png", "right.json"], "left.png"),
        (["0.png", "1.png", "cls"], "0.png"),
        (["png", "depth.png", "depth.json", "cls"], "png"),
    ],
)
def test_several_pictures_of_one_record_are_not_taken_for_stems(opener, root, extensions, image):
    path = write(root / "s.tar", tar({f"{stem}.{extension}": b"1" for stem in "ab" for extension in extensions}))
    with pytest.raises(ConfigError, match="set image to one of"):
        opener(path)
    assert all_keys(opener(path, image=image)) == ["s.tar:a", "s.tar:b"]


def test_hive_folders_are_columns_and_splits(opener, root):
    table = pa.table(
        {
            "image": PNGS[:5],
            "split": ["train", "train", "train", "test", "test"],
            "label": [2, 10, None, 10, 2],
            "place": ["a b/c", "x", "x", "x", "x"],
        }
    )
    pq.write_to_dataset(table, root, partition_cols=["split", "label", "place"])
    parquet(root / "_temporary/0/part-1.parquet", {"image": PNGS[7:]})
    write(root / "_SUCCESS", b"")
    sources = opener.splits(root)
    found = {
        images_of(source)[row]: (split, source.labels[row], source.fields(np.array([row]))["place"][0])
        for split, source in sources.items()
        for row in range(source.size)
    }
    as_pyarrow_reads = pq.read_table(root, partitioning=pa.dataset.partitioning(flavor="hive")).to_pylist()
    assert len(found) == 5
    assert found == {
        PNGS.index(row["image"]): (row["split"], row["label"] or -1, row["place"]) for row in as_pyarrow_reads
    }
    assert "served as one dataset" not in opener.warnings


def test_hive_class_may_be_called_train_and_files_need_no_extension(opener, root):
    for n, name in enumerate(["car", "test", "train"]):
        parquet(root / f"label={name}/000000_0", {"image": [PNGS[n]]})
    source = opener(root)
    assert (source.classes, source.labels.tolist()) == (["car", "test", "train"], images_of(source))


def test_splits_inside_one_parquet_file_are_warned_of(opener, root):
    opener(parquet(root / "all.parquet", {"image": PNGS[:2], "label": [0, 1], "split": ["train", "test"]}))
    assert "rows whose 'split' is 'test', 'train' are served as one dataset" in opener.warnings


def arrow(path, numbers, new_writer=pa.ipc.new_stream):
    features = {"label": {"names": ["zebra", "ant"], "_type": "ClassLabel"}}
    rows = [{"image": {"bytes": PNGS[n], "path": None}, "label": n % 2, "text": f"no. {n}"} for n in numbers]
    table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    with new_writer(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    return path


def save_to_disk(folder, *shards):
    names = [f"data-{n:05}-of-{len(shards):05}.arrow" for n in range(len(shards))]
    for name, numbers in zip(names, shards, strict=True):
        arrow(folder / name, numbers)
    write(folder / "state.json", json.dumps({"_data_files": [{"filename": name} for name in names]}).encode())


def test_saved_dataset_dict_has_its_own_splits_and_class_names(opener, root):
    save_to_disk(root / "train", [7])
    save_to_disk(root / "train", [3, 0, 1], [2])
    save_to_disk(root / "night", [4, 5])
    arrow(root / "train/cache-1f2e.arrow", [6])
    write(root / "dataset_dict.json", b'{"splits": ["train", "night"]}')
    sources = opener.splits(root)
    assert {name: images_of(source) for name, source in sources.items()} == {"train": [3, 0, 1, 2], "night": [4, 5]}
    assert (sources["train"].labels.tolist(), sources["night"].classes) == ([1, 0, 1, 0], ["zebra", "ant"])
    assert sources["night"].fields(np.array([1])) == {"text": ["no. 5"]}
    assert opener.saved("inflated") == []
    assert images_of(opener(root / "night")) == [4, 5]
    (root / "train/data-00001-of-00002.arrow").unlink()
    with pytest.raises(DataLoss, match=r"lists 'train/data-00001-of-00002\.arrow', which is missing"):
        opener.splits(root)


def test_arrow_files_alone_also_with_a_footer_or_compressed(opener, root):
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    arrow(root / "pets-train.arrow", [0, 1, 2], pa.ipc.new_file)
    arrow(root / "pets-test.arrow", [3, 3, 3, 4], lambda *given: pa.ipc.new_stream(*given, options=options))
    sources = opener.splits(root)
    assert {name: images_of(source) for name, source in sources.items()} == {"train": [0, 1, 2], "test": [3, 3, 3, 4]}


def test_arrow_stream_that_is_cut_anywhere_is_refused(opener, root):
    whole = arrow(root / "a.arrow", range(4)).read_bytes()
    for length in (*range(0, len(whole), 56), len(whole) - 8):
        with pytest.raises(DataLoss, match=r"a\.arrow, offset \d+: "):
            opener(write(root / "a.arrow", whole[:length]))


def test_row_without_an_image_is_a_bad_record(opener, root):
    source = opener(parquet(root / "a.parquet", {"image": [PNGS[0], None]}))
    with pytest.raises(BadRecord, match="no image"):
        source.read(1)
