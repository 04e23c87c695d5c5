"""Annotations through a real daemon: what `describe` tells, and which streams depend on them."""

import pytest
from PIL import Image

import queuesvc
from queuesvc import ConfigError
from support.daemons import cli


def write_yolo(root, row="1 0.5 0.5 0.5 0.25\n"):
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for stem in "ab":
        if not (root / f"images/{stem}.png").exists():
            Image.new("RGB", (40, 32), "teal").save(root / f"images/{stem}.png")
        (root / f"labels/{stem}.txt").write_text(row)
    (root / "data.yaml").write_text("train: images\nnames: [cat, dog]\n")
    return root / "data.yaml"


def test_only_streams_with_targets_depend_on_the_annotations(tmp_path):
    paths = {"good": write_yolo(tmp_path / "a"), "edited": write_yolo(tmp_path / "b", "0 0.5 0.5 0.5 0.25\n")}
    (tmp_path / "a/images/instances.json").write_text('{"images": [{"file_name": "a.png"')
    datasets = {name: {"path": str(path)} for name, path in (paths | {"broken": tmp_path / "a/images"}).items()}
    with queuesvc.serve({"datasets": datasets}, workers=1) as daemon, queuesvc.connect(daemon.address) as client:

        def stream(name, targets):
            return client.stream(name, batch_size=2, recipe="raw", targets=targets)

        with_boxes = stream("good", ["boxes"])
        objects = next(iter(with_boxes)).objects[0]
        assert (objects["boxes"].tolist(), objects["labels"].tolist()) == ([[10, 12, 30, 20]], [1])
        good = client.describe("good")
        assert (good.targets, good.object_classes) == (["boxes", "transform"], ["cat", "dog"])
        assert good.annotations_fingerprint == with_boxes.state_dict()["annotations"]
        with pytest.raises(ConfigError, match="has no 'keypoints': it has only boxes"):
            stream("good", ["keypoints"])

        stream("edited", []).load_state_dict(with_boxes.state_dict())
        with pytest.raises(ConfigError, match="the annotations of dataset 'edited'"):
            stream("edited", ["boxes"]).load_state_dict(with_boxes.state_dict())

        with pytest.raises(ConfigError, match=r"instances\.json', line 1"):
            stream("broken", ["boxes"])
        assert "not valid JSON" in client.describe("broken").annotations_error
        assert next(iter(stream("broken", []))).images.shape == (2, 32, 40, 3)


def test_check_fails_and_names_the_line(tmp_path):
    result = cli("check", str(write_yolo(tmp_path, "\n2 0.5 0.5 0.5 0.25\n")), "--workers", "1")
    assert result.returncode == 1
    assert "a.txt', line 2: the class is 2" in result.stdout
    assert "2 problems with annotations" in result.stdout
