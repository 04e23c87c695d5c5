"""Targets of a mixture's rows, and of rows in buckets."""

import numpy as np
import pytest
from PIL import Image

import queuesvc
from queuesvc import ConfigError

NAMES = {"pets": ["dog", "cat"], "farm": ["cow", "dog"]}
JOINED = ["cat", "cow", "dog"]
MIXTURE = {"pets": 1, "farm": 2}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Record i has one object, of class i % 2, which covers the left (i + 1) / 8 of the picture."""
    root = tmp_path_factory.mktemp("mixed")
    for name, classes in NAMES.items():
        for folder in ("images", "labels"):
            (root / name / folder).mkdir(parents=True)
        (root / name / "data.yaml").write_text(f"train: images\nnames: {classes}\n")
        for index in range(5):
            Image.new("RGB", (64, 32) if index < 2 else (32, 64)).save(root / name / "images" / f"{index}.png")
            (root / name / "labels" / f"{index}.txt").write_text(
                f"{index % 2} {(index + 1) / 16} 0.5 {(index + 1) / 8} 1"
            )
    np.savez(root / "plain.npz", images=np.zeros((3, 8, 8, 3), np.uint8), labels=np.arange(3))
    datasets = {name: {"path": str(root / name / "data.yaml"), "split": "train"} for name in NAMES}
    datasets["plain"] = {"path": str(root / "plain.npz")}
    with queuesvc.serve({"datasets": datasets}, workers=1) as daemon, queuesvc.connect(daemon) as client:
        yield client


def test_each_row_has_its_own_datasets_boxes_at_its_buckets_size_with_joined_labels(client):
    sampler = {"kind": "buckets", "sizes": [[16, 32], [32, 16]]}
    options = {"batch_size": 2, "recipe": "diffusion", "targets": ["boxes"], "sampler": sampler, "epochs": 2}
    seen = set()
    for batch in client.stream(MIXTURE, **options):
        height, width = batch.images.shape[1:3]
        for place, index, objects in zip(batch.datasets, batch.indices, batch.objects, strict=True):
            assert (height, width) == ((16, 32) if index < 2 else (32, 16))
            assert objects["boxes"].tolist() == [[0, 0, width * (index + 1) / 8, height]]
            assert JOINED[objects["labels"][0]] == NAMES[list(MIXTURE)[place]][index % 2]
            seen.add((place, index))
    assert len(seen) == 10


def test_mosaic_partners_come_from_the_rows_own_dataset(client):
    batch = next(client.stream(MIXTURE, batch_size=24, recipe="yolo", size=64))
    assert max(len(objects["labels"]) for objects in batch.objects) > 1
    for place, objects in zip(batch.datasets, batch.objects, strict=True):
        assert {JOINED[label] for label in objects["labels"]} <= set(NAMES[list(MIXTURE)[place]])


def test_dataset_that_lacks_a_target_is_named(client):
    assert "boxes" in client.describe(MIXTURE).targets
    assert "boxes" not in client.describe({"pets": 1, "plain": 1}).targets
    with pytest.raises(ConfigError, match="dataset 'plain' has no 'boxes'"):
        client.stream({"pets": 1, "plain": 1}, batch_size=2, recipe="ssd")
