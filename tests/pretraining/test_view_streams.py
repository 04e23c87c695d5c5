"""Views and captions through a daemon, as a trainer uses them."""

import json
import pickle

import numpy as np
import pytest
import torch

import queuesvc
from queuesvc.torch import Loader
from support.daemons import Served, write_folder

CONFIG = """
[datasets.train]
path = "pictures"
[datasets.broken]
path = "broken"
[datasets.texts]
path = "texts"
[datasets.objects]
path = "objects"

[recipes.pair]
[[recipes.pair.views]]
count = 2
steps = [{op = "random_resized_crop"}, {op = "random_flip"}]
[[recipes.pair.views]]
steps = [{op = "center_crop", size = 8}, {op = "python", call = "tokens:corner", sample = true}]

[recipes.tokenised]
targets = ["caption"]
steps = [{op = "python", call = "tokens:tokenise", sample = true}]
views = [{count = 2, steps = [{op = "random_crop", size = 8}]}]
"""
STEPS = """
import numpy as np

def tokenise(sample, rng):
    return sample | {"tokens": np.frombuffer(sample["caption"].encode().ljust(12), np.uint8).astype(np.int32)}

def corner(sample, rng):
    return sample | {"corner": sample["image"][0, 0].copy()}
"""
CAPTIONS = [["a cat", "ein Kätzchen", "猫"], ["a dog"], [""], ["one", "two"]]
COCO = {
    "images": [{"id": n, "file_name": f"class000/{n:05}.png"} for n in range(2)],
    "categories": [{"id": 1, "name": "face", "keypoints": ["left_eye", "right_eye"]}],
    "annotations": [
        {
            "id": x,
            "image_id": x % 2,
            "category_id": 1,
            "bbox": [x, 10, 14, 16],
            "segmentation": [[x, 10, x + 14, 10, x, 26]],
            "keypoints": [x + 2, 18, 2, x + 9, 12, 2],
        }
        for x in (2, 19, 20)
    ],
}
DINO = {"recipe": "dino", "size": 28}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    root = tmp_path_factory.mktemp("views")
    write_folder(root / "pictures", suffix=".jpg")
    (write_folder(root / "broken", 1, 4) / "class000" / "00001.png").write_bytes(b"not a picture")
    write_folder(root / "texts", 1, 4)
    rows = [{"file_name": f"class000/{n:05}.png", "caption": texts} for n, texts in enumerate(CAPTIONS)]
    (root / "texts" / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    write_folder(root / "objects", 1, 2)
    (root / "objects" / "coco.json").write_text(json.dumps(COCO))
    (root / "tokens.py").write_text(STEPS)
    (root / "views.toml").write_text(CONFIG)
    with Served(root / "views.toml", "--workers", 2) as daemon, queuesvc.connect(daemon.address) as client:
        yield client


def rows(stream, batches):
    """Each position's views, as bytes."""
    with stream:
        taken = [stream.next_batch() for _ in range(batches)]
    return {int(p): [view[row].tobytes() for view in b.images] for b in taken for row, p in enumerate(b.positions)}


def test_dino_gives_ten_different_views(client):
    with client.stream(batch_size=4, layout="NCHW", **DINO) as stream:
        views, labels = batch = next(stream)
    assert [view.shape for view in views] == [(4, 3, 28, 28)] * 2 + [(4, 3, 12, 12)] * 8
    assert len({view[0].tobytes() for view in views}) == 10
    assert labels.tolist() == (batch.indices // 7).tolist()
    assert repr(batch).startswith("Batch(images=[float32[4, 3, 28, 28], ")
    assert np.array_equal(pickle.loads(pickle.dumps(batch)).images[9], views[9])


def test_uint8_views_have_a_scale_and_offset_each(client):
    with client.stream(batch_size=4, dtype="uint8", **DINO) as small, client.stream(batch_size=4, **DINO) as floats:
        batch, expected = next(small), next(floats).images
    for *view, wanted in zip(batch.images, batch.scale, batch.offset, expected, strict=True):
        assert np.array_equal(view[0] * view[1] + view[2], wanted)


def test_ranks_queues_and_resuming_give_the_same_views(client):
    whole = rows(client.stream(batch_size=6, **DINO), 2)
    ranks = [rows(client.stream(batch_size=2, rank=rank, world_size=3, **DINO), 2) for rank in range(3)]
    assert ranks[0] | ranks[1] | ranks[2] == whole
    with client.stream(batch_size=7, **DINO) as stream:
        first, state = next(stream), stream.state_dict()
    resumed = client.stream(batch_size=5, **DINO)
    resumed.load_state_dict(state)
    assert rows(resumed, 1) == {position: whole[position] for position in range(7, 12)}
    with client.input_queue(**DINO) as queue:
        queue.enqueue_many(first.indices)
        assert [view[6].tobytes() for view in queue.dequeue_many(7).images] == whole[6]


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_bad_record_is_masked_in_every_view(client, batch_size):
    options = {"shuffle": False, "on_error": "mask", "indices": [1, 0, 2, 3]}
    with client.stream("broken", batch_size=batch_size, **options, **DINO) as stream:
        batch = next(stream)
    assert batch.valid.tolist() == [False, True, True, True][:batch_size]
    assert [view.shape[1] for view in batch.images] == [28] * 2 + [12] * 8
    assert not any(view[0].any() for view in batch.images)


def test_a_bad_record_is_substituted_or_raised(client):
    with client.stream("broken", batch_size=4, on_error="substitute", **DINO) as stream:
        batch = next(stream)
    assert 1 not in batch.indices
    assert all(image.any() for view in batch.images for image in view)
    with pytest.raises(queuesvc.SampleError, match="00001"), client.stream("broken", batch_size=4, **DINO) as s:
        next(s)


def test_each_view_has_its_own_transform_and_fields(client):
    with client.stream(batch_size=3, recipe="pair", size=16, targets=["transform"]) as stream:
        batch = next(stream)
    assert [view.shape[1] for view in batch.images] == [16, 16, 8]
    assert [matrices.shape for matrices in batch.transform] == [(3, 3, 3)] * 3
    assert not np.array_equal(batch.transform[0], batch.transform[1])
    assert batch.source_sizes.tolist() == [[40, 48]] * 3
    assert batch.fields["corner"][:2] == [None, None]
    assert np.array_equal(batch.fields["corner"][2], batch.images[2][:, 0, 0])


@pytest.mark.parametrize("device", [None, "cpu"])
def test_loader_gives_lists_of_tensors(client, device):
    with client.stream(batch_size=4, layout="NCHW", **DINO) as stream:
        expected = next(stream)
    with Loader(client, batch_size=4, device=device, **DINO) as loader:
        views, labels = batch = next(iter(loader)).to("cpu")
    assert all(np.array_equal(*pair) for pair in zip(views, expected.images, strict=True))
    assert (labels.dtype, batch.objects, batch.segmentation) == (torch.int64, None, None)
    assert batch.indices.tolist() == expected.indices.tolist()


def test_training_draws_a_caption_for_each_position_and_evaluation_takes_the_first(client):
    def captions(**options):
        with client.stream("texts", batch_size=120, recipe="clip", size=8, **options) as stream:
            batch = next(stream)
        return list(zip(batch.indices.tolist(), batch.captions, strict=True))

    drawn = captions()
    assert set(drawn) == {(record, text) for record, texts in enumerate(CAPTIONS) for text in texts}
    assert captions(rank=1, world_size=2)[:60] == drawn[1::2]
    with Loader(client, "texts", batch_size=4, recipe="clip", size=8, evaluation=True) as loader:
        assert next(iter(loader)).to("cpu").captions == [texts[0] for texts in CAPTIONS]


def test_the_caption_column_has_each_records_first(client):
    assert client.column("texts", "caption").tolist() == [texts[0] for texts in CAPTIONS]


@pytest.mark.parametrize("max_objects", [None, 3])
def test_each_view_has_the_targets_that_its_steps_would_give_alone(client, max_objects):
    shared = [{"op": "pad", "padding": 3}]
    views = [
        [{"op": "resize", "size": [20, 30]}, {"op": "random_flip", "p": 1}],
        [{"op": "center_crop", "size": 12}],
        [{"op": "letterbox", "size": 16}],
    ]
    targets = ["boxes", "masks", "keypoints", "segmentation", "transform"]
    options = {"batch_size": 4, "targets": targets, "max_objects": max_objects, "tail": "pad"}
    recipe = {"steps": shared, "views": [{"steps": steps} for steps in views]}
    (batch,) = client.evaluate("objects", recipe=recipe, **options)
    with Loader(client, "objects", recipe=recipe, evaluation=True, **options) as loader:
        (tensors,) = loader
    for number, steps in enumerate(views):
        (alone,) = client.evaluate("objects", recipe=shared + steps, **options)
        assert alone.segmentation[:2].any()
        for name in ("images", "objects", "segmentation", "transform"):
            np.testing.assert_equal(getattr(batch, name)[number], getattr(alone, name))
        for name in ("objects", "segmentation", "transform"):
            torch.testing.assert_close(
                getattr(tensors, name)[number], as_tensors(getattr(alone, name)), check_dtype=False, equal_nan=True
            )
        np.testing.assert_equal(batch.source_sizes, alone.source_sizes)


def as_tensors(value):
    if isinstance(value, dict):
        return {key: as_tensors(each) for key, each in value.items()}
    return list(map(as_tensors, value)) if isinstance(value, list) else torch.from_numpy(value)


def test_a_python_step_tokenises_the_caption_once_for_all_views(client):
    with client.stream("texts", batch_size=2, recipe="tokenised", indices=[1, 3], shuffle=False) as stream:
        batch = next(stream)
    assert batch.fields["tokens"].dtype == np.int32
    assert [bytes(row.tolist()).decode().strip() for row in batch.fields["tokens"]] == batch.captions
    assert (batch.captions[0], len(batch.images)) == ("a dog", 2)


def test_clip_needs_captions_unless_they_are_left_out(client):
    with pytest.raises(queuesvc.ConfigError, match="caption"):
        client.stream(batch_size=2, recipe="clip")
    with client.stream(batch_size=2, recipe="clip", targets=[]) as stream:
        assert next(stream).images.shape == (2, 224, 224, 3)
