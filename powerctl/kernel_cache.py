"""A disk cache for kernels that never runs old code, and that a read-only install can do without.

Numba builds a kernel's callees and constants into its machine code, but only watches the kernel's own file.
"""

import hashlib
import inspect
import secrets
import sys
from collections.abc import Iterator
from contextlib import suppress
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile

# Numba compiles its own versions of these, and drops its cache when it is upgraded.
_LIBRARIES = {"numba", "llvmlite", "numpy", "scipy", *sys.stdlib_module_names}


def cached(dispatcher: Any) -> Any:
    """Keep a Numba function's machine code on disk, if there is anywhere to write."""
    # Numba raises RuntimeError where no folder is writable. With NUMBA_DISABLE_JIT there is no `py_func`.
    if hasattr(dispatcher, "py_func"):
        with suppress(RuntimeError):
            dispatcher._cache = _Cache(dispatcher)
    return dispatcher


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher.py_func)
        self._dispatcher = dispatcher
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _Files(self._cache_path, self._impl.filename_base, stamp)

    def _index_key(self, *arguments: Any) -> Any:
        ingredients = repr(list(_ingredients(self._dispatcher, (), set())))
        return super()._index_key(*arguments), hashlib.sha256(ingredients.encode()).hexdigest()

    def _guard_against_spurious_io_errors(self) -> suppress:
        # A full disk, or another user's files, should cost a compilation and not the run.
        return suppress(OSError)


class _Files(IndexDataCacheFile):  # type: ignore[misc]
    def _load_index(self) -> Any:
        # An old index may name a class that has since moved, and unpickling can raise nearly anything.
        with suppress(Exception):
            return super()._load_index()
        return {}

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            return super().load(key)

    def save(self, key: Any, data: Any) -> None:
        # Numba writes the index first and reuses file names, so a save cut short would point at old code.
        name = self._data_name(secrets.randbits(48))
        self._save_data(name, data)
        index = self._load_index() | {key: name}
        self._save_index(index)
        for file in Path(self._cache_path).glob(self._index_name.removesuffix("nbi") + "*.nbc"):
            if file.name not in index.values():
                file.unlink(missing_ok=True)


def _ingredients(value: Any, names: tuple[str, ...], seen: set[object]) -> Iterator[object]:
    """All that Numba would build in from `value`, for code that uses `names`. It holds no addresses."""
    if isinstance(value, Number | np.generic | str | bytes | None):
        yield value
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, tuple | list):
        yield getattr(value, "_fields", None), [list(_ingredients(part, names, seen)) for part in value]
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames
        yield from _ingredients(value.co_consts, names, seen)
    elif isinstance(value, ModuleType | type):
        yield getattr(value, "__name__", None)
        home = value.__name__ if isinstance(value, ModuleType) else value.__module__
        if home.partition(".")[0] not in _LIBRARIES and (value, names) not in seen:
            seen.add((value, names))
            used = (*names, "_fields", "_field_defaults")
            yield from _ingredients([getattr(value, name, None) for name in used], names, seen)
    elif isinstance(value, dict):
        yield from _ingredients(sorted(value.items()), names, seen)
    elif isinstance(function := inspect.unwrap(value), FunctionType):
        yield function.__module__, function.__qualname__
        if function.__module__.partition(".")[0] not in _LIBRARIES and value not in seen:
            seen.add(value)
            names = _names(function.__code__)
            parts = [function.__code__, function.__defaults__, getattr(value, "targetoptions", None)]
            parts += [cell.cell_contents for cell in function.__closure__ or ()]
            parts += [function.__globals__.get(name) for name in names]
            yield from _ingredients(parts, names, seen)
    else:
        yield getattr(value, "__name__", None) or getattr(value, "name", None)


def _names(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that code uses, in its comprehensions and inner functions too."""
    inner = [name for part in code.co_consts if isinstance(part, CodeType) for name in _names(part)]
    return (*code.co_names, *inner)
