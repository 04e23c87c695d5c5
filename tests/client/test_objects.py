"""Boxes, masks, keypoints and class maps, from a daemon to the trainer."""

import hashlib
import json
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.models import detection, segmentation
from torchvision.transforms import v2

import queuesvc
from queuesvc import ConfigError, SampleError
from queuesvc.torch import Loader
from support import real_data

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # pycocotools'

COUNT, BAD = 9, 4
GOOD = [number for number in range(COUNT) if number != BAD]
ALL = ["boxes", "masks", "keypoints", "segmentation"]
SMALL = [{"op": "resize", "size": [32, 48]}]
CONFIG = """
workers = {workers}
cache = "{cache}"

[datasets.train]
path = "coco/_annotations.coco.json"

[datasets.cells]
path = "cells"

[recipes.tokens]
steps = [{{ op = "resize", size = [8, 8] }}, {{ op = "python", call = "object_steps:tokens", sample = true }}]

[recipes.blind]
steps = [{{ op = "python", call = "object_steps:tokens" }}]
"""
STEPS = """
import numpy as np

def tokens(sample, rng):
    return sample | {"tokens": rng.integers(9, size=77, dtype=np.int16), "count": len(sample["boxes"]), "text": "a"}
"""


def size_of(record):
    return 40 + 4 * record, 80 - 4 * record


def boxes_of(record):
    """Up to three. Object n has the label n, and is painted into channel n."""
    return [[2 + 14 * n, 4 + record, 14 + 14 * n, 20 + record + 4 * n] for n in range(record % 4)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("objects")
    for folder in ("coco", "cells/images", "cells/masks"):
        (root / folder).mkdir(parents=True)
    images, things = [], []
    for record in range(COUNT):
        pixels = np.zeros((*size_of(record), 3), np.uint8)
        images.append({"id": record, "file_name": f"{record}.png", "height": len(pixels), "width": pixels.shape[1]})
        for n, (left, top, right, bottom) in enumerate(boxes_of(record)):
            pixels[top:bottom, left:right, n] = 255
            thing = {"id": 2**33 + 10 * record + n, "image_id": record, "category_id": 5 * n + 1, "iscrowd": 0}
            thing["bbox"] = [left, top, right - left, bottom - top]
            thing["segmentation"] = [[left, top, right, top, right, bottom, left, bottom]]
            things.append(thing | {"keypoints": [left + 1, top + 1, 2, right - 1, top + 1, 1]})
        for folder in ("coco", "cells/images"):
            Image.fromarray(pixels).save(root / folder / f"{record}.png")
        Image.fromarray(pixels[..., 0] // 255 * np.uint16(1000)).save(root / "cells/masks" / f"{record}.png")
    (root / "coco" / f"{BAD}.png").write_bytes(b"not a picture")
    categories = [{"id": 5 * n + 1, "name": name, "keypoints": ["one", "other"]} for n, name in enumerate("rgb")]
    document = {"images": images, "annotations": things, "categories": categories}
    (root / "coco/_annotations.coco.json").write_text(json.dumps(document))
    (root / "object_steps.py").write_text(STEPS)
    (root / "one.toml").write_text(CONFIG.format(workers=1, cache="64MB"))
    (root / "other.toml").write_text(CONFIG.format(workers=2, cache="0"))
    return root


@pytest.fixture(scope="module")
def daemon(root):
    with queuesvc.serve(root / "one.toml") as daemon:
        yield daemon


def first(client, indices, dataset="train", **options):
    options = {"recipe": "raw", "targets": ALL, "dynamic_pad": True, "shuffle": False} | options
    with client.stream(dataset, batch_size=len(indices), indices=indices, **options) as stream:
        return next(stream)


def test_a_batch_holds_the_files_own_targets_padded_like_its_images(client):
    images, objects = batch = first(client, GOOD)
    assert objects is batch.objects
    assert batch.labels.shape == (8,)
    for record, image, found, classes in zip(GOOD, images, objects, batch.segmentation, strict=True):
        count, (height, width) = record % 4, size_of(record)
        assert {key: (array.dtype.name, array.shape) for key, array in found.items()} == {
            "boxes": ("float32", (count, 4)),
            "labels": ("int32", (count,)),
            "crowd": ("bool", (count,)),
            "ids": ("int64", (count,)),
            "masks": ("uint8", (count, 72, 80)),
            "keypoints": ("float32", (count, 2, 3)),
        }
        assert all(array.flags.writeable and array.flags.c_contiguous for array in found.values())
        assert found["boxes"].tolist() == boxes_of(record)
        assert found["ids"].tolist() == [2**33 + 10 * record + n for n in found["labels"].tolist()]
        assert np.array_equal(found["masks"], image.transpose(2, 0, 1)[:count] > 0)
        assert np.array_equal(classes[:height, :width], (image[:height, :width] > 0) @ [1, 2, 3])
        assert (classes == 255).sum() == 72 * 80 - height * width
    copy = pickle.loads(pickle.dumps(batch))
    assert copy[1] is copy.objects
    assert np.array_equal(copy.labels, batch.labels)


def test_class_maps_are_the_second_element_and_keep_16_bits(client):
    images, classes = first(client, [0, 1], "cells", targets=["segmentation"], mask_fill=-100)
    assert classes.dtype == np.int32
    assert np.array_equal(classes == 1000, images[..., 0] > 0)
    assert set(np.unique(classes).tolist()) == {-100, 0, 1000}


@pytest.mark.parametrize(
    ("box_format", "expected"), [("xyxy", [2, 5, 14, 21]), ("xywh", [2, 5, 12, 16]), ("cxcywh", [8, 13, 12, 16])]
)
def test_boxes_come_in_any_format_and_as_fractions_of_their_own_sample(client, box_format, expected):
    assert first(client, [1, 8], box_format=box_format).objects[0]["boxes"].tolist() == [expected]
    fractions = first(client, [1, 8], box_format=box_format, normalize_boxes=True).objects[0]["boxes"]
    np.testing.assert_allclose(fractions * [76, 44, 76, 44], [expected], rtol=1e-6)


def test_max_objects_pads_and_cuts_with_a_warning(client, caplog):
    objects = first(client, [0, 1, 3], recipe=SMALL, max_objects=2)[1]
    assert objects["labels"].tolist() == [[-100, -100], [0, -100], [0, 1]]
    assert [objects[key].shape for key in ALL[:3]] == [(3, 2, 4), (3, 2, 32, 48), (3, 2, 2, 3)]
    assert not any(objects[key][objects["labels"] < 0].any() for key in (*ALL[:3], "crowd"))
    assert np.array_equal(objects["masks"][2], first(client, [3], recipe=SMALL)[1][0]["masks"][:2])
    assert caplog.text.count("has 3 objects, over max_objects (2)") == 1


def test_views_share_the_warning_of_max_objects(client, caplog):
    first(client, [3], recipe={"steps": [], "views": [{"count": 3, "steps": SMALL}]}, max_objects=2)
    assert caplog.text.count("over max_objects") == 1


@pytest.mark.parametrize("max_objects", [None, 4])
def test_rows_that_pad_an_evaluation_have_no_targets(client, max_objects):
    options = {"recipe": SMALL, "targets": ALL, "tail": "pad", "max_objects": max_objects}
    (batch,) = client.evaluate("train", batch_size=3, indices=[1, 3], **options)
    labels = batch.objects["labels"] if max_objects else [row["labels"] for row in batch.objects]
    assert [(row >= 0).sum() for row in labels] == [1, 3, 0]
    assert (batch.segmentation == 255).all(axis=(1, 2)).tolist() == [False, False, True]


def test_on_error_holds_for_targets(client):
    with pytest.raises(SampleError, match=f"{BAD}.png"):
        first(client, [BAD])
    masked = first(client, [BAD], recipe=SMALL, on_error="mask")
    assert [masked.objects[0][key].shape for key in ALL[:3]] == [(0, 4), (0, 32, 48), (0, 2, 3)]
    assert np.array_equal(masked.segmentation, np.full((1, 32, 48), 255))
    substituted = first(client, [BAD, 3], on_error="substitute")
    assert [row["boxes"].tolist() for row in substituted.objects] == [boxes_of(3)] * 2


def test_an_input_queue_has_targets_beside_the_trainers_labels(client):
    queue = client.input_queue("train", recipe=SMALL, targets=["boxes"], box_format="xywh")
    queue.enqueue_many([2, 1], [7, 8])
    batch = queue.dequeue_many(2)
    assert [len(row["boxes"]) for row in batch[1]] == [2, 1]
    assert batch.labels.tolist() == [7, 8]


def test_flip_pairs_swap_keypoints(client):
    (found,) = first(client, [1], recipe=[{"op": "flip"}], flip_pairs=[(0, 1)]).objects
    assert found["keypoints"].tolist() == [[[76 - 13, 6, 1], [76 - 3, 6, 2]]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": [{"op": "random_flip"}]}, "random_flip must swap left and right keypoints.*pass flip_pairs"),
        ({"recipe": [{"op": "one_of", "steps": [{"op": "flip"}, *SMALL]}]}, "must swap left and right keypoints"),
        ({"recipe": [{"op": "pad", "padding": 2, "padding_mode": "reflect"}]}, "step pad: padding_mode 'reflect'"),
        ({"recipe": [{"op": "flatten"}]}, "step flatten: .* boxes"),
        ({"recipe": "blind"}, "step python: 'object_steps:tokens' .* cannot move the boxes; set sample = true"),
        ({"flip_pairs": [[0, 2]]}, "a keypoint in flip_pairs must be"),
        ({"flip_pairs": [[0, 1], [1, 0]]}, "flip_pairs names a keypoint twice"),
        ({"flip_pairs": [1, 0]}, "flip_pairs must be a list of pairs"),
        ({"box_format": "yxyx"}, "box_format"),
        ({"max_objects": 0}, "max_objects must be"),
        ({"max_objects": 10**12}, "max_batch_bytes"),
        ({"mask_fill": 0.5}, "mask_fill must be"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(client, options, message):
    with pytest.raises(ConfigError, match=message):
        first(client, [1], **options)


def test_a_python_steps_new_keys_arrive_as_fields_with_their_types(client):
    fields = first(client, [3, BAD, 1], recipe="tokens", on_error="mask").fields
    assert (fields["tokens"].dtype, fields["tokens"].shape) == (np.int16, (3, 77))
    assert fields["count"].tolist() == [3, 0, 1]
    assert fields["text"][0] == "a"


def digests(stream, count):
    """Of each sample and its targets, by position."""
    found = {}
    with stream:
        while len(found) < count:
            batch = next(stream)
            for row, position in enumerate(batch.positions.tolist()):
                arrays = batch.images[row], batch.segmentation[row], *batch.objects[row].values()
                found[position] = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
    return found


@pytest.mark.parametrize("recipe", ["ssd", "yolo"])
def test_targets_are_the_same_for_any_batch_size_rank_state_cache_or_replica(client, daemon, replica, recipe):
    options = {"recipe": recipe, "size": 64, "targets": ALL, "flip_pairs": [[0, 1]], "on_error": "substitute"}
    expected = digests(client.stream("train", batch_size=8, **options), 24)
    assert len(set(expected.values())) > 20  # The two black pictures without objects may give equal samples.
    ranks = [client.stream("train", batch_size=3, rank=rank, world_size=2, **options) for rank in range(2)]
    next(ranks[0])
    state = json.loads(json.dumps(ranks[0].state_dict()))
    assert (digests(ranks[0], 9) | digests(ranks[1], 12)).items() <= expected.items()
    for addresses in ([replica.address], [daemon.address, replica.address]):
        with queuesvc.connect(addresses) as other:
            resumed = other.stream("train", batch_size=2, **options)
            resumed.load_state_dict(state)
            assert digests(resumed, 18) == {position: expected[position] for position in range(6, 24)}


@pytest.fixture(scope="module")
def replica(root):
    with queuesvc.serve(root / "other.toml") as daemon:
        yield daemon


def test_a_replaced_mask_is_never_served_stale(client, root):
    assert first(client, [5], "cells", targets=["segmentation"])[1].max() == 1000
    Image.fromarray(np.full(size_of(5), 3, np.uint8)).save(root / "cells/masks/5.png")
    assert first(client, [5], "cells", targets=["segmentation"])[1].max() == 3


def test_a_loader_feeds_torchvisions_detectors(client):
    model = detection.maskrcnn_resnet50_fpn(
        weights_backbone=None, num_classes=4, min_size=64, max_size=64, box_batch_size_per_image=4
    )
    options = {"recipe": "multiscale", "size": 48, "targets": ["masks"], "dynamic_pad": True}
    with Loader(client, "train", batch_size=2, indices=[0, 3], **options) as loader, torch.no_grad():
        ((images, objects),) = loader
        losses = model(images, [row | {"labels": row["labels"] + 1} for row in objects])
    assert all(loss.isfinite() for loss in losses.values())
    assert losses["loss_mask"] > 0


def test_a_loaders_transform_moves_the_targets_or_is_refused(client):
    options = {"batch_size": 1, "indices": [1], "targets": ["boxes"]}
    steps = [v2.Resize([88, 38]), v2.PILToTensor()]
    with Loader(client, "train", transform=v2.Compose(steps), **options) as loader:
        assert next(iter(loader)).objects[0]["boxes"].tolist() == [[1, 10, 7, 42]]
    with pytest.raises(ConfigError, match="the target 'boxes' could not follow it"):
        Loader(client, "train", transform=v2.Compose([*steps, v2.Lambda(torch.fliplr)]), **options)


def test_a_loader_feeds_torchvisions_segmenters(client):
    model = segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=4)
    with Loader(client, "train", batch_size=2, indices=[2, 3], recipe="segment", size=48) as loader:
        ((images, classes),) = loader
    assert torch.nn.functional.cross_entropy(model(images)["out"], classes, ignore_index=255).isfinite()


@pytest.mark.parametrize("max_objects", [None, 3])
def test_a_loaders_targets_are_plain_containers_that_survive_rebuilding(client, max_objects):
    options = {"recipe": SMALL, "targets": ALL, "max_objects": max_objects, "shuffle": False}
    with Loader(client, "train", batch_size=2, indices=[2, 3], device="cpu", **options) as loader:
        (batch,) = loader
    assert type(batch[1]) is (dict if max_objects else list)
    rebuilt = type(batch)(batch[0] * 2, batch[1])
    for each in (batch, pickle.loads(pickle.dumps(batch)), batch.to("meta"), rebuilt, rebuilt.to("meta")):
        objects = each.objects if max_objects else each.objects[1]
        assert each.objects is each[1]
        assert (objects["labels"].dtype, objects["boxes"].dtype) == (torch.int64, torch.float32)
        assert objects["masks"].device == each.images.device == each.indices.device
    assert (batch.segmentation.dtype, batch.labels.shape) == (torch.int64, (2,))


@pytest.fixture(scope="module")
def coco():
    """A client of real COCO, and pycocotools' view of the same file."""
    (path,) = real_data("coco").rglob("instances_val2017.json")
    with queuesvc.serve(path, workers=1) as daemon, queuesvc.connect(daemon.address) as client:
        yield client, COCO(path)


def test_cocos_masks_equal_pycocotools(coco):
    client, truth = coco
    seen = []
    for _, (objects,) in client.evaluate(batch_size=1, recipe="raw", targets=["masks"], dtype="uint8"):
        for number, mask in zip(objects["ids"].tolist(), objects["masks"], strict=True):
            assert np.array_equal(mask, coco_mask.decode(truth.annToRLE(truth.anns[number])))
            seen.append(number)
    assert sorted(seen) == sorted(truth.anns)


@pytest.mark.parametrize("recipe", ["ssd", "yolo", "multiscale", "lsj", "segment"])
def test_ground_truth_that_is_mapped_back_scores_an_ap_of_1(coco, recipe):
    client, truth = coco
    image_ids = {image["file_name"]: number for number, image in truth.imgs.items()}
    keys, category_ids, results = client.keys(), sorted(truth.cats), []
    options = {"recipe": recipe, "targets": ["boxes", "transform"], "dynamic_pad": True}
    for batch in client.evaluate(batch_size=4, dtype="uint8" if recipe != "segment" else "float32", **options):
        for record, objects, matrix in zip(batch.indices, batch.objects, batch.transform, strict=True):
            back = np.linalg.inv(matrix)
            corners = objects["boxes"].reshape(-1, 2, 2) @ back[:2, :2].T + back[:2, 2]
            for (start, end), label in zip(corners, objects["labels"], strict=True):
                names = {"image_id": image_ids[keys[record].split("/")[-1]], "category_id": category_ids[label]}
                results.append(names | {"bbox": [*start, *(end - start)], "score": 1.0})
    assert len(results) == len(truth.anns)
    truth.dataset.setdefault("info", {})
    scores = COCOeval(truth, truth.loadRes(results), "bbox")
    scores.params.areaRng = scores.params.areaRng[:1]
    scores.evaluate()
    scores.accumulate()
    precision = scores.eval["precision"][..., -1]
    assert precision[precision >= 0].mean() == pytest.approx(1.0, abs=1e-12)
