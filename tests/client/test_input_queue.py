from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import queuesvc
from queuesvc import Cancelled, ConfigError, OutOfRange
from support import wait_for
from support.daemons import digest, picture


@pytest.fixture
def queue(client):
    with client.input_queue(recipe="facenet", size=(40, 48)) as queue:
        yield queue


def test_rows_come_back_in_order_with_their_own_controls(client, queue):
    indices = [5, 5, 20, 0, 13]
    queue.enqueue_many(client.keys("train", indices), [50, 51, 52, 53, 54], [8, 24, 8, 24, 8])
    first, second = queue.dequeue_many(2), queue.dequeue_many(3)
    expected = [picture(index)[:, :: -1 if row % 2 else 1] for row, index in enumerate(indices)]
    assert np.array_equal(np.concatenate([first.images, second.images]) * 128 + 127.5, expected)
    assert (first.labels.tolist(), second.labels.tolist(), second.labels.dtype) == ([50, 51], [52, 53, 54], np.int32)
    assert (second.positions.tolist(), queue.position, queue.pending) == ([2, 3, 4], 5, 0)


def test_shapes_of_keys_labels_and_controls(client, queue):
    keys = np.array(client.keys("train", range(6)))
    queue.enqueue_many(keys.reshape(2, 3), np.arange(6).reshape(2, 3), 8)
    queue.enqueue_many(np.array([[7, 8, 9], [14, 15, 16]]), [1, 2])
    queue.enqueue_many(keys[:2, None], 9, np.array([[0], [8]]))
    queue.enqueue_many([20, 7])
    queue.enqueue_many([])
    batch = queue.dequeue_many(16)
    assert batch.indices.tolist() == [0, 1, 2, 3, 4, 5, 7, 8, 9, 14, 15, 16, 0, 1, 20, 7]
    assert batch.labels.tolist() == [0, 1, 2, 3, 4, 5, 1, 1, 1, 2, 2, 2, 9, 9, 2, 1]


def test_row_is_the_streams_sample_at_the_same_position(client):
    expected = next(client.stream(batch_size=30, seed=4, start=100))
    queue = client.input_queue(seed=4, start=100)
    for index in expected.indices:
        queue.enqueue_many([index])
    assert digest([queue.dequeue_many(30)]) == digest([expected])


def test_closing(queue):
    queue.enqueue_many(range(5))
    queue.close()
    queue.close()
    with pytest.raises(Cancelled):
        queue.enqueue_many([1])
    assert len(queue.dequeue_many(3).images) == 3
    with pytest.raises(OutOfRange):
        queue.dequeue_many(3)
    assert queue.dequeue_up_to(3).indices.tolist() == [3, 4]
    with pytest.raises(OutOfRange):
        queue.dequeue_up_to(1)
    assert queue.dequeue_many(0).images.shape == (0, 40, 48, 3)


def test_bulk_calls_may_exceed_the_capacity_on_either_side(client):
    queue = client.input_queue(capacity=4)
    with ThreadPoolExecutor() as pool:
        enqueued = pool.submit(queue.enqueue_many, range(21))
        wait_for(lambda: queue.pending == 4)
        assert not enqueued.done()
        queue.close()
        assert queue.dequeue_many(15).indices.tolist() == list(range(15))
        assert queue.dequeue_up_to(15).indices.tolist() == list(range(15, 21))
        enqueued.result()


def test_close_can_cancel_a_waiting_enqueue(client):
    queue = client.input_queue(capacity=2)
    with ThreadPoolExecutor() as pool:
        enqueued = pool.submit(queue.enqueue_many, range(5))
        wait_for(lambda: queue.pending == 2)
        queue.close(cancel_pending_enqueues=True)
        assert isinstance(enqueued.exception(), Cancelled)
    assert queue.dequeue_up_to(5).indices.tolist() == [0, 1]


def test_closing_the_client_wakes_a_waiting_dequeue(daemon):
    with ThreadPoolExecutor() as pool:
        with queuesvc.connect(daemon.address) as client:
            waiting = pool.submit(client.input_queue().dequeue_many, 1)
        assert isinstance(waiting.exception(), Cancelled)


@pytest.mark.parametrize("key", ["../x", "/etc/passwd", "class000/../class000/00000.png", "class000", "", 21, -1])
def test_key_outside_the_dataset_is_refused_and_nothing_is_queued(queue, folder, key):
    with pytest.raises(ConfigError, match=r"not a key|outside the dataset"):
        queue.enqueue_many([key if isinstance(key, int) else "class000/00000.png", key])
    with pytest.raises(ConfigError, match="not a key"):
        queue.enqueue_many([folder / "class000" / "00000.png"])
    assert queue.pending == 0


@pytest.mark.parametrize(
    "options", [{"labels": [1]}, {"labels": ["a", "b"]}, {"labels": 2**40}, {"controls": [0.5, 1]}]
)
def test_wrong_labels_or_controls_are_named(queue, options):
    with pytest.raises(ConfigError, match=next(iter(options))[:-1]):
        queue.enqueue_many([0, 1], **options)


def test_ninety_thousand_rows_at_once_are_not_all_computed(client, queue):
    before = client.status()["samples_computed"]
    queue.enqueue_many(np.resize(client.keys("train"), 90_000), np.arange(90_000))
    assert queue.dequeue_many(90).labels.tolist() == list(range(90))
    assert (queue.pending, client.status()["samples_computed"] - before < 5000) == (89_910, True)


def test_closed_queue_gives_up_its_stream_once_it_is_drained(client):
    queue = client.input_queue()
    queue.enqueue_many([0, 1, 2])
    queue.close()
    assert len(queue.dequeue_up_to(5).images) == 3
    wait_for(lambda: not client.status()["streams"])
    with pytest.raises(OutOfRange):
        queue.dequeue_up_to(5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [[0], [1, 2]]), "labels must be an array"),
        (([np.zeros((2, 2)), np.zeros((2, 3))],), "keys must be an array"),
        (([0], None, -1), "controls holds -1, which is not a combination of flags"),
        (([2**63],), f"keys holds {2**63}, which is outside"),
    ],
)
def test_ragged_or_out_of_range_rows_are_named(client, arguments, message):
    with pytest.raises(ConfigError, match=message):
        client.input_queue().enqueue_many(*arguments)
