"""The order of the buckets sampler. If a pinned value fails, mend the code, never the number."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from queuesvc import ConfigError
from queuesvc._order.samplers import build_tables, check_sampler, make_order
from queuesvc._order.schedule import Schedule
from queuesvc._order.sharding import Sharding
from support.sources import Records, pin

SIZE = st.tuples(st.integers(1, 30), st.integers(1, 30))


def buckets_of(images, sizes, group, seed=0, shuffle=True):
    records = Records(np.zeros(len(images)))
    sampler = check_sampler({"kind": "buckets", "sizes": sizes, "group": group})
    return make_order(records, seed, shuffle, sampler, build_tables(records, sampler, None, np.array(images)))


@given(
    st.lists(SIZE, min_size=1, max_size=80),
    st.lists(SIZE, min_size=1, max_size=6, unique_by=lambda size: Fraction(*size)),
    st.integers(1, 9),
    st.integers(1, 5),
    st.booleans(),
    st.sampled_from([0, 1, 10**12]),
)
def test_ranks_get_each_record_once_in_whole_groups_of_its_nearest_size(images, sizes, group, ranks, shuffle, epoch):
    order = buckets_of(images, sizes, group, shuffle=shuffle)
    nearest = [int(np.argmin([abs(w / h - width / height) for h, w in sizes])) for height, width in images]
    assert order.epoch_size == sum(count + -count % group for count in np.bincount(nearest))
    seen = []
    for rank in range(ranks):
        schedule = Schedule(order.epoch_size, epoch + 1, "even", rank, Sharding(ranks, group))
        position = epoch * order.epoch_size
        while batch := schedule.batch_at(position, group):
            position, positions = batch.next_position, batch.span.positions()
            if batch.real:
                records, (buckets, copies) = order.records(positions), order.buckets(positions).T
                substitute = order.substitute(int(positions[-1]), int(records[-1]), 0)
                assert {*buckets.tolist(), *(nearest[record] for record in [*records, substitute])} == {buckets[0]}
                assert set(records[copies == 1]) <= set(records[copies == 0])
                seen += records[copies == 0].tolist()
    assert sorted(seen) == list(range(len(images)))


def test_order_of_buckets_is_pinned_and_differs_by_epoch():
    images = np.random.RandomState(0).randint(20, 60, (12_000, 2))
    order = buckets_of(images, [[8, 8], [6, 10], [10, 6]], 16, seed=3)
    epochs = [order.records(epoch * order.epoch_size + np.arange(2000)) for epoch in (0, 10**9)]
    assert list(map(pin, epochs)) == ["6128845185299ed1", "742361e4b1df8a96"]


@pytest.mark.parametrize("side", [512, 640, 768])
def test_sizes_from_an_area_are_those_of_kohyas_scripts(side):
    published = {(side, side)}
    for width in range(256, 1025, 64):
        if (height := min(1024, side * side // width // 64 * 64)) >= 256:
            published |= {(height, width), (width, height)}
    arguments = {} if side == 512 else {"area": side * side, "min_side": 256, "max_side": 1024}
    sampler = check_sampler({"kind": "buckets", **arguments}, batch_size=4)
    assert set(map(tuple, sampler["sizes"])) == published
    assert sampler["group"] == 4
    assert check_sampler(sampler) == sampler


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sizes": []}, "'sizes' of the buckets sampler must be a list of 1 to 256"),
        ({"sizes": [512, 512]}, r"buckets' sizes must be \[height, width\], not 512"),
        ({"sizes": [[512, 0]]}, r"each at least 1, not \[512, 0\]"),
        ({"sizes": [[64, 32], [32, 16]]}, r"\[64, 32\] and \[32, 16\] have the same aspect ratio"),
        ({"sizes": [[8, 8]], "area": 64}, "both sizes and area"),
        ({"area": 512}, "area counts pixels"),
        ({"area": 2**30, "step": 1}, "over 256 buckets"),
        ({"min_side": 600}, "not between min_side = 600"),
        ({"group": 0}, "'group' of the buckets sampler must be at least 1"),
        ({"size": [[8, 8]]}, "sizes"),
    ],
)
def test_buckets_that_cannot_work_are_named(arguments, message):
    with pytest.raises(ConfigError, match=message):
        check_sampler({"kind": "buckets", **arguments}, batch_size=4)
