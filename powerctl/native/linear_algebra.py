"""Products and M-matrix solves, written out because a LAPACK call costs more than the work at 20 users."""

import numba
import numpy as np

from powerctl.compiled import kernel, vector_kernel
from powerctl.native.lanes import add_rows, dot_row, set_row
from problems.checks import Matrix, Vector

# Unsigned indices spare Numba the check for negative ones, which would block SIMD.
_index = numba.uint64
_BLOCK = 96
# Up to this many users, an inverse costs less than the substitutions that LU factors would need.
_SMALL = 40


@vector_kernel
def multiply(matrix: Matrix, vector: Vector, out: Vector) -> None:
    if len(vector) <= _SMALL:
        for row in range(len(out)):
            out[row] = dot_row(matrix, row, vector)
        return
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
def _invert(matrix: Matrix) -> bool:
    """Gauss-Jordan elimination in place. On an M-matrix, only the pivots come from a subtraction."""
    size = _index(len(matrix))
    for pivot in range(size):
        if not matrix[pivot, pivot] > 0:
            return False
        inverse = 1 / matrix[pivot, pivot]
        # With a 0 here, the row operations leave the pivot's column alone, and it is scaled afterwards.
        matrix[pivot, pivot] = 0.0
        # The pivot's own weight is now 0. Four rows share a loop, because its branches cost the most.
        column, grouped = matrix[:, pivot], size - size % _index(4)
        for row in range(_index(0), grouped, _index(4)):
            group = column[row:]
            weights = -group[0] * inverse, -group[1] * inverse, -group[2] * inverse, -group[3] * inverse
            add_rows(matrix, row, pivot, weights)
            group[0], group[1], group[2], group[3] = weights
        for row in range(grouped, size):
            weight = -column[row] * inverse
            add_rows(matrix, row, pivot, (weight,))
            column[row] = weight
        set_row(matrix, pivot, matrix, pivot, inverse)
        matrix[pivot, pivot] = inverse
    return True


@kernel
def factor(diagonal: Vector, coupling: Matrix, factors: Matrix) -> bool:
    """LU factors or the inverse of ``diag(diagonal) - coupling``. False if it is not an M-matrix.

    It is one exactly when all pivots are positive, and then needs no row swaps. In radio terms, the SINRs
    ``1 / diagonal`` are then within reach of some powers.
    """
    users = len(diagonal)
    for row in range(users):
        set_row(factors, row, coupling, row, -1.0)
        factors[row, row] += diagonal[row]
    if users <= _SMALL:
        return _invert(factors)
    for start in range(0, users, _BLOCK):
        stop = min(start + _BLOCK, users)
        if not _eliminate(factors, start, stop):
            return False
        if stop < users:
            _update(factors, start, stop)
    return True


@vector_kernel
def substitute(factors: Matrix, wanted: Vector, vector: Vector) -> None:
    """Fill `vector` with the solution of the factored system."""
    if len(vector) <= _SMALL:
        multiply(factors, wanted, vector)
        return
    users = _index(len(vector))
    for row in range(users):
        total = wanted[row]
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
