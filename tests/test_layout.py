"""The shape of the source tree, as docs/architecture.md describes it."""

import ast
import graphlib
from collections import Counter

import pytest

from support import REPO

# A group may import those before it.
LIBRARY = [
    *("_version", "_base"),
    *("_order", "_sample", "_storage", "_formats", "_decoders"),
    *("_recipes", "_wire", "_pickling", "_sources"),
    *("_config", "_serve", "_client", "__init__"),
    *("_preview", "_torch", "toolbox"),
    *("_daemon", "_cli"),
    *("torch", "ray", "__main__"),
]
WORKERS = [
    "__init__",
    "kernels",
    "decode",
    "transforms",
    "batches",
    "runtime",
    "batches",
    "check",
    "index_producer",
    "preprocess",
    "precompile",
]
ORDER = {"queuesvc": LIBRARY, "queuesvc_workers": WORKERS}
OPEN_TO_WORKERS = LIBRARY[: LIBRARY.index("_sources") + 1]
MAX_FILES_IN_A_FOLDER = 22


def source_files():
    """Each module's file, by its dotted name. A package is named `package.__init__`."""
    return {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for package in (REPO / "queuesvc", REPO / "workers" / "queuesvc_workers")
        for path in package.rglob("*.py")
    }


def imported_names(path):
    """Imports inside functions, and those only for type checking, count too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    """For each module, the project's modules and the other libraries that it imports."""
    files = source_files()

    def module_of(name):
        found = next((each for each in (name, f"{name}.__init__") if each in files), None)
        return found or (module_of(name.rpartition(".")[0]) if "." in name else name)

    return {module: set(map(module_of, imported_names(path))) - {module} for module, path in files.items()}


def may_import(module, imported):
    package, group = module.split(".")[:2]
    if "." not in imported:
        is_finish_kernel = (module, imported) == ("queuesvc._sample.finish_kernel", "llvmlite")
        return imported not in ("numba", "llvmlite") or package == "queuesvc_workers" or is_finish_kernel
    other_package, other_group = imported.split(".")[:2]
    if package != other_package:
        return package == "queuesvc_workers" and other_group in OPEN_TO_WORKERS
    return ORDER[package].index(other_group) <= ORDER[package].index(group)


def test_every_group_has_a_place_in_the_order(imports):
    groups = {tuple(module.split(".")[:2]) for module in imports}
    assert groups == {(package, group) for package, order in ORDER.items() for group in order}


def test_each_group_imports_only_those_before_it(imports):
    pairs = [(module, imported) for module in imports for imported in imports[module]]
    assert not [f"{module} imports {imported}" for module, imported in pairs if not may_import(module, imported)]


def test_imports_form_no_cycle(imports):
    order = list(graphlib.TopologicalSorter(imports).static_order())  # Raises an error that names the cycle.
    assert order.index("queuesvc._client.stream") < order.index("queuesvc._client.client")


def test_at_most_three_private_modules_are_outside_a_group():
    assert len(list((REPO / "queuesvc").glob("_[a-z]*.py"))) <= 3


def test_no_folder_has_many_more_than_twenty_files():
    paths = [*source_files().values(), *(REPO / "tests").rglob("*.py"), *(REPO / "benchmarks").rglob("*.py")]
    counts = Counter(path.parent for path in paths if path.name != "__init__.py")
    assert not {folder: count for folder, count in counts.items() if count > MAX_FILES_IN_A_FOLDER}
