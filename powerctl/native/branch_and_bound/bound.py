"""A true bound on a box of levels, from any point and any prices of at least 0."""

import math
from typing import NamedTuple

import numpy as np

from powerctl.native.branch_and_bound.curve import best_profit
from powerctl.native.branch_and_bound.subroutine import subroutine
from powerctl.native.branch_and_bound.task import SumRate
from powerctl.native.derivatives import Derivatives, evaluate, gradient
from powerctl.native.linear_algebra import multiply, multiply_transposed
from problems.checks import Matrix, Vector


class Iterate(NamedTuple):
    #: The columns, then the claims. Each has its limits, and a multiplier for each of those.
    unknowns: Vector
    lower: Vector
    upper: Vector
    below: Vector
    above: Vector
    #: For each user's ``claim - level``, then for each row. A price of 0 marks one that is left out.
    excess: Vector
    prices: Vector
    slacks: Vector
    #: Each user's share in what each other one hears.
    shares: Matrix
    #: Each envelope's slope and end.
    lines: Matrix


@subroutine
def pull(task: SumRate, at: Derivatives, now: Iterate, prices: Vector, out: Vector) -> None:
    """The gradient, over the columns, of the priced levels less the priced rows."""
    users = len(task.noise)
    multiply_transposed(now.shares, prices[:users], out[:users])
    for column in range(len(out)):
        out[column] = prices[column] - out[column] if column < users else 0.0
    if len(at.rows) > 1:
        pressure = np.empty(len(out))
        gradient(task.rows, at, prices[users:], pressure)
        for column in range(len(out)):
            out[column] -= pressure[column]


@subroutine
def survey(task: SumRate, at: Derivatives, now: Iterate, levels: Vector) -> float:
    """Fill in the levels, the shares and the excesses. Returns the worst constraint of the problem itself."""
    users, columns, worst = len(task.noise), len(task.lower), 0.0
    if len(at.rows) > 1:
        evaluate(task.rows, now.unknowns[:columns], at)
        for row in range(1, len(at.rows)):
            now.excess[users + row], worst = at.rows[row], max(worst, at.rows[row])
    for user in range(users):
        at.fractions[user] = math.exp(now.unknowns[user])
    multiply(task.cross, at.fractions, levels)
    for user in range(users):
        inverse = 1 / (levels[user] + task.noise[user])
        for other in range(users):
            now.shares[user, other] = task.cross[user, other] * at.fractions[other] * inverse
        levels[user] = now.unknowns[user] + math.log(inverse)
        now.excess[user] = now.unknowns[columns + user] - levels[user]
        worst = max(worst, task.least_levels[user] - levels[user])
    return worst


@subroutine
def box_bound(
    task: SumRate, at: Derivatives, now: Iterate, levels: Vector, box: Matrix, slopes: Vector
) -> float:
    """No valid point with its levels in the box has a greater sum.

    Split each user's term into its priced level and a profit, which is at most the best on its side. The
    priced levels less the priced rows are concave, so they lie under their tangent plane at any point.
    """
    users, total = len(task.noise), 0.0
    for user in range(users):
        price = now.prices[user]
        total += best_profit(task.own[user], task.weights[user], price, box[0, user], box[1, user])
        total += price * (levels[user] + task.errors[user])
    for row in range(users + 1, len(now.prices)):
        total += now.prices[row] * (task.errors[row] - now.excess[row])
    pull(task, at, now, now.prices, slopes)
    for column in range(len(slopes)):
        edge = now.upper[column] if slopes[column] > 0 else now.lower[column]
        total += slopes[column] * (edge - now.unknowns[column])
    return total + abs(total) * task.errors[0]  # type: ignore[no-any-return]
