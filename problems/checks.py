"""Turn a caller's arguments into checked, read-only numbers."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Vector: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = NDArray[np.float64]
# A caller passes a scalar or one value per user, and the field then holds a Vector. No static type says both.
PerUser: TypeAlias = Any

MAX_USERS = 10_000


def read_only(array: Vector) -> Vector:
    array.flags.writeable = False
    return array


def real_array(name: str, values: ArrayLike) -> Vector:
    """A C-ordered float copy of `values`."""
    try:
        if not np.iscomplexobj(values):
            return np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold real numbers in rows of equal length: {error}") from None
    raise ValueError(f"{name} is complex; for a channel h, pass its power gain abs(h) ** 2")


def _rule(positive: bool) -> str:
    return "finite and positive" if positive else "finite and at least 0"


def number(name: str, value: Any, *, positive: bool = False) -> float:
    """One finite number that is at least zero or, with `positive`, above it."""
    array = real_array(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be one number, not an array of shape {array.shape}")
    result = float(array)
    if not math.isfinite(result) or result < 0 or (positive and result == 0):
        raise ValueError(f"{name} is {value}; it must be {_rule(positive)}")
    return result


def per_user(name: str, values: ArrayLike, users: int, *, positive: bool = False) -> Vector:
    """A read-only vector of `users` numbers, from a scalar or one value per user."""
    array = real_array(name, values)
    if array.ndim == 0:
        return read_only(np.full(users, number(name, values, positive=positive)))
    if array.shape != (users,):
        raise ValueError(
            f"{name} has shape {array.shape} but the network has {users} users, shape ({users},): give one "
            "value per user or a scalar. If the gains have users as rows, transpose them"
        )
    valid = np.isfinite(array) & (array > 0 if positive else array >= 0)
    if not valid.all():
        user = int(valid.argmin())
        raise ValueError(f"{name} of user {user} is {array[user]:g}; it must be {_rule(positive)}")
    return read_only(array)


def square_gains(name: str, values: Any) -> Matrix:
    """A copy of a users × users matrix of linear gains."""
    if hasattr(values, "__len__") and getattr(values, "ndim", None) != 0 and len(values) > MAX_USERS:
        raise ValueError(f"{name} has {len(values):,} users; the limit is {MAX_USERS:,}")
    matrix = real_array(name, values)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(
            f"{name} has shape {matrix.shape}; it must be square, users × users, with at least one user. "
            "For an AP × user table use CellFree().uplink(gains_db)"
        )
    if not (matrix.min() >= 0 and matrix.max() < np.inf):
        row, column = np.argwhere(~(np.isfinite(matrix) & (matrix >= 0)))[0]
        value = matrix[row, column]
        cure = ". It looks like decibels: convert with 10 ** (gains_db / 10)" if value < 0 else ""
        raise ValueError(
            f"{name}[{row}, {column}], from user {column} into user {row}, is {value:g}; "
            f"a linear gain must be {_rule(False)}{cure}"
        )
    return matrix
