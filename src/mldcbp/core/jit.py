"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Nothing calls a kernel from C, and each wrapper takes time to compile.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile for our own thread pool: `parallel=True` can abort napari.

    Write it in plain loops. Each numpy function or array expression in it adds up to a second
    to the first run after installing.
    """
    try:
        return numba.njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the install nor the home folder is writable
        return numba.njit(nogil=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a kernel's helper. Keep it in the kernel's file: numba's cache watches no other.

    It cannot be called from Python.
    """
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
