"""Compiled kernels are used again only while they are whole and all their sources are as they were."""

import ast
import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from queuesvc_workers.kernels import kernel_cache, resize
from support import REPO

MODULES = {
    "__init__": "",
    "constants": "FACTOR = 2\n",
    "unrelated": "",
    "helper": """
from queuesvc_workers.kernels.jit import inline
from toy import (
    constants,
)

@inline
def scaled(x):
    return x * constants.FACTOR
""",
    "main": """
from queuesvc_workers.kernels.jit import kernel
from toy.helper import scaled

@kernel
def compute(x):
    return scaled(x) + 1
""",
}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A package with a kernel, which counts as part of the project."""
    (tmp_path / "toy").mkdir()
    for name, text in MODULES.items():
        (tmp_path / "toy" / f"{name}.py").write_text(text)
    monkeypatch.setattr(kernel_cache, "_PACKAGES", (*kernel_cache._PACKAGES, "toy"))
    monkeypatch.setattr("numba.core.config.CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return tmp_path / "toy"


def start(package):
    """As a new process would: the kernel's result for 10, and whether it had to be compiled."""
    for cached in (kernel_cache.sources_digest, kernel_cache._read, kernel_cache._file_of):
        cached.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(package.parent)
        compute = importlib.import_module("toy.main").compute
        result = compute(10)
    for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
        del sys.modules[name]
    return result, "compiled" if compute.stats.cache_misses else "loaded"


def stored(folder):
    return sorted(folder.rglob("*.nb*"))


def test_change_in_an_indirect_import_compiles_again_and_leaves_no_old_file(toy):
    assert [start(toy), start(toy)] == [(21, "compiled"), (21, "loaded")]
    (toy / "constants.py").write_text("FACTOR = 3\n")
    assert [start(toy), start(toy)] == [(31, "compiled"), (31, "loaded")]
    (toy / "main.py").write_text(MODULES["main"].replace("def compute", "def renamed") + "compute = renamed\n")
    (toy / "__pycache__" / f"main.compute-5.{kernel_cache._PYTHON}.nbi").touch()  # As Numba itself names them.
    assert start(toy) == (31, "compiled")
    assert len(stored(toy)) == 1


def test_times_paths_and_other_modules_do_not_matter(toy, tmp_path):
    start(toy)
    moved = shutil.copytree(toy, tmp_path / "elsewhere" / "toy", copy_function=shutil.copy)
    (moved / "unrelated.py").write_text("OTHER = 1\n")
    assert start(moved) == (21, "loaded")


def test_any_damage_means_compiling_again(toy):
    start(toy)
    (path,) = stored(toy)
    whole = path.read_bytes()
    for damaged in (b"", whole[:-1], bytes(len(whole)), whole[:1000] + bytes(512) + whole[1512:]):
        path.write_bytes(damaged)
        assert [start(toy), start(toy)] == [(21, "compiled"), (21, "loaded")]


def test_numbas_variable_chooses_the_folder(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path / "kernels"))
    assert [start(toy), start(toy)] == [(21, "compiled"), (21, "loaded")]
    assert (len(stored(tmp_path / "kernels")), stored(toy)) == (1, [])


@pytest.mark.parametrize("failing", ["tempfile.TemporaryFile", "pathlib.Path.write_bytes"], ids=["read-only", "full"])
def test_kernels_run_where_they_cannot_be_kept(toy, monkeypatch, failing):
    def fail(*arguments, **options):
        raise OSError("cannot write")

    monkeypatch.setattr(failing, fail)
    assert (start(toy), stored(toy)) == ((21, "compiled"), [])


def test_search_finds_every_import_that_a_parser_finds():
    for path in REPO.glob("workers/**/*.py"):
        modules = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                modules |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            elif isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
        assert set(filter(None, map(kernel_cache._file_of, modules))) <= set(kernel_cache._read(path)[1]), path


def test_a_kernel_depends_on_few_files():
    names = {path.name for path in kernel_cache.reachable_sources(Path(resize.__file__))}
    assert {"resize.py", "jit.py", "vectors.py"} <= names
    assert not names & {"client.py", "worker.py", "pipeline.py"}


def test_loading_a_kernel_does_not_import_the_compilers_library(toy):
    start(toy)
    script = "import sys; from toy.main import compute; print(compute(10), 'numba.np.linalg' in sys.modules)"
    script = f"from queuesvc_workers.kernels import kernel_cache; kernel_cache._PACKAGES += ('toy',); {script}"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=toy.parent, text=True) == "21 False\n"
