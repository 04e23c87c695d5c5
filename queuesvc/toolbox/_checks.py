"""Checks of arguments that several toolbox calls share."""

import numpy as np

from queuesvc._errors import ConfigError


def whole_number(name: str, value: object, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ConfigError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)
