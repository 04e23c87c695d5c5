"""The daemon's options. Each is a flag, a `QUEUESVC_*` variable, a TOML key and a keyword of `serve`."""

import dataclasses
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from queuesvc._base import validation
from queuesvc._base.errors import ConfigError
from queuesvc._base.limits import Limits
from queuesvc._base.text import parse_bytes
from queuesvc._wire.transport import DEFAULT_ADDRESS, Address

_MIN_MEMORY = 1_000_000


class Option(NamedTuple):
    metavar: str | None
    """None for a switch."""
    help: str
    read: Callable[[str, Any], Any]
    """From the option's name and its value, which may still be text, to the checked value."""


def _number(value: Any, kind: Callable[[str], object]) -> object:
    try:
        return kind(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _count(name: str, value: Any) -> int:
    return validation.integer(name, _number(value, int), 1)


def _workers(name: str, value: Any) -> int:
    return validation.integer(name, _number(value, int), 1, 4096)


def _bytes(name: str, value: Any) -> int:
    return validation.integer(name, parse_bytes(value, name), 0, 2**50)


def _memory(name: str, value: Any) -> int:
    if _bytes(name, value) < _MIN_MEMORY:
        raise ConfigError(f"{name} must be at least 1MB, not {value!r}")
    return _bytes(name, value)


def _switch(name: str, value: Any) -> bool:
    words = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}
    return validation.boolean(name, words.get(value.lower(), value) if isinstance(value, str) else value)


def _path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ConfigError(f"{name} must be a path, not {value!r}")
    return Path(os.path.expanduser(value))


def _bind(name: str, value: Any) -> Address:
    address = Address.parse(value, name)
    if address.scheme == "inproc":
        raise ConfigError(f"no trainer could reach {name} {value!r}; use tcp://HOST:PORT or ipc://PATH")
    return address


def _http(name: str, value: Any) -> Address:
    """A bare port means loopback."""
    text = str(value).removeprefix("http://")
    return Address.parse(f"127.0.0.1:{text.lstrip(':')}" if text.lstrip(":").isdigit() else text, name)


def _recipe(name: str, value: Any) -> Any:
    if not isinstance(value, str | list | tuple):
        raise ConfigError(f"{name} must be a name or a list of steps, not {value!r}")
    return value


def _size(name: str, value: Any) -> int | list[int]:
    """Text may be `112` or `112x96`."""
    return validation.size(
        name, [_number(side, int) for side in re.split(r"[x,]", value)] if isinstance(value, str) else value
    )


def _one_of(*choices: str) -> Callable[[str, Any], str]:
    return lambda name, value: validation.choice(name, value, choices)


_LIMITS = {
    "max_image_pixels": "pixels in one image",
    "max_image_bytes": "bytes in one record or sample",
    "max_batch_bytes": "bytes in one batch",
    "max_request_bytes": "bytes in one request from a client",
    "max_steps": "steps in one recipe",
    "max_streams": "streams open at once",
}

OPTIONS: dict[str, Option] = {
    "bind": Option(
        "ADDRESS",
        f"where to listen: tcp://HOST:PORT (port 0 picks one) or ipc://PATH (default: {DEFAULT_ADDRESS})",
        _bind,
    ),
    "workers": Option("N", "worker processes (default: the CPUs that affinity and the cgroup allow)", _workers),
    "recipe": Option("NAME", "a preset, or a recipe of the TOML file (default: by the data's format)", _recipe),
    "size": Option("N|HxW", "the size of samples (default: the recipe's)", _size),
    "memory": Option("SIZE", "bound on all samples in flight (default: 1GiB, at most an eighth of memory)", _memory),
    "cache": Option(
        "SIZE",
        "decoded images kept in memory; 0 turns off every cache of images (default: a quarter of memory)",
        _bytes,
    ),
    "cache_dir": Option("DIR", "folder for indexes and JPEG entry points (default: ~/.cache/queuesvc)", _path),
    "cache_dir_size": Option("SIZE", "bound on the cache folder (default: 20GB)", _bytes),
    "http": Option("HOST:PORT", "serve health checks, metrics and a status page", _http),
    "keys": Option("DIR", "encrypt, and admit only the clients whose CURVE keys are in DIR", _path),
    "allow_anyone": Option(None, "listen beyond this machine with no token and no keys", _switch),
    "sample_timeout_s": Option(
        "SECONDS",
        "replace a worker that spends longer on one record (default: 60)",
        lambda name, value: validation.seconds(name, _number(value, float)),
    ),
    "log_format": Option("plain|json", "the form of log lines (default: plain)", _one_of("plain", "json")),
    "log_level": Option(
        "LEVEL", "debug, info, warning or error (default: info)", _one_of("debug", "info", "warning", "error")
    ),
    **{
        limit.name: Option(
            "SIZE" if limit.name.endswith("bytes") else "N",
            f"maximum {_LIMITS[limit.name]} (default: {limit.default})",
            _bytes if limit.name.endswith("bytes") else _count,
        )
        for limit in dataclasses.fields(Limits)
    },
}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable_of(name: str) -> str:
    return "QUEUESVC_" + name.upper()
