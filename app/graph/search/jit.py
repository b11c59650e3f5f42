"""How the search's inner functions are compiled. Each is also plain Python, which helps in a debugger."""

from collections.abc import Callable
from typing import TypeVar, cast

from numba.extending import register_jitable

_Function = TypeVar("_Function", bound=Callable[..., object])

# Kernels allocate nothing, so they can go without reference counts, which would cost more than their work.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """Let compiled code call the function, inlined."""
    register = cast("Callable[..., Callable[[_Function], _Function]]", register_jitable)
    return register(forceinline=True, **OPTIONS)(function)
