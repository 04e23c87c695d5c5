"""The toolbox and the daemon agree, and compose."""

import os

import numpy as np
import pytest
from PIL import Image

import queuesvc
from queuesvc.toolbox import facenet, queues

NAMES = ["Zed/1.png", "al-b/1.png", "al/1.png", "al/deep/2.PNG", "n10/1.png", "n10/2.png", "n9/1.png"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("faces"), np.random.default_rng(0)
    for name in [*NAMES, ".hidden/1.png"]:
        (root / name).parent.mkdir(exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (12, 11, 3), np.uint8)).save(root / name)
    (root / "empty").mkdir()
    (root / "al/notes.txt").touch()
    return root


@pytest.fixture(scope="module")
def client(root):
    with (
        queuesvc.serve(root, recipe="facenet", size=8, workers=1) as daemon,
        queuesvc.connect(daemon.address) as client,
    ):
        yield client


def test_get_dataset_gives_the_daemons_classes_and_labels(root, client):
    dataset = facenet.get_dataset(root)
    paths, labels = facenet.get_image_paths_and_labels(dataset)
    assert [group.name for group in dataset] == list(client.describe().classes)
    served = dict(zip(client.keys("train", range(len(NAMES))), client.labels("train"), strict=True))
    assert {os.path.relpath(path, root): label for path, label in zip(paths, labels, strict=True)} == served


def test_a_seeded_producer_has_the_order_of_a_stream(client):
    with queues.range_input_producer(len(NAMES), seed=5) as indices:
        assert indices.dequeue_many(20).tolist() == client.stream(batch_size=20, seed=5).next_batch().indices.tolist()


def test_a_stream_can_be_batched_again(client):
    images, labels = client.stream(batch_size=14, control=6).next_batch()
    small = client.stream(batch_size=3, control=6, epochs=2)
    ((joined_images, joined_labels),) = queues.batch(small, 14, enqueue_many=True)
    assert np.array_equal(joined_images, images)
    assert np.array_equal(joined_labels, labels)


def test_a_prefetched_batch_can_be_a_checkpoint(client):
    stream, resumed = client.stream(batch_size=3), client.stream(batch_size=3)
    with queues.prefetch_queue(stream) as batches:
        first, second = next(batches), next(batches)
    resumed.load_state_dict(stream.state_dict(after=first))
    assert resumed.next_batch().positions.tolist() == second.positions.tolist() == [3, 4, 5]


def test_an_input_queue_gives_what_preprocess_does(root, client):
    keys, labels, controls = facenet.evaluation_rows(NAMES, use_flipped_images=True)
    queue = client.input_queue("train")
    queue.enqueue_many(keys, labels, controls)
    want = [facenet.preprocess(root / key, 8, control) for key, control in zip(keys, controls, strict=True)]
    np.testing.assert_allclose(queue.dequeue_many(len(keys))[0], want, atol=1e-4)
