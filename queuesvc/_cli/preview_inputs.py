"""What `queuesvc preview` reads: a state, a subset, and a daemon or the data for one."""

import argparse
import contextlib
import io
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from queuesvc._base import system, validation
from queuesvc._base.encoding import decode_text
from queuesvc._base.errors import ConfigError
from queuesvc._base.types import Array, JsonDict
from queuesvc._cli.options import options_from
from queuesvc._client.client import Client, connect
from queuesvc._config.options import OPTIONS, flag_of
from queuesvc._serve import serve

_ADDRESS = re.compile(r"(tcp|ipc)://.*|(\[[\w:.%]+\]|[\w.-]+):\d+")
_WORKERS = 2
_PRIVATE: JsonDict = {"bind": None, "http": None, "keys": None, "cache": 0, "log_level": "error"}
"""The file and the variables may be those of a daemon that is running, whose ports and keys are its own."""


def read_state(path: Path) -> JsonDict:
    hint = "write it with json.dump(stream.state_dict(), file)"
    try:
        state = json.loads(_bytes_of(path))
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise ConfigError(f"{str(path)!r} is not JSON ({error}); {hint}") from None
    if not isinstance(state, dict) or not {"version", "position"} <= state.keys():
        raise ConfigError(f"{str(path)!r} is not a stream's state; {hint}")
    return state


def dataset_in(state: JsonDict) -> Any:
    """The name of a state's dataset, or its mixture."""
    try:
        return dict(state["mixture"]) if "mixture" in state else state.get("dataset")
    except (TypeError, ValueError):
        raise ConfigError("the state's mixture is not a list of names with their weights") from None


def read_indices(path: Path) -> Array:
    data = _bytes_of(path)
    try:
        if data.startswith(b"\x93NUMPY"):
            values = np.load(io.BytesIO(data), allow_pickle=False)
            if values.dtype == bool:
                return values
        else:
            text = decode_text(data, str(path)).strip().removeprefix("[").removesuffix("]")
            values = [int(word) for word in text.replace(",", " ").split()]
    except (ValueError, EOFError) as error:
        raise ConfigError(f"{str(path)!r} must be a .npy file or a list of integers: {error}") from None
    return validation.record_indices(repr(str(path)), values)


def read_size(text: str) -> Any:
    return OPTIONS["size"].read("--size", text)


def name_or_json(flag: str, text: str | None) -> Any:
    if text is None or not text.lstrip().startswith(("[", "{")):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{flag} must be a name or JSON: {error}") from None


@contextlib.contextmanager
def client_for(args: argparse.Namespace, stream_options: JsonDict) -> Iterator[Client]:
    """A private daemon takes a recipe's name and the size out of `stream_options`, as `serve` would take its flags."""
    options = options_from(args)
    if args.source is None and "python" not in options:
        raise ConfigError("there is nothing to preview: give a data path, a .toml file or a daemon's address")
    with contextlib.ExitStack() as stack:
        if args.source and _ADDRESS.fullmatch(args.source) and not os.path.exists(args.source):
            if options:
                flag = flag_of(next(iter(options)))
                raise ConfigError(f"{flag} is for a data path; a running daemon has its own configuration")
            address, keys = args.source, args.keys
        else:
            if not isinstance(stream_options.get("recipe"), list):
                options |= {name: stream_options.pop(name, None) for name in ("recipe", "size")}
            own = _PRIVATE | {"workers": min(_WORKERS, system.usable_cpus())}
            address, keys = stack.enter_context(serve(args.source, **own | options)).address, None
        yield stack.enter_context(connect(address, timeout_s=args.timeout_s, keys=keys))


def _bytes_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {str(path)!r}: {error.strerror}") from None
