"""The step that calls a user's function."""

import pkgutil
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.seeding import call_seeded
from queuesvc._base.types import Array
from queuesvc._recipes import value_steps as specs
from queuesvc._sample.items import is_tree
from queuesvc_workers.transforms.base import Step
from queuesvc_workers.transforms.canvas import Canvas
from queuesvc_workers.transforms.layers import check_size
from queuesvc_workers.transforms.sample import Sample


class Python(Step):
    args: specs.Python
    uniforms = 2

    @property
    def name(self) -> str:
        """With the function, so that adding another Python step does not move this one's draws."""
        return f"python/{self.args.call}"

    @cached_property
    def _function(self) -> Callable[..., Any]:
        call = self.args.call
        try:
            function = pkgutil.resolve_name(call)
        except (ImportError, AttributeError) as error:
            raise ConfigError(f"cannot load the python step {call!r}: {error}") from error
        if not callable(function):
            raise ConfigError(f"the python step {call!r} is a {type(function).__name__}, not a function")
        return function

    def prepare(self) -> None:
        _ = self._function

    def draw(self, uniforms: Array) -> Array:
        return (uniforms * 2.0**53).astype(np.int64)

    def apply(self, sample: Sample[Canvas], draws: Any) -> None:
        image = sample.image
        pixels = image.pixels().reshape(-1) if image.flat else image.pixels()
        if not self.args.sample:
            sample.replace_image(self._new_image(self._result(pixels, draws), pixels, image))
            return
        given = {"image": pixels} | sample.fields
        for target in sample.targets:
            given |= target.to_python()
        result = self._result(given, draws)
        if not isinstance(result, Mapping) or "image" not in result:
            found = "a dict without 'image'" if isinstance(result, Mapping) else _kind_of(result)
            raise TypeError(
                f"the python step {self.args.call!r} returned {found}; "
                f"with sample = true it must return a dict with {', '.join(given)}"
            )
        values = dict(result)
        image.replace(self._new_image(values.pop("image"), pixels, image))
        try:
            for target in sample.targets:
                target.from_python(values, sample.size)
            sample.fields = {name: _as_field(name, value) for name, value in values.items()}
        except TypeError as error:
            raise TypeError(f"the python step {self.args.call!r} returned a wrong sample: {error}") from None

    def _result(self, given: Any, draws: list[int]) -> Any:
        return call_seeded(draws[1], self._call, self._function, given, draws[0])

    def _call(self, function: Callable[..., Any], given: Any, seed: int) -> Any:
        args = self.args.args
        return function(deepcopy(given), np.random.Generator(np.random.PCG64(seed)), **(args and deepcopy(args)))

    def _new_image(self, result: Any, given: Array, image: Canvas) -> Array:
        array = self._as_array(result, given)
        image.flat = array.ndim == 1
        array = array.reshape(1, -1, 1) if image.flat else np.atleast_3d(array)
        dtype = np.dtype(np.uint8 if array.dtype == np.uint8 else np.float32)
        check_size(array.shape[0], array.shape[1], array.shape[2] * dtype.itemsize, image.limits)
        # A copy, as the function may keep what it returned, and later steps work in place.
        return np.array(array, dtype, order="C")

    def _as_array(self, result: Any, given: Array) -> Array:
        found = _kind_of(result)
        if getattr(result, "mode", None) in ("P", "PA"):
            found = "a palette image"
        elif hasattr(result, "__array__") or hasattr(result, "__array_interface__"):
            array = np.asarray(result)
            found = f"an array of {array.dtype} with shape {array.shape}"
            if _looks_channels_first(array, given):
                found += ", which looks channels-first"
            elif array.dtype.kind in "buif" and array.ndim in (2, 3, given.ndim) and array.size:
                return array
        raise TypeError(
            f"the python step {self.args.call!r} returned {found}; "
            "it must return the image, as a NumPy array of numbers with shape (height, width, channels)"
        )


def _kind_of(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"


def _as_field(name: object, value: Any) -> Any:
    """A list of numbers, as tokenizers give, becomes an array, so that a batch can stack it."""
    if not isinstance(name, str):
        raise TypeError(f"its key {name!r:.60} is not text")
    if isinstance(value, list | tuple) and value and all(isinstance(each, int | float | np.number) for each in value):
        value = np.array(value)
    if not is_tree(value):
        raise TypeError(f"its {name!r} is {_kind_of(value)}; a field can hold arrays, tensors, numbers and text")
    return value


def _looks_channels_first(array: Array, given: Array) -> bool:
    """A common mistake with torchvision's `ToTensor`, which would otherwise silently train on scrambled images."""
    if array.ndim != 3 or given.ndim != 3 or array.shape[:2] == given.shape[:2]:
        return False
    return array.shape[0] in (1, 3, given.shape[2]) and array.shape[2] > max(4, given.shape[2])
