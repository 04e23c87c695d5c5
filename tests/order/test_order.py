"""The pinned values here are a promise to users: if one fails, mend the code, never the number."""

from collections import Counter

import numpy as np
import pytest

from queuesvc import ConfigError
from queuesvc._order import draws
from queuesvc._order.permutation import epoch_order, permute
from queuesvc._order.samplers import build_tables, check_sampler, make_order
from support.sources import Records, pin

SIZES = [0, 1, 2, 3, 63, 64, 65, 4095, 4096, 4097, 65535, 65536, 65537]


LOPSIDED = Records(np.repeat([0, 2, 5, 7], [80, 12, 6, 2]), np.arange(100) % 4, np.arange(100) // 10)


def order_of(sampler, indices=None, records=LOPSIDED, seed=0):
    sampler = check_sampler(sampler)
    return make_order(records, seed, True, sampler, build_tables(records, sampler, indices))


def records_at(sampler, count, indices=None, records=LOPSIDED, seed=0):
    return order_of(sampler, indices, records, seed).records(np.arange(count))


def test_draws_are_pinned():
    key = draws.key(7, "random_flip", 1)
    assert (key, draws.bits(key, np.array([0, 2**40]), 2).tolist()) == (
        3783618537510535990,
        [[16947238940348778652, 16138342195419698191], [10879114015724556937, 17517636663407223393]],
    )


def test_order_is_pinned():
    assert epoch_order(10, 0, 0).tolist() == [1, 2, 8, 6, 9, 3, 5, 0, 4, 7]
    assert epoch_order(10, 5, 3).tolist() == [4, 0, 6, 7, 2, 1, 5, 3, 9, 8]
    assert [pin(epoch_order(size, 1, 2)) for size in (4096, 4097, 100_000)] == [
        "c1eab771ff9422d7",
        "325a77ebfa63c3f0",
        "fc238c5f0dd95160",
    ]
    assert permute(np.array([0, 10**12 - 1]), 10**12, draws.key(0, "shuffle"), 10**6).tolist() == [
        88647629154,
        596736508823,
    ]


def test_samplers_and_substitutes_are_pinned():
    samplers = ["balanced", "weighted", {"kind": "people", "people": 3, "images": 4}, {"kind": "window", "size": 16}]
    assert [pin(records_at(sampler, 500)) for sampler in samplers] == [
        "ad44b2d76dd06d60",
        "363750774a9b54eb",
        "677c809b7921e763",
        "ff23d05ba65b6a63",
    ]
    order = order_of(None, seed=3)
    assert [order.substitute(11, 4, attempt) for attempt in range(4)] == [54, 91, 53, 57]


@pytest.mark.parametrize("size", SIZES)
def test_each_epoch_is_a_permutation(size):
    assert np.array_equal(np.sort(epoch_order(size, 1, 2)), np.arange(size))


@pytest.mark.parametrize("size", [50, 5000])
def test_seed_and_epoch_are_not_interchangeable(size):
    orders = [epoch_order(size, seed, epoch).tobytes() for seed in range(4) for epoch in range(4)]
    assert len(set(orders)) == 16


def test_small_permutations_are_uniform():
    orders = permute(np.tile(np.arange(4), 12_000), 4, 1, np.repeat(np.arange(12_000), 4)).reshape(-1, 4)
    counts = Counter(map(bytes, orders.astype(np.uint8)))
    assert len(counts) == 24
    assert all(400 < count < 600 for count in counts.values())


def test_large_permutations_keep_no_neighbours():
    order = epoch_order(100_000, 0, 0)
    assert abs(np.corrcoef(order, np.arange(100_000))[0, 1]) < 0.015
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.015


def test_uniform_draws_are_uniform_and_unrelated():
    values = draws.uniform(draws.key(0, "x"), np.arange(50_000), 3)
    assert np.abs(np.histogram(values, 10, (0, 1))[0] / 15_000 - 1).max() < 0.04
    assert np.abs(np.corrcoef(values.T) - np.eye(3)).max() < 0.02


@pytest.mark.parametrize(
    "sampler",
    [None, "balanced", "weighted", {"kind": "people", "people": 2, "images": 5}, {"kind": "window", "size": 7}],
)
def test_record_depends_on_its_position_alone(sampler):
    subset = np.arange(3, 99, 2)
    whole = records_at(sampler, 300, subset)
    order = order_of(sampler, subset)
    assert [order.records(np.array([position]))[0] for position in range(0, 300, 7)] == whole[::7].tolist()
    assert set(whole) <= set(subset)


def test_balanced_makes_classes_equally_likely():
    counts = np.bincount(LOPSIDED.labels[records_at("balanced", 20_000)])[[0, 2, 5, 7]]
    assert np.abs(counts / 5000 - 1).max() < 0.06


def test_weighted_follows_the_column_and_never_draws_a_zero():
    counts = np.bincount(LOPSIDED.weight[records_at("weighted", 30_000)])
    assert counts[0] == 0
    assert np.abs(counts[1:] / [5000, 10_000, 15_000] - 1).max() < 0.05


def test_people_gives_distinct_classes_and_repeats_only_in_small_ones():
    sampler = {"kind": "people", "people": 3, "images": 4}
    assert order_of(sampler).epoch_size == 96
    for group in records_at(sampler, 1200).reshape(-1, 3, 4):
        labels = LOPSIDED.labels[group]
        assert (labels == labels[:, :1]).all()
        assert len(set(labels[:, 0])) == 3
        assert [len(set(images)) for images in group] == [2 if label == 7 else 4 for label in labels[:, 0]]


def test_window_reads_few_files_at_a_time_and_every_record_once():
    epochs = records_at({"kind": "window", "size": 20}, 300).reshape(3, 100)
    assert (np.sort(epochs) == np.arange(100)).all()
    assert all(len(set(run // 10)) == 2 and (np.diff(run) < 0).any() for run in epochs.reshape(-1, 20))
    assert len({frozenset(epoch[:40] // 10) for epoch in epochs}) == 3


def test_substitute_keeps_the_class_under_a_class_sampler():
    order = order_of("balanced")
    assert {LOPSIDED.labels[order.substitute(position, 85, 0)] for position in range(50)} == {2}


@pytest.mark.parametrize(
    ("sampler", "records", "message"),
    [
        ({"kind": "balance"}, LOPSIDED, "did you mean 'balanced'"),
        ({"kind": "people", "people": 2, "image": 3}, LOPSIDED, "did you mean 'images'"),
        ({"kind": "people", "people": 5, "images": 3}, LOPSIDED, "only 4"),
        ({"kind": "window"}, LOPSIDED, "'size' of the window sampler"),
        ("balanced", Records(np.zeros((4, 2), np.float32)), "one class a record"),
        ("weighted", Records(np.zeros(2, np.int32), np.array([1.0, -1.0])), "none negative"),
        ("weighted", Records(np.zeros(2, np.int32), np.array([1.0, np.nan])), "finite"),
    ],
)
def test_wrong_sampler_is_named(sampler, records, message):
    with pytest.raises(ConfigError, match=message):
        records_at(sampler, 1, records=records)


@pytest.mark.parametrize("times", [1, 3, 7])
def test_repeated_gives_each_record_of_the_plain_order_several_positions(times):
    order, plain = order_of({"kind": "repeated", "times": times}), order_of(None)
    assert order.epoch_size == 100
    assert order.records(np.arange(200 * times)).tolist() == np.repeat(plain.records(np.arange(200)), times).tolist()
    assert {order.substitute(5 * times + copy, 0, 1) for copy in range(times)} == {plain.substitute(5, 0, 1)}
