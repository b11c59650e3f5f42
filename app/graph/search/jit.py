"""How the search's inner functions are compiled. With NUMBA_DISABLE_JIT=1 they run as plain Python."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

_Function = TypeVar("_Function", bound=Callable[..., object])
_Decorator = Callable[..., Any]

# Higher levels unroll loops that run a few times each: twice the time to compile, and no faster.
os.environ.setdefault("NUMBA_OPT", "1")
cast("_Decorator", numba.core.config.reload_config)()

# Kernels allocate nothing, so they can go without reference counts, which would cost more than their work.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """Let compiled code call the function, inlined."""
    return cast("_Function", cast("_Decorator", register_jitable)(forceinline=True, **_OPTIONS)(function))


def spliced(function: _Function) -> _Function:
    """As `kernel`, for a large function with one caller: it is compiled there, and not also by itself."""
    return cast("_Function", cast("_Decorator", numba.njit)(function, inline="always"))


def entry(function: _Function, *, cache: bool) -> _Function:
    """Compile the function for Python to call. It runs without the GIL."""
    return cast("_Function", cast("_Decorator", numba.njit)(function, cache=cache, nogil=True, **_OPTIONS))
