"""Prints the public names, signatures and flags of whichever release is on the path, as JSON."""

import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import re
import runpy
from unittest import mock

import queuesvc

MODULES = ("queuesvc", "queuesvc.torch", "queuesvc.toolbox", "queuesvc.ray")
MADE_BY_FUNCTIONS = ("Client", "Daemon", "Evaluation", "InputQueue", "Stream")  # Their constructors are private.
PROTOCOLS = ("__enter__", "__exit__", "__iter__", "__next__", "__len__", "__getitem__", "__call__")


def is_ours(value):
    return getattr(value, "__module__", "").startswith("queuesvc")


def parameters(function):
    """Each as its name, its kind, and its default or None."""
    return [
        [
            each.name,
            each.kind.name,
            None if each.default is each.empty else re.sub(r" at 0x\w+", "", repr(each.default)),
        ]
        for each in inspect.signature(function).parameters.values()
    ]


def entries(name, value):
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from entries(f"{name}.{member}", getattr(value, member))
    elif inspect.isclass(value):
        yield from class_entries(name, value)
    elif inspect.isroutine(value):
        yield name, {"parameters": parameters(value)}
    else:
        yield name, {"value": value} if isinstance(value, int) else {}


def class_entries(name, cls):
    yield name, {}
    for base in cls.__mro__[1:]:
        if issubclass(base, Exception | tuple):
            yield f"{name} is a {base.__name__}", {}
    if is_ours(cls.__init__) and cls.__name__ not in MADE_BY_FUNCTIONS:
        yield f"{name}()", {"parameters": parameters(cls)}
    for base in reversed([base for base in cls.__mro__ if is_ours(base)]):
        fields = [field.name for field in dataclasses.fields(base)] if dataclasses.is_dataclass(base) else []
        for member in [*vars(base), *inspect.get_annotations(base), *fields]:
            if not member.startswith("_") or member in PROTOCOLS:
                value = getattr(cls, member, None)
                is_method = inspect.isroutine(value) and is_ours(value) and callable(value)
                yield f"{name}.{member}", {"parameters": parameters(value)} if is_method else {}


def help_of(*command):
    text = io.StringIO()
    argv = ["queuesvc", *command, "--help"]
    with mock.patch("sys.argv", argv), contextlib.redirect_stdout(text), contextlib.suppress(SystemExit):
        runpy.run_module("queuesvc", run_name="__main__")
    return text.getvalue()


def main():
    names = {}
    for module in MODULES:
        names.update(entries(module, importlib.import_module(module)))
    commands = re.findall(r"^    (\w+) ", help_of(), re.MULTILINE)
    flags = [
        f"{each} {flag}" for each in commands for flag in re.findall(r"(?:^  |, )(--?[\w-]+)", help_of(each), re.M)
    ]
    print(json.dumps({"names": names, "flags": flags, "package": queuesvc.__file__}))


if __name__ == "__main__":
    main()
