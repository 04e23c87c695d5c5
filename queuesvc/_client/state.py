"""A stream's checkpoint: a position, and enough to tell that it belongs to the same sequence of records."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError
from queuesvc._base.types import JsonDict
from queuesvc._order.sharding import MAX_POSITION
from queuesvc._wire.messages import Open, Opened

VERSION = 1


def identity(request: Open, opened: Opened) -> JsonDict:
    """A state without its position."""
    subset = None
    if request.indices is not None:
        digest = hashlib.sha256(request.indices.astype("<i8").tobytes()).hexdigest()[:32]
        subset = {"count": len(request.indices), "digest": digest}
    return {
        "version": VERSION,
        "dataset": opened.dataset,
        "size": opened.size,
        "fingerprint": opened.fingerprint,
        "seed": request.seed,
        "shuffle": request.shuffle,
        "sampler": request.sampler,
        "indices": subset,
    }


def position_in(state: Any, own: JsonDict, corrections: Sequence[str] | None = None) -> int:
    """The state's position, if the stream whose `identity` is `own` can go on from it."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise ConfigError("cannot resume: this is not what a stream's state_dict() gives")
    if state["version"] != VERSION:
        raise ConfigError(
            f"cannot resume: the state has format version {state['version']!r}, and this release reads up to "
            f"{VERSION}; upgrade queuesvc"
        )
    if missing := [key for key in (*own, "position") if key not in state]:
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
    for key in ("seed", "shuffle", "sampler", "indices"):
        if state[key] != own[key]:
            name = "subset (indices)" if key == "indices" else key
            raise ConfigError(f"cannot resume: the state's {name} is {state[key]!r}, and this stream's is {own[key]!r}")
    return validation.integer("the state's position", state["position"], 0, MAX_POSITION)
