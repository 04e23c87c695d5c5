"""How every kernel is compiled.

Kernels use integer or strict float arithmetic, never `fastmath`, so that every CPU gives the same bytes.
Numba notices a change only in the file that defines a kernel: after editing a function that kernels in other
files call, run `make clean`.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile on first use, and keep the machine code wherever Numba finds a folder to write in."""
    try:
        return cast(F, numba.njit(function, cache=True, nogil=True, error_model="numpy"))
    except RuntimeError:
        return cast(F, numba.njit(function, nogil=True, error_model="numpy"))


def inline(function: F) -> F:
    """A small piece of a kernel, pasted into its callers."""
    return cast(F, numba.njit(function, inline="always", error_model="numpy"))
