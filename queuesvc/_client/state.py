"""A stream's checkpoint: a position, and enough to tell that it belongs to the same sequence of records."""

import copy
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._order.sharding import MAX_POSITION
from queuesvc._wire.messages import Open, Opened

VERSION = 2
"""A state that has none of `mixture`, `buckets` and `options` is written as version 1, which release 0.1.0 reads."""


def identity(request: Open, opened: Opened) -> JsonDict:
    """A state without its position."""
    subset = None
    if request.indices is not None:
        digest = hashlib.sha256(request.indices.astype("<i8").tobytes()).hexdigest()[:32]
        subset = {"count": len(request.indices), "digest": digest}
    mixture = [[share.dataset, share.weight] for share in request.mixture or ()]
    # Release 0.1.0 can go on from such a state, without the targets.
    annotations = {"annotations": opened.annotations} if opened.annotations else {}
    added = {name: value for name, value in {"mixture": mixture, "buckets": opened.buckets}.items() if value}
    return (
        {
            "version": VERSION if added else 1,
            "dataset": opened.dataset,
            "size": opened.size,
            "fingerprint": opened.fingerprint,
            "seed": request.seed,
            "shuffle": request.shuffle,
            "sampler": request.sampler,
            "indices": subset,
        }
        | added
        | annotations
    )


def at(identity: JsonDict, position: int, options: JsonDict | None) -> JsonDict:
    """A whole state. `options` are those from `set_options`."""
    added = {} if options is None else {"version": VERSION, "options": options}
    return copy.deepcopy(identity) | {"position": position} | added


def position_in(state: Any, own: JsonDict, corrections: Sequence[str] | None = None) -> int:
    """The state's position, if the stream whose `identity` is `own` can go on from it."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise ConfigError("cannot resume: this is not what a stream's state_dict() gives")
    if state["version"] not in (1, VERSION):
        raise ConfigError(
            f"cannot resume: the state has format version {state['version']!r}, and this release reads up to "
            f"{VERSION}; upgrade queuesvc"
        )
    if state["version"] == VERSION and not state.keys() & {"mixture", "buckets", "options"}:
        raise ConfigError(f"cannot resume: the state has format version {VERSION}, but no mixture, buckets or options")
    if state.get("mixture") != own.get("mixture"):
        theirs, ours = (each.get("mixture") or "none" for each in (state, own))
        raise ConfigError(f"cannot resume: the state's mixture is {theirs}, and this stream's is {ours}")
    if missing := [key for key in (*own, "position") if key not in state and key not in ("buckets", "annotations")]:
        raise ConfigError(f"cannot resume: the state lacks {missing[0]!r}")
    if state["fingerprint"] != own["fingerprint"]:
        advice = "restore the data, or start without the state"
        if corrections:
            advice = (
                f"release 0.1.0 misread this dataset ({'; '.join(corrections)}), so a state that it saved cannot be "
                f"used (see docs/upgrading.md); otherwise {advice}"
            )
        raise ConfigError(
            f"cannot resume: the state is of dataset {state['dataset']!r} with {state['size']} records and the "
            f"fingerprint {state['fingerprint']}, but dataset {own['dataset']!r} now has {own['size']} and "
            f"{own['fingerprint']}; {advice}"
        )
    if "annotations" in state and "annotations" in own and state["annotations"] != own["annotations"]:
        raise ConfigError(
            f"cannot resume: the annotations of dataset {own['dataset']!r} had the fingerprint {state['annotations']}, "
            f"and now have {own['annotations']}; restore them, or remove 'annotations' from the state to go on"
        )
    for key in ("seed", "shuffle", "sampler", "indices"):
        if state[key] != own[key]:
            name = "subset (indices)" if key == "indices" else key
            raise ConfigError(f"cannot resume: the state's {name} is {state[key]!r}, and this stream's is {own[key]!r}")
    if state.get("buckets") != own.get("buckets"):
        raise ConfigError(
            "cannot resume: the images fall into other buckets than when the state was saved; "
            "a file has changed its size, or has become readable or unreadable"
        )
    return validation.integer("the state's position", state["position"], 0, MAX_POSITION)
