"""The steps of a recipe, at work. Their arguments are declared and checked in `queuesvc._recipes`."""

from queuesvc._base.types import JsonDict
from queuesvc_workers.transforms import geometry, intensity, python
from queuesvc_workers.transforms.base import Step

_STEPS: dict[str, type[Step]] = {**geometry.STEPS, **intensity.STEPS, "python": python.Python}


def build(step: JsonDict) -> Step:
    """The implementation of one resolved step."""
    if step["op"] in _STEPS:
        return _STEPS[step["op"]](step)
    from queuesvc_workers.transforms import colour

    return colour.STEPS[step["op"]](step)
