"""Steps that several presets have."""

from queuesvc._base.types import JsonDict

IMAGENET_NORMALIZE = {"op": "normalize", "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def reduced_decode(size: list[int]) -> JsonDict:
    """Large JPEGs are reduced while they are decoded, but only so far that a small crop still has enough pixels."""
    return {"op": "decode", "min_side": 4 * max(size)}
