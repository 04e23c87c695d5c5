"""The other ways in which people write the same call."""

import random

import numpy as np
import pytest

from queuesvc import ConfigError, InvalidArgument
from queuesvc.toolbox import facenet, image, queues, records, train

# An Example with n = [3, 4] and x = [1.5].
EXAMPLE = bytes.fromhex("0a1c" + "0a0b0a016e12061a040a020304" + "0a0d0a0178120812060a040000c03f")
GRID = np.arange(5 * 6 * 3).reshape(5, 6, 3)


def test_a_source_may_have_an_iterator_for_each_component():
    labels = queues.range_input_producer(9, shuffle=False)
    with labels, queues.batch([(np.full(2, -i) for i in range(4)), labels], 2) as batches:
        got = [(x[:, 0].tolist(), y.tolist()) for x, y in batches]
    assert got == [([0, -1], [0, 1]), ([-2, -3], [2, 3])]
    with queues.batch_join([{"a": iter([1, 2]), "b": iter("xy")}], 2) as batches:
        assert {key: part.tolist() for key, part in next(batches).items()} == {"a": [1, 2], "b": ["x", "y"]}
    with queues.batch([iter([(1, 5), (2, 6)])], 2) as batches:
        assert np.array(next(batches)).tolist() == [[1, 2], [5, 6]]


def test_an_iterator_is_never_batched_as_a_value():
    with pytest.raises(InvalidArgument, match="iterator for every component"):
        queues.batch([iter([1, 2]), 7], 2)


@pytest.mark.parametrize(
    ("rows", "padded", "dtype"), [([2**24 + 1], [[0], [2**24 + 1]], np.int32), (["a"], [[""], ["a"]], object)]
)
def test_an_empty_list_does_not_decide_the_dtype(rows, padded, dtype):
    with queues.batch(iter([[[]], [rows]]), 2, dynamic_pad=True) as batches:
        got = next(batches)
    assert (got.tolist(), got.dtype) == (padded, dtype)


@pytest.mark.parametrize("spec", [np.int64, int, "int64", ([2], np.int64), ("int64", (2,)), (2, int), (None, int)])
@pytest.mark.parametrize("key", ["n", b"n"])
def test_plain_feature_specs(spec, key):
    assert records.parse_example(EXAMPLE, {key: spec})[key].tolist() == [3, 4]
    assert [row.tolist() for row in records.parse_example([EXAMPLE] * 2, {key: spec})[key]] == [[3, 4]] * 2


def test_plain_feature_specs_keep_the_rules():
    features = {"x": ((), float), "absent": ([], "string", "?"), "none": np.float32}
    parsed = records.parse_single_example(EXAMPLE, features, name="parse")
    assert (parsed["x"].dtype, parsed["x"], parsed["absent"], parsed["none"].shape) == (np.float32, 1.5, b"?", (0,))
    with pytest.raises(InvalidArgument, match="2 values"):
        records.parse_example(EXAMPLE, {"n": ([], int)})
    for wrong in ({"n": None}, {"n": ()}, {"n": "text"}, ["n"]):
        with pytest.raises(ConfigError, match="'n'"):
            records.parse_example(EXAMPLE, wrong)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_any_generator_repeats_and_moves_on(make):
    def corners(rng):
        return [image.random_crop(GRID, (2, 2, 3), rng=rng)[0, 0, 0] for _ in range(20)]

    assert corners(make(1)) == corners(make(1))
    assert len(set(corners(make(1)))) > 5


def test_other_seeds():
    assert image.random_crop(GRID, 2, rng=-1).tolist() == image.random_crop(GRID, (2, 2), rng=-1).tolist()
    assert image.random_crop(GRID, (2, 4), rng=np.random).shape == (2, 4, 3)
    assert queues.RandomShuffleQueue(4, 1, seed=-1).size() == 0
    with pytest.raises(ConfigError, match="rng or seed"):
        image.random_crop(GRID, 2, rng="1")


def test_a_crop_offset_is_two_numbers():
    with pytest.raises(ConfigError, match="top, left"):
        facenet.preprocess(GRID, 2, facenet.RANDOM_CROP, crop_offset=(0, 0, 0))


def test_a_restored_global_step_sets_the_rate():
    optimizer, step, weights = train.GradientDescentOptimizer(lambda step: step), np.array(100), np.zeros(1)
    optimizer.apply_gradients([(np.ones(1), weights)], step)
    assert (weights[0], step, optimizer.global_step) == (-100, 101, 101)


@pytest.mark.parametrize(
    "text",
    [
        "\n1 1\nAl 1 2\nAl 1 Bo 3\n",
        "name,imagenum1,imagenum2,\r\nAl,1,2,\r\n,,,\r\nAl,1,Bo,3\r\n",
        '"Al";1;2;\n"Al";1;"Bo";3\n',
        "Al, 1, 2\nAl, 1, Bo, 3",
    ],
)
def test_pairs_as_people_save_them(tmp_path, text):
    (tmp_path / "pairs").write_text(text)
    assert facenet.read_pairs(tmp_path / "pairs") == [["Al", "1", "2"], ["Al", "1", "Bo", "3"]]


def test_an_empty_pairs_file_is_refused(tmp_path):
    (tmp_path / "pairs").write_text("\n")
    with pytest.raises(ConfigError, match="pairs is empty"):
        facenet.read_pairs(tmp_path / "pairs")
