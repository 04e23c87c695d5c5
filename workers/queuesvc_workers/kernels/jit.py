"""How every kernel is compiled.

Kernels use integer or strict float arithmetic, never `fastmath`, so that every CPU gives the same bytes.
"""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from queuesvc_workers.kernels.kernel_cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile on first use, and keep the machine code wherever Numba finds a folder to write in."""
    dispatcher = numba.njit(function, nogil=True, error_model="numpy")
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = KernelCache(function)  # What `cache=True` does, with another class.
    return cast(F, dispatcher)


def inline(function: F) -> F:
    """A small piece of a kernel, pasted into its callers."""
    return cast(F, numba.njit(function, inline="always", error_model="numpy"))
