"""The options that `set_options` can change, and which of them were in force at a position."""

import copy
import enum
import json
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError
from queuesvc._base.text import unknown
from queuesvc._base.types import JsonDict
from queuesvc._wire.messages import MAX_HEADER_BYTES

_DEFAULTS: JsonDict = {"recipe": None, "size": None, "control": 0}
_REMEMBERED_CHANGES = 64


class Options:
    """Where a method takes or gives None, it stands for the options that the stream was opened with."""

    def __init__(self, opened_with: Mapping[str, Any]) -> None:
        self._initial = _checked(_DEFAULTS | {name: opened_with[name] for name in _DEFAULTS if name in opened_with})
        self._changes: deque[tuple[int, JsonDict | None]] = deque([(0, None)], _REMEMBERED_CHANGES)
        """Each with the position from which it holds."""

    def values(self, options: JsonDict | None) -> JsonDict:
        return copy.deepcopy(options or self._initial)

    @property
    def current(self) -> JsonDict | None:
        return self._changes[-1][1]

    def changed(self, changes: Mapping[str, Any]) -> JsonDict:
        """The current options with these changes, checked."""
        return _checked(self.values(self.current) | dict(changes))

    def record(self, position: int, options: JsonDict | None) -> None:
        self._changes.append((position, options))

    def forget_earlier(self) -> None:
        """After a seek, positions no longer tell which batches came first."""
        self._changes = deque([(0, self.current)], _REMEMBERED_CHANGES)

    def at(self, position: int | None) -> JsonDict | None:
        """Those of the batch that starts at `position`, which may have been taken already. None is the next one."""
        earlier = (options for start, options in reversed(self._changes) if position is None or start <= position)
        return copy.deepcopy(next(earlier, self._changes[0][1]))


def saved_in(state: Mapping[str, Any]) -> JsonDict | None:
    if (saved := state.get("options")) is None:
        return None
    if not isinstance(saved, Mapping):
        raise ConfigError(f"cannot resume: the state's options are {validation.shown(saved)}, and not a dict")
    return _checked(_DEFAULTS | dict(saved))


def _checked(options: JsonDict) -> JsonDict:
    for name in options:
        if name not in _DEFAULTS:
            raise unknown("option", name, _DEFAULTS, "set_options")
    return {
        "recipe": json_copy("recipe", options["recipe"], MAX_HEADER_BYTES),
        "size": None if options["size"] is None else validation.size("size", options["size"]),
        "control": validation.integer("control", options["control"]),
    }


def json_copy(name: str, value: Any, max_bytes: int) -> Any:
    """A copy of `value` made of nothing but what the wire can carry."""

    def simplify(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        if isinstance(item, enum.Enum):
            return item.value
        if isinstance(item, Mapping):
            return dict(item)
        raise TypeError(f"{item!r:.200} is not a number, text, list or dict")

    try:
        text = json.dumps(value, default=simplify)
        if len(text) > max_bytes:
            raise ValueError(f"it takes {len(text)} bytes, and the daemon reads at limit {max_bytes}")
        # msgpack has no integers beyond 64 bits.
        return json.loads(text, parse_int=lambda digits: int(digits) if len(digits) < 19 else float(digits))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"cannot send the {name}: {error}") from None
