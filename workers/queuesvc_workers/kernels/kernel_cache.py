"""Keeps compiled kernels on disk, in the folder that Numba chooses but in a format of our own.

Numba's own files go stale only when the file that defines a kernel changes, though the machine code includes helpers
and constants from other files, and a damaged one raises or crashes. Here each compiled signature is one file:

    name     MODULE.KERNEL.pyXY.SOURCES.VARIANT.nbc
    content  the SHA-256 of the name and the pickle, then the pickle of Numba's key and the machine code

SOURCES is a digest of the kernel's module and of all that it imports from this project, directly or not. VARIANT is a
digest of the signature and the CPU. A file that is missing or fails its checksum means compiling again.
"""

import contextlib
import functools
import hashlib
import importlib.util
import inspect
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_FORMAT_VERSION = 1
_PYTHON = f"py{sys.version_info.major}{sys.version_info.minor}{sys.abiflags}"
_CHECKSUM_BYTES = 32
_PACKAGES = ("queuesvc", "queuesvc_workers")
# Every worker reads these files as it starts, so they are searched, not parsed. Imports here are absolute.
_IMPORT = re.compile(r"^ *(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)


class KernelCache(FunctionCache):
    """Raises `RuntimeError` if Numba finds no folder to write in."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _KernelFiles(Path(self.cache_path), Path(inspect.getfile(function)), function.__qualname__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it can compile, SciPy included, which is a fifth of a worker's start.
        # Machine code needs only the runtime, and compiling imports the rest for itself.
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk costs only the next start's time.
            super().save_overload(signature, compiled)


class _KernelFiles:
    """The files of one kernel. It stands in for Numba's `IndexDataCacheFile`."""

    def __init__(self, folder: Path, source: Path, kernel: str) -> None:
        self._folder, self._module, self._sources = folder, source.stem, sources_digest(source)
        self._kernel = kernel.replace("<locals>.", "")

    def load(self, key: Any) -> Any:
        path = self._path(key)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        checksum, pickled = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, pickled):
            return None
        stored_key, code = pickle.loads(pickled)
        return code if stored_key == key else None

    def save(self, key: Any, code: Any) -> None:
        for other in self._folder.glob(f"{self._module}.*.{_PYTHON}.*nb[ci]*"):
            if f".{self._sources}." not in other.name:
                with contextlib.suppress(OSError):
                    other.unlink()
        path, pickled = self._path(key), dumps((key, code))
        draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
        try:
            draft.write_bytes(_checksum(path, pickled) + pickled)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        variant = _short_digest(repr(key))
        return self._folder / f"{self._module}.{self._kernel}.{_PYTHON}.{self._sources}.{variant}.nbc"


@functools.cache
def sources_digest(source: Path) -> str:
    """Depends on the text of the sources and on the compiler's version, and not on where the files are or their age."""
    texts = sorted(_read(path)[0] for path in reachable_sources(source))
    return _short_digest(repr((_FORMAT_VERSION, numba.__version__, llvmlite.__version__, texts)))


def reachable_sources(source: Path) -> set[Path]:
    """The file, and every file of the project that it imports, directly or not."""
    found, waiting = set(), [source]
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            waiting += _read(path)[1]
    return found


@functools.cache
def _read(source: Path) -> tuple[str, list[Path]]:
    """A file's digest, and the project's files that it imports."""
    text = source.read_text("utf-8")
    modules = set()
    for parent, imported in _IMPORT.findall(text):
        names = re.findall(r"[\w.]+", imported)
        # In `from parent import name`, the name may be a module too.
        modules |= {parent, *(f"{parent}.{name}" for name in names)} if parent else set(names)
    return _short_digest(text), [path for module in modules if (path := _file_of(module))]


@functools.cache
def _file_of(module: str) -> Path | None:
    package, *parts = module.split(".")
    spec = importlib.util.find_spec(package) if package in _PACKAGES else None
    if spec is None or spec.origin is None:
        return None
    base = Path(spec.origin).parent.joinpath(*parts)
    return next((path for path in (base / "__init__.py", Path(f"{base}.py")) if path.is_file()), None)


def _short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _checksum(path: Path, pickled: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + pickled).digest()
