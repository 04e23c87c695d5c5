import numpy as np
import pytest
from numpy.testing import assert_allclose

from queuesvc import ConfigError, InvalidArgument, OutOfRange
from queuesvc.toolbox.train import (
    ExponentialMovingAverage,
    GradientDescentOptimizer,
    average_gradients,
    exponential_decay,
)
from support import golden_cases


@golden_cases("exponential_decay")
def test_exponential_decay(case):
    rest = case["decay_steps"], case["decay_rate"], case["staircase"]
    rates = [exponential_decay(case["learning_rate"], step, *rest) for step in case["steps"]]
    assert {type(rate) for rate in rates} == {np.float32}
    assert_allclose(rates, case["result"], rtol=1e-5)
    assert_allclose(exponential_decay(case["learning_rate"], case["steps"], *rest), case["result"], rtol=1e-5)


@golden_cases("ema")
def test_moving_average(case):
    ema = ExponentialMovingAverage(case["decay"], case["num_updates"], case["zero_debias"])
    if case["initial"] is None:
        for value, want in zip(case["values"], case["averages"][1:], strict=True):
            ema.observe(loss=value)
            assert_allclose(ema.average("loss"), want, atol=1e-5)
        return
    variable = np.float32(case["initial"])
    for value, want in zip([case["initial"], *case["values"]], case["averages"], strict=True):
        variable[:] = value
        ema.apply([variable])
        assert_allclose(ema.average(variable), want, atol=1e-5)


@golden_cases("sgd")
def test_gradient_descent(case):
    def rate(step):
        return exponential_decay(case["learning_rate"], step, case["decay_steps"], case["decay_rate"], staircase=True)

    w, optimizer = np.float32(case["start"]), GradientDescentOptimizer(rate)
    ema = ExponentialMovingAverage(case["ema_decay"], lambda: optimizer.global_step)
    ema.apply([w])
    for step in case["trace"]:
        assert rate(optimizer.global_step) == pytest.approx(step["lr"], abs=1e-5)
        optimizer.apply_gradients([(w - np.float32(case["goal"]), w)])
        ema.apply([w])
        assert optimizer.global_step == step["global_step"]
        assert_allclose([w, ema.average(w)], [step["w"], step["average"]], atol=1e-5)


def test_steps_go_on_counting_past_two_to_the_24():
    optimizer, own, w = GradientDescentOptimizer(1), np.array(2**24), np.zeros(1)
    optimizer.global_step = 2**24
    optimizer.apply_gradients([([1], w), (None, w)], own)
    assert (optimizer.global_step, own, w[0]) == (2**24 + 1, 2**24 + 1, -1)
    assert exponential_decay(1, [2**25 - 1, 2**25], 2**25, 0.5, staircase=True).tolist() == [1, 0.5]


def test_a_rate_may_be_an_iterable_or_a_function_of_nothing():
    w, listed = np.zeros(()), GradientDescentOptimizer([1, 2])
    for optimizer in (listed, listed, GradientDescentOptimizer(lambda: 4)):
        optimizer.apply_gradients([(1, w)])
    assert w == -7
    with pytest.raises(OutOfRange, match="learning_rate"):
        listed.apply_gradients([(1, w)])


def test_several_devices_make_one_step():
    w, optimizer = np.zeros(2), GradientDescentOptimizer(1)
    optimizer.apply_gradients(average_gradients([[([1, 2], w)], [([3, 6], w)]]))
    assert (w.tolist(), optimizer.global_step) == ([-2, -4], 1)


def test_a_refused_update_changes_nothing():
    a, b, optimizer = np.zeros(2), np.zeros((2, 2)), GradientDescentOptimizer(1)
    with pytest.raises(InvalidArgument, match=r"\(2,\).*\(2, 2\)"):
        optimizer.apply_gradients([(np.ones(2), a), (np.ones(2), b)])
    with pytest.raises(InvalidArgument, match="array of floats"):
        optimizer.apply_gradients([(np.ones(2), a), (1.0, 2.0)])
    assert (a.any(), optimizer.global_step) == (False, 0)


def test_named_variables_may_be_replaced_and_averages_are_copies():
    ema = ExponentialMovingAverage(0.75)
    ema.apply({"w": np.zeros(1)})
    before = ema.average("w")
    ema.apply({"w": np.full(1, 4.0)})
    assert (before[0], ema.average("w")[0]) == (0, 1)
    with pytest.raises(ConfigError, match="did you mean 'w'"):
        ema.average("W")
    with pytest.raises(ConfigError, match="apply first"):
        ema.average(before)
    with pytest.raises(InvalidArgument, match="observe"):
        ema.apply([0.5])
