"""How kernels are compiled, and the clock that they read."""

import math
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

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


@cached
@numba.njit  # type: ignore[untyped-decorator]
def _now() -> float:
    with numba.objmode(now="float64"):
        now = _read_clock()
    return now  # noqa: RET504  (Numba allows no return inside the block)


@kernel
def stop_time(seconds: float) -> float:
    """The clock's reading `seconds` from now. Reading it takes the GIL, so only a finite limit does."""
    return seconds if seconds == math.inf else _now() + seconds


@kernel
def passed(stop: float) -> bool:
    return stop < math.inf and _now() > stop
