"""timm's RandAugment and AutoAugment run as they are, with their own draws. Only their resampling is built in."""

import copy
import functools
import pkgutil
import sys
from typing import Any

from queuesvc._torch.translation.names import exact_name

POLICIES = {"timm.RandAugment": "ops", "timm.AutoAugment": "policy"}
"""The attribute that holds each one's operations."""

_WARPS = ("rotate", "shear_x", "shear_y", "translate_x_rel", "translate_y_rel", "translate_x_abs", "translate_y_abs")
_CALL = "queuesvc_workers.batches.pillow_warps:call"  # By name: the library does not import what needs Numba.


def with_built_in_warps(value: Any) -> Any:
    """A copy of a policy, or of its operations. Anything else is given back."""
    if type(value) is list:
        return [with_built_in_warps(each) for each in value]
    name = exact_name(value)
    if name in POLICIES:
        return _changed(value, POLICIES[name], with_built_in_warps(getattr(value, POLICIES[name])))
    if name == "timm.AugmentOp" and value.aug_fn in map(vars(sys.modules[type(value).__module__]).get, _WARPS):
        return _changed(value, "aug_fn", functools.partial(_warp, value.aug_fn))
    return value


def _changed(original: Any, attribute: str, value: Any) -> Any:
    setattr(changed := copy.copy(original), attribute, value)
    return changed


def _warp(*arguments: Any, **options: Any) -> Any:
    return pkgutil.resolve_name(_CALL)(*arguments, **options)
