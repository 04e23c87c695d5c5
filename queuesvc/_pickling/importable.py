"""Tells whether another process with this `sys.path` would get the same module by importing its name."""

import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


def is_importable(module: ModuleType) -> bool:
    """Modules with no source file are taken to be: they are built in, or made by a library as it is imported."""
    file = vars(module).get("__file__")
    if not file or not file.endswith(".py") or module.__name__ == "__main__":
        return True
    parts = module.__name__.split(".")
    spec = _find(parts[0], None)
    if spec is not None and spec.origin is not None and len(parts) > 1:
        return True  # A real package may provide its modules in any way.
    for count in range(2, len(parts) + 1):
        if spec is None or spec.submodule_search_locations is None:
            return False
        spec = _find(".".join(parts[:count]), list(spec.submodule_search_locations))
    if spec is None or spec.origin is None:
        return False
    return not spec.has_location or os.path.realpath(spec.origin) == os.path.realpath(file)


def _find(name: str, path: list[str] | None) -> ModuleSpec | None:
    """`importlib.util.find_spec` would answer from `sys.modules`."""
    specs = (finder.find_spec(name, path) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return next(filter(None, specs), None)
