import itertools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from queuesvc._order.schedule import TAILS, Schedule
from queuesvc._order.sharding import Sharding


def plans_of(schedule, position, rows):
    while plan := schedule.batch_at(position, rows):
        yield plan
        position = plan.next_position


def positions_of(plan):
    return plan.span.positions()[: plan.real].tolist()


@given(
    groups=st.integers(1, 30),
    batch=st.integers(1, 9),
    ranks=st.integers(1, 5),
    group=st.sampled_from([1, 1, 4]),
    tail=st.sampled_from(TAILS),
    start=st.integers(0, 40),
)
def test_ranks_together_take_what_the_tail_rule_says(groups, batch, ranks, group, tail, start):
    assume(not (tail == "short" and ranks > 1) and not (tail == "drop" and batch * ranks > groups))
    size, rows, start = groups * group, batch * group, start * group
    schedules = [Schedule(size, 3, tail, rank, Sharding(ranks, group)) for rank in range(ranks)]
    taken = [list(plans_of(schedule, start, rows)) for schedule in schedules]

    expected, position = [], start
    while position < 3 * size:
        boundary = 3 * size if tail == "wrap" else (position // size + 1) * size
        stop = min(position + rows * ranks, boundary)
        if tail != "drop" or stop - position == rows * ranks:
            expected.append(list(range(position, stop)))
        position = stop

    for whole, *plans in zip(expected, *taken, strict=True):
        by_group = np.reshape(whole, (-1, group))
        for rank, plan in enumerate(plans):
            assert positions_of(plan) == by_group[rank::ranks].ravel().tolist()
        (length,) = {plan.real + plan.padding for plan in plans}
        assert length == (rows if tail == "pad" or (tail == "wrap" and ranks > 1) else plans[0].real)

    for schedule, plans in zip(schedules, taken, strict=True):
        planned = [span.positions().tolist() for span in schedule.spans(start, rows)]
        fetched = [plan.span.positions().tolist() for plan in plans]
        assert list(itertools.chain(*planned)) == list(itertools.chain(*fetched))


def test_steps_per_epoch_rounds_up_or_for_drop_down():
    counts = {tail: Schedule(100, None, tail, 0, Sharding(3)).steps_per_epoch(8) for tail in ("wrap", "pad", "drop")}
    assert counts == {"wrap": 5, "pad": 5, "drop": 4}


@pytest.mark.parametrize("tail", ["wrap", "short", "pad", "even"])
@pytest.mark.parametrize("ranks", [1, 3])
def test_bound_on_a_batch_counts_padding_and_no_rows_past_the_edge(tail, ranks):
    schedule = Schedule(21, 2, tail, 0, Sharding(ranks))
    plan = schedule.batch_at(0, 10**10)
    assert plan.real + plan.padding <= schedule.max_rows(10**10) <= ranks * (plan.real + plan.padding)
