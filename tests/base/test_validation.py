"""Options, arguments and step arguments follow the same rules."""

import numpy as np
import pytest

from queuesvc import ConfigError
from queuesvc._base import validation
from queuesvc._recipes import values


@pytest.mark.parametrize("value", [3, 3.0, np.int8(3), np.uint64(3), np.float32(3)])
def test_whole_number_may_be_written_as_a_float(value):
    for result in (validation.integer("n", value), values.integer()(value), validation.size("size", value)):
        assert (type(result), result) == (int, 3)


@pytest.mark.parametrize(
    "value", [2.5, True, "3", None, float("nan"), np.inf, -1, 2**63, pytest.param(10**5000, id="huge")]
)
def test_other_values_are_refused_as_whole_numbers(value):
    with pytest.raises(ConfigError, match="n must be"):
        validation.integer("n", value)
    with pytest.raises(values.Expected):
        values.integer()(value)


def test_boolean_may_be_written_as_0_or_1():
    for check in (lambda value: validation.boolean("flag", value), values.boolean):
        assert all(check(value) is True for value in (True, 1, np.True_))
        assert all(check(value) is False for value in (False, 0, np.False_))
        for value in (2, 1.0, "true", None):
            with pytest.raises((ConfigError, values.Expected), match="true or false"):
                check(value)
