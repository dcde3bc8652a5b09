"""One step of the primal-dual interior-point method that solves a box's relaxation."""

import math

import numpy as np

from powerctl.compiled import vector_kernel
from powerctl.native.branch_and_bound.bound import Iterate, pull
from powerctl.native.branch_and_bound.curve import slope_and_bend
from powerctl.native.branch_and_bound.subroutine import subroutine
from powerctl.native.branch_and_bound.task import SumRate
from powerctl.native.derivatives import Derivatives, change, newton_matrix
from powerctl.native.linear_algebra import multiply, substitute_cholesky
from problems.checks import Matrix, Vector

# The most that one step moves any logarithm, because exponentials are far from linear.
_LONGEST_STEP = 3.0


@subroutine
def _ease(target: float) -> float:
    """By how much every row is loosened. Equalities would leave no interior, and their prices would soar."""
    return 1e-11 + 0.01 * target


@subroutine
def _give(now: Iterate, row: int) -> float:
    """A row's slack, and a little more, so that a tight constraint doesn't drown a faint user's curvature."""
    return now.slacks[row] + (1e-5 * now.prices[row] if row > len(now.shares) else 0.0)  # type: ignore[no-any-return]


@vector_kernel
def _add_levels(shares: Matrix, prices: Vector, stiffness: Vector, matrix: Matrix) -> None:
    """Add the priced levels' curvature, and each one's `stiffness` times its gradient's outer product."""
    for user in range(len(shares)):
        if prices[user]:
            share, stiff = shares[user], stiffness[user]
            for first in range(len(share)):
                scaled, row = (stiff - prices[user]) * share[first], matrix[first]
                for second in range(len(share)):
                    row[second] += scaled * share[second]
                row[first] += prices[user] * share[first]
                row[user] -= stiff * share[first]
                matrix[user, first] -= stiff * share[first]
            matrix[user, user] += stiff


@vector_kernel
def _cholesky(matrix: Matrix) -> None:
    """In place. A pivot that rounding has eaten is made huge, which leaves its column where it is."""
    for row in range(len(matrix)):
        for column in range(row + 1):
            total = matrix[row, column]
            for earlier in range(column):
                total -= matrix[row, earlier] * matrix[column, earlier]
            if column < row:
                matrix[row, column] = total / matrix[column, column]
            else:
                matrix[row, row] = math.sqrt(total) if total > 1e-15 * matrix[row, row] else 1e100


@subroutine
def direction(
    task: SumRate, at: Derivatives, now: Iterate, target: float, step: Vector, moves: Vector
) -> None:
    """The Newton step of the unknowns, and the `moves` of the excesses. The claims are eliminated first."""
    users, columns = len(task.noise), len(task.lower)
    matrix, work = np.zeros((columns, columns)), np.zeros((3, len(step) + len(moves)))
    pushes, stiffness, walls = work[0, : len(moves)], work[1, : len(moves)], work[2]
    for index in range(len(step)):
        step[index], walls[index] = 0.0, 1e200  # This holds an unknown that is fixed.
        if now.below[index]:
            down, up = now.unknowns[index] - now.lower[index], now.upper[index] - now.unknowns[index]
            step[index] = target / down - target / up
            walls[index] = now.below[index] / down + now.above[index] / up
    for row in range(len(moves)):
        if now.prices[row]:
            give = _give(now, row)
            stiffness[row] = now.prices[row] / give
            pushes[row] = now.prices[row] + target / give + stiffness[row] * (now.excess[row] - _ease(target))
    for user in range(users):
        if now.prices[user]:
            claim, slope, bend = columns + user, now.lines[0, user], 0.0
            if now.unknowns[claim] > now.lines[1, user]:
                slope, bend = slope_and_bend(task.own[user], now.unknowns[claim])
            wall = walls[claim] - task.weights[user] * min(bend, 0.0)
            step[claim] = (step[claim] + task.weights[user] * slope - pushes[user]) / (wall + stiffness[user])
            pushes[user] += stiffness[user] * step[claim]
            walls[claim] = wall / (
                wall + stiffness[user]
            )  # The share of a level's move that the slack takes.
            stiffness[user] *= walls[claim]
    if len(at.rows) > 1:
        newton_matrix(task.rows, at, now.prices[users:], stiffness[users:], math.inf, matrix)
    _add_levels(now.shares, now.prices, stiffness, matrix)
    slopes = np.empty(columns)
    pull(task, at, now, pushes, slopes)
    for column in range(columns):
        matrix[column, column] += walls[column]
        step[column] += slopes[column]
    _cholesky(matrix)
    substitute_cholesky(matrix, step[:columns])
    if len(at.rows) > 1:
        change(task.rows, at, step[:columns], moves[users:])
    multiply(now.shares, step[:users], moves[:users])
    for user in range(users):
        rise = step[user] - moves[user]
        moves[user] = step[columns + user] - walls[columns + user] * rise
        step[columns + user] = moves[user] + rise if now.prices[user] else 0.0


@subroutine
def advance(now: Iterate, target: float, step: Vector, moves: Vector) -> tuple[float, float]:
    """Go along a direction. Returns how far, and the mean product of a slack and its multiplier."""
    # The inverses of the longest steps that stay inside. They go 99% of that way, and at most a whole step.
    primal = dual = 0.99
    changes = np.zeros((3, len(step) + len(moves)))
    for index in range(len(step)):
        if now.below[index]:
            down, up = now.unknowns[index] - now.lower[index], now.upper[index] - now.unknowns[index]
            changes[0, index] = (target / now.below[index] - step[index]) / down - 1
            changes[1, index] = (target / now.above[index] + step[index]) / up - 1
            primal = max(primal, -step[index] / down, step[index] / up, abs(step[index]) / _LONGEST_STEP)
            dual = max(dual, -changes[0, index], -changes[1, index])
    for row in range(len(moves)):
        if now.prices[row]:
            aim = target / now.prices[row]
            changes[2, row] = (aim + now.excess[row] - _ease(target) + moves[row]) / _give(now, row)
            moves[row] = aim - now.slacks[row] * (1 + changes[2, row])
            primal, dual = max(primal, -moves[row] / now.slacks[row]), max(dual, -changes[2, row])
    primal, dual, total, count = 0.99 / primal, 0.99 / dual, 0.0, 0
    for index in range(len(step)):
        if now.below[index]:
            now.unknowns[index] += primal * step[index]
            now.below[index] *= 1 + dual * changes[0, index]
            now.above[index] *= 1 + dual * changes[1, index]
            total += now.below[index] * (now.unknowns[index] - now.lower[index])
            total, count = total + now.above[index] * (now.upper[index] - now.unknowns[index]), count + 2
    for row in range(len(moves)):
        if now.prices[row]:
            now.slacks[row] += primal * moves[row]
            now.prices[row] *= 1 + dual * changes[2, row]
            total, count = total + now.prices[row] * now.slacks[row], count + 1
    return min(primal, dual), total / max(count, 1)
