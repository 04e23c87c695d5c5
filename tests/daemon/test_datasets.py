"""One daemon with several datasets from a TOML file: columns, sizes that vary, and files that change."""

import os

import numpy as np
import pytest
from PIL import Image

import queuesvc
from queuesvc import ConfigError
from support.daemons import picture, write_folder

TOML = """
workers = 2
memory = "2MB"

[datasets.train]
path = "rows.csv"
recipe = "small"

[datasets.val]
path = "pictures"
recipe = "imagenet"
size = 16

[datasets.ragged]
path = "ragged"
recipe = "raw"

[datasets.changing]
path = "changing"
recipe = "raw"

[datasets.shards]
path = "shard-*.npz"
recipe = "raw"

[recipes.small]
steps = [{ op = "center_crop", size = 8 }, { op = "flip", when = 32 }]
"""
SIDES = [(10, 30), (25, 12), (900, 1000), (3, 3), (200, 150), (11, 11)] * 3


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("datasets")
    write_folder(root / "pictures")
    write_folder(root / "changing", classes=1, per_class=4)
    rows = [f"pictures/class000/{n:05}.png,{'ab'[n % 2]},{32 * (n % 2)},{n},note {n}" for n in range(4)]
    (root / "rows.csv").write_text("\n".join(["path,label,control,weight,note", *rows]))
    (root / "ragged").mkdir()
    for number, (height, width) in enumerate(SIDES):
        Image.fromarray(picture(number, height, width)).save(root / "ragged" / f"{number:02}.bmp")
    for number in range(4):
        np.savez(root / f"shard-{number}.npz", images=np.zeros((5, 8, 8, 3), np.uint8), labels=np.full(5, number))
    (root / "queuesvc.toml").write_text(TOML)
    return root


@pytest.fixture(scope="module")
def daemon(root):
    with queuesvc.serve(root / "queuesvc.toml") as daemon:
        yield daemon


def test_manifest_controls_and_columns_reach_the_batch(client):
    batch = next(client.stream(batch_size=4, shuffle=False))
    crops = [picture(number)[16:24, 20:28] for number in range(4)]
    assert np.array_equal(batch.images, [crop[:, ::-1] if number % 2 else crop for number, crop in enumerate(crops)])
    assert batch.fields["note"].tolist() == ["note 0", "note 1", "note 2", "note 3"]
    assert batch.fields["weight"].tolist() == [0, 1, 2, 3]


def test_weighted_sampler_reads_the_manifests_column(client):
    counts = np.bincount(next(client.stream(batch_size=3000, sampler={"kind": "weighted"})).indices)
    assert counts[0] == 0
    assert np.abs(counts[1:] / [500, 1000, 1500] - 1).max() < 0.15


def test_window_sampler_follows_the_shards(client):
    labels = next(client.stream("shards", batch_size=20, sampler={"kind": "window", "size": 10})).labels
    assert [len(set(run)) for run in labels.reshape(2, 10)] == [2, 2]


def test_dataset_named_val_gets_the_evaluation_form(client):
    first, second = (next(client.stream("val", batch_size=3, shuffle=False, seed=seed)).images for seed in (0, 1))
    assert np.array_equal(first, second)


@pytest.mark.parametrize(("layout", "dtype"), [("NHWC", "float32"), ("NCHW", "uint8")])
def test_dynamic_pad_with_a_sample_larger_than_all_memory(client, layout, dtype):
    for batch in client.stream("ragged", batch_size=4, dynamic_pad=True, epochs=2, layout=layout, dtype=dtype):
        images = batch.images if layout == "NHWC" else batch.images.transpose(0, 2, 3, 1)
        assert batch.sizes.tolist() == [list(SIDES[index]) for index in batch.indices]
        assert images.shape[1:3] == tuple(batch.sizes.max(axis=0))
        for image, index, (height, width) in zip(images, batch.indices, batch.sizes, strict=True):
            assert np.array_equal(image[:height, :width], picture(index, height, width))
            assert not image[height:].any() and not image[:, width:].any()


def test_unequal_samples_without_dynamic_pad_are_explained(client):
    with pytest.raises(ConfigError, match=r"record 0 gives \(10, 30, 3\) and record 1 .* dynamic_pad"):
        next(client.stream("ragged", batch_size=2, shuffle=False))


def test_replaced_file_is_never_served_stale(client, root):
    path = root / "changing" / "class000" / "00002.png"
    for version in range(100, 104):
        Image.fromarray(picture(version)).save(path.with_name(".new.png"))
        os.utime(path.with_name(".new.png"), (version, version))
        path.with_name(".new.png").replace(path)
        for _ in range(2):
            batch = next(client.stream("changing", batch_size=4, shuffle=False, epochs=1))
            assert np.array_equal(batch.images[2], picture(version))
