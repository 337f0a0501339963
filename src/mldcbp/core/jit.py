"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Any:
    """Compile for our own thread pool: `parallel=True` can abort napari."""
    compiled = numba.njit(nogil=True, error_model="numpy")
    try:
        return numba.njit(nogil=True, error_model="numpy", cache=True)(function)
    except RuntimeError:  # neither the install nor the home folder is writable
        return compiled(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper of a kernel. Keep it in the kernel's file: numba's cache watches no other."""
    return numba.njit(forceinline=True, error_model="numpy")(function)
