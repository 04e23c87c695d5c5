"""The step that calls a user's function."""

import pkgutil
from collections.abc import Callable
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np

from queuesvc._base.errors import ConfigError
from queuesvc._base.seeding import call_seeded
from queuesvc._base.types import Array
from queuesvc._recipes import value_steps as specs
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
        result = call_seeded(draws[1], self._call, self._function, pixels, draws[0])
        array = self._as_array(result, pixels)
        image.flat = array.ndim == 1
        array = array.reshape(1, -1, 1) if image.flat else np.atleast_3d(array)
        dtype = np.dtype(np.uint8 if array.dtype == np.uint8 else np.float32)
        check_size(array.shape[0], array.shape[1], array.shape[2] * dtype.itemsize, image.limits)
        # A copy, as the function may keep what it returned, and later steps work in place.
        sample.replace_image(np.array(array, dtype, order="C"))

    def _call(self, function: Callable[..., Any], pixels: Array, seed: int) -> Any:
        args = self.args.args
        return function(pixels.copy(), np.random.Generator(np.random.PCG64(seed)), **(args and deepcopy(args)))

    def _as_array(self, result: Any, given: Array) -> Array:
        found = "None" if result is None else f"a {type(result).__name__}"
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


def _looks_channels_first(array: Array, given: Array) -> bool:
    """A common mistake with torchvision's `ToTensor`, which would otherwise silently train on scrambled images."""
    if array.ndim != 3 or given.ndim != 3 or array.shape[:2] == given.shape[:2]:
        return False
    return array.shape[0] in (1, 3, given.shape[2]) and array.shape[2] > max(4, given.shape[2])
