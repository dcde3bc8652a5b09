"""How kernels are compiled, and the clock that they read.

A kernel that Python calls returns numbers or one array. If Ctrl-C is pending, Numba crashes on handing over a
named tuple, and raises SystemError for a tuple of arrays.
"""

import math
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import cgutils
from numba.extending import intrinsic

from powerctl.kernel_cache import cached

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, cache on disk, and release the GIL."""
    return cast(Function, cached(numba.njit(function, nogil=True, error_model="numpy")))


def inner_kernel(function: Function) -> Function:
    """A short kernel that is merged into its callers, since a call counts references to its arrays."""
    return cast(Function, cached(numba.njit(function, nogil=True, error_model="numpy", forceinline=True)))


def vector_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered, which lets them use SIMD. NaN and infinity keep their meaning."""
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    return cast(Function, cached(numba.njit(function, **options)))


def _read_clock() -> float:
    # Entering a Python function lets the interpreter raise a pending Ctrl-C.
    return time.perf_counter()


@intrinsic  # type: ignore[untyped-decorator]
def _now(_: Any) -> Any:
    """Call `_read_clock` from a kernel. Numba's `objmode` garbles a pending Ctrl-C, or crashes on it."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        python = context.get_python_api(builder)
        lock = python.gil_ensure()

        def checked(answer: Any) -> Any:
            with builder.if_then(cgutils.is_null(builder, answer), likely=False):
                python.gil_release(lock)
                context.call_conv.return_exc(builder)
            return answer

        module = checked(python.import_module(context.insert_const_string(builder.module, __name__)))
        reading = python.call_method(module, "_read_clock")
        python.decref(module)
        now = python.float_as_double(checked(reading))
        python.decref(reading)
        python.gil_release(lock)
        return now

    return numba.float64(), emit


@kernel
def stop_time(seconds: float) -> float:
    """The clock's reading `seconds` from now. Reading it takes the GIL, so only a finite limit does."""
    return seconds if seconds == math.inf else _now() + seconds


@kernel
def passed(stop: float) -> bool:
    return stop < math.inf and _now() > stop
