"""Text for people: suggestions, sizes, and names that are safe to print."""

import difflib
import re
from collections.abc import Iterable

from queuesvc._base.errors import ConfigError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_MAX_LISTED = 30


def unknown(kind: str, name: object, choices: Iterable[str], where: str = "") -> ConfigError:
    """The error for a misspelt name, with the nearest choice if there is one, and otherwise the choices."""
    known = sorted(choices)
    near = difflib.get_close_matches(str(name), known, 1) or [c for c in known if c.lower() == str(name).lower()]
    if near:
        hint = f"did you mean {near[0]!r}?"
    elif known:
        hint = "choose from " + ", ".join(map(repr, known[:_MAX_LISTED]))
        if len(known) > _MAX_LISTED:
            hint += ", ..."
    else:
        hint = "there are none"
    return ConfigError(f"unknown {kind} {name!r}{' in ' + where if where else ''}; {hint}")


def printable(text: str, keep: str = "") -> str:
    """`text` with control characters, other than those in `keep`, escaped: a file's name cannot control a terminal."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def parse_bytes(value: object, name: str) -> int:
    """A byte count from an integer or from text such as `512MB`, `20G` or `1.5GiB`."""
    if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        return value
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*((?:[kmgt]i?)?)b?", str(value).strip().lower())
    if not match:
        raise ConfigError(f"{name} must be a size such as 512MB or 2GiB, not {value!r}")
    return int(float(match[1]) * _UNITS[match[2]])


def format_bytes(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"
