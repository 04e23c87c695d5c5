"""Runs the steps of a recipe. Their arguments are declared and checked in `queuesvc._recipes`."""

from queuesvc._recipes.spec import StepSpec
from queuesvc_workers.transforms import detection, geometry, intensity, python, warps  # noqa: F401 (they register)
from queuesvc_workers.transforms.base import IMPLEMENTATIONS, Step


def build(spec: StepSpec) -> Step:
    """The implementation of a step, or of the nearest step that it inherits from."""
    if not IMPLEMENTATIONS.keys() & type(spec).__mro__:
        from queuesvc_workers.transforms import colour  # noqa: F401 (few recipes need its kernels)
    return next(IMPLEMENTATIONS[base] for base in type(spec).__mro__ if base in IMPLEMENTATIONS)(spec)
