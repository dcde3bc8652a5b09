"""Checks of the whole numbers that the discrete problems take."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from problems.checks import number, real_array

Integers: TypeAlias = NDArray[np.int64]


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    result = number(name, value)
    if not (result.is_integer() and low <= result <= high):
        raise ValueError(f"{name} is {value}; it must be a whole number from {low} to {high}")
    return int(result)


def whole_array(name: str, values: ArrayLike, low: int, high: int) -> Integers:
    """A read-only copy, of any shape, with every entry from `low` to `high`."""
    array = real_array(name, values)
    valid = (array >= low) & (array <= high) & (array == np.floor(array))
    if not valid.all():
        where = np.argwhere(~valid)[0].tolist()
        raise ValueError(
            f"{name}{where} is {array[tuple(where)]:g}; it must be a whole number from {low} to {high}"
        )
    result = array.astype(np.int64)
    result.flags.writeable = False
    return result


def whole_vector(name: str, values: ArrayLike, low: int, high: int) -> Integers:
    array = whole_array(name, values, low, high)
    if array.ndim != 1:
        raise ValueError(f"{name} must be a flat list, not of shape {array.shape}")
    return array
