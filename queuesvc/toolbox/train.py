"""TensorFlow 1's schedule, gradient descent and moving averages. A variable is a float array, updated in place."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from queuesvc._base.errors import ConfigError, InvalidArgument, OutOfRange
from queuesvc._base.text import unknown
from queuesvc._base.types import Array

__all__ = ["ExponentialMovingAverage", "GradientDescentOptimizer", "average_gradients", "exponential_decay"]

_Schedule = float | Callable[..., Any] | Iterable[Any]


def exponential_decay(
    learning_rate: float,
    global_step: ArrayLike,
    decay_steps: float,
    decay_rate: float,
    staircase: bool = False,
    name: str | None = None,
) -> Any:
    """`learning_rate * decay_rate ** (global_step / decay_steps)` as float32. `staircase` floors the exponent."""
    if not decay_steps > 0:
        raise ConfigError(f"decay_steps must be more than 0, not {decay_steps}")
    steps = np.asarray(global_step)
    # Dividing before rounding to float32 keeps each stair's edge exact past 2**24 steps.
    power = steps // decay_steps if staircase else steps / decay_steps
    return np.float32(learning_rate) * np.float32(decay_rate) ** power.astype(np.float32)


class GradientDescentOptimizer:
    """`variable -= learning_rate * gradient`. `global_step` counts the updates; set it to resume.

    `learning_rate` is a number, a function of the step, or an iterable with a value for each update.
    """

    def __init__(self, learning_rate: _Schedule, use_locking: bool = False, name: str | None = None) -> None:
        self.learning_rate = _started(learning_rate)
        self.global_step = 0

    def apply_gradients(
        self, grads_and_vars: Iterable[tuple[ArrayLike | None, Array]], global_step: Any = None, name: str | None = None
    ) -> None:
        """Update each variable whose gradient is not None, at the rate for the step so far, then count one step.

        A `global_step` of your own is counted too if it is an array, and then it is the step that sets the rate.
        """
        pairs = [(np.asarray(grad), _variable(var)) for grad, var in grads_and_vars if grad is not None]
        if not pairs:
            raise ConfigError("apply_gradients needs at least one (gradient, variable) pair with a gradient")
        for gradient, variable in pairs:
            if gradient.shape != variable.shape:
                raise InvalidArgument(f"a gradient has shape {gradient.shape}, but its variable has {variable.shape}")
        if isinstance(global_step, np.ndarray):
            self.global_step = int(global_step.item())
        rate = _current("learning_rate", self.learning_rate, self.global_step)
        for gradient, variable in pairs:
            variable -= rate * gradient
        self.global_step += 1
        if isinstance(global_step, np.ndarray):
            global_step += 1


def average_gradients(tower_grads: Sequence[Iterable[tuple[ArrayLike, Array]]]) -> list[tuple[Array, Array]]:
    """One list of (gradient, variable) from each device's list, with the gradients averaged."""
    return [
        (np.mean([np.asarray(gradient) for gradient, _ in pairs], axis=0), pairs[0][1])
        for pairs in zip(*tower_grads, strict=True)
    ]


class ExponentialMovingAverage:
    """`average -= (1 - d) * (average - value)`, where d is `decay`, or at most `(1 + n) / (10 + n)`.

    `num_updates`, n, is a number, a function such as `lambda: optimizer.global_step`, or an iterable.
    """

    def __init__(
        self, decay: float, num_updates: _Schedule | None = None, zero_debias: bool = False, name: str | None = None
    ) -> None:
        if not 0 <= decay <= 1:
            raise ConfigError(f"decay must be from 0 to 1, not {decay}")
        self.decay = decay
        self.num_updates = _started(num_updates)
        self.zero_debias = zero_debias
        self._averages: dict[int | str, Array] = {}
        self._variables: list[Array] = []  # Held so that no other array can take their ids.
        self._biased: dict[str, tuple[Array, int]] = {}

    def apply(self, var_list: Iterable[Array] | Mapping[str, Array]) -> None:
        """Update the averages of variables, which are known by identity, or in a dict by name.

        An average starts at the value that it first sees, so call this once before training too.
        """
        if isinstance(var_list, np.ndarray):
            var_list = [var_list]
        keyed = var_list.items() if isinstance(var_list, Mapping) else [(id(var), var) for var in var_list]
        variables = {key: _variable(var, "; for a computed value, use observe(loss=...)") for key, var in keyed}
        # A call that only starts averages is not an update, and takes no value from an iterable `num_updates`.
        decay = self._decay() if self._averages.keys() & variables.keys() else 1.0
        for key, variable in variables.items():
            if key in self._averages:
                _update_average(self._averages[key], variable, decay)
            else:
                self._averages[key] = variable.copy()
                self._variables.append(variable)

    def observe(self, **values: ArrayLike) -> None:
        """Update the averages of computed values, such as `loss=...`. They start at 0, which `zero_debias` corrects."""
        decay = self._decay()
        for name, value in values.items():
            array = np.asarray(value, np.float32)
            biased, updates = self._biased.get(name) or (np.zeros_like(array), 0)
            _update_average(biased, array, decay)
            self._biased[name] = biased, updates + 1
            self._averages[name] = biased / (1 - decay ** (updates + 1)) if self.zero_debias else biased

    def average(self, var: Array | str) -> Array:
        """A copy of the average of a variable, or of whatever has that name."""
        key = var if isinstance(var, str) else id(var)
        if key in self._averages:
            return self._averages[key].copy()
        if isinstance(var, str):
            raise unknown("average", var, [name for name in self._averages if isinstance(name, str)])
        raise ConfigError("this array has no average; pass it to apply first, and update it only in place")

    def _decay(self) -> float:
        if self.num_updates is None:
            return self.decay
        n = _current("num_updates", self.num_updates)
        return min(self.decay, (1 + n) / (10 + n))


def _update_average(average: Array, value: Array, decay: float) -> None:
    if average.shape != value.shape:
        raise InvalidArgument(f"a value has shape {value.shape}, but its average has {average.shape}")
    average -= (1 - decay) * (average - value)


def _variable(value: object, hint: str = "") -> Array:
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        kind = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else type(value).__name__
        raise InvalidArgument(f"a variable must be a NumPy array of floats, not {kind}{hint}")
    return value


def _started(value: _Schedule | None) -> Any:
    """An array with no axes stays as it is: it is a counter that its owner changes in place."""
    return iter(value) if isinstance(value, Iterable) and getattr(value, "shape", None) != () else value


def _current(name: str, value: Any, *arguments: int) -> float:
    """The present value of a number, an iterator, or a function, which is given `arguments` if it takes any."""
    if callable(value):
        return float(value(*arguments) if arguments and inspect.signature(value).parameters else value())
    if hasattr(value, "__next__") and (value := next(value, None)) is None:
        raise OutOfRange(f"{name} has no more values")
    return float(value)
