"""The order of a mixture. If a pinned value fails, mend the code, never the number."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from queuesvc import ConfigError
from queuesvc._order.interleaving import Interleaving
from queuesvc._order.mixture import Numbering, check_weights, join_tables, make_mixture
from queuesvc._order.samplers import build_tables, check_sampler
from queuesvc._order.sharding import MAX_POSITION, Sharding
from support.sources import Records, pin

WEIGHTS = st.lists(st.floats(1e-4, 1e3) | st.integers(1, 9), min_size=1, max_size=12)
SEEDS = st.integers(0, 2**64 - 1)


def mixture_of(sizes, weights, seed=0, sampler=None, indices=None):
    datasets, sampler = [Records(np.arange(size) % 4) for size in sizes], check_sampler(sampler)
    subsets = Numbering(sizes).subsets(indices)
    tables = join_tables([build_tables(each, sampler, subset) for each, subset in zip(datasets, subsets, strict=True)])
    return make_mixture(datasets, weights, seed, True, sampler, tables)


@given(WEIGHTS, SEEDS, st.sampled_from([0, 10**9 + 7, MAX_POSITION - 1500]))
@example([1, 1, 2, 3, 5, 8, 13, 21, 34, 55], 0, 0)
@example([100, *[1] * 40], 0, 0)
@example([1e-30, 1e30], 0, MAX_POSITION - 1500)
def test_every_prefix_has_each_dataset_within_two_of_its_share(weights, seed, start):
    owners, earlier = Interleaving(weights, seed).locate(np.arange(start, start + 1500))
    exact = [Fraction(str(weight)) for weight in weights]
    for place, weight in enumerate(exact):
        (turns,) = np.nonzero(owners == place)
        assert len(turns) or 1500 * weight / sum(exact) < 4
        if len(turns):
            before, share = int(earlier[turns[0]]), weight / sum(exact)
            assert start or not before
            assert (earlier[turns] - before).tolist() == list(range(len(turns)))
            errors = float(before - start * share) + np.cumsum(owners == place) - np.arange(1, 1501) * float(share)
            assert abs(errors).max() <= 2


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 9)), min_size=1, max_size=5), SEEDS, st.integers(1, 8))
def test_each_dataset_goes_through_whole_epochs_at_any_world_size(datasets, seed, ranks):
    sizes, weights = zip(*datasets, strict=True)
    order = mixture_of(sizes, weights, seed)
    records = order.records(np.arange(100 * ranks))
    assert order.epoch_size == sum(sizes)
    by_rank = [order.records(Sharding(ranks).positions(rank, 100)) for rank in range(ranks)]
    assert np.stack(by_rank, 1).reshape(-1).tolist() == records.tolist()
    places, indices = Numbering(sizes).split(records)
    for place, size in enumerate(sizes):
        own = indices[places == place]
        assert all(len(set(epoch)) == len(epoch) for epoch in np.split(own, range(size, len(own), size)))


@pytest.mark.parametrize(("weights", "ranks"), [([1, 1], 2), ([3, 1], 8), ([0.7, 0.3], 10), ([1, 1, 1, 1], 4)])
def test_every_rank_sees_the_mixture(weights, ranks):
    for rank in range(ranks):
        owners, _ = Interleaving(weights, 0).locate(Sharding(ranks).positions(rank, 2000))
        assert np.bincount(owners) / 2000 == pytest.approx(np.array(weights) / sum(weights), abs=0.06)


def test_only_the_ratios_of_weights_count_and_equal_datasets_are_shuffled_differently():
    records = mixture_of([50, 50], [0.7, 0.3]).records(np.arange(400))
    assert records.tolist() == mixture_of([50, 50], [7, 3]).records(np.arange(400)).tolist()
    assert records[records < 50][:50].tolist() != (records[records >= 50][:50] - 50).tolist()


def test_substitutes_and_partners_come_from_the_same_dataset_and_subset():
    order = mixture_of([10, 30], [1, 1], indices=np.array([12, 15, 39]))
    records = order.records(np.arange(60))
    assert order.epoch_size == 13
    partners = order.partners(np.arange(60), np.random.RandomState(0).rand(60, 3))
    for position, record in enumerate(records.tolist()):
        others = {record, order.substitute(position, record, 0), *partners[position].tolist()}
        assert others <= (set(range(10)) if record < 10 else {12, 15, 39})


def test_datasets_take_turns_by_whole_groups_and_repeats():
    groups = mixture_of([16, 16], [1, 2], sampler={"kind": "people", "people": 2, "images": 3}).records(np.arange(180))
    assert np.ptp(groups.reshape(-1, 6) // 16, axis=1).max() == 0
    repeated = mixture_of([16, 16], [1, 2], sampler="repeated").records(np.arange(180))
    assert repeated.tolist() == np.repeat(mixture_of([16, 16], [1, 2]).records(np.arange(60)), 3).tolist()


def test_order_of_mixtures_is_pinned():
    order = mixture_of([100, 5000, 7, 64], [0.5, 0.3, 0.15, 0.05], seed=3)
    assert [pin(order.records(start + np.arange(2000))) for start in (0, 2**61)] == [
        "e5ffe671895ccbe1",
        "510cfeaff94bd3ec",
    ]


@pytest.mark.parametrize("weight", [0, -1, float("nan"), float("inf"), 10**400, "1", None, True, [1]])
def test_weight_that_cannot_work_is_named(weight):
    with pytest.raises(ConfigError, match="the weight of 'coco' must be a positive number"):
        check_weights({"web": 1, "coco": weight})
