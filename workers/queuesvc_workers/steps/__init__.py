"""The steps of a recipe, at work. Their arguments are declared and checked in `queuesvc._recipes`."""

from queuesvc._types import Plain
from queuesvc_workers.steps import affine, geometry, python
from queuesvc_workers.steps.base import Step

_STEPS: dict[str, type[Step]] = {**geometry.STEPS, **affine.STEPS, "python": python.Python}


def build(step: Plain) -> Step:
    """The implementation of one resolved step."""
    if step["op"] in _STEPS:
        return _STEPS[step["op"]](step)
    from queuesvc_workers.steps import colour

    return colour.STEPS[step["op"]](step)
