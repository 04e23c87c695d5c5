import numpy as np
import pytest

from queuesvc import ConfigError
from queuesvc.toolbox.queues import DataSet
from support import golden_cases


@golden_cases("next_batch")
def test_next_batch(case):
    n, taken = case["n"], []
    data = DataSet(np.arange(n)[:, None] * [1, 2], np.arange(n), seed=0)
    for call in case["calls"]:
        images, labels = data.next_batch(call["batch_size"], shuffle=case["shuffle"])
        taken += labels.tolist()
        assert np.array_equal(images, labels[:, None] * [1, 2])
        # Unlike the original's, a batch larger than the data is whole.
        assert (len(labels), data.epochs_completed) == (call["batch_size"], max(len(taken) - 1, 0) // n)
        if not case.get("quirk"):
            assert (len(labels), data.epochs_completed) == (call["returned"], call["epochs_completed"])
            assert case["shuffle"] or labels.tolist() == call["indices"]
    epochs = [taken[start : start + n] for start in range(0, len(taken) - n + 1, n)]
    assert all(sorted(epoch) == list(range(n)) for epoch in epochs)
    assert case["shuffle"] == (taken != [i % n for i in range(len(taken))])


def test_each_epoch_has_a_fresh_order_that_the_seed_fixes():
    first, second = (DataSet(np.arange(50), np.arange(50), seed=4).next_batch(100)[1].tolist() for _ in range(2))
    assert first == second
    assert first[:50] != first[50:]


def test_mnist_bytes_are_scaled_and_flattened_unless_told_otherwise():
    pixels = np.full((3, 28, 28, 1), 255, np.uint8)
    images, _ = DataSet(pixels, np.arange(3)).next_batch(2)
    assert (images.shape, images.dtype, images.max()) == ((2, 784), np.float32, 1)
    images, _ = DataSet(pixels, np.arange(3), dtype=np.uint8, reshape=False).next_batch(2)
    assert (images.shape, images.dtype, images.max()) == ((2, 28, 28, 1), np.uint8, 255)


def test_fake_data_is_ones_labelled_zero_and_moves_nothing():
    data = DataSet(np.zeros((4, 3)), np.arange(4) + 1)
    assert [part.tolist() for part in data.next_batch(2, True)] == [[[1, 1, 1]] * 2, [0, 0]]
    assert data.next_batch(2, shuffle=False)[1].tolist() == [1, 2]
    images, labels = DataSet([], [], fake_data=True, one_hot=True).next_batch(1, fake_data=True)
    assert (images.tolist(), labels.tolist()) == ([[1] * 784], [[1] + [0] * 9])


def test_wrong_calls():
    with pytest.raises(ConfigError, match="one label for each image"):
        DataSet(np.zeros((4, 3)), np.zeros(5))
    with pytest.raises(ConfigError, match="no examples"):
        DataSet([], []).next_batch(1)
    with pytest.raises(ConfigError, match="batch_size"):
        DataSet([1], [1]).next_batch(-1)
