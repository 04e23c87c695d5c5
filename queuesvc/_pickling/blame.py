"""Finds the attribute that keeps an object from being pickled."""

import functools
import io
import types
from collections.abc import Iterator, Mapping
from typing import Any

import cloudpickle

from queuesvc._base.errors import ConfigError

_MAX_DEPTH = 20


class _Discard(io.RawIOBase):
    def write(self, data: Any) -> int:
        return memoryview(data).nbytes


def cannot_send(objects: Mapping[str, object], error: Exception, otherwise: str) -> ConfigError:
    """The error for `objects`, by the names that the user knows them by. `otherwise` is a last way out."""
    path, culprit = next(iter(objects.items()))
    members: Iterator[tuple[str, object]] = iter(objects.items())
    seen: set[int] = set()
    for _ in range(_MAX_DEPTH):
        found = next((member for member in members if id(member[1]) not in seen and _fails(member[1])), None)
        if found is None:
            break
        path, culprit = found
        seen.add(id(culprit))
        members = _members(path, culprit)
    kind = f"{type(culprit).__module__}.{type(culprit).__qualname__}".removeprefix("builtins.")
    return ConfigError(
        f"{path} cannot be sent to a worker, because this {kind} cannot be pickled ({error}). Create it on first "
        f"use inside __getitem__, or leave it out in __getstate__, or {otherwise}"
    )


def _fails(value: object) -> bool:
    try:
        cloudpickle.dump(value, _Discard())
    except Exception:
        return True
    return False


def _members(path: str, value: Any) -> Iterator[tuple[str, object]]:
    """What pickling `value` would pickle, as far as the user could name it."""
    if isinstance(value, Mapping):
        yield from ((f"{path}[{key!r}]", member) for key, member in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"{path}[{number}]", member) for number, member in enumerate(value))
    elif isinstance(value, types.MethodType):
        yield f"{path}.__self__", value.__self__
    elif isinstance(value, functools.partial):
        yield from ((f"{path}.{name}", getattr(value, name)) for name in ("func", "args", "keywords"))
    elif isinstance(value, types.FunctionType):
        yield from ((f"the variable {name}, used by {path},", member) for name, member in _variables(value))
    elif isinstance(value, type):
        yield from ((f"{value.__name__}.{name}", member) for name, member in vars(value).items() if name != "_abc_impl")
        yield from ((base.__name__, base) for base in value.__bases__)
    elif not type(value).__module__.startswith(("multiprocessing.", "threading", "queue")):  # Their insides say less.
        yield from ((f"{path}.{name}", member) for name, member in _state(value).items())
        yield type(value).__name__, type(value)


def _variables(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    code = function.__code__
    yield from ((name, function.__globals__[name]) for name in code.co_names if name in function.__globals__)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if name != "__class__":
            yield name, cell.cell_contents


def _state(value: Any) -> Mapping[str, object]:
    try:
        state = value.__getstate__()
    except Exception:
        return {}
    if isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], dict):  # It has __slots__.
        return (state[0] or {}) | state[1]
    return state if isinstance(state, dict) else {}
