"""Mosaics through a daemon: their partners follow from the position, and are records like any other."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import queuesvc
import support
from queuesvc import SampleError
from support.daemons import digest

RECORDS, BAD = 12, 5
MOSAIC = {"recipe": [{"op": "mosaic", "size": 8, "fill": 255}], "dtype": "uint8"}
CONFIG = """
[datasets.plain]
path = "plain"
[datasets.damaged]
path = "damaged"
[datasets.changing]
path = "changing"
[datasets.crashing]
python = "mischief:Crashing"
[datasets.yolo]
path = "yolo/data.yaml"
"""


def write_flat(path, level):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8), (level,) * 3).save(path)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Each record is filled with its number, but for those of `yolo`, which are JPEGs of noise."""
    root = tmp_path_factory.mktemp("mosaics")
    shutil.copy(Path(support.__file__).with_name("mischief.py"), root)
    for folder in ("images", "labels"):
        (root / "yolo" / folder / "train").mkdir(parents=True)
    for number in range(RECORDS):
        for name in ("plain", "damaged", "changing"):
            write_flat(root / name / "a" / f"{number:02}.png", number)
        Image.fromarray(support.daemons.picture(number, 40 + number, 64)).save(
            root / f"yolo/images/train/{number:02}.jpg"
        )
        (root / f"yolo/labels/train/{number:02}.txt").write_text(f"{number} 0.5 0.5 0.8 0.7\n")
    (root / "yolo" / "data.yaml").write_text(f"train: images/train\nnc: {RECORDS}\n")
    (root / "damaged" / "a" / f"{BAD:02}.png").write_bytes(b"not a picture")
    (root / "mosaics.toml").write_text(CONFIG)
    return root


@pytest.fixture(scope="module")
def daemon(root):
    with queuesvc.serve(root / "mosaics.toml", workers=2, cache="20MB") as daemon:
        yield daemon


def tiles(images):
    """(rows, 4): the records of each mosaic, read from the four pixels around the point at which they meet."""
    found = []
    for image in images[..., 0]:
        rows, columns = (np.flatnonzero((image != 255).any(axis=axis)) for axis in (1, 0))
        y, x = (filled[0] + 8 if filled[0] else filled[-1] - 7 for filled in (rows, columns))
        found.append(image[y - 1 : y + 1, x - 1 : x + 1].ravel())
    return np.array(found)


def first(client, dataset, batch_size=60, **options):
    with client.stream(dataset, batch_size=batch_size, **MOSAIC, **options) as stream:
        return next(stream)


def test_partners_come_evenly_from_the_whole_dataset_or_subset(client):
    batch = first(client, "plain", 600)
    records = tiles(batch.images)
    assert np.array_equal(records[:, 0], batch.indices)
    np.testing.assert_allclose(np.bincount(records[:, 1:].ravel()), 150, atol=45)
    assert set(tiles(first(client, "plain", indices=[2, 3, 9]).images).ravel()) == {2, 3, 9}


def rows_of(stream):
    return [
        (image.tobytes(), objects["boxes"].tobytes(), objects["labels"].tolist())
        for images, all_objects in stream
        for image, objects in zip(images, all_objects, strict=True)
    ]


def test_yolo_is_the_same_after_resuming_on_any_rank_and_with_any_cache(client, root):
    options = {"recipe": "yolo", "size": 32, "epochs": 2}
    whole = rows_of(client.stream("yolo", batch_size=8, **options))
    assert max(len(set(labels)) for *_, labels in whole) >= 3
    assert rows_of(client.stream("yolo", batch_size=5, start=9, **options)) == whole[9:]
    for rank in range(2):
        assert rows_of(client.stream("yolo", batch_size=3, rank=rank, world_size=2, **options)) == whole[rank::2]
    assert client.status()["cache"]["cache_hits"] > len(whole)
    with queuesvc.serve(root / "yolo" / "data.yaml", workers=1, cache=0) as other, queuesvc.connect(other) as second:
        assert rows_of(second.stream(batch_size=24, **options)) == whole


def test_no_mosaic_leaves_each_record_alone(client):
    batch = next(client.stream("yolo", batch_size=12, recipe="yolo", size=32, control=queuesvc.NO_MOSAIC))
    assert [objects["labels"].tolist() for objects in batch.objects] == [[index] for index in batch.indices]


def test_a_bad_partner_is_named_masked_or_substituted(client):
    good = tiles(first(client, "plain").images)
    has_bad = (good == BAD).any(axis=1)
    row = int(np.flatnonzero(has_bad & (good[:, 0] != BAD))[0])
    with pytest.raises(SampleError, match=f"a/{BAD:02}.png"):
        first(client, "damaged", 1, start=row)
    masked = first(client, "damaged", on_error="mask")
    assert np.array_equal(masked.valid, ~has_bad)
    assert np.array_equal(tiles(masked.images[masked.valid]), good[~has_bad])
    substituted = first(client, "damaged", on_error="substitute")
    records = tiles(substituted.images)
    assert BAD not in records and np.array_equal(records[good != BAD], good[good != BAD])
    assert np.array_equal(records[:, 0], substituted.indices)
    again = client.stream("damaged", batch_size=4, epochs=5, on_error="substitute", seed=0, prefetch=1, **MOSAIC)
    assert digest(again) == digest([substituted])


def test_a_partner_that_kills_workers_is_the_one_blamed(client):
    good = tiles(first(client, "plain").images)
    row = int(np.flatnonzero((good[:, 1:] == BAD).any(axis=1) & (good[:, 0] != BAD))[0])
    with pytest.raises(SampleError, match="keeps killing workers") as caught:
        first(client, "crashing", 1, start=row)
    assert caught.value.key == client.keys("crashing", [BAD])[0]
    assert np.array_equal(first(client, "crashing", on_error="mask").valid, (good != BAD).all(axis=1))


def test_a_replaced_partner_is_never_served_stale(client, root):
    def records():
        return tiles(next(client.stream("changing", batch_size=1, prefetch=1, **MOSAIC)).images)[0]

    before = records()
    assert np.array_equal(records(), before)
    partner = max(set(before) - {before[0]})
    write_flat(root / "new.png", 200)
    os.utime(root / "new.png", (9, 9))
    (root / "new.png").replace(root / "changing" / "a" / f"{partner:02}.png")
    assert np.array_equal(records(), np.where(before == partner, 200, before))
