"""How the codecs' loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, and cache on disk if a folder is writable.

    The cache watches only the kernel's own file, so keep there all that the kernel calls or reads.
    """
    dispatcher = njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    return cast(Function, dispatcher)
