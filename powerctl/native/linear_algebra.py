"""Products and M-matrix solves, written out because a LAPACK call costs more than the work at 20 users."""

import numba
import numpy as np

from powerctl.compiled import kernel, vector_kernel
from problems.checks import Matrix, Vector

# Unsigned indices spare Numba the check for negative ones, which would block SIMD.
_index = numba.uint64
_BLOCK = 96


@vector_kernel
def multiply(matrix: Matrix, vector: Vector, out: Vector) -> None:
    for row in range(len(out)):
        total = 0.0
        for column in range(len(vector)):
            total += matrix[row, column] * vector[column]
        out[row] = total


@vector_kernel
def multiply_transposed(matrix: Matrix, vector: Vector, out: Vector) -> None:
    for column in range(len(out)):
        out[column] = 0.0
    for row in range(len(vector)):
        weight = vector[row]
        for column in range(len(out)):
            out[column] += matrix[row, column] * weight


@kernel
def copy(source: Vector, out: Vector) -> None:
    # Slice assignment would take seconds to compile.
    for index in range(len(out)):
        out[index] = source[index]


@vector_kernel
def _eliminate(factors: Matrix, start: int, stop: int) -> bool:
    """Eliminate columns `start` to `stop`, leaving the block below and to the right of them untouched."""
    users = len(factors)
    for pivot in range(_index(start), _index(stop)):
        if not factors[pivot, pivot] > 0:
            return False
        inverse = 1 / factors[pivot, pivot]
        factors[pivot, pivot] = inverse
        after = pivot + _index(1)
        for row in range(after, _index(users)):
            multiplier = factors[row, pivot] * inverse
            factors[row, pivot] = multiplier
            for column in range(after, _index(users if row < stop else stop)):
                factors[row, column] -= multiplier * factors[pivot, column]
    return True


@kernel
def _update(factors: Matrix, start: int, stop: int) -> None:
    """Apply eliminated columns to the rest of the matrix, through BLAS."""
    rest = len(factors) - stop
    upper = np.empty((stop - start, rest))
    for pivot in range(start, stop):
        copy(factors[pivot, stop:], upper[pivot - start])
    for top in range(stop, len(factors), 4 * _BLOCK):
        lower = np.empty((min(4 * _BLOCK, len(factors) - top), stop - start))
        for row in range(len(lower)):
            copy(factors[top + row, start:stop], lower[row])
        product = np.dot(lower, upper)
        for row in range(len(lower)):
            target = factors[top + row, stop:]
            for column in range(rest):
                target[column] -= product[row, column]


@kernel
def factor(diagonal: Vector, coupling: Matrix, factors: Matrix) -> bool:
    """LU factors of ``diag(diagonal) - coupling``. False if it is not an M-matrix.

    It is one exactly when all pivots are positive, and then needs no row swaps. In radio terms, the SINRs
    ``1 / diagonal`` are then within reach of some powers.
    """
    users = len(diagonal)
    for row in range(users):
        for column in range(users):
            factors[row, column] = -coupling[row, column]
        factors[row, row] += diagonal[row]
    for start in range(0, users, _BLOCK):
        stop = min(start + _BLOCK, users)
        if not _eliminate(factors, start, stop):
            return False
        if stop < users:
            _update(factors, start, stop)
    return True


@vector_kernel
def substitute(factors: Matrix, vector: Vector) -> None:
    """Solve the factored system in place."""
    users = _index(len(vector))
    for row in range(users):
        total = vector[row]
        for column in range(row):
            total -= factors[row, column] * vector[column]
        vector[row] = total
    for back in range(users):
        row = users - back - _index(1)
        total = vector[row]
        for column in range(row + _index(1), users):
            total -= factors[row, column] * vector[column]
        vector[row] = total * factors[row, row]


@vector_kernel
def substitute_cholesky(lower: Matrix, vector: Vector) -> None:
    """Solve ``lower @ lower.T`` in place."""
    size = _index(len(vector))
    for row in range(size):
        total = vector[row]
        for column in range(row):
            total -= lower[row, column] * vector[column]
        vector[row] = total / lower[row, row]
    for back in range(size):
        row = size - back - _index(1)
        value = vector[row] = vector[row] / lower[row, row]
        for column in range(row):
            vector[column] -= lower[row, column] * value
